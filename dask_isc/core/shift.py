"""A batch that is the known data in other coordinates: an offset, other units, or a PCA of its own."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

from dask_isc.core.births import STRANGE
from dask_isc.core.index import Index
from dask_isc.core.kmeans import kmeans, means
from dask_isc.core.nearest import nearest
from dask_isc.core.valley import LEVEL, valley_p_value

FEWEST_ROWS = 30
_REGIONS = 48
_AT_HOME = 1.1
_SAME_SIZE = 1.4
_WIDEST_ROTATED = 256
_STARTS = 8
_STEERING_ROWS = 256


def find_shift(
    sample: np.ndarray, index: Index, homes: np.ndarray, cluster: np.ndarray, rng: np.random.Generator
) -> str | None:
    """How the batch was shifted, if undoing that would lay its `sample` over several known clusters as they lie.

    One distant group does not pass: wherever it is moved, it does not have their shape. `cluster` runs from 0.
    """
    share = homes / homes.sum()
    centre = share @ index.points
    rows, known = sample - sample.mean(axis=0, dtype=np.float64), index.points - centre
    centres, region = kmeans(known.astype(np.float32), min(_REGIONS, len(rows) // 10), rng)
    expected, axes = np.bincount(region, share), linalg.orth(centres.T.astype(np.float64))
    covariance = ((known @ axes).T * share) @ (known @ axes)
    # What a true sample of this size would miss by chance.
    chance = np.sqrt(expected * (1 - expected) * (1 / len(rows) + 1 / homes.sum()) / (2 * np.pi)).sum()
    for how, slack, moved in _realignments(rows, known, share, cluster, rng):
        found = nearest((moved + centre).astype(np.float32), index.points)
        home = found.index[:, 0]
        novelty = np.sqrt(found.distance[:, 0] / index.radius[home])
        home = home[novelty < STRANGE]
        covered = np.bincount(region[home], minlength=len(expected)) / len(rows)
        misshapen = np.linalg.norm((moved @ axes).T @ (moved @ axes) / len(rows) - covariance)
        if (
            np.median(novelty) < _AT_HOME
            and np.count_nonzero(np.bincount(cluster[home]) > 0.05 * len(rows)) >= 2
            and np.minimum(covered, expected).sum() + min(chance, slack / 2) > 1 - slack
            and misshapen < 2 * slack * np.linalg.norm(covariance)
        ):
            return how
    return None


def _realignments(
    rows: np.ndarray, known: np.ndarray, share: np.ndarray, cluster: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[str, float, np.ndarray]]:
    """Ways to lay centred `rows` over the centred `known` points, and by how much each may miss."""
    points = known.astype(np.float32)
    spread, own_spread = np.sqrt(share @ known**2), np.maximum(rows.std(axis=0), 1e-30)
    ratio = np.linalg.norm(spread) / np.linalg.norm(own_spread)
    if 1 / _SAME_SIZE < ratio < _SAME_SIZE:
        yield "an offset", 0.25, _nudged(rows, points, rotate=False)
        if rows.shape[1] <= _WIDEST_ROTATED:
            for turned in _rotations(rows, known, share, cluster, rng):
                yield "a rotation, as by a PCA of its own,", 0.2, _nudged(turned, points, rotate=True)
    # Any blob can be stretched over the data somehow, so these must fit closely. Column by column even that is easy.
    yield "a change of units", 0.1, _nudged(rows * ratio, points, rotate=False)
    stretched = rows * (spread / own_spread)
    if valley_p_value(stretched.astype(np.float32), rng) < LEVEL:
        yield "a change of units", 0.1, _nudged(stretched, points, rotate=False)


def _rotations(
    rows: np.ndarray, known: np.ndarray, share: np.ndarray, cluster: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    axes, own_axes = (linalg.eigh(table)[1][:, ::-1] for table in ((known.T * share) @ known, rows.T @ rows))
    rows = rows @ own_axes
    rows = (rows * np.where(np.sum(rows**3, axis=0) * (share @ (known @ axes) ** 3) < 0, -1, 1)) @ axes.T
    yield rows
    # Axes of like variance come out in any mix. The clusters are then told apart by their distances from each other.
    centres = means(known.astype(np.float32), share, cluster, np.zeros((cluster.max() + 1, known.shape[1])))
    for start in range(_STARTS):
        own = kmeans(rows.astype(np.float32), len(centres), rng)[0]
        if len(own) == len(centres):
            profiles = [np.sort(cdist(each, each), axis=1) for each in (own, centres)]
            cost = cdist(*profiles) + start / _STARTS * profiles[1].std() * rng.random((len(own), len(own)))
            pairs = own.T @ centres[linear_sum_assignment(cost)[1]]
            # The centres span few dimensions; the rest stay as they are.
            left, _, right = linalg.svd(pairs + 1e-3 * np.linalg.norm(pairs) * np.eye(len(pairs)))
            yield rows @ left @ right


def _nudged(rows: np.ndarray, points: np.ndarray, rotate: bool) -> np.ndarray:
    """A few steps of iterative closest points, steered by some of the rows."""
    for _ in range(5):
        own = rows[:: 1 + len(rows) // _STEERING_ROWS]
        targets = points[nearest(own.astype(np.float32), points).index[:, 0]]
        rows = rows - own.mean(axis=0)
        if rotate:
            rows = rows @ linalg.orthogonal_procrustes(own - own.mean(axis=0), targets)[0]
        rows = rows + targets.mean(axis=0)
    return rows
