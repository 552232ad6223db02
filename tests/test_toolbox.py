"""The textbook's options against dense references, the criteria and scores, granular balls and the search."""

import dask.array as da
import numpy as np
import pytest
from scipy import linalg
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from sklearn import metrics
from sklearn.cluster import KMeans
from sklearn.datasets import make_circles, make_moons

from dask_isc import GranularSpectralClustering as GSC
from dask_isc import IncrementalDBSCAN, Method, load, scores, search
from dask_isc import IncrementalSpectralClustering as ISC
from dask_isc.workflows.cutting import graph_of
from tests.helpers import ari, blobs, invoke, same_partition, to_zarr

X, Y = blobs(130, d=2, apart=4.5)
GRAPHS = [
    {"graph": "neighbours", "sigma": 0.8},
    {"graph": "neighbours", "weighted": False, "n_neighbours": 25},
    {"graph": "threshold", "threshold": 0.2, "sigma": 0.9, "min_degree": 4},
    {"graph": "threshold", "weighted": False, "sigma": 0.7},
    {"graph": "gaussian", "sigma": 1.0},
]


def dense_graph(rows, method):
    distance = cdist(rows, rows) + np.diag(np.full(len(rows), np.inf))
    similarity, rank = np.exp(-(distance**2) / (2 * (method.sigma or 1) ** 2)), distance.argsort().argsort()
    joined = {
        "neighbours": rank < method.n_neighbours,
        "threshold": (similarity >= method.threshold) | (rank < method.min_degree),
        "gaussian": np.isfinite(distance),
    }[method.graph]
    return (joined | joined.T) * (similarity if method.weighted else 1.0)


@pytest.mark.parametrize("final", ["kmeans", "hierarchical"])
@pytest.mark.parametrize("laplacian", ["symmetric", "random-walk", "unnormalised"])
@pytest.mark.parametrize("graph", GRAPHS, ids=lambda graph: "-".join(map(str, graph.values())))
def test_each_option_agrees_with_a_dense_reference(graph, laplacian, final):
    method = Method(**graph, laplacian=laplacian, final=final)
    model = ISC(3, method=method).fit(X)
    W = dense_graph(model._model.linker.index.points, method)
    assert len(W) == len(X)
    np.testing.assert_allclose(graph_of(model._model).edges.toarray(), W, atol=1e-6)

    W = dense_graph(X, method)
    D = np.diag(W.sum(axis=1))
    if laplacian == "symmetric":
        vectors = linalg.eigh((D - W) / np.sqrt(np.outer(D.diagonal(), D.diagonal())))[1][:, :3]
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    else:
        vectors = linalg.eigh(D - W, D if laplacian == "random-walk" else None)[1][:, :3]
    if final == "kmeans":
        expected = KMeans(3, n_init=20, tol=0, random_state=0).fit_predict(vectors)
    else:
        expected = hierarchy.fcluster(hierarchy.ward(vectors), 3, "maxclust")
    assert ari(expected, model.labels_) == 1


def test_the_literal_form_on_many_rows(tmp_path):
    rows, y = blobs(8000)
    method = Method("gaussian", final="kmeans", selection="farthest", labelling="nearest")
    ISC(3, method=method, n_representatives=300).fit(da.from_array(rows, chunks=(9000, 5))).save(tmp_path / "m.zarr")
    model = load(tmp_path / "m.zarr")
    assert model.method == method
    assert same_partition(y, model.labels_, strays=0.02)
    points = model._model.linker.index.points
    assert cdist(points, rows).min(axis=1).max() == 0
    assert set(model.confidence_.compute()) <= {0, 1}
    assert model.partial_fit(blobs(300, (3,))[0]).n_clusters_ == 4


def test_the_nearest_representative_decides():
    model = ISC(3, method=Method(labelling="nearest"), n_representatives=60).fit(X)
    nearest = cdist(X, model._model.linker.index.points).argmin(axis=1)
    np.testing.assert_array_equal(model.labels_, np.where(model.status_ > 1, -1, model._model.clusters.of[nearest]))


@pytest.mark.parametrize(
    "options",
    [{"sigma": 1}, {"n_neighbours": 5}, {"laplacian": "random-walk"}, {"graph": "mutual"}, {"weighted": False}],
)
def test_an_option_that_would_do_nothing_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Method(**options)


