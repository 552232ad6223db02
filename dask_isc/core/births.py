"""New groups in a batch. A new cell type is rarely far away row by row, so rows are judged together."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dask_isc.core.evidence import girth
from dask_isc.core.index import Index
from dask_isc.core.kmeans import lloyd, means, seed_centres
from dask_isc.core.links import NOVELTY_LIMIT, Links
from dask_isc.core.nearest import Neighbours, nearest
from dask_isc.core.select import home_radius
from dask_isc.core.status import Status
from dask_isc.core.sums import DRAWN_PER_ROW

FEWEST_ROWS = 20
# Rows past this novelty are unlike what is known, though they may still have a label.
STRANGE = 1.5
_FEWEST_POINTS = 16
_MOST_POINTS = 512
_LINKS = 8
_APART = 0.06
# A group's girth, as a multiple of the flow across its second busiest border, and across its busiest.
_BRIDGE_GIRTH = 2.2
_FRINGE_GIRTH = 0.4


class Group(NamedTuple):
    """Rows that are alike (positions among the candidates), and representatives for them.

    It is `apart` if neither they nor the old representatives around link much to each other.
    """

    rows: np.ndarray
    points: np.ndarray
    radius: np.ndarray
    apart: bool


def overdrawn(drawn: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The representatives that drew over twice their `usual` share of a batch's links, and not by chance."""
    rows = drawn / DRAWN_PER_ROW
    expected = usual * (rows.sum() / max(usual.sum(), 1))
    return rows > 2 * expected + 2 * np.sqrt(expected)


def are_strange(links: Links) -> np.ndarray:
    # Compared as bits, since NumPy is slow at float16. NaN lies above infinity there.
    bits = links.novelty.view(np.uint16)
    strange = (bits > np.float16(STRANGE).view(np.uint16)) & (bits < np.float16(np.inf).view(np.uint16))
    return strange if links.weight is None else strange & (links.weight > 0)


def are_hot(links: Links, hot_points: np.ndarray) -> np.ndarray:
    """The rows with most of their links to `hot_points`, but for the strange ones, which are sampled apart."""
    strengths = links.strengths.astype(np.int32)
    return (
        (2 * (strengths * hot_points[links.targets]).sum(axis=1) > strengths.sum(axis=1))
        & links.counted()
        & ~are_strange(links)
    )


