"""The usual criteria for the number of clusters, on representatives weighted by their rows."""

import numpy as np

from dask_isc.core import scores
from dask_isc.core.textbook import best_kmeans

_REFERENCES = 5
_REFERENCE_ROWS = 1000
_LOWER_IS_BETTER = ("davies_bouldin", "bic", "aic")


def criteria(
    points: np.ndarray, rows: np.ndarray, group: np.ndarray, eigenvalues: np.ndarray, rng: np.random.Generator
) -> dict[str, float]:
    """For one cut, whose clusters run from 0. BIC and AIC are those of round Gaussians with one variance."""
    sizes, width, n_rows = np.bincount(group, rows), points.shape[1], rows.sum()
    count, (centres, spread) = len(sizes), scores.spreads(points, rows, group, 2)
    inertia = max(float(sizes @ spread), 1e-300)
    misfit = n_rows * width * (np.log(2 * np.pi * inertia / (n_rows * width)) + 1) - 2 * sizes @ np.log(sizes / n_rows)
    n_parameters, unclustered = count * (width + 1), _uniform_log_inertia(points, count, rng)
    return {
        "eigengap": float(eigenvalues[count] - eigenvalues[count - 1]),
        "inertia": inertia,
        "silhouette": scores.silhouette(points, rows, group),
        "davies_bouldin": scores.davies_bouldin(points, rows, group),
        "calinski_harabasz": scores.calinski_harabasz(centres, sizes, inertia),
        "gap": float(unclustered.mean() - np.log(inertia / n_rows)),
        "gap_error": float(unclustered.std() * np.sqrt(1 + 1 / _REFERENCES)),
        "bic": float(misfit + n_parameters * np.log(n_rows)),
        "aic": float(misfit + 2 * n_parameters),
    }


def _uniform_log_inertia(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Per row, for k-means on uniform draws from the points' box along their principal axes."""
    centred = points - points.mean(axis=0)
    sides = np.ptp(centred @ np.linalg.svd(centred, full_matrices=False)[2].T, axis=0)
    weights = np.full(size := max(_REFERENCE_ROWS, 4 * count), 1 / size)
    draws = (rng.random((size, len(sides))) * sides for _ in range(_REFERENCES))
    return np.log([best_kmeans(each, weights, count, rng, starts=1)[2] for each in draws])


def favourites(counts: np.ndarray, table: dict[str, np.ndarray]) -> dict[str, int]:
    """The count that each criterion picks. The elbow is where the inertia lies farthest below its chord."""
    inertia, gap = table["inertia"], table["gap"]
    merits = {name: -values if name in _LOWER_IS_BETTER else values for name, values in table.items()}
    del merits["inertia"], merits["gap_error"]
    merits["elbow"] = np.interp(counts, counts[[0, -1]], inertia[[0, -1]]) - inertia
    # Tibshirani's rule: the first that the next does not beat by more than its error.
    merits["gap"] = np.append(gap[:-1] >= (gap - table["gap_error"])[1:], True)
    return {name: int(counts[np.argmax(values)]) for name, values in merits.items()}
