"""What a fit finds."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import make_circles, make_moons

from dask_isc import IncrementalSpectralClustering as ISC
from dask_isc import Status
from dask_isc.datasets import make_curves
from tests.helpers import ROOT, ari, blobs, id_of, same_partition

SIZES = [200, 10_000]


@pytest.mark.parametrize("n", [600, 30_000])
@pytest.mark.parametrize("k", [2, "auto"])
def test_curved_clusters(n, k):
    for X, y in (make_moons(n, noise=0.05, random_state=0), make_circles(n, noise=0.04, factor=0.5, random_state=0)):
        assert ari(y, ISC(k).fit_predict(X)) > 0.99


def test_a_long_cluster_mostly_stays_whole_when_noise_bridges_two_small_ones():
    """By the edges alone, the bar is the cheaper cut. The valley in the density tells otherwise."""
    right = []
    for rng in map(np.random.default_rng, range(10)):
        bar = np.c_[rng.uniform(0, 12, 2400), rng.normal(0, 0.12, 2400)]
        pair = rng.normal(0, 0.25, (2, 300, 2)) + np.array([[[5, 2.5]], [[6.25, 2.5]]])
        X = np.concatenate([bar, *pair, rng.uniform([0, -1.5], [12, 4], (900, 2))])
        right.append(ari(np.repeat([0, 1, 2], [2400, 300, 300]), ISC(3).fit_predict(X)[:3000]) > 0.95)
    assert sum(right) >= 7


def test_tangled_curves_in_many_dimensions():
    X, y = make_curves(100_000)
    model = ISC(10).fit(X)
    assert ari(y, model.labels_) > 0.95
    sizes = np.bincount(model.labels_[model.labels_ >= 0])
    assert len(sizes) == model.n_clusters_ == 10
    assert sizes[0] == sizes.max()


@pytest.mark.parametrize(("n", "d"), [(300, 2), (5000, 1), (5000, 2), (40_000, 3), (5000, 50)])
@pytest.mark.parametrize("law", ["normal", "uniform", "exponential"])
def test_one_blob_is_one_cluster(n, d, law):
    assert ISC().fit(getattr(np.random.default_rng(0), law)(size=(n, d))).n_clusters_ == 1


@pytest.mark.parametrize("k", [120, "auto"])
def test_many_clusters(k):
    rng = np.random.default_rng(0)
    y = rng.integers(120, size=30_000)
    X = 10 * rng.normal(size=(120, 10))[y] + rng.normal(size=(len(y), 10))
    assert same_partition(y, ISC(k).fit_predict(X))


def test_groups_with_no_edge_between_them_merge_by_distance():
    rng = np.random.default_rng(0)
    y = rng.integers(40, size=20_000)
    X = np.c_[20 * (y % 20), 5000 * (y // 20)] + rng.normal(size=(len(y), 2))
    assert same_partition(y // 20, ISC(2).fit_predict(X))


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize(("factor", "offset"), [(1e-4, 0), (1e3, 0), (1e-30, 0), (1e100, 0), (1, 1e10)])
def test_units_and_offsets_do_not_matter(n, factor, offset):
    X, y = blobs(n)
    assert same_partition(y, ISC(3).fit_predict(X.astype("f8") * factor + offset))


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("far", [1e6, -3.4e38])
@pytest.mark.parametrize("k", [3, "auto"])
def test_a_lone_outlier_gets_no_cluster(n, far, k):
    X, y = blobs(n)
    X[7] = far
    model = ISC(k).fit(X)
    assert (model.labels_[7], model.status_[7]) == (-1, Status.NOVEL)
    assert same_partition(y, model.labels_)
    assert np.isfinite(model.transform(X)).all()


def test_scattered_outliers_take_no_representative():
    X, y = blobs(60_000)
    X[:200] = np.random.default_rng(0).uniform(-500, 500, (200, 5))
    model = ISC(3).fit(X)
    assert (model.labels_[:200] == -1).all()
    assert same_partition(y, model.labels_)
    assert np.abs(model._model.linker.index.points).max() < 40


def test_sorted_rows_do_as_well_as_shuffled():
    X, y = make_curves(200_000, 16, 5)
    order = np.argsort(y)
    assert ari(y[order], ISC(5).fit_predict(X[order])) > 0.99


@pytest.mark.parametrize("k", [4, "auto"])
@pytest.mark.parametrize("together", [False, True])
def test_a_tight_group_of_200_in_a_million_is_a_cluster(k, together):
    X, y = blobs(333_334, d=8, apart=8)
    rare = np.arange(200) * (1 if together else 4999) + 11
    X[rare], y[rare] = 0.3 * X[rare] * (np.arange(8) > 1) - 8, 3
    labels = ISC(k).fit_predict(X)
    assert np.flatnonzero(labels == id_of(labels[rare])).tolist() == rare.tolist()
    assert ari(y, labels) > 0.99


def test_equal_groups_get_the_same_ids_in_fresh_processes():
    script = """
