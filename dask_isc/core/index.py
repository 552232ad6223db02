"""The representatives, arranged so that a row is compared with a few hundred of them and not with all."""

from dataclasses import dataclass

import numpy as np

from dask_isc.core.compiled import Mapper, frozen, spans
from dask_isc.core.kmeans import kmeans
from dask_isc.core.nearest import THREAD_SPAN, Groups, Neighbours, allocate, bucket, nearest, scan

_POINTS_PER_CELL = 32
_SHORTEST_LIST = 64
# A cell's list may leave out representatives that together draw this share of its rows' link weight.
_WEIGHT_LEFT_OUT = 0.002


@dataclass(frozen=True)
class Index:
    """`points` (m, d) with coarse `cells`, of which cell c lists `members[bounds[c]:bounds[c + 1]]`.

    `radius` is the squared distance within which a row is at home around each point.
    """

    points: np.ndarray
    radius: np.ndarray
    cells: np.ndarray
    members: np.ndarray
    bounds: np.ndarray

    def __len__(self) -> int:
        return len(self.points)

    def search(self, rows: np.ndarray, count: int, mapper: Mapper = map) -> Neighbours:
        """Each row's `count` nearest points. The answer for a row does not depend on the rows around it."""
        order, row_bounds = bucket(frozen(nearest(rows, self.cells, 1, mapper).index[:, 0]), len(self.cells))
        found = allocate(len(rows), count)

        def fill(cells: slice) -> None:
            ends = slice(cells.start, cells.stop + 1)
            scan(
                rows,
                self.points,
                Groups(order, row_bounds[ends], self.members, self.bounds[ends], self.cells[cells]),
                found,
            )

        # Threads share out the cells and not the rows, which would leave the tiles half empty.
        edges = np.searchsorted(row_bounds[:-1], [span.start for span in spans(len(rows), THREAD_SPAN)]).tolist()
        list(mapper(fill, map(slice, edges, [*edges[1:], len(self.cells)])))
        # The lists were made for rows like the training rows, so any other row is searched for in full.
        astray = np.flatnonzero(found.distance[:, 0] > 2 * self.radius.take(found.index[:, 0]))
        if len(astray):
            found.index[astray], found.distance[astray] = nearest(rows[astray], self.points, count)
        return found


def build_index(
    points: np.ndarray,
    radius: np.ndarray,
    rows: np.ndarray,
    found: Neighbours,
    own: Neighbours,
    rng: np.random.Generator,
) -> Index:
    """List for each cell the points that its `rows` link to, given their exact neighbours and the points' `own`."""
    cells = _cells(points, rng)
    return _listed(points, radius, cells, np.zeros((len(cells), len(points)), bool), rows, found, own)


def extend_index(
    index: Index, points: np.ndarray, radius: np.ndarray, rows: np.ndarray, count: int, rng: np.random.Generator
) -> Index:
    """Add `points` after the present ones, for the sake of `rows` like these."""
    cells = np.concatenate([index.cells, _cells(points, rng)])
    points = np.concatenate([index.points, points])
    inherited = _inherited(index, np.arange(len(index)), len(cells), len(points))
    found, own = (nearest(each, points, min(count, len(points))) for each in (rows, points))
    return _listed(points, np.concatenate([index.radius, radius]), cells, inherited, rows, found, own)


def thin_index(index: Index, kept: np.ndarray, successor: np.ndarray, count: int) -> Index:
    """Only the points at `kept`; `successor` gives every present point's place among those."""
    points = index.points[kept]
    used = np.unique(nearest(points, index.cells).index)
    inherited = _inherited(index, successor, len(index.cells), len(points))[used]
    own = nearest(points, points, min(count, len(points)))
    return _listed(
        points, index.radius[kept], index.cells[used], inherited, points[:0], allocate(0, own.index.shape[1]), own
    )


def _cells(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return kmeans(points, max(1, len(points) // _POINTS_PER_CELL), rng, steps=4)[0]


def _inherited(index: Index, successor: np.ndarray, n_cells: int, n_points: int) -> np.ndarray:
    listed = np.zeros((n_cells, n_points), bool)
    listed[np.repeat(np.arange(len(index.cells)), np.diff(index.bounds)), successor[index.members]] = True
    return listed


def _listed(
    points: np.ndarray,
    radius: np.ndarray,
    cells: np.ndarray,
    listed: np.ndarray,
    rows: np.ndarray,
    found: Neighbours,
    own: Neighbours,
) -> Index:
    """Complete `listed` (cells by points) with the votes of `rows` and of the points themselves."""
    m = len(points)
    index, distance = (np.concatenate(pair) for pair in zip(found, own, strict=True))
    # The last neighbour has no weight but sets the others', so it gets a vote too.
    votes = (distance[:, -1:] - distance) / np.maximum(distance[:, -1:] - distance[:, :1], 1e-30) + 0.1
    cell = np.concatenate([nearest(part, cells).index for part in (rows, points)]).astype(np.int64)
    tally = np.bincount((cell * m + index).ravel(), votes.ravel(), len(cells) * m).reshape(len(cells), m)
    # Few rows cast few votes, and later rows will link to points that none of them did.
    margin = np.where(listed.any(axis=1) | (len(rows) > 16 * m), 1, 1.3)
    # However few rows a point has, they must find it and its neighbours.
    listed[cell[-m:], own.index] = True
    for at, centre in enumerate(cells):
        voted = np.flatnonzero(tally[at] > 0)
        voted = voted[np.argsort(tally[at, voted], kind="stable")]
        listed[at, voted[np.cumsum(tally[at, voted]) > _WEIGHT_LEFT_OUT * tally[at].sum()]] = True
        length = np.count_nonzero(listed[at])
        if spare := max(_SHORTEST_LIST, int(margin[at] * length)) - length:
            away = np.where(listed[at], np.inf, nearest(points, centre[None]).distance[:, 0])
            listed[at, np.argpartition(away, min(int(spare), m - 1))[:spare]] = True
    bounds = np.concatenate([[0], np.cumsum(listed.sum(axis=1))])
    return Index(points, radius, cells, (np.flatnonzero(listed) % m).astype(np.int32), bounds)
