"""Blocks of numbers, dense or sparse, handled alike."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from dask_isc.core.graph import with_values
from dask_isc.features.space import as_floats, float_type, infinity_error, refuse_infinities

# A NumPy array or a SciPy CSR array.
Matrix = Any


def checked_floats(rows: Matrix, first_row: int | None) -> Matrix:
    """The rows as floats, none infinite."""
    if not sparse.issparse(rows):
        rows = as_floats(rows)
        if np.isinf(rows).any():
            refuse_infinities(rows, np.arange(len(rows)), first_row)
        return rows
    rows = with_values(rows, rows.data.astype(float_type(rows.dtype), copy=False))
    if np.isinf(rows.data).any():
        at = np.isinf(rows.data).argmax()
        raise infinity_error(np.searchsorted(rows.indptr, at, "right") - 1, rows.indices[at], first_row)
    return rows


def dense(rows: Matrix) -> np.ndarray:
    return rows.toarray() if sparse.issparse(rows) else rows


def mapped(rows: Matrix, function: Callable[[np.ndarray], np.ndarray]) -> Matrix:
    """For a `function` that leaves zero as it is."""
    return with_values(rows, function(rows.data)) if sparse.issparse(rows) else function(rows)


def row_sums(rows: Matrix) -> np.ndarray:
    return rows @ np.ones(rows.shape[1])


def complete(rows: Matrix) -> Matrix:
    """The rows without a missing value."""
    whole = ~(np.isnan(row_sums(rows)) if sparse.issparse(rows) else np.isnan(rows).any(axis=1))
    return rows if whole.all() else rows[whole]


def divided(rows: sparse.csr_array, by: np.ndarray) -> sparse.csr_array:
    """Each row over its own divisor. One with none becomes missing, though it may have no value to show that."""
    factor = (1 / np.where(by > 0, by, np.nan)).astype(rows.dtype)
    rows = with_values(rows, rows.data * np.repeat(factor, np.diff(rows.indptr)))
    if len(at := np.flatnonzero(np.isnan(factor))):
        rows = rows + sparse.csr_array((factor[at], (at, np.zeros_like(at))), shape=rows.shape)
    return rows


def moments(rows: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of each column."""
    if not sparse.issparse(rows):
        return rows.mean(axis=0, dtype=np.float64), rows.var(axis=0, dtype=np.float64)
    mean, square = (
        np.bincount(rows.indices, values, rows.shape[1]) / rows.shape[0]
        for values in (rows.data, np.square(rows.data, dtype=np.float64))
    )
    return mean, np.maximum(square - mean**2, 0)