import hashlib, numpy as np
from dask_isc import IncrementalSpectralClustering
group = np.random.default_rng(0).normal(size=(300, 2))
X = np.concatenate([group + corner for corner in ([0, 0], [0, 64], [64, 0], [64, 64])])
labels = IncrementalSpectralClustering(4).fit_predict(X)
print(np.bincount(labels + 1).tolist(), hashlib.sha256(labels).hexdigest())
"""
    ISC(3).fit(blobs(100)[0])  # so that they do not all compile
    runs = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, cwd=ROOT) for _ in range(10)]
    (only,) = {run.communicate()[0] for run in runs}
    assert only.startswith(b"[0, 300, 300, 300, 300]")


def test_copies_of_three_rows():
    X = np.repeat(np.eye(3), 500, axis=0)
    assert same_partition(np.repeat([0, 1, 2], 500), ISC(3).fit_predict(X), strays=0)
    assert ISC().fit(np.ones((50, 3))).n_clusters_ == 1
    with pytest.raises(ValueError, match="3 distinct rows"):
        ISC(5).fit(X)


@settings(max_examples=60)
@given(st.integers(0, 2**32 - 1), st.integers(2, 80), st.integers(1, 4), st.integers(1, 12), st.booleans())
def test_any_small_input_gets_exactly_k_clusters(seed, n, d, k, rounded):
    X = np.random.default_rng(seed).standard_t(3, (n, d))
    X = np.round(X) if rounded else X
    k = min(k, len(np.unique(X, axis=0)))
    model = ISC(k, random_state=seed).fit(X)
    assert set(model.labels_) - {-1} == set(range(k))
    np.testing.assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("n", SIZES)
def test_predict_repeats_the_fit_at_any_batch_size(n):
    X, _ = blobs(n, apart=3)
    model = ISC(3).fit(X)
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    whole = model.predict_proba(X)
    for rows in [slice(at, at + 1) for at in range(0, 600, 7)] + [slice(5, 70), slice(None, None, -3)]:
        np.testing.assert_array_equal(model.predict_proba(X[rows]), whole[rows])
    labelled = model.labels_ >= 0
    np.testing.assert_array_equal(model.cluster_ids_[whole.argmax(axis=1)][labelled], model.labels_[labelled])
    np.testing.assert_allclose(whole.sum(axis=1), labelled)
    np.testing.assert_allclose(whole.max(axis=1), model.confidence_, rtol=1e-6)


@pytest.mark.parametrize("n", SIZES)
def test_integers_equal_their_float_copy(n):
    X, y = blobs(n)
    X = np.round((X - X.min()) / np.ptp(X) * 65535).astype("u2")
    assert (X.min(), X.max()) == (0, 65535)
    labels = ISC(3).fit_predict(X)
    assert same_partition(y, labels)
    for kind in ("f4", "f8", ">u2", "i8"):
        np.testing.assert_array_equal(ISC(3).fit_predict(X.astype(kind)), labels)


def test_rows_between_touching_clusters_are_unsure_and_not_novel():
    X, _ = blobs(20_000, (0, 1), d=2, apart=5)
    model = ISC(2).fit(X)
    across = np.c_[np.linspace(2, 3, 50), np.zeros(50)]
    assert model.predict_proba(across).max(axis=1).min() < 0.6
    assert (model.predict(across) >= 0).all()
    assert model.novelty(across).max() < 2 < model.novelty([[2.5, 40]])[0]
    assert model.predict_proba([[0, 0], [5, 0]]).max(axis=1).tolist() == [1, 1]
    assert np.abs(X[model.status_ == Status.BOUNDARY, 0] - 2.5).mean() < 0.5


@pytest.mark.parametrize(("n", "d"), [(500, 2), (2000, 100), (20_000, 2), (20_000, 10), (70_000, 200)])
@pytest.mark.parametrize("law", ["normal", "lognormal", "heavy"])
def test_few_rows_like_the_training_rows_are_novel(n, d, law):
    rng = np.random.default_rng(0)
    X = rng.standard_t(3, (n + 5000, d)) if law == "heavy" else getattr(rng, law)(size=(n + 5000, d))
    model = ISC(2).fit(X[:n])
    assert np.mean(model.labels_ == -1) <= 0.01
    assert np.mean(model.predict(X[n:]) == -1) <= 0.01


@pytest.mark.parametrize("n", SIZES)
def test_missing_rows_get_no_cluster_and_say_why(n):
    X, y = blobs(n)
    missing = np.arange(len(X)) % 3 == 0
    X[missing, 2] = np.nan
    model = ISC(3).fit(X)
    np.testing.assert_array_equal(model.status_ == Status.MISSING, missing)
    assert (model.labels_[missing] == -1).all()
    assert same_partition(y[~missing], model.labels_[~missing])
    np.testing.assert_array_equal(np.isnan(model.transform(X)).any(axis=1), missing)


def test_an_island_of_values_in_a_sea_of_missing_rows():
    X = np.full((2_000_000, 2), np.nan, "f4")
    X[:30_000], y = make_moons(30_000, noise=0.05, random_state=0)
    model = ISC(2).fit(X)
    assert ari(y, model.labels_[:30_000]) > 0.99
    assert len(model._model.linker.index) > 2000


@pytest.mark.parametrize("n", SIZES)
def test_weights_count_as_repeats(n):
    X, y = blobs(n, (0, 1, 2, 3))
    weight = np.where(y == 3, 0, np.random.default_rng(0).integers(0, 6, len(X)))
    weighted, repeated = ISC(3).fit(X, sample_weight=weight), ISC(3).fit(np.repeat(X, weight, axis=0))
    assert ari(weighted.labels_[weight > 0], repeated.predict(X)[weight > 0]) > 0.99
    assert (weighted.labels_[y == 3] == -1).all()
    X[weight == 0] += 7
    np.testing.assert_array_equal(ISC(3).fit(X, sample_weight=weight).transform(X), weighted.transform(X))


def test_weights_move_the_cut():
    X = np.linspace(0, 1, 600)[:, None]
    light = np.abs(X[:, 0] - 0.35) < 0.02
    for unit in (1e-9, 1, 1e9):
        labels = ISC(2).fit_predict(X, sample_weight=unit * np.where(light, 0.02, 1))
        assert light[np.flatnonzero(np.diff(labels))].tolist() == [True]


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("k", [3, "auto"])
def test_a_distant_triple_is_too_small_for_a_cluster(n, k):
    X, y = blobs(n)
    X[:3] = 300 + X[:3] / 100
    model = ISC(k, min_cluster_size=20).fit(X)
    assert model.n_clusters_ == 3
    assert same_partition(y[3:], model.labels_[3:])


def test_min_cluster_size_overrules_a_distinct_group():
    X, _ = blobs([3000, 3000, 100])
    assert ISC().fit(X).n_clusters_ == 3
    assert ISC(min_cluster_size=200).fit(X).n_clusters_ == 2
    labels = ISC(3, min_cluster_size=200).fit_predict(X)
    assert np.bincount(labels[labels >= 0]).min() >= 200
    with pytest.raises(ValueError, match="min_cluster_size=3000"):
        ISC(3, min_cluster_size=3000).fit(X)


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_angles_ignore_brightness(metric):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=4000)
    X = (rng.random((3, 12))[y] + 0.02 * rng.normal(size=(4000, 12))) * rng.lognormal(0, 2, (4000, 1))
    X += rng.normal(size=(4000, 1)) * (metric == "correlation")
    X[5] = 0.1 * (metric == "correlation")
    model = ISC(3, metric=metric).fit(X)
    assert model.status_[5] == Status.MISSING
    assert same_partition(y, model.labels_)


def test_the_embedding_separates_the_clusters():
    X, y = blobs(2000, (0, 1, 2, 3))
    embedding = ISC(4).fit_transform(X)
    centres = np.array([embedding[y == each].mean(axis=0) for each in range(4)])
    assert embedding.shape == (8000, 4)
    assert (np.square(embedding[:, None, :3] - centres[:, :3]).sum(axis=2).argmin(axis=1) == y).all()


def test_the_number_of_representatives_can_be_set():
    X, y = blobs(3000)
    model = ISC(3, n_representatives=100).fit(X)
    assert 90 <= len(model._model.linker.index) <= 130
    assert same_partition(y, model.labels_)
