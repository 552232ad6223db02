"""W, the graph over the representatives: the sum over rows of z zᵀ, z being a row's links scaled to add up to 1."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from dask_isc.core.compiled import frozen, kernel
from dask_isc.core.links import Links
from dask_isc.core.status import Status

# What one row of typical weight adds to W. An int64 then holds 5e11 rows.
ROW = 2**24
# An edge whose ends overlap as much as is usual keeps exp(-0.8) of its weight.
_CONTRAST = 0.8
_MOST_EXPONENT = 9
_DENSE_SHARE = 0.15


def sum_links(links: Links, size: int, n_links: int, unit: float) -> sparse.csr_array:
    """These rows' part of W, from their first `n_links` links, as an upper triangle in int64.

    `unit` is the sample weight that counts as one row.
    It is a function of the stored bytes alone, so parts add up alike in any order and subtract exactly.
    """
    scale = (links.status == Status.MEMBER) * np.sqrt(links.weights() * np.float64(ROW / unit)).astype(np.float32)
    data, indices, indptr = _sum_pairs(frozen(links.targets), frozen(links.strengths), scale, size, n_links)
    return sparse.csr_array((data, indices, indptr), shape=(size, size))


@kernel
def _sum_pairs(
    targets: np.ndarray, strengths: np.ndarray, scale: np.ndarray, size: int, n_links: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """ZᵀZ by Gustavson's method: one row of the result at a time, so that the sums stay in the first-level cache."""
    n_rows = len(targets)
    z = np.empty((n_rows, n_links), np.uint32)
    starts = np.zeros(size + 2, np.int64)
    for row in range(n_rows):
        # Fewer links fade to zero at the first one left out, unless that one ties with them all.
        edge = np.int64(strengths[row, n_links]) if n_links < strengths.shape[1] else 0
        edge, total = min(edge, 254), 0
        for rank in range(n_links):
            total += max(strengths[row, rank] - edge, 0)
            starts[targets[row, rank] + 2] += 1
        step = scale[row] / np.float32(max(total, 1))
        for rank in range(n_links):
            z[row, rank] = np.int32(np.float32(max(strengths[row, rank] - edge, 0)) * step + np.float32(0.5))
    for node in range(2, size + 2):
        starts[node] += starts[node - 1]
    linked_row, linked_z = np.empty(n_rows * n_links, np.uint32), np.empty(n_rows * n_links, np.uint32)
    for row in range(n_rows):
        for rank in range(n_links):
            slot = np.uint32(targets[row, rank] + 1)
            at = np.uint64(starts[slot])
            linked_row[at], linked_z[at] = row, z[row, rank]
            starts[slot] += 1

    room = min(size * (size + 1), n_rows * n_links * (n_links + 1)) // 2
    data, indices, indptr = np.empty(room, np.int64), np.empty(room, np.int32), np.zeros(size + 1, np.int32)
    sums = np.zeros(size, np.uint64)
    filled = 0
    for node in range(size):
        for entry in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
            source, own = linked_row[entry], np.uint64(linked_z[entry])
            for rank in range(n_links):
                sums[targets[source, rank]] += own * np.uint64(z[source, rank])
        # Sums below the diagonal are never read, so they need no clearing.
        if starts[node] < starts[node + 1]:
            for other in range(np.uint64(node), np.uint64(size)):
                if sums[other]:
                    data[filled], indices[filled] = sums[other], other
                    sums[other] = 0
                    filled += 1
        indptr[node + 1] = filled
    return data[:filled].copy(), indices[:filled].copy(), indptr


@dataclass(frozen=True)
class Graph:
    """The `edges` that the cut sees, made from W's `weights` among the representatives `nodes` that have `rows`.

    If the rows are `categorical`, every two categories have a gap between them. The `bias` has what the user knows
    of pairs; it may be negative, so the spectrum does not see it.
    """

    edges: sparse.csr_array
    rows: np.ndarray
    nodes: np.ndarray
    weights: sparse.csr_array
    categorical: bool = False
    bias: sparse.csr_array | None = None

    def __len__(self) -> int:
        return len(self.nodes)

    def biased(self) -> "Graph":
        return self if self.bias is None else replace(self, edges=(self.edges + self.bias).tocsr(), bias=None)


def sharpened(weights: sparse.csr_array, categorical: bool = False) -> Graph:
    """Weaken each edge as far as its two ends have other neighbours. W itself stays a plain sum.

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
    edges = reweighted(weights, weights.data * np.exp(-exponent * apart))
    return Graph(edges, rows[nodes], nodes, weights, categorical)


def gently_sharpened(graph: Graph) -> Graph:
    """For counting clusters. Sharper edges would make the chance gaps within a thin curve pass for real ones."""
    return replace(graph, edges=reweighted(graph.weights, graph.weights.data * np.sqrt(affinities(graph.weights))))


def reweighted(weights: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    """The same edges, with other weights."""
    return sparse.csr_array((values, weights.indices, weights.indptr), shape=weights.shape)


def _overlaps(weights: sparse.csr_array, rows: np.ndarray, start: np.ndarray) -> np.ndarray:
    """For each edge, the Bhattacharyya coefficient between the random walk's next steps from its two ends."""
    roots = np.sqrt(weights.data / rows[start]).astype(np.float32)
    if weights.nnz > _DENSE_SHARE * len(rows) ** 2:
        table = reweighted(weights, roots).toarray()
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


def affinities(edges: sparse.csr_array) -> np.ndarray:
    """For each stored edge, its weight over the geometric mean of its ends' degrees."""
    scale = edges.sum(axis=1) ** -0.5
    return edges.data * np.repeat(scale, np.diff(edges.indptr)) * scale[edges.indices]


def between(edges: sparse.csr_array, group: np.ndarray, count: int) -> np.ndarray:
    """The total weight between each pair of `count` groups of nodes."""
    return borders(edges, group, count, np.zeros(len(group)))[0]


def borders(edges: sparse.csr_array, group: np.ndarray, count: int, heights: np.ndarray) -> np.ndarray:
    """Two tables: the total weight between each pair of groups, and the same times each edge's mean height."""
    tables = np.zeros((2, count, count))
    _add_edges(*compressed(edges), frozen(group.astype(np.int64, copy=False)), frozen(heights), tables)
    return tables


def compressed(edges: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`indptr`, `indices` and `data`, in the one set of types that kernels are compiled for."""
    indptr, indices = (
        frozen(part.astype(np.int32, copy=False)).view(np.uint32) for part in (edges.indptr, edges.indices)
    )
    return indptr, indices, frozen(edges.data.astype(np.float64, copy=False))


@kernel
def _add_edges(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    group: np.ndarray,
    heights: np.ndarray,
    tables: np.ndarray,
) -> None:
    for node in range(len(group)):
        for edge in range(indptr[node], indptr[node + 1]):
            other = indices[edge]
            tables[0, group[node], group[other]] += weights[edge]
            tables[1, group[node], group[other]] += weights[edge] * (heights[node] + heights[other]) / 2


def normalised_cut(graph: Graph, group: np.ndarray) -> float:
    """The sum over groups of the share of its weight that leaves each."""
    weights = between(graph.edges, group, group.max() + 1)
    return float(np.sum(1 - weights.diagonal() / weights.sum(axis=1)))