def test_choose_k(tmp_path):
    rows, _ = blobs(150, range(4), d=2, apart=9)
    model = ISC(2).fit(rows).save(tmp_path / "m.zarr")
    table = model.choose_k(range(2, 9))
    best = table.attrs["best"]
    assert list(table.index) == list(range(2, 9))
    assert {best[name] for name in ("eigengap", "calinski_harabasz", "bic", "aic")} == {4}
    assert set(best) == {"eigengap", "elbow", "silhouette", "davies_bouldin", "calinski_harabasz", "gap", "bic", "aic"}
    assert table["silhouette"][4] == pytest.approx(metrics.silhouette_score(rows, model.recut(4).labels_), abs=0.01)
    assert invoke("choose-k", tmp_path / "m.zarr", "--most", 8, "--json")["best"] == best


@pytest.mark.parametrize("lazily", [np.asarray, lambda values: da.from_array(values, chunks=70)])
def test_scores_agree_with_scikit_learn(lazily):
    labels, truth = np.where(np.arange(len(X)) % 9, (X[:, 0] > 2) + 5 * (X[:, 1] > 2), -1), np.where(Y == 2, -1, Y)
    found, rows, own = scores(lazily(X), lazily(labels), lazily(truth)), X[labels >= 0], labels[labels >= 0]
    assert (found.sampled, found.n_scored) == (False, len(own))
    for name in ("silhouette", "davies_bouldin", "calinski_harabasz"):
        assert getattr(found, name) == pytest.approx(getattr(metrics, f"{name}_score")(rows, own), rel=1e-5)
    pair = truth[truth >= 0], labels[truth >= 0]
    assert (found.ari, found.nmi) == pytest.approx((ari(*pair), metrics.normalized_mutual_info_score(*pair)))


def test_scores_of_a_model_on_many_blocks(tmp_path, client):
    rows, y = blobs(100_000)
    path, model = to_zarr(tmp_path / "x.zarr", rows), ISC(3).fit(rows).save(tmp_path / "m.zarr")
    found, own = scores(path, model, np.array(["a", "b", "c"])[y]), model.labels_ >= 0
    assert (found.sampled, found.ari) == (True, pytest.approx(ari(y, model.labels_)))
    assert found.davies_bouldin == pytest.approx(metrics.davies_bouldin_score(rows[own], model.labels_[own]), rel=1e-3)
    np.save(tmp_path / "y.npy", y)
    words = "score", tmp_path / "m.zarr", path, "--truth", tmp_path / "y.npy"
    assert invoke(*words, "--json", "--scheduler", client.scheduler.address)["ari"] == pytest.approx(found.ari)
    assert "that of a sample" in invoke(*words)


@pytest.mark.parametrize(("n", "k"), [(1500, 2), (200_000, "auto")])
def test_granular_balls_on_two_circles(n, k):
    rows, y = make_circles(n, noise=0.04, factor=0.5, random_state=0)
    assert same_partition(y, GSC(k).fit_predict(rows), strays=1e-3)


def test_core_boundary_and_noise():
    rows, y = blobs(3000, d=2, apart=4.5)
    model = GSC(3).fit(da.from_array(rows, chunks=(4000, 2)))
    kinds, complete = model.kinds_.compute(), model.labels_.compute()
    core = kinds == GSC.CORE
    assert 0.6 < core.mean() < 0.98
    assert ari(y[core], complete[core]) > 0.99 > ari(y, complete) > 0.93
    np.testing.assert_array_equal(model.set_params(reject=True).predict(rows), np.where(core, complete, -1))
    assert (model.kinds([[2.25, 0], [50, 50]]) == GSC.NOISE).all()
    assert GSC.BOUNDARY in GSC(6, specificity=0, homogeneity=0).fit(rows).kinds_
    assert (GSC(3, coverage=10).fit(rows).radii_ > model.radii_).all()


def test_the_search():
    rows, y = make_moons(1000, noise=0.06, random_state=0)
    found = search(IncrementalDBSCAN(), rows, "eps", (0.005, 1.0), truth=y)
    assert found.best_score == ari(y, found.best_estimator.labels_) > 0.99
    assert len(found.tried) < 20
    rows, _ = blobs(150, (0, 1, 2, 4, 5), apart=30)
    assert search(ISC(), rows, "n_clusters", (2, 4)).best_value == 5
    assert search(GSC(), rows, "n_clusters", [2, 5, 9]).best_value == 5
    gaussian = ISC(3, method=Method("gaussian", final="kmeans"))
    assert search(gaussian, X, "method__sigma", (0.05, 20.0), truth=Y).best_score > 0.9
    with pytest.raises(ValueError, match="Invalid parameter 'radius'"):
        search(IncrementalDBSCAN(), rows, "radius", (1, 2))
