"""The exact Euclidean minimum spanning tree under insertion and deletion. No distance matrix is kept."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dask_isc.core.compiled import kernel


@dataclass(frozen=True)
class Tree:
    """`columns` (d, n) are the points in order of arrival. Edge i joins `ends[i]`, and has the length `lengths[i]`."""

    columns: np.ndarray
    ends: np.ndarray
    lengths: np.ndarray

    def __len__(self) -> int:
        return self.columns.shape[1]

    @staticmethod
    def of(points: np.ndarray) -> "Tree":
        return _completed(np.ascontiguousarray(points.T, np.float64), np.empty((0, 2), np.int64), np.empty(0))

    def with_points(self, points: np.ndarray) -> "Tree":
        if len(points) >= len(self):
            return Tree.of(np.concatenate([self.columns.T, points]))
        columns = np.ascontiguousarray(np.concatenate([self.columns, points.T], axis=1))
        ends, lengths = np.pad(self.ends, ((0, len(points)), (0, 0))), np.pad(self.lengths, (0, len(points)))
        _insert(columns, ends, lengths, len(self))
        return Tree(columns, ends, lengths)

    def without(self, leaving: np.ndarray) -> "Tree":
        """Less the points flagged `leaving`. Edges between the others stay, and the pieces are joined anew."""
        kept, place = ~leaving[self.ends].any(axis=1), np.cumsum(~leaving) - 1
        return _completed(np.ascontiguousarray(self.columns[:, ~leaving]), place[self.ends[kept]], self.lengths[kept])

    def smaller_sides(self) -> np.ndarray:
        """For each edge, how many points lie on its smaller side."""
        return _smaller_sides(self.ends)


def _completed(columns: np.ndarray, ends: np.ndarray, lengths: np.ndarray) -> Tree:
    """The tree that holds these edges."""
    if (size := columns.shape[1]) == 0:
        return Tree(columns, ends, lengths)
    piece = connected_components(sparse.coo_array((np.ones(len(ends)), tuple(ends.T)), (size, size)))[1]
    sizes = np.bincount(piece)
    # The largest piece goes first, since no distance within it is then needed.
    piece = np.argsort(np.argsort(-sizes, kind="stable"))[piece]
    more_ends, more_lengths = _join(columns, np.argsort(piece, kind="stable"), piece, np.cumsum(np.bincount(piece)))
    return Tree(columns, np.concatenate([ends, more_ends]), np.concatenate([lengths, more_lengths]))


@kernel
def _squares_from(columns: np.ndarray, point: np.ndarray, out: np.ndarray) -> None:
    out[:] = 0
    for feature in range(len(point)):
        values, own = columns[feature], point[feature]
        for at in range(len(out)):
            out[at] += (values[at] - own) * (values[at] - own)


@kernel
def _join(
    columns: np.ndarray, order: np.ndarray, piece: np.ndarray, stops: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Prim's method, a whole piece at a time. The points not yet reached are kept packed at the front."""
    ends, lengths = np.empty((len(stops) - 1, 2), np.int64), np.empty(len(stops) - 1)
    waiting = order[stops[0] :].copy()
    left, packed, place = len(waiting), np.ascontiguousarray(columns[:, waiting]), np.empty(len(order), np.int64)
    place[waiting] = np.arange(left)
    closest, via, squares = np.full(left, np.inf), np.zeros(left, np.int64), np.empty(left)
    members = order[: stops[0]]
    for edge in range(len(lengths)):
        for member in members:
            _squares_from(packed, columns[:, member].copy(), squares[:left])
            for at in range(left):
                via[at] = member if squares[at] < closest[at] else via[at]
                closest[at] = min(closest[at], squares[at])
        best = closest[:left].argmin()
        ends[edge, 0], ends[edge, 1], lengths[edge] = via[best], waiting[best], np.sqrt(closest[best])
        members = order[stops[piece[waiting[best]] - 1] : stops[piece[waiting[best]]]]
        for member in members:
            gap, left = place[member], left - 1
            waiting[gap], closest[gap], via[gap], place[waiting[left]] = waiting[left], closest[left], via[left], gap
            for feature in range(len(packed)):
                packed[feature, gap] = packed[feature, left]
    return ends, lengths


@kernel
def _peeling(ends: np.ndarray) -> np.ndarray:
    """Rows of (leaf, its last edge, the point at that edge's other end), in an order that takes the tree apart."""
    degree, edge_of = np.zeros(len(ends) + 1, np.int64), np.zeros(len(ends) + 1, np.int64)
    for edge in range(len(ends)):
        for side in range(2):
            degree[ends[edge, side]] += 1
            edge_of[ends[edge, side]] ^= edge
    steps, done = np.empty((len(ends), 3), np.int64), 0
    for leaf in range(len(degree)):
        while degree[leaf] == 1:
            edge = edge_of[leaf]
            parent = ends[edge, 0] + ends[edge, 1] - leaf
            steps[done, 0], steps[done, 1], steps[done, 2] = leaf, edge, parent
            degree[leaf], degree[parent], edge_of[parent] = 0, degree[parent] - 1, edge_of[parent] ^ edge
            leaf, done = parent, done + 1
    return steps


@kernel
def _insert(columns: np.ndarray, ends: np.ndarray, lengths: np.ndarray, n_old: int) -> None:
    """Chin and Houck's pass for each new point, whose tree lies within the old edges and its own.

    A leaf needs the shorter of its tree edge and its best way to the new point. The longer is a way for its parent.
    """
    way_ends, way_lengths = np.empty((columns.shape[1], 2), np.int64), np.empty(columns.shape[1])
    for new in range(n_old, columns.shape[1]):
        _squares_from(columns, columns[:, new].copy(), way_lengths[:new])
        for at in range(new):
            way_ends[at, 0], way_ends[at, 1], way_lengths[at] = at, new, np.sqrt(way_lengths[at])
        steps, parent = _peeling(ends[: new - 1]), 0
        for step in range(new - 1):
            leaf, edge, parent = steps[step, 0], steps[step, 1], steps[step, 2]
            a, b, length = way_ends[leaf, 0], way_ends[leaf, 1], way_lengths[leaf]
            if length < lengths[edge]:
                a, b, length, ends[edge, 0], ends[edge, 1], lengths[edge] = (
                    ends[edge, 0],
                    ends[edge, 1],
                    lengths[edge],
                    a,
                    b,
                    length,
                )
            if length < way_lengths[parent]:
                way_ends[parent, 0], way_ends[parent, 1], way_lengths[parent] = a, b, length
        ends[new - 1, 0], ends[new - 1, 1] = way_ends[parent, 0], way_ends[parent, 1]
        lengths[new - 1] = way_lengths[parent]


@kernel
def _smaller_sides(ends: np.ndarray) -> np.ndarray:
    held, sides = np.ones(len(ends) + 1, np.int64), np.empty(len(ends), np.int64)
    for step in _peeling(ends):
        sides[step[1]] = min(held[step[0]], len(held) - held[step[0]])
        held[step[2]] += held[step[0]]
    return sides
