"""Moves of single representatives between clusters, for as long as the normalised cut falls."""

import numpy as np

from dask_isc.core.compiled import kernel
from dask_isc.core.graph import Graph, between, compressed

_MOST_SWEEPS = 30


def refine(graph: Graph, group: np.ndarray, fewest_rows: float = 0.0) -> np.ndarray:
    """A better cut near `group`, whose values run from 0. No cluster is emptied or brought under `fewest_rows`."""
    edges, group = graph.edges, group.astype(np.int64)
    weights = between(edges, group, group.max() + 1)
    volume = weights.sum(axis=1)
    spare_rows = np.bincount(group, graph.rows) - fewest_rows
    _sweep(*compressed(edges), graph.rows, group, volume, volume - weights.diagonal(), spare_rows)
    return group


@kernel
def _sweep(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    group: np.ndarray,
    volume: np.ndarray,
    cut: np.ndarray,
    spare_rows: np.ndarray,
) -> None:
    pull = np.zeros(len(volume))
    for _ in range(_MOST_SWEEPS):
        moved = False
        for node in range(len(group)):
            home, degree, outward = group[node], 0.0, 0.0
            for edge in range(indptr[node], indptr[node + 1]):
                degree += weights[edge]
                if indices[edge] != node:
                    pull[group[indices[edge]]] += weights[edge]
                    outward += weights[edge]
            home_cut = cut[home] + 2 * pull[home] - outward
            best, target, target_cut = -1e-12, home, 0.0
            may_leave = spare_rows[home] > rows[node] * (1 + 1e-6)
            for edge in range(indptr[node], indptr[node + 1]):
                other = group[indices[edge]]
                if may_leave and other != home and pull[other] > 0:
                    other_cut = cut[other] + outward - 2 * pull[other]
                    change = home_cut / (volume[home] - degree) - cut[home] / volume[home]
                    change += other_cut / (volume[other] + degree) - cut[other] / volume[other]
                    if change < best:
                        best, target, target_cut = change, other, other_cut
                pull[other] = 0
            if target != home:
                group[node], cut[home], cut[target], moved = target, home_cut, target_cut, True
                volume[home] -= degree
                volume[target] += degree
                spare_rows[home] -= rows[node]
                spare_rows[target] += rows[node]
        if not moved:
            break
