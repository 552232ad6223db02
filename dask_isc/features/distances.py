"""Steps after which Euclidean distance ranks rows as another metric does."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dask_isc.core.compiled import frozen, kernel
from dask_isc.core.hashing import mix
from dask_isc.features.matrices import Matrix, dense, divided, mapped, row_sums

_HASHES = 512


@dataclass(frozen=True)
class Direction:
    """Rows of length 1: as they are for the cosine, and `centred` for correlation. One with no direction is missing.

    Centring makes sparse rows dense. If a projection follows, they can `stay_sparse` and leave it to that.
    """

    centred: bool
    stay_sparse: bool = False

    def __call__(self, rows: Matrix) -> Matrix:
        if sparse.issparse(rows) and self.stay_sparse:
            squares = row_sums(mapped(rows, lambda values: np.square(values, dtype=np.float64)))
            varying = squares - self.centred * row_sums(rows) ** 2 / rows.shape[1]
            return divided(rows, np.sqrt(varying * (varying > 1e-12 * squares)))
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            rows = dense(rows).astype(np.float64)
            if self.centred:
                rows -= rows[:, :1].copy()  # makes a constant row exactly zero, which its rounded mean would not
                rows -= rows.mean(axis=1, keepdims=True)
            return (rows / np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]).astype(np.float32)


@dataclass(frozen=True)
class MinHash:
    """Each row as the set of its columns that are not zero. The squared distance estimates twice the Jaccard one."""

    seed: int

    def __call__(self, rows: Matrix) -> np.ndarray:
        rows = sparse.csr_array(rows)
        present = sparse.csr_array(rows != 0)
        keys = np.random.default_rng(self.seed).integers(0, 2**32, (2, _HASHES), np.uint32) | np.uint32(1)
        signs = _signs(frozen(present.indices.astype(np.int64)), present.indptr.astype(np.int64), *keys)
        signs[np.isnan(row_sums(rows)) | (np.diff(present.indptr) == 0)] = np.nan
        return signs


@kernel
def _signs(indices: np.ndarray, indptr: np.ndarray, flips: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Two sets have the same least hash as often as their Jaccard index, and otherwise its bit agrees by chance."""
    signs, least = np.empty((len(indptr) - 1, len(flips)), np.float32), np.empty(len(flips), np.uint32)
    size = np.float32(len(flips) ** -0.5)
    for row in range(len(signs)):
        least[:] = 0xFFFFFFFF
        for at in range(indptr[row], indptr[row + 1]):
            member = np.uint32(mix(np.uint64(0), indices[at]))
            for which in range(len(flips)):
                least[which] = min(least[which], np.uint32((member ^ flips[which]) * factors[which]))
        for which in range(len(flips)):
            signs[row, which] = size if mix(np.uint64(least[which]), which) & np.uint64(1) else -size
    return signs
