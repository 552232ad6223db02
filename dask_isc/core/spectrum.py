"""The lowest eigenpairs of the graph's normalised Laplacian, by a randomized SVD of its shifted inverse."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

_SHIFT = 1e-4
# From this many nodes on, a full decomposition is the slower way even for a third of its columns.
_LARGE = 1500
_FIRST_ITERATIONS = 3
_MOST_ITERATIONS = 30


class Spectrum(NamedTuple):
    """Eigenvalues, lowest first, and the orthonormal eigenvectors as columns."""

    values: np.ndarray
    vectors: np.ndarray


def normalised_laplacian(graph: sparse.csr_array) -> sparse.csr_array:
    scale = sparse.diags_array(graph.sum(axis=1) ** -0.5)
    return (sparse.eye_array(graph.shape[0]) - scale @ graph @ scale).tocsr()


def lowest_eigenpairs(
    graph: sparse.csr_array, count: int, rng: np.random.Generator, tolerance: float = 2e-3
) -> Spectrum:
    """The `count` lowest eigenpairs of the normalised Laplacian L of a graph in which every node has an edge.

    They crowd together, so a randomized SVD of the affinity itself is wrong without complaint. Those of
    (L + εI)⁻¹ are far apart. Iteration goes on until every residual ‖Lv - λv‖ is within `tolerance`.
    """
    laplacian = normalised_laplacian(graph)
    size, columns = graph.shape[0], 2 * count + 10
    if (5 if size < _LARGE else 3) * columns >= size:
        values, vectors = linalg.eigh(laplacian.toarray(), driver="evd", check_finite=False)
        return Spectrum(np.maximum(values[:count], 0), vectors[:, :count])

    solve = _shifted_solver(laplacian)
    basis = rng.standard_normal((size, columns), np.float32)
    for iteration in range(1, _MOST_ITERATIONS + 1):
        basis = _orthonormalised(solve(basis))
        if iteration >= _FIRST_ITERATIONS:
            image = laplacian @ basis
            values, rotation = linalg.eigh(basis.T @ image, basis.T @ basis, check_finite=False)
            values, rotation = values[:count], rotation[:, :count]
            vectors = basis @ rotation
            if np.linalg.norm(image @ rotation - vectors * values, axis=0).max() <= tolerance:
                break
    return Spectrum(np.maximum(values, 0), vectors)


def _orthonormalised(block: np.ndarray) -> np.ndarray:
    """Cholesky QR: much quicker than Householder's, and the shift keeps the block well enough conditioned for it."""
    block = block.astype(np.float64)
    gram = block.T @ block
    gram[np.diag_indices_from(gram)] *= 1 + 1e-13
    return block @ linalg.inv(linalg.cholesky(gram, check_finite=False), check_finite=False)


def _shifted_solver(laplacian: sparse.csr_array) -> Callable[[np.ndarray], np.ndarray]:
    size = laplacian.shape[0]
    shifted = (laplacian + _SHIFT * sparse.eye_array(size)).tocsr().astype(np.float32)
    # A narrow band means data of few dimensions, whose factors stay sparse.
    order = reverse_cuthill_mckee(shifted, symmetric_mode=True)
    banded = shifted[order][:, order]
    band = np.mean(np.arange(size) - np.minimum.reduceat(banded.indices, banded.indptr[:-1]))
    if band < size / 10:
        options = {"SymmetricMode": True}
        factors = splu(shifted.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)
        return lambda block: factors.solve(np.asfortranarray(block, np.float32))
    factor = linalg.cho_factor(shifted.toarray(order="F"), lower=True, overwrite_a=True, check_finite=False)
    return lambda block: linalg.cho_solve(factor, block.astype(np.float32), check_finite=False)
