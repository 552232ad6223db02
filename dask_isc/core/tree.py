"""The exact Euclidean minimum spanning tree under insertion and deletion. No distance matrix is kept."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dask_isc.core.compiled import kernel, spans

# A far point can bring an edge to every other, so this bounds the memory.
_MOST_AT_ONCE = 256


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
        if not len(self):  # an empty tree has no width yet
            return Tree.of(points)
        if len(points) >= len(self):
            return Tree.of(np.concatenate([self.columns.T, points]))
        if len(points) > _MOST_AT_ONCE:
            return reduce(Tree.with_points, (points[span] for span in spans(len(points), _MOST_AT_ONCE)), self)
        among, (_, order, gaps) = Tree.of(points), _kruskal(self.ends, self.lengths, len(self))
        pairs, lengths = _shortcuts(self.columns.take(order, axis=1), gaps, np.ascontiguousarray(points, np.float64))
        across = np.c_[order[pairs[:, 0]], len(self) + pairs[:, 1]]
        ends = np.concatenate([self.ends, across, len(self) + among.ends])
        lengths = np.concatenate([self.lengths, lengths, among.lengths])
        kept = _kruskal(ends, lengths, len(self) + len(points))[0]
        return Tree(np.concatenate([self.columns, among.columns], axis=1), ends[kept], lengths[kept])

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


def _kruskal(ends: np.ndarray, lengths: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The edges of the tree, shortest first; and the points in a line, with the gap before each.

    The longest edge on the tree's path between two points is the widest gap between them in that line.
    """
    return _lined_up(np.ascontiguousarray(ends), lengths, np.argsort(lengths, kind="stable"), size)


@kernel
def _lined_up(
    ends: np.ndarray, lengths: np.ndarray, by_length: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    head, last, following, gap = np.arange(size), np.arange(size), np.zeros(size, np.int64), np.zeros(size)
    kept, n_kept, first = np.empty(size - 1, np.int64), 0, 0
    for edge in by_length:
        a, b = ends[edge, 0], ends[edge, 1]
        while head[a] != a:
            head[a] = a = head[head[a]]
        while head[b] != b:
            head[b] = b = head[head[b]]
        if a != b:
            following[last[a]], gap[b], head[b], first = b, lengths[edge], a, a
            last[a], kept[n_kept], n_kept = last[b], edge, n_kept + 1
    order = np.empty(size, np.int64)
    for at in range(size):
        order[at], first = first, following[first]
    return kept, order, gap[order]


@kernel
def _shortcuts(columns: np.ndarray, gaps: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The only edges from the line's `columns` to new `points` that a tree of both can need.

    Those are each point's shortest, and any that is shorter than the longest edge on the path between their old ends.
    """
    pairs, lengths, count = np.empty((0, 2), np.int64), np.empty(0), 0
    squares, gaps = np.empty(len(gaps)), gaps * gaps
    for new in range(len(points)):
        if count + len(gaps) > len(lengths):
            pairs = np.concatenate((pairs, np.empty((count + len(gaps), 2), np.int64)))
            lengths = np.concatenate((lengths, np.empty(count + len(gaps))))
        _squares_from(columns, points[new], squares)
        closest = squares.argmin()
        for step in (1, -1):
            widest = 0.0
            for at in range(closest - (step < 0), len(gaps) if step > 0 else -1, step):
                if at != closest:
                    widest = max(widest, gaps[at + (step < 0)])
                if squares[at] < widest or at == closest:
                    pairs[count, 0], pairs[count, 1], lengths[count] = at, new, np.sqrt(squares[at])
                    count += 1
    return pairs[:count], lengths[:count]


@kernel
def _smaller_sides(ends: np.ndarray) -> np.ndarray:
    """By taking off leaves. A leaf's last edge is what is left of the exclusive or of all its edges."""
    degree, edge_of = np.zeros(len(ends) + 1, np.int64), np.zeros(len(ends) + 1, np.int64)
    for edge in range(len(ends)):
        for side in range(2):
            degree[ends[edge, side]] += 1
            edge_of[ends[edge, side]] ^= edge
    held, sides = np.ones(len(degree), np.int64), np.empty(len(ends), np.int64)
    for leaf in range(len(degree)):
        while degree[leaf] == 1:
            edge = edge_of[leaf]
            parent = ends[edge, 0] + ends[edge, 1] - leaf
            sides[edge] = min(held[leaf], len(held) - held[leaf])
            degree[leaf], degree[parent], edge_of[parent] = 0, degree[parent] - 1, edge_of[parent] ^ edge
            held[parent] += held[leaf]
            leaf = parent
    return sides
