"""The representatives, arranged so that a row is compared with a few hundred of them and not with all."""

from dataclasses import dataclass

import numpy as np

from dask_isc.core.compiled import frozen
from dask_isc.core.kmeans import kmeans
from dask_isc.core.nearest import Groups, Neighbours, allocate, bucket, nearest, scan

_POINTS_PER_CELL = 32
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

    def search(self, rows: np.ndarray, count: int) -> Neighbours:
        """Each row's `count` nearest points. The answer for a row does not depend on the rows around it."""
        order, row_bounds = bucket(frozen(nearest(rows, self.cells).index[:, 0]), len(self.cells))
        found = allocate(len(rows), count)
        scan(rows, self.points, Groups(order, row_bounds, self.members, self.bounds, self.cells), found)
        # The lists were made for rows like the training rows, so any other row is searched for in full.
        astray = np.flatnonzero(found.distance[:, 0] > 2 * self.radius.take(found.index[:, 0]))
        if len(astray):
            found.index[astray], found.distance[astray] = nearest(rows[astray], self.points, count)
        return found


def build_index(
    points: np.ndarray, radius: np.ndarray, rows: np.ndarray, found: Neighbours, rng: np.random.Generator
) -> Index:
    """List for each cell the points that its `rows` link to, given their exact neighbours `found`."""
    m = len(points)
    cells, _ = kmeans(points, max(1, m // _POINTS_PER_CELL), rng, steps=4)
    rows = np.concatenate([rows, points])
    own = nearest(points, points, found.index.shape[1])
    index, distance = (np.concatenate(pair) for pair in zip(found, own, strict=True))
    # The last neighbour has no weight but sets the others', so it gets a vote too.
    votes = (distance[:, -1:] - distance) / np.maximum(distance[:, -1:] - distance[:, :1], 1e-30) + 0.1
    cell = nearest(rows, cells).index.astype(np.int64)
    tally = np.bincount((cell * m + index).ravel(), votes.ravel(), len(cells) * m).reshape(len(cells), m)

    # Few rows cast few votes, and later rows will link to points that none of them did.
    shortest = 64 if len(rows) > 16 * m else 128
    lists = []
    for at, centre in enumerate(cells):
        voted = np.flatnonzero(tally[at])
        voted = voted[np.argsort(tally[at, voted], kind="stable")]
        listed = np.zeros(m, bool)
        listed[voted[np.cumsum(tally[at, voted]) > _WEIGHT_LEFT_OUT * tally[at].sum()]] = True
        # However few rows a point has, they must find it and its neighbours.
        listed[own.index[cell[-m:, 0] == at]] = True
        if listed.sum() < shortest:
            listed[np.argsort(np.square(points - centre).sum(axis=1), kind="stable")[:shortest]] = True
        lists.append(np.flatnonzero(listed).astype(np.int32))
    return Index(points, radius, cells, np.concatenate(lists), np.cumsum([0, *map(len, lists)]))
