"""Splitting, merging, naming and recutting."""

import numpy as np
import pytest
from scipy.cluster import hierarchy

from dask_isc import IncrementalSpectralClustering as ISC
from dask_isc import load
from tests.helpers import ari, blobs, id_of, same_partition


def test_a_split_leaves_other_rows_alone_and_records_the_parent():
    X, y = blobs(4000, (0, 1, 2, 3))
    model = ISC(3).fit(X).rename({0: "T"})
    before = model.labels_
    (change,) = model.split("T").changes_
    assert (change.kind, change.parents, change.ids) == ("split", (0,), (3, 4))
    np.testing.assert_array_equal(model.labels_[before != 0], before[before != 0])
    assert same_partition(y, model.labels_)
    assert model.cluster_names_ == {3: "T 1", 4: "T 2"}
    assert [each.kind for each in model.lineage(4)] == ["born", "named", "split"]
    with pytest.raises(ValueError, match=r"no cluster 0 any more \(split 0 -> 3, 4"):
        model.split(0)


@pytest.mark.parametrize("given", ["all rows", "its rows"])
def test_a_rare_population_is_subclustered_finely_from_its_data(given):
    X, y = blobs([99_000, 99_000, 2000])
    rng = np.random.default_rng(0)
    kind = rng.integers(12, size=2000)
    X[y == 2] = [0, 26, 0, 0, 0] + 0.3 * rng.normal(size=(12, 5))[kind] + 0.02 * rng.normal(size=(2000, 5))
    model = ISC(3).fit(X)
    before, rare = model.labels_, id_of(model.labels_[y == 2])
    model.split(rare, 12, X if given == "all rows" else X[before == rare])
    np.testing.assert_array_equal(model.labels_[before != rare], before[before != rare])
    assert ari(kind, model.labels_[y == 2]) > 0.99
    assert ari(kind, model.predict(X[y == 2])) > 0.99
    assert ari(kind, model.refresh(X).labels_[y == 2]) > 0.99


@pytest.mark.parametrize("n", [300, 5000])
def test_edits_and_names_outlive_updates_and_reloads(n, tmp_path):
    X, y = blobs(n)
    model = ISC(3).fit(X)
    a, b, c = (id_of(model.labels_[y == each]) for each in range(3))
    model.rename({b: "=naïve, “B”"}).merge([a, b]).split(c)
    ids, names, colors, before = model.cluster_ids_, model.cluster_names_, model.cluster_colors_, model.labels_
    assert list(names.values()) == ["=naïve, “B”"]
    assert len(set(colors.values())) == 3
    model.save(tmp_path / "here.zarr")
    model = load((tmp_path / "here.zarr").rename(tmp_path / "there.zarr"))
    for seed in range(1, 5):
        assert model.partial_fit(blobs(n, seed=seed)[0]).changes_ == []
    np.testing.assert_array_equal(model.cluster_ids_, ids)
    assert (model.cluster_names_, model.cluster_colors_) == (names, colors)
    assert np.mean(model.labels_[: len(X)] == before) > 0.9


def test_recut_follows_the_hierarchy_and_keeps_what_it_can():
    X, y = blobs(2000, (0, 1, 2, 3))
    model = ISC(4).fit(X)
    far = id_of(model.labels_[y == 3])
    model.rename({far: "far"})
    assert same_partition(y == 3, model.recut(2).labels_)
    assert same_partition(y, model.recut(4).labels_)
    assert (id_of(model.labels_[y == 3]), model.cluster_names_) == (far, {far: "far"})
    assert model.cluster_ids_[2:].tolist() == [4, 5]
    assert len(set(model.recut(30).labels_) - {-1}) == 30
    assert model.transform(X).shape[1] == 4


def test_linkage_is_scipys():
    X, y = blobs(2000, (0, 1, 2, 3), apart=5)
    model = ISC(4).fit(X)
    matrix = model.linkage()
    assert hierarchy.is_valid_linkage(matrix)
    assert hierarchy.is_monotonic(matrix)
    a, b, _, far = (id_of(model.labels_[y == each]) for each in range(4))
    assert set(matrix[0, :2]) == {a, b}
    assert matrix[-1, 0] == far
