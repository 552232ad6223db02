"""The peers that need some setting up, each as its own documentation advises."""

import itertools
import time
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
from scipy.spatial.distance import pdist
from sklearn.cluster import SpectralClustering


def leiden(X: np.ndarray, n_clusters: int | None = None, fewest: float = 20) -> np.ndarray:
    """scanpy's neighbours and Leiden. Given `n_clusters`, the resolution is searched for so many of `fewest` rows."""
    import anndata
    import scanpy

    cells = anndata.AnnData(X)
    scanpy.pp.neighbors(cells, use_rep="X")
    low, high, resolution, tried = 1e-4, 20.0, 1.0, {}
    for _ in range(14):
        scanpy.tl.leiden(cells, resolution=resolution, flavor="igraph", n_iterations=2, directed=False)
        labels = cells.obs["leiden"].cat.codes.to_numpy()
        if n_clusters is None:
            return labels
        excess = np.count_nonzero(np.bincount(labels) >= min(fewest, len(X) / (10 * n_clusters))) - n_clusters
        tried.setdefault(abs(excess), labels)
        if excess == 0:
            break
        low, high = (low, resolution) if excess > 0 else (resolution, high)
        resolution = (low * high) ** 0.5
    return tried[min(tried)]


def scanpy_recipe(cells: Any, n_clusters: int | None = None) -> np.ndarray:
    """From raw counts in an AnnData, as in scanpy's clustering tutorial."""
    import scanpy

    scanpy.pp.normalize_total(cells)
    scanpy.pp.log1p(cells)
    scanpy.pp.highly_variable_genes(cells, n_top_genes=2000)
    scanpy.pp.pca(cells, 50)
    return leiden(cells.obsm["X_pca"], n_clusters)


def sklearn_spectral(X: np.ndarray, n_clusters: int, solver: str) -> np.ndarray:
    options = {"affinity": "nearest_neighbors", "assign_labels": "cluster_qr", "random_state": 0, "n_jobs": -1}
    return np.asarray(SpectralClustering(n_clusters, eigen_solver=solver, **options).fit_predict(X))


def faiss_seconds(
    points: np.ndarray, rows: np.ndarray, count: int, recall: Callable[[np.ndarray], float], wanted: float
) -> float:
    """Of the fastest flat or IVF search that reaches the `wanted` recall."""
    import faiss

    faiss.omp_set_num_threads(1)
    times = []
    for kind, probes in [("Flat", 1), *itertools.product(("IVF16,Flat", "IVF48,Flat"), (1, 2, 3, 4, 6, 8))]:
        index = faiss.index_factory(points.shape[1], kind)
        index.train(points)
        index.add(points)
        if kind != "Flat":
            index.nprobe = probes
        start = time.perf_counter()
        found = index.search(rows, count)[1]
        seconds = time.perf_counter() - start
        if kind == "Flat" or recall(found) >= wanted:
            times.append(seconds)
    return min(times)


def dask_ml_spectral(X: np.ndarray, n_clusters: int, seed: int) -> np.ndarray:
    """With a kernel width that suits the data, and the embedding kept so that it is not computed again and again."""
    from dask_ml.cluster import SpectralClustering

    gamma = 1 / np.median(pdist(X[:1000], "sqeuclidean"))
    model = SpectralClustering(n_clusters, gamma=gamma, persist_embedding=True, random_state=seed)
    return np.asarray(model.fit(da.from_array(X, chunks=(125_000, -1))).labels_)


def dask_ml_kmeans(path: str, out: str, n_clusters: int, seed: int, client: Any) -> None:
    """From Zarr to Zarr, with the rows held in the workers' memory between iterations."""
    from dask_ml.cluster import KMeans

    rows = client.persist(da.from_zarr(path))
    KMeans(n_clusters, random_state=seed).fit(rows).labels_.to_zarr(out)
