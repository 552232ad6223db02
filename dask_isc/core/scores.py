"""How the rows lie, judged from the representatives and the count of rows at each. Clusters run from 0."""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import entr

from dask_isc.core.compiled import spans
from dask_isc.core.index import Index
from dask_isc.core.kmeans import means
from dask_isc.core.nearest import nearest


def spreads(points: np.ndarray, rows: np.ndarray, cluster: np.ndarray, power: int) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's centre, and the mean `power` of its rows' distances from that."""
    centres = means(points, rows, cluster, np.zeros((cluster.max() + 1, points.shape[1])))
    distance = np.linalg.norm(points - centres[cluster], axis=1) ** power
    return centres, np.bincount(cluster, rows * distance) / np.maximum(np.bincount(cluster, rows), 1e-30)


def davies_bouldin(points: np.ndarray, rows: np.ndarray, cluster: np.ndarray) -> float:
    return davies_bouldin_of(*(each[np.bincount(cluster, rows) > 0] for each in spreads(points, rows, cluster, 1)))


def davies_bouldin_of(centres: np.ndarray, spread: np.ndarray) -> float:
    apart = cdist(centres, centres)
    return float((np.add.outer(spread, spread) / np.where(apart > 0, apart, np.inf)).max(axis=1).mean())


def silhouette(points: np.ndarray, rows: np.ndarray, cluster: np.ndarray) -> float:
    points, rows, cluster = points[rows > 0], rows[rows > 0], np.unique(cluster[rows > 0], return_inverse=True)[1]
    sizes, at = np.bincount(cluster, rows), np.arange(len(points))
    if len(sizes) < 2:
        return 0.0
    members = sparse.csr_array((rows.astype(np.float64), (at, cluster)))
    totals = np.concatenate([cdist(points[span], points) @ members for span in spans(len(points), 1024)])
    own = totals[at, cluster] / np.maximum(sizes[cluster] - 1, 1)
    totals[at, cluster] = np.inf
    other = (totals / sizes).min(axis=1)
    return float(np.average((other - own) / np.maximum(own, other) * (sizes[cluster] > 1), weights=rows))


def drift(index: Index, rows: np.ndarray, rows_before: np.ndarray) -> float:
    """The share of rows that would have to move to another coarse cell to lie as they did before."""
    cell = nearest(index.points, index.cells).index[:, 0]
    now, before = (np.bincount(cell, counts) / max(counts.sum(), 1) for counts in (rows, rows_before))
    return float(np.abs(now - before).sum() / 2)


def calinski_harabasz(centres: np.ndarray, sizes: np.ndarray, inertia: float) -> float:
    if len(sizes) < 2:
        return 0.0
    between = sizes @ np.square(centres - np.average(centres, 0, sizes)).sum(axis=1)
    return float(between / (len(sizes) - 1) / max(inertia / max(sizes.sum() - len(sizes), 1), 1e-300))


def agreement(table: np.ndarray) -> tuple[float, float]:
    """The adjusted Rand index and the normalised mutual information of a contingency `table`."""
    sides, total = (table.sum(axis=1), table.sum(axis=0)), table.sum()
    both, first, second = (float(np.sum(counts * (counts - 1.0))) for counts in (table, *sides))
    chance = first * second / max(total * (total - 1.0), 1)
    joint, *single = (entr(counts / total).sum() for counts in (table, *sides))
    most, mean_entropy = (first + second) / 2 - chance, sum(single) / 2
    return (both - chance) / most if most else 1.0, float(2 - joint / mean_entropy) if mean_entropy else 1.0
