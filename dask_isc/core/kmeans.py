"""Weighted k-means++ and Lloyd steps, on the link search's kernels."""

import numpy as np

from dask_isc.core.compiled import Mapper, frozen, kernel
from dask_isc.core.nearest import nearest
from dask_isc.core.simd import squared_distance

# The rejections within a batch cost its square.
_LARGEST_BATCH = 256


def seed_centres(
    rows: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator, mapper: Mapper = map
) -> tuple[np.ndarray, np.ndarray]:
    """k-means++: the positions of up to `count` distinct rows, and for every row the nearest of those.

    Distances are refreshed once per batch of centres, by one matrix product. Within a batch, rejection sampling
    corrects for the centres just taken, so the draw has the distribution of one-at-a-time k-means++.
    """
    rows = frozen(rows)
    chosen = np.empty(0, np.int64)
    distance = np.full(len(rows), np.inf, np.float32)
    owner = np.zeros(len(rows), np.int32)
    while len(chosen) < count:
        odds = np.cumsum(weights * distance if len(chosen) else weights, dtype=np.float64)
        if odds[-1] <= 0:
            break
        wanted = min(count - len(chosen), min(max(1, len(chosen)), _LARGEST_BATCH))
        proposed = np.searchsorted(odds, rng.random(4 * wanted) * odds[-1], side="right")
        batch = _accept(rows, proposed, distance[proposed] * rng.random(len(proposed)), wanted)
        found = nearest(rows, rows[batch], 1, mapper)
        closer = found.distance[:, 0] < distance
        owner[closer] = len(chosen) + found.index[closer, 0]
        np.minimum(distance, found.distance[:, 0], out=distance)
        distance[batch] = 0
        chosen = np.concatenate([chosen, batch])
    return chosen, owner


@kernel
def _accept(rows: np.ndarray, proposed: np.ndarray, bars: np.ndarray, wanted: int) -> np.ndarray:
    taken = np.empty(wanted, np.int64)
    count = 0
    for at in range(len(proposed)):
        for earlier in range(count):
            if squared_distance(rows, proposed[at], rows, taken[earlier]) <= bars[at]:
                break
        else:
            taken[count] = proposed[at]
            count += 1
            if count == wanted:
                break
    return taken[:count]


def means(rows: np.ndarray, weights: np.ndarray, owner: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The weighted mean of each centre's rows. A centre without rows stays where it is."""
    sums, totals = np.zeros(centres.shape), np.zeros(len(centres))
    _add_rows(frozen(rows), frozen(weights.astype(np.float64)), frozen(owner.astype(np.int32)), sums, totals)
    moved = centres.copy()
    moved[totals > 0] = sums[totals > 0] / totals[totals > 0, None]
    return moved


@kernel
def _add_rows(rows: np.ndarray, weights: np.ndarray, owner: np.ndarray, sums: np.ndarray, totals: np.ndarray) -> None:
    for row in range(len(rows)):
        source, target, weight = rows[row], sums[owner[row]], weights[row]
        totals[owner[row]] += weight
        for column in range(len(source)):
            target[column] += weight * source[column]


def lloyd(
    rows: np.ndarray, weights: np.ndarray, centres: np.ndarray, owner: np.ndarray, steps: int, mapper: Mapper = map
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `steps` rounds of moving the centres and reassigning the rows. Returns both."""
    for _ in range(steps):
        centres = means(rows, weights, owner, centres)
        previous, owner = owner, nearest(rows, centres, 1, mapper).index[:, 0]
        if np.array_equal(previous, owner):
            break
    return centres, owner


def kmeans(rows: np.ndarray, count: int, rng: np.random.Generator, steps: int = 10) -> tuple[np.ndarray, np.ndarray]:
    """Unweighted k-means from one k-means++ start: up to `count` centres, and each row's centre."""
    weights = np.ones(len(rows))
    chosen, owner = seed_centres(rows, weights, count, rng)
    return lloyd(rows, weights, rows[chosen], owner, steps)
