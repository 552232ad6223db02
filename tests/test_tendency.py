"""The tendency, its monitor and gate, and DBSCAN."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN
from sklearn.datasets import load_iris, make_moons

from dask_isc import IncrementalDBSCAN, TendencyGate, TendencyMonitor, tendency
from dask_isc import IncrementalSpectralClustering as ISC
from tests.helpers import ari, blobs, cells, invoke, same_partition, to_zarr

seeds = st.integers(0, 2**32 - 1)


def comings_and_goings(seed, whole_numbers):
    """Batches to add and row numbers to remove, each with all rows so far and which of them are held."""
    rng = np.random.default_rng(seed)
    rows, held = np.empty((0, rng.integers(1, 4))), np.empty(0, bool)
    for _ in range(12):
        if held.any() and rng.random() < 0.4:
            leaving = rng.choice(np.flatnonzero(held), rng.integers(1, held.sum() + 1) // rng.integers(1, 5), False)
            held[leaving] = False
            yield "remove", leaving, rows, held
        else:
            batch = rng.random((rng.choice([1, 2, 15, 120]), rows.shape[1])) * 12
            batch = batch.round() if whole_numbers else batch
            rows, held = np.r_[rows, batch], np.r_[held, np.ones(len(batch), bool)]
            yield "add", batch, rows, held


@settings(max_examples=60)
@given(seeds, st.booleans())
def test_the_tree_is_always_as_short_as_scipys(seed, with_ties_and_duplicates):
    monitor = TendencyMonitor()
    for action, argument, rows, held in comings_and_goings(seed, with_ties_and_duplicates):
        ends, lengths = getattr(monitor, action)(argument).edges()
        assert (len(lengths), held[ends].all()) == (max(0, held.sum() - 1), True)
        np.testing.assert_allclose(lengths, np.linalg.norm(rows[ends[:, 0]] - rows[ends[:, 1]], axis=1))
        # SciPy takes a length of zero for no edge, so all are made longer by 1.
        expected = minimum_spanning_tree(cdist(rows[held], rows[held]) + 1).sum() if held.any() else 0
        assert (lengths + 1).sum() == pytest.approx(expected)


@settings(max_examples=60)
@given(seeds, st.booleans(), st.sampled_from([0.3, 1.0, 1.5]), st.integers(1, 8))
def test_dbscan_agrees_with_scikit_learn(seed, with_ties_and_duplicates, eps, min_samples):
    model = IncrementalDBSCAN(eps, min_samples)
    for action, argument, rows, held in comings_and_goings(seed, with_ties_and_duplicates):
        labels = (model.partial_fit if action == "add" else model.remove)(argument).labels_
        assert (labels[~held] == -1).all()
        if held.any():
            expected = DBSCAN(eps, min_samples=min_samples, algorithm="kd_tree").fit(rows[held])
            core = expected.core_sample_indices_
            np.testing.assert_array_equal(model.core_sample_indices_, np.flatnonzero(held)[core])
            np.testing.assert_array_equal(labels[held] == -1, expected.labels_ == -1)
            assert ari(labels[held][core], expected.labels_[core]) == 1


def test_dbscan_chooses_its_parameters_and_keeps_its_ids():
    X, y = make_moons(4000, noise=0.05, random_state=0)
    model = IncrementalDBSCAN().fit(da.from_array(X[:2000], chunks=500))
    before = model.labels_
    assert ari(y, model.partial_fit(X[2000:]).labels_) > 0.93
    assert np.mean(model.labels_[:2000] == before) > 0.95
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    with pytest.raises(ValueError, match="Row 3 has already been removed"):
        model.remove([3]).remove([3])
    with pytest.raises(ValueError, match="up to 5,000,000 rows"):
        model.partial_fit(da.zeros((10**7, 2)))


def disc(rng, n):
    angle = rng.uniform(0, 2 * np.pi, n)
    return np.sqrt(rng.random((n, 1))) * np.c_[np.cos(angle), np.sin(angle)]


def three(rng, n):
    return disc(rng, n) + np.array([[0, 0], [4, 0], [2, 4]])[rng.integers(3, size=n)]


TABLE = {
    "a disc": (disc, False),
    "a disc in noise": (lambda rng, n: np.r_[disc(rng, n), rng.uniform(-2, 2, (n, 2))], False),
    "three clusters": (three, True),
    "three clusters in noise": (lambda rng, n: np.r_[three(rng, n), rng.uniform(-2, 6, (n, 2))], False),
    "iris": (lambda rng, _: rng.permutation(load_iris().data), True),
    "one Gaussian": (lambda rng, n: rng.normal(size=(n, 2)), False),
    "a disc and an outlier": (lambda rng, n: np.r_[disc(rng, n), [[5, 5]]], False),
}


@pytest.mark.parametrize("name", TABLE)
@pytest.mark.parametrize("n", [200, 400, 2500])
def test_the_guarded_index(name, n):
    make, significant = TABLE[name]
    for seed in range(5):
        assert (TendencyMonitor().add(make(np.random.default_rng(seed), n)).index() > 0.5) == significant


def test_the_papers_form_is_swayed_by_one_outlier():
    assert TendencyMonitor().add(TABLE["a disc and an outlier"][0](np.random.default_rng(0), 2500)).index(False) > 0.8


def test_the_verdict_and_its_evidence():
    uniform = tendency(np.random.default_rng(0).random((3000, 2)))
    assert (uniform.clusterable, uniform.specvat.n_clusters, uniform.n_sampled) == (False, 1, 3000)
    assert (uniform.hopkins, uniform.t_square) == pytest.approx((0.5, 0.5), abs=0.06)
    assert str(uniform).startswith("No sign of clusters: 3,000 rows")

    found = tendency(da.from_array(blobs(30_000, d=2)[0], chunks=(20_000, 2)))
    assert (found.clusterable, found.specvat.n_clusters, found.n_rows) == (True, 3, 90_000)
    assert min(found.mdcg, found.mdcg_paper, found.hopkins, found.t_square) > 0.7
    assert "of the 90,000 rows" in found.sentence
    assert found.specvat.image[:250, :250].max() < 0.01 < 0.99 < found.specvat.image[:250, -250:].min()


def test_the_tendency_of_counts_and_by_command(tmp_path, client):
    assert (tendency(cells(300)).clusterable, tendency(cells(900, (0,))).clusterable) == (True, False)
    words = "tendency", to_zarr(tmp_path / "x.zarr", blobs(1000)[0])
    assert invoke(*words, "--json", "--scheduler", client.scheduler.address)["clusterable"] is True
    assert "There is something to cluster" in invoke(*words)
    with pytest.raises(ValueError, match="takes 20 rows"):
        tendency(np.zeros((5, 2)))


@pytest.mark.parametrize("test", ["mdcg", "specvat"])
@pytest.mark.parametrize("estimator", [IncrementalDBSCAN(1.0, 5), ISC()], ids=["dbscan", "spectral"])
def test_rows_wait_at_the_gate_until_there_is_a_tendency(estimator, test):
    rng, gate = np.random.default_rng(0), TendencyGate(estimator, test, buffer_rows=1000)
    batch = np.empty((100, 2))
    for _ in range(4):
        batch[:] = disc(rng, 100)
        gate.partial_fit(batch)
    assert (gate.n_waiting_, gate.n_openings_, set(gate.labels_)) == (400, 0, {-1})
    gate.partial_fit(disc(rng, 100) + 9)
    assert (gate.n_waiting_, gate.n_openings_) == (0, 1)
    gate.partial_fit(disc(rng, 100) + 9)
    assert same_partition(np.arange(600) >= 400, gate.labels_)
    gate.remove(range(400, 600)).partial_fit(disc(rng, 100))
    assert gate.n_waiting_ == 100
    assert gate.partial_fit(disc(rng, 900)).n_waiting_ == 0
    assert gate.partial_fit(disc(rng, 10)).flush().labels_[-1] == gate.labels_[0] >= 0
