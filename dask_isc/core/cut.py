"""From the spectrum to clusters: split into more pieces than are wanted, merge them, and keep the most central cut.

k-means on just k eigenvectors would rather cut a long cluster in half than part two close ones.
"""

import numpy as np
from scipy import linalg
from scipy.sparse.csgraph import connected_components

from dask_isc.core.compiled import Mapper
from dask_isc.core.graph import Graph, affinities
from dask_isc.core.kmeans import kmeans, lloyd
from dask_isc.core.merge import merge_pieces
from dask_isc.core.nearest import nearest
from dask_isc.core.refine import refine
from dask_isc.core.spectrum import Spectrum
from dask_isc.core.terrain import Terrain

_SPLITS = 9
_LLOYD_STEPS = 10
_FAINT_AFFINITY = 0.005
_ISLAND_LEAK = 0.02
_USUAL_PULL, _CATEGORICAL_PULL = 0.3, 0.6


def vectors_needed(count: int) -> int:
    return min(3 * count + 10, count + 200)


def renumbered(group: np.ndarray) -> np.ndarray:
    return np.unique(group, return_inverse=True)[1]


def split(graph: Graph, spectrum: Spectrum, rng: np.random.Generator, mapper: Mapper = map) -> list[np.ndarray]:
    """Several ways to split the nodes into about as many pieces as there are eigenvectors."""
    count = len(spectrum.values)
    if count >= len(graph):
        return [np.arange(len(graph))]
    vectors, directions, island = spectrum.vectors, spectrum.directions(), _islands(graph)

    def one_split(attempt: int, rng: np.random.Generator) -> np.ndarray:
        if attempt == 0:
            pivots = linalg.qr(vectors.T.astype(np.float32), pivoting=True, mode="r", check_finite=False)[1][:count]
            owner = nearest(directions, directions[pivots]).index[:, 0]
            piece = lloyd(directions, np.ones(len(graph)), directions[pivots], owner, _LLOYD_STEPS)[1]
        else:
            piece = kmeans(directions, count, rng, _LLOYD_STEPS)[1]
        return renumbered(island * count + piece)

    # With hundreds of pieces each split is costly, and their chance errors matter less.
    attempts = int(np.clip(100 * _SPLITS // count, 1, _SPLITS))
    return list(mapper(one_split, range(attempts), rng.spawn(attempts)))


def _islands(graph: Graph) -> np.ndarray:
    """Groups of nodes that nothing firm connects to the rest, numbered from 1; other nodes get 0.

    No piece may span two, and k-means++ alone often misses a tiny one.
    """
    firm = graph.edges.copy()
    firm.data = affinities(firm) >= _FAINT_AFFINITY
    firm.eliminate_zeros()
    island = connected_components(firm, directed=False)[1].astype(np.int64)
    # In many dimensions a node can have only faint edges, and yet many of them.
    edges = graph.edges.tocoo()
    leaving = np.bincount(island[edges.row], edges.data * (island[edges.row] != island[edges.col]))
    return np.where((leaving < _ISLAND_LEAK * np.bincount(island[edges.row], edges.data))[island], island + 1, 0)


def cut(
    graph: Graph, terrain: Terrain, splits: list[np.ndarray], count: int, fewest_rows: float, mapper: Mapper = map
) -> np.ndarray:
    """Each node's cluster, from 0 to `count` - 1: of the cuts that the splits lead to, the one most like the rest."""
    # Without a pull, the small groups of crowded data would take every cluster, and leave the bulk of the rows in one.
    pull, graph = _CATEGORICAL_PULL if graph.categorical else _USUAL_PULL * terrain.crowding, graph.biased()

    def one_cut(piece: np.ndarray) -> np.ndarray:
        merges = merge_pieces(graph, terrain, piece, count, fewest_rows, pull)
        return refine(graph, renumbered(merges.group), fewest_rows)

    def large_clusters(group: np.ndarray) -> int:
        return int(np.count_nonzero(np.bincount(group, graph.rows) >= fewest_rows))

    cuts = list(mapper(one_cut, splits))
    most = max(map(large_clusters, cuts))
    cuts = [group for group in cuts if large_clusters(group) == most]
    return cuts[int(agreements(cuts, graph.rows).sum(axis=1).argmax())]


def agreements(cuts: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """The adjusted Rand index between each pair of cuts, with nodes weighted."""
    weights = weights / weights.sum()
    together = [np.square(np.bincount(group, weights)).sum() for group in cuts]
    table = np.eye(len(cuts))
    for a, b in zip(*np.triu_indices(len(cuts), 1), strict=True):
        both = np.square(np.bincount(cuts[a] * (cuts[b].max() + 1) + cuts[b], weights)).sum()
        chance = together[a] * together[b]
        table[a, b] = table[b, a] = (both - chance) / max((together[a] + together[b]) / 2 - chance, 1e-12)
    return table
