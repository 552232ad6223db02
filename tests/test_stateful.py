"""Random operations, against a plain list of the rows."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from dask_isc import IncrementalSpectralClustering as ISC
from dask_isc import Status, load, prune
from dask_isc.core.links import Links
from tests.helpers import blobs, graph_of

seeds = st.integers(0, 10**6)
mixes = st.lists(st.integers(0, 5), min_size=1, max_size=3, unique=True)
has_rows = precondition(lambda self: self.model.n_clusters_ > 0)


class Living(RuleBasedStateMachine):
    @initialize(n=st.sampled_from([40, 150, 2500]), few=st.booleans())
    def begin(self, n, few):
        self.folder = Path(tempfile.mkdtemp())
        self.X, self.blob = blobs(n)
        self.held = np.ones(len(self.X), bool)
        self.model = ISC(3, n_representatives=60 if few else None).fit(self.X)
        self.ended, self.living, self.names = set(), {0, 1, 2}, {}

    def teardown(self):
        if hasattr(self, "folder"):
            shutil.rmtree(self.folder)

    def some_rows(self, seed, share):
        held = np.random.default_rng(seed).permutation(np.flatnonzero(self.held))
        return held[: 1 + int(share * len(held))]

    @rule(n=st.sampled_from([1, 8, 60, 900]), which=mixes, seed=seeds, weight=st.sampled_from([None, 2.5]))
    def add(self, n, which, seed, weight):
        X, blob = blobs(n, which, seed=seed)
        self.model.partial_fit(X, sample_weight=weight, name=f"from {len(self.X)}", allow_shift=True)
        self.X, self.blob, self.held = np.r_[self.X, X], np.r_[self.blob, blob], np.r_[self.held, [True] * len(X)]

    @rule(seed=seeds, share=st.sampled_from([0, 0.05, 0.6]))
    def remove(self, seed, share):
        rows = self.some_rows(seed, share)
        self.model.remove(rows)
        self.held[rows] = False

    @rule(blob=st.integers(0, 5))
    def remove_blob(self, blob):
        self.model.remove(self.held & (self.blob == blob))
        self.held[self.blob == blob] = False

    @precondition(lambda self: self.model.batches_)
    @rule(seed=seeds)
    def remove_batch(self, seed):
        name, rows = self.model.batches_[seed % len(self.model.batches_)]
        self.model.remove(batch=name)
        self.held[rows] = False

    @rule(seed=seeds, share=st.sampled_from([0, 0.05, 0.6]), blob=st.integers(0, 5))
    def replace(self, seed, share, blob):
        rows = self.some_rows(seed, share)
        self.X[rows], self.blob[rows] = blobs(len(rows), [blob], seed=seed)
        self.model.replace(rows, self.X[rows], allow_shift=True)

    @has_rows
    @rule(with_data=st.booleans())
    def refresh(self, with_data):
        self.model.refresh(self.X if with_data else None)

    @has_rows
    @rule(seed=seeds)
    def rename(self, seed):
        cluster = int(self.model.cluster_ids_[seed % self.model.n_clusters_])
        self.model.rename({cluster: f"type {seed}"})
        self.names[cluster] = f"type {seed}"

    @precondition(lambda self: self.model.n_clusters_ > 1)
    @rule(seed=seeds)
    def merge(self, seed):
        self.model.merge(np.random.default_rng(seed).permutation(self.model.cluster_ids_)[:2])

    @precondition(lambda self: np.bincount(self.model.labels_ + 1, minlength=2)[1:].max() >= 100)
    @rule(with_data=st.booleans())
    def split(self, with_data):
        before = self.model.labels_
        largest = np.bincount(before + 1)[1:].argmax()
        self.model.split(largest, 2, self.X if with_data else None)
        np.testing.assert_array_equal(self.model.labels_[before != largest], before[before != largest])

    @precondition(lambda self: np.count_nonzero(self.model.labels_ >= 0) >= 100)
    @rule(count=st.integers(1, 5))
    def recut(self, count):
        assert self.model.recut(count).n_clusters_ == count

    @rule(pruned=st.booleans())
    def save_and_load(self, pruned):
        before = self.model.save(self.folder / "model.zarr")
        if pruned:
            prune(self.folder / "model.zarr")
        self.model = load(self.folder / "model.zarr")
        np.testing.assert_array_equal(self.model.labels_, before.labels_)
        np.testing.assert_array_equal(self.model.transform(self.X), before.transform(self.X))
        assert self.model.history_ == before.history_

    @invariant()
    def rows_are_those_of_the_list(self):
        np.testing.assert_array_equal(self.model.status_ != Status.REMOVED, self.held)
        np.testing.assert_array_equal(self.model.labels_ == -1, self.model.status_ >= Status.MISSING)
        assert self.model._model.ledger.n_held == self.held.sum()
        for kept in (self.model._model.waiting, self.model._model.kept):
            if kept is not None:
                assert self.held[kept.numbers].all()
                np.testing.assert_array_equal(kept.rows, self.X[kept.numbers])

    @invariant()
    def w_is_the_sum_over_the_rows_held(self):
        model = self.model._model
        parts = [segment.links(model.ledger.epochs) for segment in model.ledger.segments]
        sums = model.linker.sum(Links.joined(parts or [Links.blank(1, model.linker.n_links, Status.REMOVED)]))
        np.testing.assert_array_equal(graph_of(self.model), np.vstack([sums.upper.toarray(), sums.tally]))

    @invariant()
    def ids_never_return_and_names_stay(self):
        ids = set(self.model.cluster_ids_.tolist())
        assert set(self.model.labels_) - {-1} <= ids
        assert not ids & self.ended
        told = {cluster for change in self.model.history_ for cluster in (*change.ids, *change.parents)}
        assert ids | self.living <= told
        self.ended, self.living = self.ended | (self.living - ids), ids
        assert all(self.model.cluster_names_[cluster] == name for cluster, name in self.names.items() if cluster in ids)

    @invariant()
    def labels_are_those_of_the_rows_values(self):
        labels = self.model.labels_
        if (labelled := labels >= 0).sum() > 100:
            assert np.mean(self.model.predict(self.X[labelled]) == labels[labelled]) > 0.8


TestLiving = Living.TestCase
TestLiving.settings = settings(
    max_examples=25, stateful_step_count=20, phases=[Phase.generate], report_multiple_bugs=False
)
