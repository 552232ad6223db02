"""The valley test: do the rows thin out anywhere between two denser places? Within one blob they cannot."""

import numpy as np
from scipy.special import bdtr

from dask_isc.core.kmeans import kmeans
from dask_isc.core.nearest import nearest

LEVEL = 0.01
_MOST_ROWS = 20_000
_CENTRE_COUNTS = (2, 4, 8, 16, 32)
_PARTNERS = 3
# Half the width of the three windows along a pair's axis. The narrow ones see a thin gap.
_REACHES = (0.25, 0.1)
# With fewer rows than this, which of them fall in which half matters, so several halvings are tried.
_FEW_ROWS = 3000
_HALVINGS = 4
# The places searched overlap, and each test is cautious. In simulation, so many count as one and the level still holds.
_PLACES_A_TEST = 15


def valley_p_value(sample: np.ndarray, rng: np.random.Generator) -> float:
    """The chance of so deep a valley in one log-concave blob, corrected for the number of places searched.

    One half of the float32 `sample` proposes pairs of centres, and the other half is counted along each pair's axis.
    """
    rows = sample[rng.permutation(len(sample))[:_MOST_ROWS]]
    # Rounded values leave valleys between every two steps.
    steps = np.diff(np.sort(rows, axis=0), axis=0)
    smallest = np.where(steps > 0, steps, np.inf).min(axis=0, initial=np.inf)
    rows += np.where(np.isfinite(smallest), smallest, 0) * (rng.random(rows.shape, np.float32) - 0.5)
    halvings = (rng.permutation(rows) for _ in range(_HALVINGS if len(rows) < _FEW_ROWS else 1))
    chances = [chance for each in halvings for chance in _chances(each[::2], each[1::2], rng)]
    return float(min(1.0, min(chances) * max(1, len(chances) / _PLACES_A_TEST))) if chances else 1.0


def _chances(proposing: np.ndarray, counted: np.ndarray, rng: np.random.Generator) -> list[float]:
    counted, chances = counted.astype(np.float64), []
    for count in (count for count in _CENTRE_COUNTS if 4 * count <= len(proposing)):
        centres, _ = kmeans(proposing, count, rng)
        partners = nearest(centres, centres, min(len(centres), _PARTNERS + 1)).index[:, 1:]
        squared = np.square(centres, dtype=np.float64).sum(axis=1)[:, None] - 2 * centres @ counted.T
        squared += np.square(counted).sum(axis=1)
        owner = squared.argmin(axis=0)
        for a, b in sorted({(min(a, b), max(a, b)) for a, row in enumerate(partners) for b in row}):
            length = np.square(centres[a] - centres[b], dtype=np.float64).sum()
            own = (owner == a) | (owner == b)
            if length > 0 and own.any():
                along = (squared[a] - squared[b] + length) / (2 * length)
                aside = squared[a] - along**2 * length
                along = along[aside <= np.quantile(aside[own], 0.9) + 1e-6 * length]
                for reach in _REACHES:
                    start, middle, end = (np.count_nonzero(np.abs(along - at) < reach) for at in (0, 0.5, 1))
                    chances.append(bdtr(middle, middle + min(start, end), 0.5))
    return chances
