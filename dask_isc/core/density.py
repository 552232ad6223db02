"""DBSCAN under insertion and deletion. It keeps each row's count of neighbours, and no list of them."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

_MOST_PAIRS = 2**22
_FIRST_QUERY_ROWS = 256
_SAMPLE_ROWS = 2000
_CORE_SHARES = (0.99, 0.97, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5)
# One cluster counts as much as two of which the smaller has 2% of the rows.
_ONE_CLUSTER = 0.04


def usual_min_samples(n_features: int) -> int:
    return min(max(2 * n_features, 10), 20)


def usual_radius(rows: np.ndarray, min_samples: int) -> float:
    """The distance to the `min_samples`-th neighbour, itself included, that makes a fitting share of the rows core.

    That share is tried on a sample. It should be high, and yet leave the core rows in more than one cluster.
    """
    if len(rows) == 0:
        raise ValueError("No row is without a missing value, so no radius can be chosen.")
    some = rows[np.random.default_rng(0).permutation(len(rows))[:_SAMPLE_ROWS]]
    distance = cdist(some, some)
    reach = np.sort(distance, axis=1)[:, min(min_samples, len(some)) - 1]

    def merit(share: float) -> float:
        core = reach <= (radius := np.quantile(reach, share))
        sizes = np.bincount(connected_components(sparse.csr_array(distance[core][:, core] <= radius))[1]) / core.sum()
        return share**2 * np.sqrt(max(1 - sizes @ sizes, _ONE_CLUSTER))

    reach_among_all = KDTree(rows).query(some, [min(min_samples, len(rows))])[0]
    if not (radius := np.quantile(reach_among_all, max(_CORE_SHARES, key=merit)) or reach_among_all.max()):
        raise ValueError(f"{len(rows):,} sample(s), so often repeated, give no radius to choose. Give eps.")
    return float(radius)


class Density:
    """Rows are numbered in order of arrival. `cluster` is each core row's id, and -1 for any other.

    Rows that are not `held` were removed, or had a missing value. Searches use one tree for most rows and one for the
    latest, so that a small batch rebuilds little.
    """

    def __init__(self, radius: float, min_samples: int, n_features: int) -> None:
        self.radius, self.min_samples, self.next_id = radius, min_samples, 0
        self._points = np.empty((0, n_features))
        self.held, self.neighbours, self.cluster = np.empty(0, bool), np.empty(0, np.int64), np.empty(0, np.int64)
        self._trees: list[tuple[np.ndarray, KDTree]] = []
        self._n_settled = 0

    @property
    def points(self) -> np.ndarray:
        return self._points[: len(self.held)]

    def insert(self, rows: np.ndarray) -> None:
        first, stop = len(self.held), len(self.held) + len(rows)
        if stop > len(self._points):
            self._points = np.pad(self._points, ((0, 2 * stop - len(self._points)), (0, 0)))
        self._points[first:stop] = rows
        self.held = np.append(self.held, ~np.isnan(rows).any(axis=1))
        self.neighbours = np.append(self.neighbours, np.zeros(len(rows), np.int64))
        self.cluster = np.append(self.cluster, np.full(len(rows), -1))
        self._index()
        for own, other in self._pairs(first + np.flatnonzero(self.held[first:])):
            np.add.at(self.neighbours, own, 1)
            np.add.at(self.neighbours, other[other < first], 1)
        self._connect(np.flatnonzero((self.neighbours >= self.min_samples) & (self.cluster < 0)))

    def delete(self, numbers: np.ndarray) -> None:
        numbers = numbers[self.held[numbers]]
        for _, other in self._pairs(numbers):
            np.subtract.at(self.neighbours, other, 1)
        self.held[numbers], self.neighbours[numbers] = False, 0
        lost = (self.neighbours < self.min_samples) & (self.cluster >= 0)
        shaken, self.cluster[lost] = np.unique(self.cluster[lost]), -1
        members = np.flatnonzero(np.isin(self.cluster, shaken))
        if not len(members):
            return
        place = np.full(len(self.held), -1)
        place[members] = np.arange(len(members))
        piece = self._pieces(members, place, len(members))
        # Of the pieces of a cluster, the largest keeps its id.
        sizes, (_, first) = np.bincount(piece), np.unique(piece, return_index=True)
        order, ids = np.argsort(-sizes, kind="stable"), np.full(len(sizes), -1)
        parents, heirs = np.unique(self.cluster[members[first[order]]], return_index=True)
        ids[order[heirs]] = parents
        self.cluster[members] = self._with_new_ids(ids)[piece]

    def with_radius(self, radius: float) -> "Density":
        """The same rows. A cluster inherits an id if it and the old one are each other's largest overlap."""
        fresh = Density(radius, self.min_samples, self.points.shape[1])
        fresh.insert(np.where(self.held[:, None], self.points, np.nan))
        both = (self.cluster >= 0) & (fresh.cluster >= 0)
        pairs, counts = np.unique(np.c_[self.cluster[both], fresh.cluster[both]], axis=0, return_counts=True)
        pairs, ids = pairs[np.argsort(-counts, kind="stable")], np.full(fresh.next_id, -1)
        of_old, of_new = (np.unique(side, return_index=True)[1] for side in pairs.T)
        heirs = pairs[np.intersect1d(of_old, of_new)]
        ids[heirs[:, 1]], fresh.next_id = heirs[:, 0], self.next_id
        fresh.cluster = np.append(fresh._with_new_ids(ids), -1)[fresh.cluster]
        return fresh

    def labels_of(self, rows: np.ndarray) -> np.ndarray:
        """The cluster of the nearest core row within the radius, or -1."""
        core, labels = np.flatnonzero(self.cluster >= 0), np.full(len(rows), -1)
        whole = ~np.isnan(rows).any(axis=1)
        found = KDTree(self.points[core]).query(rows[whole], distance_upper_bound=self.radius * (1 + 1e-12))[1]
        labels[whole] = np.append(self.cluster[core], -1)[found]
        return labels

    def labels(self) -> np.ndarray:
        labels, outer = self.cluster.copy(), self.held & (self.cluster < 0)
        labels[outer] = self.labels_of(self.points[outer])
        return labels

    def _index(self) -> None:
        size = len(self.held)
        if size - self._n_settled > 8 * size**0.5:
            self._trees, self._n_settled = [self._tree(0)], size
        else:
            self._trees = [*self._trees[: self._n_settled > 0], self._tree(self._n_settled)]

    def _tree(self, first: int) -> tuple[np.ndarray, KDTree]:
        numbers = first + np.flatnonzero(self.held[first:])
        return numbers, KDTree(self.points[numbers], balanced_tree=False)

    def _pairs(self, numbers: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each of those rows with each held row within the radius, itself included, in runs of bounded length."""
        start, step = 0, _FIRST_QUERY_ROWS
        while start < len(numbers):
            some, n_pairs = numbers[start : start + step], 1
            asking = KDTree(self.points[some], balanced_tree=False)
            for indexed, tree in self._trees:
                found = asking.sparse_distance_matrix(tree, self.radius, output_type="ndarray")
                own, other, n_pairs = some[found["i"]], indexed[found["j"]], n_pairs + len(found)
                yield own[self.held[other]], other[self.held[other]]
            start, step = start + step, max(1, min(4 * step, step * _MOST_PAIRS // n_pairs))

    def _pieces(self, numbers: np.ndarray, node: np.ndarray, n_nodes: int) -> np.ndarray:
        """The connected piece of each node, once those rows are joined to their neighbours. -1 is no row's `node`."""
        piece = np.arange(n_nodes)
        for own, other in self._pairs(numbers):
            a, b = piece[node[own[node[other] >= 0]]], piece[node[other[node[other] >= 0]]]
            if (apart := a != b).any():
                edges = sparse.coo_array((np.ones(apart.sum(), bool), (a[apart], b[apart])), (n_nodes, n_nodes))
                piece = connected_components(edges, directed=False)[1][piece]
        return np.unique(piece, return_inverse=True)[1]

    def _connect(self, new_core: np.ndarray) -> None:
        """Where clusters come to touch, the largest keeps its id."""
        if not len(new_core):
            return
        node, n_ids = self.cluster.copy(), self.next_id
        node[new_core] = n_ids + np.arange(len(new_core))
        piece = self._pieces(new_core, node, n_ids + len(new_core))
        by_size = np.argsort(-np.bincount(self.cluster + 1, minlength=n_ids + 1)[1:], kind="stable")
        ids, (known, largest) = np.full(piece.max() + 1, -1), np.unique(piece[by_size], return_index=True)
        ids[known] = by_size[largest]
        self.cluster = np.append(self._with_new_ids(ids)[piece], -1)[node]

    def _with_new_ids(self, ids: np.ndarray) -> np.ndarray:
        count = int(np.count_nonzero(ids < 0))
        ids[ids < 0], self.next_id = self.next_id + np.arange(count), self.next_id + count
        return ids
