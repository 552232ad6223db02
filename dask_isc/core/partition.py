"""From W to a cluster for every representative: the spectrum, the choice of k and the cut, in turn."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dask_isc.core.choose import FIRST_VECTORS, choose_count, most_modular_count
from dask_isc.core.compiled import Mapper
from dask_isc.core.cut import cut, split, vectors_needed
from dask_isc.core.graph import Graph
from dask_isc.core.nearest import nearest
from dask_isc.core.sharpen import faded, gently_sharpened
from dask_isc.core.spectrum import Spectrum, lowest_eigenpairs
from dask_isc.core.terrain import Terrain

_MOST_AUTO_VECTORS = 560


class Cut(NamedTuple):
    """Each node's cluster, numbered from 0, and the spectrum that it came from."""

    group: np.ndarray
    spectrum: Spectrum


def default_fewest_rows(graph: Graph, count: int) -> float:
    """Stray handfuls should not take the place of a cluster, unless the rows are few as well."""
    return min(20.0, float(graph.rows.sum()) / (10 * count))


def cut_into(
    graph: Graph, terrain: Terrain, count: int, fewest_rows: float | None, rng: np.random.Generator, mapper: Mapper
) -> Cut:
    spectrum = lowest_eigenpairs(graph.edges, min(len(graph), vectors_needed(count)), rng, mapper=mapper)
    if count == 1:
        return Cut(np.zeros(len(graph), np.int64), spectrum)
    fewest_rows = default_fewest_rows(graph, count) if fewest_rows is None else fewest_rows
    splits = split(graph, spectrum, rng, mapper)
    if max(piece.max() for piece in splits) + 1 < count:
        splits = [np.arange(len(graph))]
    return Cut(
        cut(faded(graph, spectrum.directions(), terrain.crowding), terrain, splits, count, fewest_rows, mapper),
        spectrum,
    )


def count_clusters(
    graph: Graph,
    terrain: Terrain,
    has_valley: Callable[[], bool],
    fewest_rows: float | None,
    rng: np.random.Generator,
    mapper: Mapper,
) -> int:
    """As many clusters as the graph shows. Without a clear gap, `has_valley` decides if there is but one."""
    fewest_rows = default_fewest_rows(graph, 2) if fewest_rows is None else fewest_rows
    gentle, n_vectors = gently_sharpened(graph), FIRST_VECTORS
    while True:
        spectrum = lowest_eigenpairs(gentle.edges, min(len(graph), n_vectors), rng, mapper=mapper)
        splits = split(gentle, spectrum, rng, mapper)
        choice = choose_count(gentle, terrain, splits, spectrum.values, fewest_rows, mapper)
        if not choice.unfinished or n_vectors >= min(len(graph), _MOST_AUTO_VECTORS):
            break
        n_vectors *= 2
    return choice.n_clusters if choice.n_clusters > 1 and (choice.clear or has_valley()) else 1


def count_communities(
    graph: Graph, terrain: Terrain, fewest_rows: float | None, rng: np.random.Generator, mapper: Mapper
) -> int:
    """As many clusters as suit a given network's modularity."""
    spectrum = lowest_eigenpairs(graph.edges, min(len(graph), 2 * FIRST_VECTORS), rng, mapper=mapper)
    fewest = default_fewest_rows(graph, 2) if fewest_rows is None else fewest_rows
    splits = split(graph, spectrum, rng, mapper)
    return int(np.median([most_modular_count(graph, terrain, piece, fewest) for piece in splits]))


def by_size(group: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Renumber so that cluster 0 is the largest."""
    order = np.argsort(-np.bincount(group, rows), kind="stable")
    return np.argsort(order)[group]


def coordinates(graph: Graph, spectrum: Spectrum, width: int) -> np.ndarray:
    """The nodes in the random walk's slowest `width` eigenvectors after the constant one, each of variance 1."""
    root = np.sqrt(graph.edges.sum(axis=1))
    root /= np.linalg.norm(root)
    vectors = spectrum.vectors[:, : width + 1]
    # In a disconnected graph the constant vector is not one of those found but a mix of them, so it is turned out.
    mirror = vectors.T @ root
    mirror[0] += np.copysign(np.linalg.norm(mirror), mirror[0])
    vectors = vectors - np.outer(vectors @ mirror, mirror) * (2 / max(mirror @ mirror, 1e-300))
    return np.pad(vectors[:, 1:] / root[:, None], ((0, 0), (0, width + 1 - vectors.shape[1]))).astype(np.float32)


def for_all(graph: Graph, points: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Extend the nodes' `values` to all representatives: one without rows takes after the nearest node."""
    if len(graph) == len(points):
        return values
    source = np.full(len(points), -1)
    source[graph.nodes] = np.arange(len(graph))
    source[source < 0] = nearest(points[source < 0], points[graph.nodes]).index[:, 0]
    return values[source]
