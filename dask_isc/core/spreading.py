"""How what is known of some rows spreads to the representatives around them. `z` has those rows' links."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from dask_isc.core.graph import Graph

_LABEL_WEIGHT = 100
# All pairs together weigh as much as this share of the graph, and one pair as no more than the second.
_ALL_PAIRS, _ONE_PAIR = 0.05, 0.001


def pair_bias(graph: Graph, z: sparse.csr_array, must: np.ndarray, cannot: np.ndarray) -> sparse.csr_array:
    """Edges for must-links and negative ones for cannot-links, which leave every node's degree as it was."""
    pairs, sign = np.concatenate([must, cannot]), np.repeat([1.0, -1.0], [len(must), len(cannot)])
    bias = z[pairs[:, 0]].T @ sparse.diags_array(sign) @ z[pairs[:, 1]]
    bias = (bias + bias.T) * (graph.edges.sum() * min(_ONE_PAIR, _ALL_PAIRS / len(pairs)) / 2)
    return (bias - sparse.diags_array(bias.sum(axis=1))).tocsr()


def spread_labels(graph: Graph, z: sparse.csr_array, label: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Each node's label, by (L + μ diag(Zᵀ1)) F = μ ZᵀY; or -1 in a `group` where no labelled row lies."""
    edges, weight = graph.edges / graph.edges.sum(), _LABEL_WEIGHT / graph.rows.sum()
    degree = edges.sum(axis=1)
    system = sparse.diags_array(degree * (1 + 1e-9) + weight * z.sum(axis=0)) - edges
    given = z.T @ sparse.csr_array((np.full(len(label), weight), (np.arange(len(label)), label)))
    belief = splu(system.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}).solve(given.toarray())
    by_group = z @ sparse.csr_array((np.ones(len(group)), (np.arange(len(group)), group)))
    touched = np.isin(group, by_group.argmax(axis=1))
    found = np.where(touched & belief.any(axis=1), belief.argmax(axis=1), -1)
    # Each label needs a representative, or it would have no cluster.
    for each in np.setdiff1d(label, found):
        spare = np.bincount(found + 1)[found + 1] > 1
        found[np.argmax(np.where(spare, belief[:, each], -1))] = each
    return found