def find_groups(
    candidates: np.ndarray, links: Links, index: Index, count: int, spread: float, rng: np.random.Generator
) -> list[Group]:
    """The groups among `candidates` that need representatives of their own.

    `count` is how many the model would have for so many rows, and `spread` its widest cluster's mean squared radius.
    """
    count = int(np.clip(count, _FEWEST_POINTS, _MOST_POINTS))
    count = min(count, max(len(candidates) // 3, min(_FEWEST_POINTS, len(candidates) // 2)))
    weights = np.ones(len(candidates))
    chosen, owner = seed_centres(candidates, weights, count, rng)
    tentative, owner = lloyd(candidates, weights, candidates[chosen], owner, 2)
    tentative = means(candidates, weights, owner, tentative)

    m, everything = len(index), np.concatenate([index.points, tentative])
    found = nearest(candidates, everything, min(_LINKS + 1, len(everything)))
    z = _shares(found, len(everything))
    pairs = (z.T @ z).tocsr()[m:]
    inner, weight = pairs[:, m:].toarray(), pairs.sum(axis=1)
    home = found.index[:, 0] - m
    kept = _cohesive(inner, weight, np.bincount(home[home >= 0], minlength=len(tentative)))
    piece = connected_components(inner * np.outer(kept, kept) > 0.01 * np.sqrt(np.outer(weight, weight)))[1]

    groups = []
    for members in (np.flatnonzero(piece == each) for each in np.unique(piece[kept])):
        rows = np.flatnonzero(np.isin(home, members))
        if len(rows) < FEWEST_ROWS:
            continue
        leaving = 1 - inner[np.ix_(members, members)].sum() / weight[members].sum()
        apart = leaving * _share_from_old(index.points, tentative[members], links.take(rows)) < _APART
        far = np.count_nonzero(links.status[rows] == Status.NOVEL) >= FEWEST_ROWS
        if (apart or far) and _alike(candidates[rows], found.distance[rows, 0], index, spread):
            points = tentative[members]
            groups.append(Group(rows, points, _radius(points, candidates[rows], index), bool(apart)))
    return groups


def _shares(found: Neighbours, size: int) -> sparse.csr_array:
    strengths = (found.distance[:, -1:] - found.distance).astype(np.float64) + 1e-300
    strengths /= strengths.sum(axis=1, keepdims=True)
    indptr = np.arange(len(strengths) + 1) * strengths.shape[1]
    return sparse.csr_array((strengths.ravel(), found.index.ravel(), indptr), shape=(len(strengths), size))


def _cohesive(inner: np.ndarray, weight: np.ndarray, homes: np.ndarray) -> np.ndarray:
    """Drop the tentative points that link less to those still kept than to the rest, until none is left to drop."""
    own = inner.diagonal()
    # Copies of one row need only one point, which then has no others to link to.
    solid = (homes >= FEWEST_ROWS) & (own > 0.8 * weight)
    kept = (homes > 1) | ((homes == 1) & (own < 0.8 * weight))
    while (dropped := kept & ~solid & (inner @ kept - own <= (weight - own) / 2)).any():
        kept &= ~dropped
    return kept


def _share_from_old(old: np.ndarray, new: np.ndarray, links: Links) -> float:
    """What the old points that these rows link to would give the `new` ones, were they rows themselves."""
    near, place = np.unique(links.targets, return_inverse=True)
    everything = np.concatenate([old, new])
    found = nearest(old[near], everything, min(_LINKS + 2, len(everything)))
    given = _shares(Neighbours(found.index[:, 1:], found.distance[:, 1:]), len(everything))[:, len(old) :].sum(axis=1)
    return float(np.average(given[place.reshape(links.targets.shape)], weights=links.strengths))


def _alike(rows: np.ndarray, distance: np.ndarray, index: Index, spread: float) -> bool:
    """Scattered outliers link to each other too, for want of anything closer. A group is dense, or else compact."""
    if np.median(distance) <= np.median(index.radius):
        return True
    centre = rows.mean(axis=0, keepdims=True)
    own_spread = np.square(rows - centre, dtype=np.float64).sum(axis=1).mean()
    return bool(own_spread <= max(NOVELTY_LIMIT**2 * spread, nearest(centre, index.points).distance[0, 0] / 4))


def _radius(points: np.ndarray, rows: np.ndarray, index: Index) -> np.ndarray:
    radius = home_radius(points, nearest(rows, points, min(2, len(points))))
    return np.maximum(radius, np.median(index.radius))


def with_annexed(
    graph: sparse.csr_array, inside: np.ndarray, eligible: np.ndarray, cluster: np.ndarray, old_rows: np.ndarray
) -> np.ndarray:
    """`inside`, and the `eligible` old points that link more to it than to the other old ones.

    No known cluster loses more than a small share of its `old_rows` so: then it is that cluster which has grown.
    """
    outside = ~inside & ~eligible
    annexed = eligible & (graph @ inside > graph @ outside)
    known = np.maximum(cluster, 0)
    lost = np.bincount(known, old_rows * annexed) > 0.25 * np.bincount(known, old_rows)
    return inside | (annexed & ~lost[known])


class Shape(Enum):
    """Only a group that is thicker than its borders with the known clusters is one itself."""

    CLUSTER = auto()
    FRINGE = auto()
    BRIDGE = auto()


def shape_of(graph: sparse.csr_array, inside: np.ndarray, cluster: np.ndarray, rng: np.random.Generator) -> Shape:
    borders = np.bincount(cluster[~inside] + 1, (graph @ inside)[~inside], minlength=2)
    second, first = np.sort(borders)[-2:]
    thickness = girth(graph, np.flatnonzero(inside), rng)
    if thickness < _BRIDGE_GIRTH * second:
        return Shape.BRIDGE
    return Shape.FRINGE if thickness < _FRINGE_GIRTH * first else Shape.CLUSTER
