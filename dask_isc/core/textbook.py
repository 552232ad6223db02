"""The graphs, Laplacians, final steps and selection that `Method` offers besides the defaults."""

import numpy as np
from scipy import linalg, sparse
from scipy.spatial.distance import cdist

from dask_isc.core.compiled import spans
from dask_isc.core.graph import Graph
from dask_isc.core.kmeans import lloyd, seed_centres
from dask_isc.core.method import Method
from dask_isc.core.nearest import nearest
from dask_isc.core.spectrum import lowest_eigenpairs

_SIGMA_NEIGHBOUR = 7
_FAINTEST = 1e-12
_STARTS = 10
_DENSITY_PROBES = 2048
_CANDIDATES_EACH = 4
_THIN_SHARE = 0.1


def usual_sigma(points: np.ndarray) -> float:
    distance = nearest(points, points, min(len(points), _SIGMA_NEIGHBOUR + 1)).distance[:, -1]
    return float(np.sqrt(np.median(distance))) or 1.0


def similarity_graph(points: np.ndarray, rows: np.ndarray, method: Method, scale: float) -> Graph:
    """An edge counts once for each pair of its ends' `rows`. The points are the prepared rows times `scale`."""
    nodes = np.flatnonzero(rows > 0)
    points, rows = points[nodes], rows[nodes].astype(np.float64)
    sigma = usual_sigma(points) if method.sigma is None else method.sigma * scale
    degree = min(method.n_neighbours if method.graph == "neighbours" else method.min_degree, len(nodes) - 1)
    parts = []
    for span in spans(len(nodes), 1024):
        squared = cdist(points[span], points, "sqeuclidean")
        np.fill_diagonal(squared[:, span], np.inf)
        similarity = np.exp(squared / (-2 * sigma**2))
        joined = similarity >= {"threshold": method.threshold, "gaussian": _FAINTEST}.get(method.graph, np.inf)
        np.put_along_axis(joined, np.argpartition(squared, max(degree - 1, 0))[:, :degree], True, axis=1)
        parts.append(sparse.csr_array(joined * (np.maximum(similarity, _FAINTEST) if method.weighted else 1.0)))
    edges, counts = sparse.vstack(parts, "csr"), sparse.diags_array(rows)
    edges = (counts @ edges.maximum(edges.T) @ counts).tocsr() if len(nodes) > 1 else sparse.csr_array([[1.0]])
    return Graph(edges, rows, nodes, edges)


def embedding(graph: Graph, count: int, laplacian: str, rng: np.random.Generator) -> np.ndarray:
    """The lowest `count` eigenvectors. For the symmetric Laplacian, rows have length 1 (Ng, Jordan and Weiss)."""
    degree = graph.edges.sum(axis=1)
    if laplacian == "unnormalised":
        # A representative is its rows, held together: L v = λ diag(rows) v.
        scale = graph.rows**-0.5
        matrix = (np.diag(degree) - graph.edges.toarray()) * scale * scale[:, None]
        return linalg.eigh(matrix, subset_by_index=(0, count - 1), check_finite=False)[1] * scale[:, None]
    vectors = lowest_eigenpairs(graph.edges, count, rng, tolerance=1e-5).vectors
    lengths = np.sqrt(degree) if laplacian == "random-walk" else np.linalg.norm(vectors, axis=1)
    return vectors / np.maximum(lengths, 1e-30)[:, None]


def best_kmeans(
    points: np.ndarray, weights: np.ndarray, count: int, rng: np.random.Generator, starts: int = _STARTS
) -> tuple[np.ndarray, np.ndarray, float]:
    """The centres, each point's centre and the inertia, of the best of several starts."""
    points, runs = np.ascontiguousarray(points, np.float32), []
    for _ in range(starts):
        chosen, owner = seed_centres(points, weights, count, rng)
        centres, owner = lloyd(points, weights, points[chosen], owner, 100)
        runs.append((centres, owner, float(weights @ np.square(points - centres[owner]).sum(axis=1))))
    return min(runs, key=lambda run: run[2])


def final_step(graph: Graph, count: int, method: Method, rng: np.random.Generator) -> np.ndarray:
    """Each node's cluster, from 0."""
    places = embedding(graph, count, method.laplacian, rng)
    places /= np.abs(places).max()
    if method.final == "kmeans":
        group = best_kmeans(places, graph.rows, count, rng)[1]
    else:
        from scipy.cluster import hierarchy

        group = hierarchy.fcluster(hierarchy.ward(places), count, "maxclust")
    return np.unique(group, return_inverse=True)[1]


def farthest_among_dense(rows: np.ndarray, weights: np.ndarray, count: int, sigma: float | None) -> np.ndarray:
    """Up to `count` of the distinct `rows`: the densest, then each time the dense one farthest from those so far."""
    step = max(1, len(rows) // (_CANDIDATES_EACH * count))
    rows, weights = np.ascontiguousarray(rows[::step]), weights[::step]
    step = 1 + len(rows) // _DENSITY_PROBES
    probes, weights = np.ascontiguousarray(rows[::step]), weights[::step]
    width = -2 * (sigma or usual_sigma(probes)) ** 2
    density = np.concatenate(
        [np.exp(cdist(rows[span], probes, "sqeuclidean") / width) @ weights for span in spans(len(rows), 1024)]
    )
    dense = density >= np.quantile(density, _THIN_SHARE)
    rows, chosen = rows[dense], [int(density[dense].argmax())]
    distance = np.full(len(rows), np.inf)
    for _ in range(min(count, len(rows)) - 1):
        np.minimum(distance, cdist(rows[chosen[-1:]], rows, "sqeuclidean")[0], out=distance)
        chosen.append(int(distance.argmax()))
    return rows[chosen]
