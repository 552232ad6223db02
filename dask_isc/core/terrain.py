"""Where a graph's nodes lie: what the merges go by, besides the edges."""

from typing import NamedTuple

import numpy as np

from dask_isc.core.compiled import Mapper
from dask_isc.core.graph import Graph, affinities, with_values
from dask_isc.core.nearest import nearest
from dask_isc.core.products import chebyshev

_NEIGHBOURS = 8
_WALKS = 96


class Terrain(NamedTuple):
    """`places` are the nodes' points, with a total variance of 1; a network's are all zero.

    `heights` are the logarithm of the density along a line, so a valley's depth is a difference of them.
    `crowding` is 0 on curves and sheets, where gaps and valleys settle the matter. It is 1 in more dimensions and
    between categories: there, density is ill measured, and small groups with a gap around them abound.
    """

    places: np.ndarray
    heights: np.ndarray
    crowding: float


def terrain_of(graph: Graph, points: np.ndarray, mapper: Mapper = map) -> Terrain:
    """`points` are the places of all representatives, with or without rows."""
    points = points[graph.nodes]
    offsets = points - np.average(points, axis=0, weights=graph.rows)
    variance = np.einsum("i,ij,ij->", graph.rows, offsets, offsets) / graph.rows.sum()
    crowding = 1.0 if graph.categorical else float(np.clip(2 * (_dimension(graph) - 1.9), 0, 1))
    if variance == 0:
        return Terrain(offsets, np.zeros(len(graph)), crowding)
    measurable = crowding < 1 and len(graph) > 2 * _NEIGHBOURS
    heights = (1 - crowding) * _heights(graph, points, mapper) if measurable else np.zeros(len(graph))
    return Terrain(offsets / np.sqrt(variance), heights, crowding)


def _heights(graph: Graph, points: np.ndarray, mapper: Mapper) -> np.ndarray:
    """From each node's rows and the room that they have, averaged over its neighbours to calm the noise."""
    room = nearest(points, points, _NEIGHBOURS + 1, mapper).distance[:, 1:].mean(axis=1, dtype=np.float64)
    return graph.weights @ (np.log(graph.rows / np.maximum(room, 1e-30)) / 2) / graph.weights.sum(axis=1)


def _dimension(graph: Graph) -> float:
    """As a random walk feels it: in D dimensions, twice the steps make it 2 ** (D / 2) times less likely to be home."""
    step = with_values(graph.weights, affinities(graph.weights))
    first = step[np.arange(_WALKS) * len(graph) // _WALKS].astype(np.float32).T.toarray(order="C")
    early = chebyshev(step, first, 1)
    late = chebyshev(step, chebyshev(step, early, 1), 1)
    return float(2 * np.log2(np.median(np.square(early).sum(axis=0) / np.square(late).sum(axis=0))))
