from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from dask_isc import IncrementalSpectralClustering as ISC
from dask_isc import load, tl
from tests.helpers import ari, blobs, cells, id_of, invoke, read, same_partition, to_zarr

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X, Y = blobs(3000)


def pairs_for(y, count, rng):
    pairs = rng.integers(len(y), size=(count, 2))
    same = y[pairs[:, 0]] == y[pairs[:, 1]]
    return {"must_link": pairs[same], "cannot_link": pairs[~same]}


def all_hold(labels, must_link, cannot_link):
    labels = np.asarray(labels)
    return (
        (np.diff(labels[must_link]) == 0).all() and np.diff(labels[cannot_link]).all() and labels[must_link].min() >= 0
    )


def some(y, every=100):
    return np.where(np.arange(len(y)) % every == 0, y, -1)


@settings(max_examples=25)
@given(st.integers(0, 2**32 - 1), st.integers(2, 6), st.sampled_from([150, 400, 1500]))
def test_consistent_pairs_all_hold_even_against_the_data(seed, k, n):
    rng = np.random.default_rng(seed)
    pairs = pairs_for(rng.integers(k, size=n), 1000, rng)
    assert all_hold(ISC(k).fit_predict(X[:n], **pairs), **pairs)


def test_pairs_spread_to_their_neighbours():
    rows, y = blobs(2000, range(4))
    for wanted in (y % 2, y // 2):
        model = ISC(2).fit(rows, **pairs_for(wanted, 200, np.random.default_rng(0)))
        assert same_partition(wanted, model.predict(rows))


def test_pairs_outlive_updates_edits_and_reloads():
    rng = np.random.default_rng(0)
    pairs = pairs_for(rng.integers(3, size=len(X) + 300), 1000, rng)
    model = ISC(3).fit(da.from_array(X, chunks=(4000, 5))).partial_fit(X[:300] + 0.1, **pairs).save("m.zarr")
    model = load("m.zarr")
    for change in (lambda: model, lambda: model.recut(4), lambda: model.refresh(np.r_[X, X[:300] + 0.1])):
        assert all_hold(change().labels_, **pairs)
    with pytest.raises(ValueError, match="keep every cannot-link with 1 cluster"):
        model.recut(1)
    gone = pairs["must_link"][0, 0]
    assert model.remove([gone]).labels_[gone].compute() == -1


def test_an_automatic_count_makes_room_for_cannot_links():
    labels = ISC().fit_predict(blobs(500, (0,))[0], cannot_link=[(0, 1), (1, 2), (0, 2)])
    assert len(set(labels[:3])) == 3


@pytest.mark.parametrize(
    ("told", "message"),
    [
        ({"must_link": [(1, 2), (7, 2)], "cannot_link": [(1, 7)]}, "Rows 1 and 7 have a cannot-link.* 1 - 2 - 7"),
        ({"cannot_link": [(4, 4)]}, "Rows 4 and 4"),
        ({"must_link": [(0, 5), (5, 1)], "known_labels": ["a", "b", *[None] * 298]}, "have different labels.* - 5 - "),
        ({"cannot_link": [(0, 1)], "known_labels": [3, 3, *[-1] * 298]}, "Rows 0 and 1 have a cannot-link"),
        ({"cannot_link": [(a, b) for a in range(4) for b in range(a)]}, r"with 3 cluster.*\(\d, \d\)"),
        ({"must_link": [(0, 300)]}, "no row 300"),
        ({"must_link": [0, 1, 2]}, "pairs of row numbers"),
        ({"known_labels": Y}, "9,000 values, but there are 300 rows"),
        ({"known_labels": "kind"}, "no columns by name"),
    ],
)
def test_a_contradiction_is_refused_naming_the_rows(told, message):
    model = ISC(3).fit(X[:300])
    before = model._model
    for call in (lambda: model.fit(X[:300], **told), lambda: model.guide(**told)):
        with pytest.raises(ValueError, match=message):
            call()
        assert model._model is before


@pytest.mark.parametrize("kind", [np.asarray, list, pd.Series, lambda y: da.from_array(y, chunks=2000)])
def test_labels_name_their_clusters_and_an_unlabelled_one_stays(kind):
    model = ISC(3).fit(X, known_labels=kind(some(np.where(Y == 2, -1, Y + 10))))
    assert same_partition(Y, model.labels_)
    assert model.cluster_names_ == {id_of(model.labels_[Y == 0]): "10", id_of(model.labels_[Y == 1]): "11"}


def test_labels_divide_and_join_clusters_and_hold_for_their_own_rows():
    wanted = np.where(Y == 0, X[:, 2] > 0, 2)
    known = some(wanted, 20)
    known[np.flatnonzero(Y == 1)[1]] = 0
    model = ISC(3).fit(X, known_labels=known)
    assert ari(wanted, model.labels_) > 0.95
    assert [model.cluster_names_[each] for each in model.labels_[known >= 0]] == list(map(str, known[known >= 0]))


def test_labels_on_an_update_keep_the_ids():
    model = ISC(3).fit(X)
    before, (batch, y) = model.labels_, blobs(100, range(4), seed=1)
    model.partial_fit(batch, known_labels=np.array(["B", "T", "", "NK"])[y])
    np.testing.assert_array_equal(model.labels_[: len(X)], before)
    assert model.cluster_names_ == {id_of(before[Y == 0]): "B", id_of(before[Y == 1]): "T", 3: "NK"}


def test_labels_from_a_column_or_a_map():
    adata = cells(200)
    adata.obs["type"] = pd.Categorical.from_codes(some(adata.obs["kind"], 30), ["B", "T", "NK"])
    adata.write_h5ad("x.h5ad")
    tl.cluster(adata, known_labels="type")
    assert np.mean(adata.obs["isc"].astype(str) == np.array(["B", "T", "NK"])[adata.obs["kind"]]) > 0.99
    assert set(ISC().fit("x.h5ad", known_labels="type").cluster_names_.values()) == {"B", "T", "NK"}

    cube = xr.DataArray(X.reshape(90, 100, 5), dims=("y", "x", "band"))
    model = ISC(3).fit(cube, known_labels=xr.DataArray(some(Y, 7).reshape(90, 100), dims=("y", "x")).T)
    assert [model.cluster_names_[id_of(model.labels_.values.ravel()[each == Y])] for each in range(3)] == list("012")


def test_the_commands():
    names = pd.Series(np.array(["B", "T", "NK"])[Y]).where(some(Y) >= 0)
    pd.DataFrame(X, columns=list("abcde")).assign(kind=names).to_csv("x.csv", index=False)
    facts = invoke("fit", "x.csv", "--known-labels", "kind", "--model", "t.zarr", "--json")
    assert (facts["n_features"], {each["name"] for each in facts["clusters"]}) == (5, {"B", "T", "NK"})

    pairs = pairs_for(np.arange(len(X)) % 3, 50, np.random.default_rng(0))
    Path("must.csv").write_text("\ufeffa;b\r\n" + "".join(f"{a};{b}\r\n" for a, b in pairs["must_link"]), "utf-8")
    np.savetxt("cannot.txt", pairs["cannot_link"], "%d")
    invoke("fit", to_zarr("x.zarr", X), "-k", 3, "--must-link", "must.csv", "--model", "m.zarr")
    invoke("guide", "m.zarr", "--cannot-link", "cannot.txt")
    np.save("new.npy", blobs(50, (3,))[0])
    Path("new.txt").write_text("late\n" + "\n" * 49)
    for _ in range(2):
        facts = invoke("update", "m.zarr", "new.npy", "--known-labels", "new.txt", "--json")
        assert (facts["version"], facts["clusters"][3]["name"]) == (3, "late")
    invoke("labels", "m.zarr", "--out", "o.zarr")
    assert all_hold(read("o.zarr"), **pairs)
