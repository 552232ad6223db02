"""Generated data, for the demo, the examples and the benchmarks."""

import os

import numpy as np
import zarr
from scipy.interpolate import CubicSpline

_LATENT_DIMENSIONS = 8
_KNOTS = 6
_STEPS = 4096
_NOISE = 0.15


def make_curves(
    n_rows: int, n_features: int = 50, n_clusters: int = 10, seed: int = 0, block: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Noisy, tangled splines of unequal share, which k-means cannot separate: float32 rows, and their curves.

    `seed` fixes the curves and `block` the rows drawn along them, so that a large set can be made in pieces.
    """
    shape = np.random.default_rng([seed, 0])
    latent = min(_LATENT_DIMENSIONS, n_features)
    knots = shape.normal(0, 1.2, (_KNOTS, n_clusters, latent))
    axes = np.linalg.svd(shape.normal(size=(latent, n_features)), full_matrices=False)[2]
    tracks = (
        CubicSpline(np.arange(_KNOTS), knots, bc_type="natural")(np.linspace(0, _KNOTS - 1, _STEPS)) @ axes
    ).astype("f4")

    draws = np.random.default_rng([seed, 1, block])
    odds = 1 / np.arange(2, n_clusters + 2)
    curve = draws.choice(n_clusters, n_rows, p=odds / odds.sum()).astype(np.int32)
    rows = draws.standard_normal((n_rows, n_features), np.float32)
    rows *= _NOISE
    rows += tracks[draws.integers(_STEPS, size=n_rows), curve]
    return rows, curve


def write_curves(
    path: str | os.PathLike[str],
    n_rows: int,
    n_features: int = 50,
    n_clusters: int = 10,
    seed: int = 0,
    chunk: int = 100_000,
) -> np.ndarray:
    """Write `make_curves` to a new Zarr array, a chunk at a time. Returns the rows' curves."""
    array = zarr.create_array(os.fspath(path), shape=(n_rows, n_features), chunks=(chunk, n_features), dtype="f4")
    curves = np.empty(n_rows, np.int16)
    for block, start in enumerate(range(0, n_rows, chunk)):
        span = slice(start, min(start + chunk, n_rows))
        array[span], curves[span] = make_curves(span.stop - start, n_features, n_clusters, seed, block)
    return curves
