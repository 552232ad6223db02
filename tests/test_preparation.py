"""Preparation and distances: each does its job, and alike after a reload."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.feature_selection import VarianceThreshold

from dask_isc import IncrementalSpectralClustering as ISC
from dask_isc import Preparation, Status, load
from dask_isc.features.dates import Calendar
from dask_isc.features.distances import MinHash
from dask_isc.features.projections import whitening
from tests.helpers import ari, blobs, graph_of, kinds, same_partition

X, Y = blobs(400, d=6)


def fitted(rows, tmp_path, metric="euclidean", **preparation):
    """Also checks that predictions and updates of the saved model prepare rows as the fit did."""
    model = ISC(3, metric=metric, prepare=Preparation(**preparation)).fit(rows).save(tmp_path / "m.zarr")
    saved, labels = load(tmp_path / "m.zarr"), np.asarray(model.labels_)
    np.testing.assert_array_equal(saved.predict(rows), labels)
    assert kinds(saved.partial_fit(rows[:200])) == []
    assert np.mean(np.asarray(saved.labels_)[-200:] == labels[:200]) > 0.98
    return model


@pytest.mark.parametrize("method", ["mean", "median", "frequent", "neighbours", "iterative"])
def test_imputation(method, tmp_path):
    rows = np.c_[X, X[:, :2]].round(1)
    rows[::7, 3] = rows[5] = np.nan
    assert (ISC(3).fit_predict(rows)[::7] == -1).all()
    model = fitted(rows, tmp_path, impute=method)
    assert np.flatnonzero(model.status_ == Status.MISSING).tolist() == [5]
    assert same_partition(Y, model.labels_, strays=0.02)


@pytest.mark.parametrize("method", ["neighbours", "iterative"])
def test_imputation_from_the_other_columns(method, tmp_path):
    rows = np.c_[X, X[:, :2]]
    rows[::7, 0] = np.nan
    assert same_partition(Y, fitted(rows, tmp_path, impute=method).labels_)


@pytest.mark.parametrize("method", ["zscore", "iqr", "forest", "density"])
def test_outliers(method, tmp_path):
    rows = X.copy()
    rows[:5] = 60 + 10 * np.arange(30).reshape(5, 6)
    model = fitted(rows, tmp_path, outliers=method)
    assert (model.status_[:5] == Status.OUTLIER).all()
    assert same_partition(Y, model.labels_, strays=0.07)


def test_duplicates_counted_once():
    rows = np.r_[X, np.repeat(X[:10], 500, axis=0)]
    model = ISC(3, prepare=Preparation(duplicates="once")).fit(rows)
    np.testing.assert_array_equal(graph_of(model), graph_of(ISC(3).fit(X)))
    np.testing.assert_array_equal(model.labels_[len(X) :], np.repeat(model.labels_[:10], 500))


@pytest.mark.parametrize("method", ["zscore", "minmax", "max"])
def test_scaling(method, tmp_path):
    rows = X[:, :3] * [1, 1, 1e4]
    assert ari(Y, ISC(3).fit_predict(rows)) < 0.2
    assert same_partition(Y, fitted(rows, tmp_path, scale=method).labels_)


@pytest.mark.parametrize("select", [2, VarianceThreshold(5)])
def test_selection(select, tmp_path):
    model = fitted(X, tmp_path, select=select)
    assert "Selected 2 of 6 features." in model.preparation_
    assert same_partition(Y, model.predict(X + 50 * (np.arange(6) > 1)))


@pytest.mark.parametrize(("reduce", "said"), [("auto", "50 principal"), ("random", "128 random"), (None, "")])
def test_wide_rows(reduce, said, tmp_path):
    rows, y = blobs(400, d=300, apart=40)
    model = fitted(da.from_array(rows, chunks=(500, 100)), tmp_path, reduce=reduce)
    assert same_partition(y, model.labels_)
    assert [said in note for note in model.preparation_] == [True] * bool(said)


@pytest.mark.parametrize("width", [20, 500])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("metric", ["cosine", "correlation", "jaccard"])
def test_rows_of_zeros_have_no_direction(metric, kind, width, tmp_path):
    rng = np.random.default_rng(0)
    rows = (rng.random((len(Y), width)) < np.where(np.arange(width) % 3 == Y[:, None], 0.9, 0.01)).astype("f4")
    rows *= rng.lognormal(0, 2, (len(Y), 1))
    rows[[3, 700]] = 0
    model = fitted(kind(rows), tmp_path, metric)
    assert np.flatnonzero(model.status_ == Status.MISSING).tolist() == [3, 700]
    assert same_partition(Y, model.labels_, strays=0.02)


def test_mahalanobis(tmp_path):
    rows = X[:, :3] @ np.array([[1, 0, 0], [0, 1, 0], [300, 200, 100]])
    assert same_partition(Y, fitted(rows, tmp_path, "mahalanobis").labels_)
    ours = pdist(whitening(rows[:100])(rows[:100]))
    np.testing.assert_allclose(ours * 0.99**0.5, pdist(rows[:100], "mahalanobis"), rtol=1e-3)


@settings(max_examples=20)
@given(st.integers(0, 2**32 - 1), st.floats(0.1, 0.9))
def test_hashes_estimate_the_jaccard_distance(seed, share):
    sets = np.random.default_rng(seed).random((8, 200)) < share
    np.testing.assert_allclose(pdist(MinHash(seed)(sets), "sqeuclidean") / 2, pdist(sets, "jaccard"), atol=0.22)


@settings(max_examples=50)
@given(st.integers(0, 2**32 - 1))
def test_gaps_are_filled_as_numpy_interpolates(seed):
    rng = np.random.default_rng(seed)
    days, values = np.sort(rng.choice(400, 15, replace=False)), rng.normal(size=15)
    clear = rng.permutation(15) < rng.integers(2, 15)
    filled = Calendar.of(days.astype("M8[D]"), None).filled(np.where(clear, values, np.nan)[None, :, None])
    np.testing.assert_allclose(filled.ravel(), np.interp(days, days[clear], values[clear]))


@pytest.mark.parametrize(("name", "value"), [("impute", "zero"), ("spatial", 4), ("arcsinh", 0), ("texture", True)])
def test_bad_preparations(name, value):
    with pytest.raises(ValueError, match=name):
        Preparation(**{name: value})
