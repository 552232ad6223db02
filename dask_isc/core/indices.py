"""Indices of clustering tendency. Each takes float32 rows in random order, or their spanning tree."""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

from dask_isc.core.nearest import nearest
from dask_isc.core.tree import Tree

SIGNIFICANT = 0.5
_FEWEST_SIDE_ROWS = 5
_SIDE_SHARE = 0.02
_PROBE_SHARE = 0.1
_SPECVAT_ROWS = 1000
_MOST_BLOCKS = 12
_CLEAR_BLOCKS = 0.95


def mdcg(tree: Tree, guarded: bool = True) -> float:
    """The MDCG-CTI index R (Fan, 2020): at most 0 for no tendency, and above 0.5 for a significant one.

    The paper parts short edges from long ones at the largest jump in their order of arrival. The `guarded` form drops
    the edges that only lead to outliers, and parts the rest midway between the shortest and the longest.
    """
    lengths = tree.lengths
    if guarded:
        real = tree.smaller_sides() >= max(_FEWEST_SIDE_ROWS, _SIDE_SHARE * len(tree))
        lengths = lengths[lengths <= lengths[real].max(initial=-1)]
    if len(lengths) < 2 or not np.ptp(lengths):
        return 0.0
    if guarded:
        threshold = (lengths.min() + lengths.max()) / 2
    else:
        lengths = lengths[np.lexsort(np.sort(tree.ends).T)]
        at = np.abs(np.diff(lengths)).argmax()
        threshold = lengths[at : at + 2].mean()
    short, long = lengths[lengths < threshold], lengths[lengths >= threshold]
    if not len(short):  # the lengths differ only in their last digit
        return 0.0
    all_vary, short_vary = (each.std() / (each.mean() or 1) for each in (lengths, short))
    by_count = (len(short) - len(long)) / len(lengths)
    return float(by_count + 1 - 2 * short.mean() / long.mean() + (all_vary - short_vary) / (all_vary + short_vary)) / 3


def _probes(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    count = max(1, int(_PROBE_SHARE * len(rows)))
    return rng.uniform(rows.min(axis=0), rows.max(axis=0), (count, rows.shape[1])).astype(np.float32)


def hopkins(rows: np.ndarray, rng: np.random.Generator) -> float:
    """About 0.5 for rows that are uniform in their box, and near 1 for any others. Distances are not raised to d."""
    probes = _probes(rows, rng)
    from_probes = np.sqrt(nearest(probes, rows).distance).sum()
    from_rows = np.sqrt(nearest(rows[: len(probes)], rows, 2).distance[:, 1]).sum()
    return float(from_probes / (from_probes + from_rows)) if from_probes else 0.5


def t_square(rows: np.ndarray, rng: np.random.Generator) -> float:
    """Besag and Gleaves's index, in d dimensions: about 0.5 for uniform rows, and near 1 for clumped ones.

    A probe's distance to its nearest row is set against that row's to its nearest neighbour on the far side.
    """
    probes, shares = _probes(rows, rng)[:200], []
    for probe, found in zip(probes, nearest(probes, rows).index[:, 0], strict=True):
        offsets, outward = (rows - rows[found]).astype(np.float64), rows[found] - probe
        if len(beyond := offsets[offsets @ outward > 0]):
            ratio = np.square(beyond).sum(axis=1).min() / (outward @ outward)
            shares.append(1 / (1 + np.exp(min(50, rows.shape[1] / 2 * np.log(ratio))) / 2))
    return float(np.mean(shares)) if shares else 0.5


class SpecVAT(NamedTuple):
    """The reordered dissimilarity `image`, whose dark blocks are `n_clusters`. It and `goodness` run from 0 to 1."""

    image: np.ndarray
    n_clusters: int
    goodness: float


def specvat(rows: np.ndarray) -> SpecVAT:
    """After Wang et al. (2008), on up to 1,000 rows: of the embeddings in 2 to 12 eigenvectors, the most two-toned."""
    rows = rows[:_SPECVAT_ROWS]
    distance = cdist(rows, rows)
    scale = np.sort(distance, axis=1)[:, min(7, len(rows) - 1)] + 1e-6 * (distance.mean() or 1)
    affinity = np.exp(-(distance**2) / np.outer(scale, scale)) - np.eye(len(rows))
    root, most = np.sqrt(affinity.sum(axis=1) + 1e-300), min(_MOST_BLOCKS, len(rows))
    vectors = linalg.eigh(affinity / np.outer(root, root), subset_by_index=(len(rows) - most, len(rows) - 1))[1]
    places = [_directions(vectors[:, -count:]) for count in range(2, most + 1)]
    goodness = np.array([_two_toned(cdist(each, each)) for each in places])
    # Fewer eigenvectors than there are distinct groups give two tones as well, so a near tie goes to the most.
    best = int(np.flatnonzero(goodness >= goodness.max() - 0.002)[-1])
    order = np.append(0, Tree.of(places[best]).ends[:, 1])
    image = cdist(places[best][order], places[best][order])
    count = best + 2 if goodness[best] > _CLEAR_BLOCKS else 1
    return SpecVAT((image / (image.max() or 1)).astype(np.float32), count, float(goodness[best]))


def _directions(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)


def _two_toned(image: np.ndarray) -> float:
    """Otsu's measure: the largest share of the variance that one threshold explains."""
    counts = np.bincount((image.ravel() * 127.5).astype(np.intp), minlength=256)
    shares, tones = counts / counts.sum(), np.arange(len(counts))
    below, moment = np.cumsum(shares), np.cumsum(shares * tones)
    between = (moment[-1] * below - moment) ** 2 / np.maximum(below * (1 - below), 1e-9)
    return float(between.max() / max(shares @ (tones - moment[-1]) ** 2, 1e-9))
