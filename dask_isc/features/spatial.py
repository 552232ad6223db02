"""A pixel's neighbourhood: the bilateral mean, which smooths within a field and not across its edge."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from dask_isc.core.compiled import frozen, kernel

# Weights are exp(-‖Δ‖² / 8M), M being the median squared difference between adjacent pixels.
_TOLERANCE = 8


def adjacent_differences(frame: np.ndarray, most: int) -> np.ndarray:
    """Some squared differences between adjacent pixels of a (lines, columns, features) frame."""
    both = [np.square(np.diff(frame, axis=axis)).sum(axis=2).ravel() for axis in (0, 1)]
    found = np.concatenate(both)
    found = found[found > 0]
    return found[:: 1 + len(found) // most]


@dataclass(frozen=True)
class Neighbourhood:
    """`usual` is M. A frame comes with `halo` more pixels on each side, so no block edge shows."""

    halo: int
    usual: float
    texture: bool

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        planes = np.ascontiguousarray(frame.transpose(0, 2, 1), np.float32)
        valid = np.asarray(~np.isnan(planes).any(axis=1))
        planes[np.isnan(planes)] = 0
        rows = _bilateral(planes, frozen(valid), self.halo, np.float32(1 / (_TOLERANCE * self.usual)))
        return np.ascontiguousarray(rows if self.texture else rows[..., :-1]).reshape(-1, frame.shape[2] + self.texture)


@njit(inline="always")
def _fading(x: np.float32) -> np.float32:
    """exp(-x) as (1 - x/32)³², which unlike the library's vectorises."""
    y = max(np.float32(0), np.float32(1) - x * np.float32(1 / 32))
    y = y * y if y > np.float32(0.5) else np.float32(0)
    y *= y
    y *= y
    y *= y
    return y * y


@kernel
def _bilateral(planes: np.ndarray, valid: np.ndarray, halo: int, sharpness: np.float32) -> np.ndarray:
    """For (lines, features, columns): the means, then the root mean square difference from the neighbours."""
    height, n_features, width = planes.shape[0] - 2 * halo, planes.shape[1], planes.shape[2] - 2 * halo
    out = np.empty((height, width, n_features + 1), np.float32)
    sums, totals = np.empty((n_features, width), np.float32), np.empty((3, width), np.float32)
    weight = np.empty(width, np.float32)
    for line in range(height):
        sums[:], totals[:] = 0, 0
        weights, squares, counts = totals[0], totals[1], totals[2]
        for near in range(line, line + 2 * halo + 1):
            for shift in range(2 * halo + 1):
                weight[:] = 0
                for feature in range(n_features):
                    own, other = planes[line + halo, feature, halo:], planes[near, feature, shift:]
                    for at in range(width):
                        weight[at] += (own[at] - other[at]) * (own[at] - other[at])
                there = valid[near, shift:]
                for at in range(width):
                    counts[at] += np.float32(there[at])
                    squares[at] += np.float32(there[at]) * weight[at]
                    weight[at] = np.float32(there[at]) * _fading(weight[at] * sharpness)
                    weights[at] += weight[at]
                for feature in range(n_features):
                    total, other = sums[feature], planes[near, feature, shift:]
                    for at in range(width):
                        total[at] += weight[at] * other[at]
        for at in range(width):
            share = np.float32(1) / weights[at] if valid[line + halo, halo + at] else np.float32(np.nan)
            for feature in range(n_features):
                out[line, at, feature] = sums[feature, at] * share
            out[line, at, n_features] = np.sqrt(squares[at] / counts[at]) + 0 * share
    return out
