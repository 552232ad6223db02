"""The number of clusters, from where the merges stop being easy."""

from typing import NamedTuple

import numpy as np

from dask_isc.core.compiled import Mapper
from dask_isc.core.graph import Graph, between
from dask_isc.core.merge import merge_pieces
from dask_isc.core.terrain import Terrain

FIRST_VECTORS = 70
_FIRMEST_SPLIT = 0.3
# In crowded data a jump counts half if the split before it was this firm.
_DOUBTFUL_SPLIT = 0.1
# Sampling alone digs valleys that weaken a score by up to this factor.
_CHANCE_VALLEY = 0.09
_NO_ATTACHMENT = 0.0005
_CLEAR_RATIO = 4
_STILL_APART = 0.02


class Choice(NamedTuple):
    """`clear`: the clusters are as good as disconnected. `unfinished`: more eigenvectors might show more of them."""

    n_clusters: int
    clear: bool
    unfinished: bool


def choose_count(
    graph: Graph,
    terrain: Terrain,
    splits: list[np.ndarray],
    eigenvalues: np.ndarray,
    fewest_rows: float,
    mapper: Mapper = map,
) -> Choice:
    """The count of two or more after which the merge scores jump the most, or 1 if all of them are firm."""
    most = max(3, 2 * len(eigenvalues) // 3)

    def last_scores(piece: np.ndarray) -> np.ndarray:
        merges = merge_pieces(graph, terrain, piece, 1, fewest_rows)
        scores = (merges.scores / np.maximum(merges.valleys, _CHANCE_VALLEY))[merges.counted][::-1][:most]
        # Running out of pieces that are large enough is a jump only if all so far were well apart.
        beyond = scores[-1] if len(scores) and scores[-1] > _STILL_APART else 1
        return np.pad(scores, (0, most - len(scores)), constant_values=beyond)

    # scores[k - 1] is what it takes to go from k clusters to k + 1.
    # A mean over the splits has fewer chance jumps than their median.
    every = np.maximum.accumulate(list(mapper(last_scores, splits)), axis=1)
    scores = np.exp(np.log(every + _NO_ATTACHMENT / 10).mean(axis=0))
    counts = np.arange(2, most + 1)
    # Later jumps are smaller in ratio only because the scores have grown, and they grow faster in crowded data.
    jumps = np.diff(np.log(scores + _chance_score(eigenvalues))) * counts ** ((1 + terrain.crowding) / 2)
    jumps /= 1 + terrain.crowding * (scores[:-1] / _DOUBTFUL_SPLIT) ** 2
    jumps[scores[:-1] > _FIRMEST_SPLIT] = -np.inf
    if jumps.max() == -np.inf:
        return Choice(1, clear=False, unfinished=False)
    at = int(jumps.argmax())
    clear = scores[at + 1] + _NO_ATTACHMENT > _CLEAR_RATIO * (scores[at] + _NO_ATTACHMENT)
    return Choice(int(counts[at]), bool(clear), bool(scores[-1] < _STILL_APART))


def most_modular_count(graph: Graph, terrain: Terrain, piece: np.ndarray, fewest_rows: float) -> int:
    """The count along the merges with the highest modularity. A network has no density, and no dimension to go by."""
    shares = between(graph.weights, piece, piece.max() + 1) / graph.weights.sum()
    merges = merge_pieces(graph, terrain, piece, 1, fewest_rows)
    modularity = [0.0]
    for kept, lost in merges.pairs:
        modularity.append(modularity[-1] + shares[kept, lost] - shares[kept].sum() * shares[lost].sum())
        shares[kept] += shares[lost]
        shares[:, kept] += shares[:, lost]
        shares[lost] = shares[:, lost] = 0
    return 1 + int(np.count_nonzero(merges.counted[np.argmax(modularity) :]))


def _chance_score(eigenvalues: np.ndarray) -> float:
    """The score below which differences mean little: tiny on curves, and large in many dimensions.

    By Weyl's law the i-th eigenvalue grows as i ** (2 / dimension), so the spectrum itself gives the dimension.
    """
    ranks = np.arange(len(eigenvalues))
    early, late = ranks[2 * len(ranks) // 7 : len(ranks) // 2], ranks[11 * len(ranks) // 14 :]
    if len(early) < 2:
        return _NO_ATTACHMENT
    rise = (eigenvalues[late].mean() + 1e-9) / (eigenvalues[early].mean() + 1e-9)
    growth = np.log(rise) / np.log(late.mean() / early.mean())
    return _NO_ATTACHMENT + 0.005 * 1000 ** (1 - growth)
