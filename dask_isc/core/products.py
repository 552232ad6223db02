"""Products of a sparse matrix with many float32 columns. SciPy's are not vectorised, and take several times as long."""

import numpy as np
from scipy import sparse

from dask_isc.core.compiled import Mapper, frozen, kernel
from dask_isc.core.graph import compressed
from dask_isc.core.simd import STRIP, aligned, gather_products


def chebyshev(matrix: sparse.csr_array, block: np.ndarray, degree: int, mapper: Mapper = map) -> np.ndarray:
    """T(`matrix`) @ `block`, with T the Chebyshev polynomial of that `degree`: for 1, the plain product."""
    indptr, indices, values = compressed(matrix)
    doubled, result = frozen((2 * values).astype(np.float32)), np.empty(block.shape, np.float32)

    def one_strip(start: int) -> None:
        columns, strips = block[:, start : start + STRIP], aligned(2 * len(block) * STRIP).reshape(2, -1, STRIP)
        strips.fill(0)
        strips[0, :, : columns.shape[1]] = columns
        _recur(indptr, indices, doubled, strips, degree)
        result[:, start : start + STRIP] = strips[degree % 2, :, : columns.shape[1]]

    list(mapper(one_strip, range(0, block.shape[1], STRIP)))
    return result


@kernel
def _recur(indptr: np.ndarray, indices: np.ndarray, doubled: np.ndarray, strips: np.ndarray, degree: int) -> None:
    """T₁ = M T₀, and then Tᵢ₊₁ = 2 M Tᵢ - Tᵢ₋₁, which takes the place of Tᵢ₋₁."""
    for step in range(degree):
        source, target = strips[step % 2], strips[1 - step % 2]
        for row in range(len(target)):
            start, stop = indptr[row], indptr[row + 1]
            gather_products(indices[start:stop], doubled[start:stop], source, target, row)
            if step == 0:
                for column in range(STRIP):
                    target[row, column] /= 2
