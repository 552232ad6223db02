"""Greedy merging of a graph's pieces: the way down to k clusters, and the hierarchy above them."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from dask_isc.core.compiled import kernel
from dask_isc.core.graph import Graph, borders
from dask_isc.core.kmeans import means
from dask_isc.core.terrain import Terrain

_VOLUME_POWER = 0.7
# A graph has far more small subsets than large ones, so some are weakly attached by chance. A piece with this share
# of an average cluster's volume must be twice as well separated to stay apart.
_SMALL_SHARE = 0.15
# Two pieces get half of the pull when merging them would lose this share of the variance, per cluster.
_SLIGHT_LOSS = 0.1
# On a sheet, a border counts by the square of its density over that of the lower of the two peaks.
_VALLEY_POWER = 4
_DEEPEST = 9


class Merges(NamedTuple):
    """Step i puts piece `pairs[i, 1]` into `pairs[i, 0]`.

    `scores` say how firmly the two were attached: zero if no edge joined them. `valleys` is the factor of each that
    is due to a fall in density at their border. `counted` is false where one of the two was too small to be a cluster.
    `group` is each node's piece after the last step.
    """

    pairs: np.ndarray
    scores: np.ndarray
    valleys: np.ndarray
    counted: np.ndarray
    group: np.ndarray


def merge_pieces(
    graph: Graph, terrain: Terrain, piece: np.ndarray, count: int, fewest_rows: float, pull: float = 0.0
) -> Merges:
    """Merge the most firmly attached pieces until `count` are left, each of `fewest_rows` if that can be done.

    Pieces with no edge between them merge last, the closest first. With a `pull`, those that are small or close count
    as attached by up to that share of the usual merge's score, whatever their edges.
    """
    n_pieces = piece.max() + 1
    weights, raised = borders(graph.edges, piece, n_pieces, terrain.heights)
    rows = np.bincount(piece, graph.rows, n_pieces)
    peaks = np.bincount(piece, graph.rows * terrain.heights, n_pieces) / rows
    centres = means(terrain.places, graph.rows, piece, np.zeros((n_pieces, terrain.places.shape[1])))
    # A network's nodes lie nowhere, and so all equally far apart.
    distance = cdist(centres, centres, "sqeuclidean") if centres.any() else 2 - 2 * np.eye(n_pieces)
    loss, total = distance * (count / _SLIGHT_LOSS / rows.sum()), weights.sum()

    def merged(floor: float) -> Merges:
        tables = weights / total, raised / total, distance.copy(), loss.copy(), rows.copy(), peaks.copy()
        pairs, scores, valleys, counted, owner = _merge(*tables, count, fewest_rows, floor)
        return Merges(pairs, scores, valleys, counted > 0, owner[piece])

    plain = merged(0.0)
    return merged(pull * np.median(plain.scores[plain.scores > 0])) if pull and plain.scores.any() else plain


@kernel
def _valley(weight: float, raised: float, peak: float) -> float:
    depth = min(peak - raised / weight, _DEEPEST) if weight > 0 else 0.0
    return np.exp(-_VALLEY_POWER * depth) if depth > 0 else 1.0


@kernel
def _merge(
    weights: np.ndarray,
    raised: np.ndarray,
    distance: np.ndarray,
    loss: np.ndarray,
    rows: np.ndarray,
    peaks: np.ndarray,
    count: int,
    fewest_rows: float,
    floor: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """`distance` is between the closest pieces of two groups, and `loss` is the same, scaled, for their centres.

    Each group remembers its best `partner`. Once that one has changed, the old score still bounds the new one, so the
    group looks again only if it seems the best of all.
    """
    size = len(weights)
    steps = max(0, size - count)
    pairs, counted = np.empty((steps, 2), np.int64), np.empty(steps, np.int64)
    scores, valleys = np.empty(steps), np.empty(steps)
    owner, partner = np.empty(size, np.int64), np.empty(size, np.int64)
    volume, damping, bound = np.empty(size), np.empty(size), np.empty(size)
    large = 0
    for a in range(size):
        owner[a], volume[a] = a, 0.0
        for b in range(size):
            volume[a] += weights[a, b]
        damping[a] = volume[a] ** -_VOLUME_POWER
        large += rows[a] >= fewest_rows

    small_volume, spared = -1.0, False
    for step in range(steps):
        wanted = _SMALL_SHARE / (count if count > 1 else max(large, 2))
        if wanted != small_volume or spared != (large <= count):
            small_volume, spared = wanted, large <= count
            for a in range(size):
                bound[a], partner[a] = np.inf, -1
        while True:
            a = 0  # never lost, since the lower number is kept
            for b in range(size):
                if owner[b] == b and bound[b] > bound[a]:
                    a = b
            if partner[a] >= 0:
                break
            bound[a], partner[a] = -np.inf, a
            for b in range(size):
                if b == a or owner[b] != b or (spared and min(rows[a], rows[b]) >= fewest_rows):
                    continue
                score = -distance[a, b]
                if weights[a, b] > 0 or floor > 0:
                    score = weights[a, b] * damping[a] * damping[b] * (1 + small_volume / min(volume[a], volume[b]))
                    score *= _valley(weights[a, b], raised[a, b], min(peaks[a], peaks[b]))
                    score += floor / (1 + loss[a, b] * rows[a] * rows[b] / (rows[a] + rows[b]))
                if score > bound[a]:
                    bound[a], partner[a] = score, b
        kept, lost = min(a, partner[a]), max(a, partner[a])
        pairs[step, 0], pairs[step, 1], scores[step] = kept, lost, max(bound[a], 0.0)
        valleys[step] = _valley(weights[kept, lost], raised[kept, lost], min(peaks[kept], peaks[lost]))
        counted[step] = min(rows[kept], rows[lost]) >= fewest_rows

        share, within = rows[lost] / (rows[kept] + rows[lost]), loss[kept, lost]
        large -= (rows[kept] >= fewest_rows) + (rows[lost] >= fewest_rows)
        rows[kept] += rows[lost]
        large += rows[kept] >= fewest_rows
        volume[kept] += volume[lost]
        peaks[kept] = max(peaks[kept], peaks[lost])
        damping[kept] = volume[kept] ** -_VOLUME_POWER
        for other in range(size):
            if owner[other] == lost:
                owner[other] = kept
            elif owner[other] == other:
                weights[kept, other] = weights[other, kept] = weights[kept, other] + weights[lost, other]
                raised[kept, other] = raised[other, kept] = raised[kept, other] + raised[lost, other]
                distance[kept, other] = distance[other, kept] = min(distance[kept, other], distance[lost, other])
                joint = (1 - share) * (loss[kept, other] - share * within) + share * loss[lost, other]
                loss[kept, other] = loss[other, kept] = max(joint, 0.0)
                if partner[other] == kept or partner[other] == lost:
                    partner[other] = -1
        bound[kept], partner[kept] = np.inf, -1
    return pairs, scores, valleys, counted, owner
