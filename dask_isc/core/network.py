"""A given network as W and links. Its nodes are the representatives, or if they are too many, groups of them are."""

import numpy as np
from scipy import sparse

from dask_isc.core.compiled import kernel
from dask_isc.core.links import Links
from dask_isc.core.status import Status

_BALANCING_STEPS = 50
_SELF_SHARE = 1.0
_PROBES = 32
_SMOOTHING_STEPS = 12
_LINKS = 8


def balanced(adjacency: sparse.csr_array) -> sparse.csr_array:
    """Scaled so that each node with an edge weighs as one row does. Hubs then have no more say than others.

    Each node is tied to itself as by one usual edge, without which a star or a path could not be balanced.
    """
    linked = np.diff(adjacency.indptr) > 0
    weights = (adjacency / np.median(adjacency.data) + sparse.diags_array(_SELF_SHARE * linked)).tocsr()
    scale = np.ones(len(linked))
    for _ in range(_BALANCING_STEPS):
        scale = np.sqrt(scale / np.where(linked, weights @ scale, 1))
    return (sparse.diags_array(scale) @ weights @ sparse.diags_array(scale)).tocsr()


def contracted(weights: sparse.csr_array, group: np.ndarray) -> sparse.csr_array:
    members = _members(group)
    return (members.T @ weights @ members).tocsr()


def _members(group: np.ndarray) -> sparse.csr_array:
    at = np.flatnonzero(group >= 0)
    return sparse.csr_array((np.ones(len(at)), (at, group[at])), shape=(len(group), group.max() + 1))


def coarsened(weights: sparse.csr_array, most: int, rng: np.random.Generator) -> np.ndarray:
    """Each node's group, of at most `most`. -1 is for a node with no edge, or in one of too many tiny islands."""
    linked = np.diff(weights.indptr) > 0
    group = np.where(linked, np.cumsum(linked) - 1, -1)
    weights = weights[linked][:, linked]
    largest = 4 * weights.sum() / most
    while (size := weights.shape[0]) > most:
        arrays = weights.indptr.astype(np.int64), weights.indices.astype(np.int64), weights.data
        joined = _joined(*arrays, _smoothed(weights, rng), weights.sum(axis=1), largest, rng.permutation(size), most)
        joined = np.unique(joined, return_inverse=True)[1]
        if joined.max() + 1 > max(most, 0.98 * size):
            rank = np.argsort(np.argsort(-weights.sum(axis=1), kind="stable"))
            joined = np.where(rank < most, rank, -1)
        weights, group = contracted(weights, joined), np.where(group >= 0, joined[group], -1)
    return group


def _smoothed(weights: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """Noise after some steps of a random walk. It is alike at the ends of an edge within a community."""
    edges = weights - sparse.diags_array(weights.diagonal())
    degree = edges.sum(axis=1) + 1e-12
    walk = (sparse.diags_array(1 / degree) @ edges).astype(np.float32)
    values = rng.standard_normal((len(degree), _PROBES), np.float32)
    for _ in range(_SMOOTHING_STEPS):
        values = 0.25 * values + 0.75 * (walk @ values)
    values -= (degree @ values / degree.sum()).astype(np.float32)
    return values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-30)


@kernel
def _joined(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    places: np.ndarray,
    rows: np.ndarray,
    largest: float,
    order: np.ndarray,
    fewest: int,
) -> np.ndarray:
    """Each node that is still alone joins the neighbour that it is most like, until just `fewest` groups are left."""
    group, held, alone, left = np.arange(len(rows)), rows.copy(), np.ones(len(rows), np.bool_), len(rows)
    for node in order:
        best, chosen = 0.0, -1
        for edge in range(indptr[node], indptr[node + 1] if alone[node] and left > fewest else 0):
            other, apart = indices[edge], 1e-6
            if other != node and held[group[other]] + rows[node] <= largest:
                for probe in range(places.shape[1]):
                    apart += (places[node, probe] - places[other, probe]) ** 2
                score = weights[edge] / (apart * apart * np.sqrt(held[group[other]]))
                if score > best:
                    best, chosen = score, group[other]
        if chosen >= 0:
            group[node], alone[node], alone[chosen] = chosen, False, False
            held[chosen] += rows[node]
            left -= 1
    return group


def node_links(weights: sparse.csr_array, group: np.ndarray) -> Links:
    """A node links to the groups of its neighbours and itself. One that is a group by itself has the novelty 0."""
    links = Links.blank(len(group), _LINKS, Status.NOVEL)
    pulls = (weights @ _members(group)).tocoo()
    single = np.append(np.bincount(group[group >= 0]) == 1, False)[group]
    own = single[pulls.row] & (pulls.col == group[pulls.row])
    strength = np.where(own, np.maximum(pulls.data, pulls.max(axis=1).toarray().ravel()[pulls.row]), pulls.data)
    order = np.lexsort((~own, -strength, pulls.row))
    node, target, strength = pulls.row[order], pulls.col[order], strength[order]
    first = np.searchsorted(node, node)
    rank = np.arange(len(node)) - first
    kept = rank < _LINKS
    links.targets[node[kept], rank[kept]] = target[kept]
    links.strengths[node[kept], rank[kept]] = np.rint(255 * strength / strength[first])[kept]
    links.status[node], links.novelty[node] = Status.MEMBER, ~single[node]
    links.status[np.diff(weights.indptr) == 0] = Status.MISSING
    return links
