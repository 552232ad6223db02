"""A batch that is the known data in other coordinates: an offset, other units, or a PCA of its own."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from dask_isc.core.births import STRANGE
from dask_isc.core.index import Index
from dask_isc.core.kmeans import kmeans
from dask_isc.core.nearest import nearest

FEWEST_ROWS = 30
_REGIONS = 12
_OVERLAP = 0.7
_WIDEST_ROTATED = 256
_STARTS = 24
_STEERING_ROWS = 256


def find_shift(
    sample: np.ndarray, index: Index, homes: np.ndarray, cluster: np.ndarray, rng: np.random.Generator
) -> str | None:
    """How the batch was shifted, if undoing that would lay its `sample` over several known clusters as they lie.

    One distant group does not pass: moved anywhere, it covers one cluster at the most. `cluster` runs from 0.
    """
    share = homes / homes.sum()
    region = kmeans(index.points, min(_REGIONS, len(sample) // 10), rng)[1]
    for how, moved in _realignments(sample.astype(np.float64), index.points, share, rng):
        found = nearest(moved.astype(np.float32), index.points)
        home = found.index[:, 0]
        home = home[found.distance[:, 0] < STRANGE**2 * index.radius[home]]
        covered = np.bincount(region[home], minlength=region.max() + 1) / len(sample)
        several = np.count_nonzero(np.bincount(cluster[home]) > 0.05 * len(sample)) >= 2
        if (
            several
            and len(home) > 0.85 * len(sample)
            and np.minimum(covered, np.bincount(region, share)).sum() > _OVERLAP
        ):
            return how
    return None


def _realignments(
    rows: np.ndarray, points: np.ndarray, share: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    centre = share @ points
    rows, known = rows - rows.mean(axis=0), points - centre
    steering = known.astype(np.float32)
    yield "an offset", centre + _nudged(rows, steering, rotate=False)
    spread, own_spread = np.sqrt(share @ known**2), np.maximum(rows.std(axis=0), 1e-300)
    ratio = np.linalg.norm(spread) / np.linalg.norm(own_spread)
    yield "a change of units", centre + _nudged(rows * ratio, steering, rotate=False)
    yield "a change of units", centre + _nudged(rows * (spread / own_spread), steering, rotate=False)

    # A rotation keeps the total variance.
    if rows.shape[1] <= _WIDEST_ROTATED and 0.6 < ratio < 1.4:
        axes, own_axes = (linalg.eigh(table)[1][:, ::-1] for table in ((known.T * share) @ known, rows.T @ rows))
        rows = rows @ own_axes
        rows *= np.where(np.sum(rows**3, axis=0) * (share @ (known @ axes) ** 3) < 0, -1, 1)
        for start in range(_STARTS):
            # Axes of like variance come out in any mix, so the leading ones are turned at random.
            turn, top = np.eye(len(axes)), min(len(axes), 1 + (start + 5) // 6)
            if start:
                turn[:top, :top] = linalg.qr(rng.standard_normal((top, top)))[0] * rng.choice([-1, 1], top)
            yield "a rotation, as by a PCA of its own", centre + _nudged(rows @ turn @ axes.T, steering, rotate=True)


def _nudged(rows: np.ndarray, points: np.ndarray, rotate: bool) -> np.ndarray:
    """A few steps of iterative closest points, steered by some of the rows."""
    for _ in range(5):
        own = rows[:_STEERING_ROWS]
        targets = points[nearest(own.astype(np.float32), points).index[:, 0]]
        rows = rows - own.mean(axis=0)
        if rotate:
            rows = rows @ linalg.orthogonal_procrustes(rows[:_STEERING_ROWS], targets)[0]
        rows = rows + targets.mean(axis=0)
    return rows
