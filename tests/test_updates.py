"""Adding, removing and replacing rows."""

import copy
import time

import dask.array as da
import numpy as np
import pytest
import zarr
from sklearn.decomposition import PCA

from dask_isc import IncrementalSpectralClustering as ISC
from dask_isc import ShiftError, Status, Upkeep
from dask_isc.datasets import make_curves
from tests.helpers import ari, blobs, graph_of, id_of, kinds, same_partition, to_zarr

sizes = pytest.mark.parametrize("n", [300, 10_000])


def bridge(n, d=5, seed=0):
    """Rows all the way from blob 0 to blob 1, when those are 12 apart."""
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, d)) + np.eye(d)[0] * rng.uniform(0, 12, (n, 1))


@sizes
def test_more_of_the_same_changes_no_cluster(n):
    (X, y), (more, more_y) = blobs(n), blobs(n // 2, seed=1)
    model = ISC(3).fit(X)
    before = model.labels_
    for batch in (more[:1], more[1:1], more[1:]):
        assert model.partial_fit(batch).changes_ == []
    np.testing.assert_array_equal(model.labels_[: len(X)], before)
    assert same_partition(np.r_[y, more_y], model.labels_)
    assert model.partial_fit(blobs(5 * n, (1,), seed=2)[0]).changes_ == []


@sizes
@pytest.mark.parametrize("n_new", [30, 20_000])
@pytest.mark.parametrize("lazily", [np.asarray, lambda rows: da.from_array(rows, chunks=(7000, 5))])
def test_a_distant_group_is_born(n, n_new, lazily):
    X, new = blobs(n)[0], blobs(n_new, (3,), seed=1)[0]
    model = ISC(3).fit(X)
    before, embedding = model.labels_, model.transform(X)
    assert (model.predict(new) == -1).all()
    model.partial_fit(lazily(new))
    assert [(change.kind, change.ids) for change in model.changes_] == [("born", (3,))]
    labels = np.asarray(model.labels_)
    assert np.mean(labels[: len(X)] == before) > 0.995
    assert np.mean(labels[len(X) :] == 3) > 0.99
    assert id_of(model.predict(blobs(50, (3,), seed=2)[0])) == 3
    assert model.cluster_ids_.tolist() == [0, 1, 2, 3]
    assert model.transform(X).shape == embedding.shape
    assert model.predict_proba(X).shape == (len(X), 4)


def test_two_groups_are_born_out_of_a_mixed_batch():
    (X, y), (batch, batch_y) = blobs(5000), blobs([3000, 3000, 3000, 100, 60], range(5), seed=1)
    model = ISC(3).fit(X).partial_fit(batch)
    assert kinds(model) == ["born", "born"]
    assert same_partition(np.r_[y, batch_y], model.labels_)


def test_a_class_is_born_though_its_rows_are_not_novel():
    X, new = blobs(5000, (0, 1), d=50, apart=10)[0], blobs(2000, (2,), d=50, apart=5, seed=1)[0]
    model = ISC(2).fit(X)
    assert np.mean(model.predict(new) >= 0) > 0.95
    assert np.mean(model.partial_fit(new).labels_[len(X) :] == 2) > 0.95


@sizes
def test_strange_rows_wait_until_enough_are_alike(n):
    X, new = blobs(n)[0], blobs(40, (3,), seed=1)[0]
    model = ISC(3).fit(X)
    assert model.partial_fit(new[:5]).status_[-5:].tolist() == [Status.NOVEL] * 5
    born = [change for at in range(5, 40, 5) for change in model.partial_fit(new[at : at + 5]).changes_]
    assert [change.ids for change in born] == [(3,)]
    assert model.labels_[-40:].tolist() == [3] * 40


@sizes
def test_outliers_change_nothing_and_the_buffer_is_bounded(n):
    model = ISC(3, upkeep=Upkeep(buffer_rows=50)).fit(blobs(n)[0])
    graph, rng = graph_of(model), np.random.default_rng(0)
    for batch in (np.full((1, 5), 1e6), *rng.uniform(-3000, 3000, (4, 60, 5))):
        assert model.partial_fit(batch).changes_ == []
    np.testing.assert_array_equal(graph_of(model), graph)
    assert (model.labels_[3 * n :] == -1).all()
    assert len(model._model.waiting) == 50


def test_without_evolve_the_count_holds():
    X, y = blobs(3000, apart=12)
    model = ISC(3, evolve=False).fit(X)
    model.partial_fit(blobs(500, (3,))[0]).partial_fit(bridge(3000)).remove(np.flatnonzero(y == 2))
    assert model.cluster_ids_.tolist() == [0, 1, 2]
    assert (model.labels_[9000:9500] == -1).all()


def test_a_known_cluster_that_drifts_is_not_born():
    X, y = blobs(10_000, d=20)
    batch, batch_y = blobs(3000, d=20, seed=1)
    batch[batch_y == 1, 2:] += 2
    model = ISC(3).fit(X)
    assert copy.copy(model).partial_fit(np.r_[batch, X[y == 1][:3000]]).n_clusters_ == 4
    assert model.partial_fit(batch).changes_ == []
    assert same_partition(np.r_[y, batch_y], model.labels_)


@sizes
def test_a_bridge_merges_two_clusters(n):
    X, y = blobs(n, apart=12)
    model = ISC(3).fit(X)
    a, b, c = (id_of(model.labels_[y == each]) for each in range(3))
    (change,) = model.partial_fit(bridge(n)).changes_
    assert (change.kind, set(change.parents)) == ("merged", {a, b})
    assert set(model.cluster_ids_) == {*change.ids, c}
    assert id_of(model.labels_[: len(X)][y == 2]) == c
    assert model.partial_fit(blobs(100, (3,))[0]).changes_[0].ids == (3,)
    assert len(model.recut(4).cluster_ids_) == 4
    assert not ({a, b} - set(change.ids)) & set(model.cluster_ids_)


@sizes
def test_removing_a_bridge_splits_its_cluster(n):
    X, y = blobs([2 * n, n, n], apart=12)
    model = ISC(2).fit(np.r_[X, bridge(2 * n)])
    (change,) = model.remove(range(len(X), len(X) + 2 * n)).changes_
    assert (change.kind, change.parents, change.ids) == ("split", (0,), (0, 2))
    assert ari(y, model.labels_[: len(X)]) > 0.99
    assert id_of(model.labels_[: len(X)][y == 0]) == 0


def test_updates_respect_a_count_that_the_data_does_not_suggest():
    for k in (2, 6):
        model = ISC(k).fit(blobs(20_000)[0])
        for seed in range(1, 5):
            assert model.partial_fit(blobs(10_000, seed=seed)[0]).changes_ == []


@sizes
def test_a_cluster_dies_with_its_last_rows(n):
    X, y = blobs(n)
    model = ISC(3).fit(X)
    dead = id_of(model.labels_[y == 1])
    (change,) = model.remove(y == 1).changes_
    assert (change.kind, change.parents) == ("died", (dead,))
    np.testing.assert_array_equal(model.status_ == Status.REMOVED, y == 1)
    assert (model.predict(X[y == 1]) == -1).all()
    assert id_of(model.partial_fit(X[y == 1]).labels_[len(X) :]) == 3


@sizes
def test_a_model_that_loses_every_row_begins_again(n):
    X, y = blobs(n)
    model = ISC(3).fit(X).remove(slice(None))
    assert (model.n_clusters_, set(model.labels_), set(model.predict(X))) == (0, {-1}, {-1})
    model.partial_fit(X)
    assert model.cluster_ids_.tolist() == [3, 4, 5]
    assert same_partition(y, model.labels_[len(X) :])


def test_a_removed_row_is_no_longer_a_representative():
    X, _ = blobs(100)
    model = ISC(3).fit(X).remove([17])
    assert not (model._model.linker.index.points == X[17]).all(axis=1).any()
    assert not (model._model.kept.rows == X[17]).all(axis=1).any()


@sizes
@pytest.mark.parametrize("weighted", [False, True])
def test_adding_and_removing_restores_w_bit_for_bit(n, weighted):
    rng = np.random.default_rng(0)
    model = ISC(3).fit(blobs(n)[0], sample_weight=rng.random(3 * n) if weighted else None)
    graph, labels = graph_of(model), model.labels_
    batch = blobs(n // 3, seed=1)[0]
    model.partial_fit(batch, sample_weight=rng.random(len(batch)) if weighted else None, name="week 2")
    assert not np.array_equal(graph_of(model), graph)
    np.testing.assert_array_equal(graph_of(copy.copy(model).remove(batch="week 2")), graph)
    for rows in np.array_split(3 * n + rng.permutation(len(batch)), 12):
        model.remove(rows)
    np.testing.assert_array_equal(graph_of(model), graph)
    np.testing.assert_array_equal(model.labels_, np.r_[labels, [-1] * len(batch)])


@sizes
def test_replaced_rows_keep_their_numbers_and_change_cluster(n):
    X, y = blobs(n)
    model, rows = ISC(3).fit(X), np.random.default_rng(0).permutation(len(X))[:120]
    new, y[rows] = blobs([20, 20, 20, 60], range(4), seed=1)
    assert kinds(model.replace(rows, new)) == ["born"]
    assert same_partition(y, model.labels_)
    assert same_partition(
        y[::-1], model.replace(range(len(X)), da.from_array(blobs(1, y[::-1], shuffle=False)[0])).labels_
    )


def test_replacing_rows_by_themselves_changes_nothing():
    X, _ = blobs(10_000)
    model = ISC(3).fit(X, sample_weight=np.arange(len(X)) % 4)
    graph, rows = graph_of(model), [20_003, 5, 29_999, 4]
    np.testing.assert_array_equal(graph_of(model.replace(rows, X[rows])), graph)


@pytest.mark.parametrize("upkeep", [Upkeep(window_rows=9000), Upkeep(window_batches=3)])
def test_a_sliding_window_forgets(upkeep):
    model, truth = ISC(2, upkeep=upkeep), []
    for step, which in enumerate([(0, 1)] * 3 + [(1, 2)] * 4):
        batch, y = blobs(1500, which, seed=step)
        truth.append(y)
        model.partial_fit(batch)
    held = model.status_ != Status.REMOVED
    np.testing.assert_array_equal(np.flatnonzero(held), np.arange(12_000, 21_000))
    assert same_partition(np.concatenate(truth)[held], model.labels_[held])
    assert [change.kind for change in model.history_[2:]] == ["born", "died"]
    assert sum(part.n_rows for part in model._model.ledger.parts()) == 9000


@pytest.mark.parametrize("k", [3, "auto"])
@pytest.mark.parametrize("first", [1, 7, 8000])
def test_a_stream_starts_from_nothing(k, first):
    X, y = blobs(5000)
    model = ISC(k)
    for batch in np.split(X, [first, *range(first + 1, first + 40, 3), *range(first + 40, len(X), 900)]):
        model.partial_fit(batch)
    assert model.n_clusters_ == 3
    assert same_partition(y, model.labels_)
    assert model._model.kept is None
    assert len(model._model.linker.index) > 1500


def test_streams_of_curves_end_as_well_as_one_fit_or_a_refresh_gets_them_there():
    streamed = []
    for seed in range(4):
        X, y = make_curves(200_000, 16, seed=seed)
        model, one_fit = ISC(10), ari(y, ISC(10).fit_predict(X))
        for batch in np.array_split(X, 100):
            model.partial_fit(batch)
        streamed.append(ari(y, model.labels_) > one_fit - 0.02)
        # Representatives chosen from the first few thousand rows can be too noisy to part curves that nearly touch.
        assert streamed[-1] or ari(y, model.refresh(X).recut(10).labels_) > one_fit - 0.02
    assert sum(streamed) >= 3


@sizes
@pytest.mark.parametrize("shift", ["offset", "units", "pca"])
def test_a_shifted_batch_is_refused(n, shift):
    X, batch = (blobs([n, n // 2, n // 3, n], range(4), d=12, seed=seed)[0] for seed in (0, 1))
    batch = {"offset": batch + 1000, "units": batch * 1e4, "pca": PCA().fit_transform(batch)}[shift]
    model = ISC(4).fit(X)
    before = model._model
    with pytest.raises(ShiftError, match=r"whole batch is shifted.*allow_shift=True"):
        model.partial_fit(batch)
    assert model._model is before
    assert model.partial_fit(batch, allow_shift=True).n_clusters_ > 4


REFUSALS = {
    "expecting 5 features": lambda model: model.partial_fit(np.zeros((9, 4))),
    "infinity": lambda model: model.partial_fit(np.full((9, 5), np.inf)),
    "named 'first', with other content": lambda model: model.partial_fit(np.zeros((9, 5)), name="first"),
    "no row 9000": lambda model: model.remove([1, 9000]),
    "no row -1": lambda model: model.remove([-1]),
    "no row 9999": lambda model: model.remove(slice(10, 10_000)),
    "Row 3 is listed twice": lambda model: model.remove([3, 4, 3]),
    "Row 5 has already been removed": lambda model: model.remove([4, 5]),
    "Row 5 has already": lambda model: model.replace(range(4, 6), np.zeros((2, 5))),
    "whole numbers": lambda model: model.remove([1.5]),
    "9,000 flags": lambda model: model.remove([True, False]),
    "2 rows are to be replaced, but the data has 3": lambda model: model.replace([1, 2], np.zeros((3, 5))),
    "no batch named 'second'.*first": lambda model: model.remove(batch="second"),
    "either the rows": lambda model: model.remove(),
    "data has 10 rows": lambda model: model.refresh(np.zeros((10, 5))),
    "not the model's data": lambda model: model.refresh(blobs(3000, seed=1)[0]),
    "no cluster 7": lambda model: model.merge([0, 7]),
    "two or more": lambda model: model.merge([1, 1]),
    "no cluster 'B cells'": lambda model: model.split("B cells"),
    "n_clusters must be": lambda model: model.recut(0),
    "must be text": lambda model: model.rename({0: 5}),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refused_change_names_its_cause_and_changes_nothing(message):
    model = ISC(3).partial_fit(blobs(3000)[0], name="first").remove([5])
    graph, labels = graph_of(model), model.labels_.copy()
    with pytest.raises(ValueError, match=message):
        REFUSALS[message](model)
    np.testing.assert_array_equal(graph_of(model), graph)
    np.testing.assert_array_equal(copy.copy(model).labels_, labels)


def test_only_a_named_batch_is_known_again():
    X, _ = blobs(300)
    model = ISC(3).fit(X).partial_fit(X).partial_fit(X, name="a")
    assert kinds(model.partial_fit(da.from_array(X, chunks=100), name="a")) == ["skipped"]
    assert [rows for _, rows in model.batches_] == [range(900), range(900, 1800), range(1800, 2700)]
    assert len(model.remove(batch="a").partial_fit(X, name="a").labels_) == 3600


def test_a_store_that_has_grown_gives_only_its_new_rows(tmp_path):
    X, y = blobs(200_000)
    store = zarr.open_array(to_zarr(tmp_path / "x.zarr", X[:400_000], (30_000, 5)))
    model = ISC(3).fit(store)
    for stop in (400_001, 600_000):
        store.append(X[store.shape[0] : stop])
        assert len(model.partial_fit(tmp_path / "x.zarr").labels_) == stop
        assert kinds(model.partial_fit(store)) == ["skipped"]
    assert same_partition(y, model.labels_)
    assert kinds(model.partial_fit(to_zarr(tmp_path / "copy.zarr", X))) == ["skipped"]

    store[140_000] = 0
    with pytest.raises(ValueError, match="have changed or gone"):
        model.partial_fit(store)
    assert len(model.partial_fit(to_zarr(tmp_path / "x.zarr", X[:50] + 0.1, overwrite=True)).labels_) == 600_050


@sizes
@pytest.mark.parametrize("only_held", [False, True])
def test_refresh_keeps_the_ids_and_relinks_exactly(n, only_held):
    X, y = blobs(n, range(4), shuffle=False)
    model = ISC(3).fit(X[: 3 * n]).partial_fit(X[3 * n :]).rename({3: "new"})
    held = (np.arange(len(X)) % 7 > 0) & (y != 0)
    before, points = model.remove(~held).labels_, model._model.linker.index.points
    assert kinds(model.refresh(X[held] if only_held else da.from_array(X, chunks=(777, 5)))) == ["refreshed"]
    labels = np.asarray(model.labels_)
    assert np.mean(labels == before) > 0.995
    np.testing.assert_array_equal(labels[held], model.predict(X[held]))
    assert model.cluster_names_ == {3: "new"}
    assert not np.array_equal(model._model.linker.index.points, points)


def test_refresh_without_the_data_only_consolidates():
    X, y = blobs(4000, range(4), shuffle=False)
    model = ISC(2).fit(X[:8000]).partial_fit(X[8000:])
    size = len(model._model.linker.index)
    (change,) = model.refresh().changes_
    assert (change.kind, "did not come from a file" in change.reason) == ("consolidated", True)
    assert len(model._model.linker.index) < size
    assert same_partition(y, model.labels_)
    assert not graph_of(model.remove(slice(None))).any()


TRIGGERS = {
    "rows have changed": Upkeep(refresh_rows=8000),
    "seconds old": Upkeep(refresh_seconds=3600),
    "have drifted": Upkeep(refresh_drift=0.15),
    "silhouette has fallen|Davies-Bouldin index has risen": Upkeep(refresh_worsening=0.1),
}


@pytest.mark.parametrize("reason", TRIGGERS)
@pytest.mark.parametrize("from_files", [True, False])
def test_a_trigger_rereads_the_batches_or_says_that_it_cannot(reason, from_files, tmp_path, monkeypatch):
    wide = 3 * np.random.default_rng(0).normal(size=(12_000, 5)).astype("f4")
    batches = [blobs(3000)[0], blobs(1000, seed=1)[0], wide, wide[:100] + 0.1]
    if from_files:
        batches = [to_zarr(tmp_path / f"{at}.zarr", batch) for at, batch in enumerate(batches)]
    model = ISC(3, upkeep=TRIGGERS[reason]).fit(batches[0])
    assert model.partial_fit(batches[1]).changes_ == []
    later = time.time() + 4000
    monkeypatch.setattr(time, "time", lambda: later)
    change = model.partial_fit(batches[2]).changes_[-1]
    assert change.kind == ("refreshed" if from_files else "refresh due")
    assert any(words in change.reason for words in reason.split("|"))
    assert (model.refresh_due_ is None) == from_files
    assert model.partial_fit(batches[3]).changes_ == []
    assert model.cluster_ids_.tolist() == [0, 1, 2]
