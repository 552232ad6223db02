"""Linear maps to fewer columns, or to columns in which Mahalanobis distance is Euclidean."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from dask_isc.features.matrices import Matrix, dense, moments

_MOST_DENSE_VALUES = 2**26
_MOST_COVARIANCE_COLUMNS = 1000


@dataclass(frozen=True)
class Project:
    """`(row - mean) @ matrix`. The mean is the fit's: a batch's own would drag a single cell type to the middle."""

    mean: np.ndarray
    matrix: np.ndarray

    def __call__(self, rows: Matrix) -> np.ndarray:
        if sparse.issparse(rows):
            return (rows @ self.matrix - (self.mean @ self.matrix).astype(np.float32)).astype(np.float32, copy=False)
        return (rows - self.mean.astype(rows.dtype)).astype(np.float32, copy=False) @ self.matrix


def principal(sample: Matrix, count: int, seed: int, centred: bool = True) -> Project:
    """PCA. A sample too large to make dense is not centred first, which costs it at most one component."""
    from sklearn.utils.extmath import randomized_svd  # slow to import, and workers have no need of it

    (n_rows, width), mean = sample.shape, moments(sample)[0] * centred
    count = min(count, n_rows, width)
    if not sparse.issparse(sample) or n_rows * width <= min(_MOST_DENSE_VALUES, 20 * sample.nnz):
        sample = (dense(sample) - mean.astype(sample.dtype)).astype(np.float32, copy=False)
    if width <= _MOST_COVARIANCE_COLUMNS and not sparse.issparse(sample):
        sample /= max(sample.max(), -sample.min()) or 1
        covariance = (sample.T @ sample).astype(np.float64)
        axes = linalg.eigh(covariance, subset_by_index=(width - count, width - 1))[1][:, ::-1]
    else:
        axes = randomized_svd(sample, count, n_oversamples=count // 2 + 5, n_iter=5, random_state=seed % 2**32)[2].T
    return Project(mean, np.ascontiguousarray(axes, np.float32))


def random(sample: Matrix, count: int, rng: np.random.Generator) -> Project:
    matrix = rng.standard_normal((sample.shape[1], count), np.float32) / np.float32(count**0.5)
    return Project(moments(sample)[0], matrix)


def whitening(sample: np.ndarray) -> Project:
    """Directions in which the sample does not vary are dropped."""
    mean, variance = moments(sample)
    spread = np.sqrt(np.where(variance > 0, variance, 1))
    standard = (sample - mean) / spread
    values, axes = linalg.eigh(standard.T @ standard / len(sample))
    varied = values >= 1e-10 * values[-1]
    matrix = axes[:, varied] / np.sqrt(np.maximum(values[varied], 1e-10)) / spread[:, None]
    return Project(mean, matrix.astype(np.float32))
