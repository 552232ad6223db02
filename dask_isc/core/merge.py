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
        return Merges(pairs, scores, valleys, counted, owner[piece])

    plain = merged(0.0)
    return merged(pull * np.median(plain.scores[plain.scores > 0])) if pull and plain.scores.any() else plain


@kernel
def _valley(weight: float, raised: float, peak: float) -> float:
    return np.exp(-_VALLEY_POWER * min(max(peak - raised / weight, 0.0), _DEEPEST)) if weight > 0 else 1.0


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
    """`distance` is between the closest pieces of two groups, and `loss` is the same, scaled, for their centres."""
    size = len(weights)
    steps = max(0, size - count)
    pairs, scores, counted = np.empty((steps, 2), np.int64), np.empty(steps), np.empty(steps, np.bool_)
    owner, alive = np.empty(size, np.int64), np.empty(size, np.int64)
    volume, damping, valley, valleys = np.zeros(size), np.empty(size), np.empty((size, size)), np.empty(steps)
    for a in range(size):
        owner[a] = alive[a] = a
        for b in range(size):
            volume[a] += weights[a, b]
            valley[a, b] = _valley(weights[a, b], raised[a, b], min(peaks[a], peaks[b]))
        damping[a] = volume[a] ** -_VOLUME_POWER

    for step in range(steps):
        left = size - step
        large = 0
        for at in range(left):
            large += rows[alive[at]] >= fewest_rows
        small_volume = _SMALL_SHARE / (count if count > 1 else max(large, 2))
        best, kept, lost_at = -np.inf, 0, 0
        for at in range(left):
            b = alive[at]
            for before in range(at):
                a = alive[before]
                if large <= count and min(rows[a], rows[b]) >= fewest_rows:
                    continue
                score = -distance[b, a]
                if weights[b, a] > 0 or floor > 0:
                    score = weights[b, a] * damping[a] * damping[b] * (1 + small_volume / min(volume[a], volume[b]))
                    score *= valley[b, a]
                    score += floor / (1 + loss[b, a] * rows[a] * rows[b] / (rows[a] + rows[b]))
                if score > best:
                    best, kept, lost_at = score, a, at
        lost = alive[lost_at]
        pairs[step, 0], pairs[step, 1], valleys[step] = kept, lost, valley[kept, lost]
        scores[step], counted[step] = max(best, 0.0), min(rows[kept], rows[lost]) >= fewest_rows

        share, within = rows[lost] / (rows[kept] + rows[lost]), loss[kept, lost]
        rows[kept] += rows[lost]
        volume[kept] += volume[lost]
        peaks[kept] = max(peaks[kept], peaks[lost])
        damping[kept] = volume[kept] ** -_VOLUME_POWER
        for other in range(size):
            weights[kept, other] = weights[other, kept] = weights[kept, other] + weights[lost, other]
            raised[kept, other] = raised[other, kept] = raised[kept, other] + raised[lost, other]
            peak = min(peaks[kept], peaks[other])
            valley[kept, other] = valley[other, kept] = _valley(weights[kept, other], raised[kept, other], peak)
            distance[kept, other] = distance[other, kept] = min(distance[kept, other], distance[lost, other])
            joint = (1 - share) * (loss[kept, other] - share * within) + share * loss[lost, other]
            loss[kept, other] = loss[other, kept] = max(joint, 0.0)
            if owner[other] == lost:
                owner[other] = kept
        for at in range(lost_at, left - 1):
            alive[at] = alive[at + 1]
    return pairs, scores, valleys, counted, owner
