"""The lowest eigenpairs of the graph's normalised Laplacian, by a randomized SVD of a polynomial in it."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from dask_isc.core.compiled import Mapper
from dask_isc.core.graph import affinities, with_values
from dask_isc.core.products import chebyshev
from dask_isc.core.simd import STRIP

# How far one round raises the lowest eigenvector above the unwanted ones. More would cost float32 the others.
_GAIN = 1e4
_FIRST_EDGE, _LOWEST_EDGE = 0.2, 1e-4
# A residual must also be small beside the eigenvalues sought, however low they are.
_RELATIVE_TOLERANCE = 0.02
_FLOAT_NOISE = 1e-5
_MOST_ROUNDS = 30


class Spectrum(NamedTuple):
    """Eigenvalues, lowest first, and the orthonormal eigenvectors as columns."""

    values: np.ndarray
    vectors: np.ndarray

    def directions(self) -> np.ndarray:
        """Each node's row of the eigenvectors, at length 1."""
        lengths = np.linalg.norm(self.vectors, axis=1, keepdims=True)
        return (self.vectors / np.maximum(lengths, 1e-30)).astype(np.float32)


def lowest_eigenpairs(
    graph: sparse.csr_array, count: int, rng: np.random.Generator, tolerance: float = 2e-3, mapper: Mapper = map
) -> Spectrum:
    """The `count` lowest eigenpairs of the normalised Laplacian L of a graph in which every node has an edge.

    They crowd together, so a randomized SVD of the affinity itself is wrong without complaint. Here a Chebyshev
    polynomial of L stays within ±1 from an edge up to 2, the highest that an eigenvalue can be, and soars below it.
    Each round moves the edge to the highest eigenvalue found, until every residual ‖Lv - λv‖ is within `tolerance`.
    """
    size, columns = graph.shape[0], -(-(5 * count // 4 + 30) // STRIP) * STRIP
    identity = sparse.eye_array(size, format="csr")
    laplacian = identity - with_values(graph, affinities(graph))
    if 2 * columns >= size:
        values, vectors = linalg.eigh(laplacian.toarray(), driver="evd", check_finite=False)
        return Spectrum(np.maximum(values[:count], 0), vectors[:, :count])

    basis, edge = rng.random((size, columns), np.float32) - np.float32(0.5), _FIRST_EDGE
    for done in range(_MOST_ROUNDS):
        middle, half_width = 1 + edge / 2, 1 - edge / 2
        degree = int(np.arccosh(_GAIN) / np.arccosh(middle / half_width))
        basis = chebyshev((laplacian - middle * identity) / half_width, basis, degree, mapper)
        basis = basis @ _orthonormalising(basis)
        image = chebyshev(laplacian, basis, 1, mapper)
        values, rotation = linalg.eigh(basis.T @ image, basis.T @ basis, check_finite=False)
        basis, edge = basis @ rotation, float(np.clip(values[-1], _LOWEST_EDGE, 1.5))
        residuals = image @ rotation[:, :count] - basis[:, :count] * values[:count]
        allowed = max(min(tolerance, _RELATIVE_TOLERANCE * values[count - 1]), _FLOAT_NOISE)
        # The first edge is a guess, and an eigenvalue above it may happen to lie on a root.
        if done and np.einsum("ij,ij->j", residuals, residuals).max() <= allowed**2:
            break
    return Spectrum(np.maximum(values[:count], 0).astype(np.float64), basis[:, :count].astype(np.float64))


def _orthonormalising(block: np.ndarray) -> np.ndarray:
    """R⁻¹ of a Cholesky QR: much quicker than Householder's, and the gain is low enough for it."""
    block = block.astype(np.float64)
    gram = block.T @ block
    gram[np.diag_indices_from(gram)] *= 1 + 1e-13
    return linalg.inv(linalg.cholesky(gram, check_finite=False), check_finite=False).astype(np.float32)
