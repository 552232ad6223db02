"""From W to the edges that are cut: those across a gap are weakened. W itself stays a plain sum."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from dask_isc.core.compiled import frozen, kernel
from dask_isc.core.graph import Graph, affinities, compressed, with_values
from dask_isc.core.simd import squared_distance

# An edge whose ends overlap as much as is usual keeps exp(-0.8) of its weight.
_CONTRAST = 0.8
_MOST_EXPONENT = 9
_DENSE_SHARE = 0.15
# One of the usual length in the eigenvectors keeps exp(-0.15), and none less than exp(-20).
_FADE = 0.15
_FAINTEST = 20
# Rows per node: below the first, a thin place in the graph is as likely chance as a gap.
_SCARCE, _AMPLE = 3, 10


def sharpened(weights: sparse.csr_array, categorical: bool = False) -> Graph:
    """Weaken each edge as far as its two ends have other neighbours.

    Where two curves touch, each side keeps to its own neighbours, so the gap is then cheaper to cut than either curve.
    In many dimensions no two nodes overlap much, so the exponent follows from the overlap that is usual.
    """
    rows = weights.sum(axis=1)
    nodes = np.flatnonzero(rows > 0)
    weights = weights[nodes][:, nodes] if len(nodes) < len(rows) else weights.copy()
    weights.eliminate_zeros()
    start = np.repeat(np.arange(len(nodes)), np.diff(weights.indptr))
    apart = -np.log(np.clip(_overlaps(weights, rows[nodes], start), 1e-9, 1))
    crossing = weights.data * (start != weights.indices)
    exponent = _CONTRAST / max(apart @ crossing / max(crossing.sum(), 1e-300), _CONTRAST / _MOST_EXPONENT)
    edges = with_values(weights, weights.data * np.exp(-exponent * apart))
    return Graph(edges, rows[nodes], nodes, weights, categorical)


def gently_sharpened(graph: Graph) -> Graph:
    """For counting clusters. Sharper edges would make the chance gaps within a thin curve pass for real ones."""
    return replace(graph, edges=with_values(graph.weights, graph.weights.data * np.sqrt(affinities(graph.weights))))


def _overlaps(weights: sparse.csr_array, rows: np.ndarray, start: np.ndarray) -> np.ndarray:
    """For each edge, the Bhattacharyya coefficient between the random walk's next steps from its two ends."""
    roots = np.sqrt(weights.data / rows[start]).astype(np.float32)
    if weights.nnz > _DENSE_SHARE * len(rows) ** 2:
        table = with_values(weights, roots).toarray()
        return (table @ table.T)[start, weights.indices].astype(np.float64)
    return _edge_products(*compressed(weights)[:2], roots)


@kernel
def _edge_products(indptr: np.ndarray, indices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The dot product of the rows at the two ends of each entry."""
    products, own = np.empty(len(values)), np.zeros(len(indptr) - 1, np.float32)
    for node in range(len(own)):
        for edge in range(indptr[node], indptr[node + 1]):
            own[indices[edge]] = values[edge]
        for edge in range(indptr[node], indptr[node + 1]):
            product = 0.0
            for onward in range(indptr[indices[edge]], indptr[indices[edge] + 1]):
                product += np.float64(own[indices[onward]]) * values[onward]
            products[edge] = product
        for edge in range(indptr[node], indptr[node + 1]):
            own[indices[edge]] = 0
    return products


def faded(graph: Graph, directions: np.ndarray, crowding: float) -> Graph:
    """Weaken each edge as far as its ends lie apart in the eigenvectors, which see much farther than the overlap.

    Two curves that touch then part, though the contact carries nearly as much as either curve. So would a chance gap,
    and hence this takes effect only as the nodes get rows enough, and not in crowded data.
    """
    strength = _FADE * (1 - crowding) * np.clip((graph.rows.mean() - _SCARCE) / (_AMPLE - _SCARCE), 0, 1)
    if strength == 0:
        return graph
    edges, apart = graph.edges, np.empty(graph.edges.nnz)
    _edge_lengths(*compressed(edges)[:2], frozen(directions), apart)
    usual = apart @ edges.data / max(edges.data[apart > 0].sum(), 1e-300)
    factors = np.exp(-np.minimum(strength * apart / max(usual, 2e-4), _FAINTEST))
    return replace(graph, edges=with_values(edges, edges.data * factors))


@kernel
def _edge_lengths(indptr: np.ndarray, indices: np.ndarray, places: np.ndarray, squares: np.ndarray) -> None:
    for node in range(len(places)):
        for edge in range(indptr[node], indptr[node + 1]):
            squares[edge] = squared_distance(places, node, places, indices[edge])
