"""The reducer's choice of representatives among the candidates."""

import numpy as np

from dask_isc.core.compiled import Mapper
from dask_isc.core.index import Index, build_index
from dask_isc.core.kmeans import lloyd, means, seed_centres
from dask_isc.core.links import NOVELTY_LIMIT
from dask_isc.core.nearest import Neighbours, nearest

SAMPLE_PER_REPRESENTATIVE = 30
# Up to this many distinct rows, each is a representative.
FEW_ROWS = 3000
_NEIGHBOURS = 8
_LLOYD_STEPS = 2
_FAR = NOVELTY_LIMIT**2
# A blob's outermost row is often far by that measure, so one must be this much farther to be left out.
_LONE = 4
_NOVEL_SHARE = 0.004


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The position of one copy of each distinct row, and each row's place among those. Their order is by value."""
    # Sorting one projection is far quicker than sorting rows, and equal rows still end up side by side.
    direction = np.random.default_rng(0).uniform(0.5, 1.5, rows.shape[1])
    order = np.argsort(np.einsum("ij,j->i", rows, direction))
    ordered = rows.take(order, axis=0)
    is_new = np.ones(len(rows), bool)
    is_new[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    place = np.empty(len(rows), np.int64)
    place[order] = np.cumsum(is_new) - 1
    return order[is_new], place


def choose_points(
    rows: np.ndarray, weights: np.ndarray, copies: np.ndarray, count: int, rng: np.random.Generator, mapper: Mapper
) -> np.ndarray:
    """About `count` representatives for distinct `rows`, each of which was seen `copies` times."""
    if count >= len(rows):
        points, owner = rows, np.arange(len(rows))
    else:
        chosen, owner = seed_centres(rows, weights, count, rng, mapper)
        points, owner = lloyd(rows, weights, rows[chosen], owner, _LLOYD_STEPS, mapper)
        points = means(rows, weights, owner, points)
    if len(points) <= 2 * _NEIGHBOURS:
        return points

    among = nearest(points, points, _NEIGHBOURS + 1, mapper)
    spacing = among.distance[:, -1]
    scale = _FAR * np.maximum(spacing, np.median(spacing))
    is_far = among.distance > scale[among.index]
    support = np.bincount(owner, copies, len(points))
    # Two strays are no group either, so it is the second neighbour that counts.
    is_lone = (support < 3) & (among.distance[:, 2] > _LONE * scale[among.index[:, 2]])
    # With too few representatives of its own, a group's links leak to other groups.
    members = np.bincount(owner, minlength=len(points))
    isolated = np.flatnonzero(is_far[:, -1] & (members >= 3))[: len(points) // (4 * _NEIGHBOURS)]
    recruits = [rows[rng.permutation(np.flatnonzero(owner == point))[: _NEIGHBOURS + 1]] for point in isolated]
    is_lone[isolated] = True
    points = np.concatenate([points[~is_lone & (support > 0)], *recruits])
    return points[distinct_rows(points)[0]]


def index_points(points: np.ndarray, sample: np.ndarray, count: int, rng: np.random.Generator, mapper: Mapper) -> Index:
    """Prepare `points` for searches of `count` neighbours, from a uniform `sample` of the rows."""
    found = nearest(sample, points, count, mapper)
    among = nearest(points, points, max(count, min(len(points), _NEIGHBOURS + 1)), mapper)
    return build_index(points, home_radius(points, found, among), sample, found, among.first(count), rng)


def home_radius(points: np.ndarray, sample: Neighbours, among: Neighbours | None = None) -> np.ndarray:
    """The squared distance from each point at which a row's novelty is 1. `among` are the points' own neighbours."""
    count = min(len(points), _NEIGHBOURS + 1)
    among = nearest(points, points, count) if among is None else among.first(count)
    spacing = np.median(among.distance[:, -1][among.index], axis=1)
    # A row that is itself a point would have been measured from the next one, had it come later.
    rank = np.minimum(sample.distance[:, :1] == 0, sample.index.shape[1] - 1).astype(np.intp)
    owner, distance = (np.take_along_axis(column, rank, axis=1)[:, 0] for column in sample)
    # In many dimensions, noise puts rows much farther from the points than these are from each other.
    radius = np.maximum(spacing, max(np.median(spacing), np.median(distance), np.finfo(np.float32).tiny))
    # Heavy tails widen it, within reason, until few training rows count as novel.
    ratios = np.sort(distance / radius[owner])
    spared = ratios[max(0, len(ratios) - 1 - max(3, int(_NOVEL_SHARE * len(ratios))))]
    return (radius * np.clip(spared / _FAR, 1, 16)).astype(np.float32)
