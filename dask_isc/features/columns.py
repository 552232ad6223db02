"""Steps that choose, bend or rescale single columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dask_isc.core.graph import with_values
from dask_isc.features.matrices import Matrix, dense, mapped, moments


@dataclass(frozen=True)
class Select:
    kept: np.ndarray

    def __call__(self, rows: Matrix) -> Matrix:
        return rows[:, self.kept] if sparse.issparse(rows) else rows.take(self.kept, axis=1)

    @staticmethod
    def learn(sample: Matrix, how: Any) -> "Select":
        """`how` is a count of columns, or a selector: one that is not fitted yet is fitted without labels."""
        if isinstance(how, int):
            return Select(np.sort(np.argsort(-moments(sample)[1], kind="stable")[:how]))
        from sklearn.base import clone

        support = (how if hasattr(how, "n_features_in_") else clone(how).fit(sample)).get_support()
        if len(support) != sample.shape[1] or not support.any():
            raise ValueError(
                f"The selector keeps {support.sum()} of {len(support)} columns; there are {sample.shape[1]}."
            )
        return Select(np.flatnonzero(support))


@dataclass(frozen=True)
class Arcsinh:
    cofactor: float

    def __call__(self, rows: Matrix) -> Matrix:
        return mapped(rows, lambda values: np.arcsinh(values / self.cofactor))


@dataclass(frozen=True)
class Scale:
    """Sparse rows keep their zeros: the `offset` is the same for all rows, so no distance between them changes."""

    offset: np.ndarray
    factor: np.ndarray

    def __call__(self, rows: Matrix) -> Matrix:
        if sparse.issparse(rows):
            return with_values(rows, rows.data * self.factor[rows.indices].astype(rows.dtype))
        return ((rows - self.offset.astype(rows.dtype)) * self.factor.astype(rows.dtype)).astype(np.float32, copy=False)

    @staticmethod
    def learn(sample: Matrix, method: str) -> "Scale":
        low, high = (dense(each).ravel().astype(np.float64) for each in (sample.min(axis=0), sample.max(axis=0)))
        if method == "zscore":
            offset, variance = moments(sample)
            spread = np.sqrt(variance) * (high > low)
        else:
            offset, spread = (low, high - low) if method == "minmax" else (0 * low, np.maximum(high, -low))
        return Scale(offset * (not sparse.issparse(sample)), 1 / np.where(spread > 0, spread, 1))
