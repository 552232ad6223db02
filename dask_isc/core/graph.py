"""The graph over the representatives as the cut sees it, and the sums over its edges."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from dask_isc.core.compiled import frozen, kernel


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


def with_values(matrix: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    """The same entries, with other values."""
    return sparse.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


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
