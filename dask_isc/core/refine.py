"""Moves of single representatives between clusters, for as long as the normalised cut falls."""

import numpy as np

from dask_isc.core.compiled import kernel
from dask_isc.core.graph import Graph, compressed

_MOST_SWEEPS = 30


def refine(graph: Graph, group: np.ndarray, fewest_rows: float = 0.0) -> np.ndarray:
    """A better cut near `group`, whose values run from 0. No cluster is emptied or brought under `fewest_rows`."""
    group = group.astype(np.int64)
    spare_rows = np.bincount(group, graph.rows) - fewest_rows
    pull, (degree, outward) = np.zeros((len(group), len(spare_rows))), np.zeros((2, len(group)))
    _sweep(
        *compressed(graph.edges), graph.rows, group, pull, degree, outward, *np.zeros((2, len(spare_rows))), spare_rows
    )
    return group


@kernel
def _sweep(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    group: np.ndarray,
    pull: np.ndarray,
    degree: np.ndarray,
    outward: np.ndarray,
    volume: np.ndarray,
    cut: np.ndarray,
    spare_rows: np.ndarray,
) -> None:
    """`pull` is the weight between each node and the other nodes of each group. It and the next four come as zeros."""
    for node in range(len(group)):
        for edge in range(indptr[node], indptr[node + 1]):
            degree[node] += weights[edge]
            if indices[edge] != node:
                pull[node, group[indices[edge]]] += weights[edge]
        for other in range(len(volume)):
            outward[node] += pull[node, other]
        volume[group[node]] += degree[node]
        cut[group[node]] += outward[node] - pull[node, group[node]]
    for _ in range(_MOST_SWEEPS):
        moved = False
        for node in range(len(group)):
            home = group[node]
            if spare_rows[home] <= rows[node] * (1 + 1e-6):
                continue
            home_cut = cut[home] + 2 * pull[node, home] - outward[node]
            leaving = home_cut / (volume[home] - degree[node]) - cut[home] / volume[home]
            best, target, target_cut = -1e-12, home, 0.0
            for other in range(len(volume)):
                # What is left of a pull that has been taken away again is rounding.
                if pull[node, other] > 1e-12 * degree[node] and other != home:
                    other_cut = cut[other] + outward[node] - 2 * pull[node, other]
                    change = leaving + other_cut / (volume[other] + degree[node]) - cut[other] / volume[other]
                    if change < best:
                        best, target, target_cut = change, other, other_cut
            if target != home:
                group[node], cut[home], cut[target], moved = target, home_cut, target_cut, True
                volume[home] -= degree[node]
                volume[target] += degree[node]
                spare_rows[home] -= rows[node]
                spare_rows[target] += rows[node]
                for edge in range(indptr[node], indptr[node + 1]):
                    if indices[edge] != node:
                        pull[indices[edge], home] -= weights[edge]
                        pull[indices[edge], target] += weights[edge]
        if not moved:
            break
