"""Steps that fill missing values. A row with no value at all stays missing."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dask_isc.core.graph import with_values
from dask_isc.features.matrices import Matrix, dense

_MOST_DONORS = 2000
_MOST_MODELLED_COLUMNS = 256
_ROUNDS = 10


def _gaps(rows: np.ndarray) -> np.ndarray:
    gaps = np.isnan(rows)
    return gaps & ~gaps.all(axis=1, keepdims=True)


@dataclass(frozen=True)
class Fill:
    values: np.ndarray

    def __call__(self, rows: Matrix) -> Matrix:
        values = self.values.astype(rows.dtype)
        if sparse.issparse(rows):
            return with_values(rows, np.where(np.isnan(rows.data), values[rows.indices], rows.data))
        return np.where(_gaps(rows), values, rows)


@dataclass(frozen=True)
class FillFromNeighbours:
    """The mean of the five nearest `donors`, in units of each column's `spread`."""

    donors: np.ndarray
    spread: np.ndarray

    def __call__(self, rows: Matrix) -> np.ndarray:
        from sklearn.impute import KNNImputer

        rows, imputer = dense(rows).copy(), KNNImputer(keep_empty_features=True).fit(self.donors / self.spread)
        gaps = _gaps(rows)
        at = np.flatnonzero(gaps.any(axis=1))
        for some in np.split(at, range(_MOST_DONORS, len(at), _MOST_DONORS)) if len(at) else ():
            rows[some] = np.where(gaps[some], imputer.transform(rows[some] / self.spread) * self.spread, rows[some])
        return rows


@dataclass(frozen=True)
class FillByRegression:
    """Each missing value is predicted from the others in turn, by `slopes` about the `mean`, for some rounds."""

    mean: np.ndarray
    slopes: np.ndarray

    def __call__(self, rows: Matrix) -> np.ndarray:
        rows = dense(rows).copy()
        at = np.flatnonzero(_gaps(rows).any(axis=1))
        gaps, centred = np.isnan(rows[at]), np.nan_to_num(rows[at] - self.mean)
        for _ in range(_ROUNDS):
            for column in np.flatnonzero(gaps.any(axis=0)):
                centred[gaps[:, column], column] = centred[gaps[:, column]] @ self.slopes[column]
        rows[at] = np.where(gaps, centred + self.mean, rows[at])
        return rows


FILLERS = Fill, FillFromNeighbours, FillByRegression


def learn_filling(sample: Matrix, method: str) -> Fill | FillFromNeighbours | FillByRegression:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer, SimpleImputer

    if method in ("mean", "median", "frequent"):
        imputer = SimpleImputer(strategy=method.replace("frequent", "most_frequent"), keep_empty_features=True)
        return Fill(imputer.fit(sample).statistics_)
    if sample.shape[1] > _MOST_MODELLED_COLUMNS:
        raise ValueError(f"impute={method!r} takes up to {_MOST_MODELLED_COLUMNS} columns, not {sample.shape[1]:,}.")
    sample = dense(sample[:_MOST_DONORS]).astype(np.float64)
    if method == "neighbours":
        spread = np.ma.masked_invalid(sample).std(axis=0).filled(0)
        return FillFromNeighbours(sample, np.where(spread > 0, spread, 1))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        filled = IterativeImputer(skip_complete=True, keep_empty_features=True, random_state=0).fit_transform(sample)
    covariance = np.atleast_2d(np.cov(filled, rowvar=False))
    variance = covariance.diagonal()
    precision = np.linalg.inv(covariance + np.diag(np.where(variance > 0, 1e-3 * variance, 1)))
    return FillByRegression(filled.mean(axis=0), np.eye(len(precision)) - precision / precision.diagonal()[:, None])
