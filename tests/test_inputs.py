"""Every kind of input gives the array's result, or an error that names the cause."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy import sparse

from dask_isc import IncrementalSpectralClustering as ISC
from dask_isc import Status, Upkeep
from dask_isc.sources.locations import public
from tests.helpers import blobs, same_partition, to_zarr

X, Y = blobs(4000)


def npy(path, array):
    np.save(path / "x.npy", array)
    return path / "x.npy"


def group(path):
    xr.Dataset({"bands": (("pixel", "band"), X), "area": ("pixel", Y)}).to_zarr(path / "g.zarr", consolidated=False)
    return path / "g.zarr"


def zipped(path):
    with zarr.storage.ZipStore(path / "x.zarr.zip", mode="w") as store:
        zarr.create_array(store, data=X, chunks=(5000, 5))
    return path / "x.zarr.zip"


LAZY = {
    "dask": lambda _: da.from_array(X, chunks=(1000, 5)),
    "dask, empty chunk": lambda _: da.from_array(X, chunks=((0, 6000, 0, 6000), 5)),
    "dask, chunks across columns": lambda _: da.from_array(X, chunks=(5000, 2)),
    "dask, unknown sizes": lambda _: da.from_array(X, chunks=(5000, 2))[da.ones(len(X), chunks=5000) > 0],
    "dask frame": lambda _: dd.from_pandas(pd.DataFrame(X), npartitions=3),
    "lazy xarray": lambda _: xr.DataArray(X).chunk(3000),
    "zarr path": lambda path: to_zarr(path / "x.zarr", X, (700, 2)),
    "zarr format 2": lambda path: to_zarr(path / "x.zarr", X, zarr_format=2),
    "zarr shards": lambda path: to_zarr(path / "x.zarr", X, (500, 5), shards=(5000, 5)),
    "zarr url": lambda path: "file://" + to_zarr(path / "x.zarr", X),
    "zarr on another file system": lambda path: to_zarr(f"memory://{path.name}/x.zarr", X),
    "zarr in memory": lambda _: zarr.array(X, chunks=(1000, 5)),
    "zarr group": group,
    "zarr zip": zipped,
    "npy": lambda path: npy(path, X),
    "npy by column": lambda path: npy(path, np.asfortranarray(X.astype(">f8"))),
}
EAGER = {
    "list": lambda _: X.tolist(),
    "frame": lambda _: pd.DataFrame(X),
    "nullable frame": lambda _: pd.DataFrame(X).astype("Float32"),
    "objects": lambda _: X.astype(object),
    **{f"sparse {kind}": lambda _, kind=kind: sparse.coo_array(X).asformat(kind) for kind in ("coo", "csr", "csc")},
    "sparse matrix": lambda _: sparse.lil_matrix(X),
    "strided": lambda _: np.repeat(X, 2, axis=1)[:, ::2],
    "memory map": lambda path: np.load(npy(path, X), mmap_mode="r"),
}


@pytest.mark.parametrize("kind", [*LAZY, *EAGER])
def test_every_kind_gives_one_right_label_a_row(kind, tmp_path):
    data = {**LAZY, **EAGER}[kind](tmp_path)
    model = ISC(3).fit(data)
    results = [
        model.labels_,
        *(getattr(model, name)(data) for name in ("predict", "predict_proba", "transform", "novelty")),
    ]
    assert all(dask.is_dask_collection(result) == (kind in LAZY) for result in results)
    in_kind = {"dask frame": dd.Series, "lazy xarray": xr.DataArray, "frame": pd.Series, "nullable frame": pd.Series}
    assert isinstance(results[1], in_kind.get(kind, da.Array if kind in LAZY else np.ndarray))
    labels, predicted, probabilities, embedding, novelty = (dask.compute(result)[0] for result in results)
    assert same_partition(Y, labels)
    np.testing.assert_array_equal(predicted, labels)
    assert (probabilities.shape, embedding.shape, novelty.shape) == ((len(X), 3), (len(X), 3), (len(X),))


def test_ten_rows_in_chunks_of_0_5_and_5():
    rows, y = blobs(5, (0, 1))
    assert same_partition(y, ISC(2).fit_predict(da.from_array(rows, chunks=((0, 5, 5), 5))), strays=0)


def test_results_have_the_inputs_chunks():
    data = da.from_array(X, chunks=(1000, 5))
    assert ISC(3).fit_predict(data).chunks[0] == ISC(3).fit(X).transform(data).chunks[0] == data.chunks[0]


def test_a_wholly_masked_tile():
    mask = np.zeros(X.shape, bool)
    mask[3000:6000] = True
    masked = np.ma.masked_array(np.where(mask, -9999, X).astype("i4"), mask)
    for data in (masked, da.from_array(masked, chunks=(3000, 5))):
        model = ISC(3).fit(data)
        np.testing.assert_array_equal(np.asarray(model.status_) == Status.MISSING, mask[:, 0])
        assert same_partition(Y[~mask[:, 0]], np.asarray(model.labels_)[~mask[:, 0]])


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding", [{"dtype": "i2", "scale_factor": 0.01, "_FillValue": -9999}, {"_FillValue": -9999.0}]
)
def test_coded_values_are_decoded(tmp_path, zarr_format, encoding):
    rows = X.copy()
    rows[:500] = np.nan
    options = {"encoding": {"x": encoding}, "zarr_format": zarr_format, "consolidated": False}
    xr.Dataset({"x": (("row", "band"), rows)}).to_zarr(tmp_path / "x.zarr", **options)
    model = ISC(3).fit(tmp_path / "x.zarr")
    np.testing.assert_array_equal(np.flatnonzero(model.status_.compute() == Status.MISSING), np.arange(500))
    assert same_partition(Y, model.predict(X))


def test_read_only_input_is_left_as_it_was():
    for rows in (X.copy(), X.astype("f8") + 1e9):
        before = rows.tobytes()
        rows.flags.writeable = False
        for metric in ("euclidean", "correlation"):
            labels = ISC(3, metric=metric).fit_predict(rows.copy())
            np.testing.assert_array_equal(ISC(3, metric=metric).fit_predict(rows), labels)
            ISC(3, metric=metric).fit(da.from_array(rows, chunks=(len(rows), 5)))
        assert rows.tobytes() == before


@pytest.mark.parametrize("lazily", [da.from_array, zarr.array, np.asarray])
def test_weights_of_any_kind_go_with_lazy_rows(lazily):
    model = ISC(2).fit(da.from_array(X, chunks=(5000, 5)), sample_weight=lazily((Y != 1) * 2.0))
    assert same_partition(np.where(Y == 1, -1, Y)[Y != 1], model.labels_.compute()[Y != 1])
    assert (model.labels_.compute()[Y == 1] == -1).all()


def with_value(value):
    rows = X.copy()
    rows[9000, 3] = value
    return rows


BAD_INPUT = [
    (X[:0], "0 sample"),
    (X[:1], "1 sample"),
    (X[:2], "n_clusters=3 is more than the 2 rows"),
    (X[:, 0], "Expected a 2D array"),
    (X.reshape(-1, 2, 5), "got a 3D array"),
    (X[:, :0], "0 feature"),
    (with_value(np.inf), r"infinity \(row 9000, column 3\)"),
    (da.from_array(with_value(-np.inf), chunks=(1000, 5)), r"infinity \(row 9000, column 3\)"),
    (da.from_array(X, chunks=1000)[da.zeros(len(X), chunks=1000) > 0], "0 sample"),
    (np.array([[1, "a"]] * 5, object), "Column 1 holds text"),
    (X.astype(str)[:9], "text"),
    (X.astype(complex), "Complex"),
    (X * np.nan, "missing"),
    (da.zeros((10, 100_001)), "limit is 100,000"),
    (da.zeros((2 * 10**11, 2), chunks=(10**11, 2)), "limit is 100,000,000,000"),
]


@pytest.mark.parametrize(("data", "message"), BAD_INPUT, ids=[message for _, message in BAD_INPUT])
def test_bad_input_names_its_cause_and_loses_nothing(data, message):
    model = ISC(3).fit(X[:300])
    labels = model.labels_.copy()
    with pytest.raises(ValueError, match=message):
        model.fit(data)
    np.testing.assert_array_equal(model.labels_, labels)


def test_bad_rows_for_a_fitted_model():
    model = ISC(3).fit(X)
    with pytest.raises(ValueError, match=r"X has 4 features, but .* is expecting 5"):
        model.predict(da.from_array(X[:, :4]))
    with pytest.raises(ValueError, match="infinity"):
        model.predict(with_value(np.inf))


def test_a_column_with_no_value_is_left_out_and_the_run_says_so():
    model = ISC(3).fit(np.c_[X, np.full(len(X), np.nan)])
    assert same_partition(Y, model.labels_)
    assert "5" in " ".join(model.preparation_)


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = ISC(3).fit(frame)
    np.testing.assert_array_equal(model.predict(frame[list("edcba")]), model.labels_)
    with pytest.raises(ValueError, match=r"missing from the input \('a'\)"):
        model.partial_fit(frame.drop(columns="a"))


@pytest.mark.parametrize(
    ("weight", "message"), [(Y - 1, "holds -1"), (Y * np.nan, "holds nan"), (Y[1:], "12,000 rows"), (Y * 0, "zero")]
)
def test_bad_weights(weight, message):
    with pytest.raises(ValueError, match=message):
        ISC(3).fit(X, sample_weight=weight)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_clusters", value) for value in (0, 1001, 2.5, "many", True)],
        *[("metric", "manhattan"), ("min_cluster_size", 0), ("n_representatives", 10**6), ("random_state", -1)],
        *[("evolve", "no"), ("upkeep", {}), ("n_jobs", 0), ("client", "tcp://127.0.0.1:1")],
    ],
)
def test_bad_parameters(name, value):
    with pytest.raises(ValueError, match=name):
        ISC(**{name: value}).fit(X)


def test_bad_upkeep():
    with pytest.raises(ValueError, match="window_rows must be a whole number"):
        Upkeep(window_rows=0.5)


def test_bad_files(tmp_path):
    (tmp_path / "notes.doc").write_text("1 2\n")
    (tmp_path / "text.npy").write_text("1 2 3 4 5 6 7 8\n")
    (tmp_path / "short.npy").write_bytes(npy(tmp_path, X).read_bytes()[:-9])
    np.save(tmp_path / "pickled.npy", np.array([[{}]]))
    for name in "ab":
        to_zarr(tmp_path / "two.zarr" / name, X)
    zarr.open_group(tmp_path / "two.zarr")
    for name, message in {
        "absent.zarr": "no file or folder",
        "notes.doc": "notes.doc",
        "text.npy": "not a .npy file",
        "short.npy": "cut short",
        "pickled.npy": "not numbers",
        "two.zarr": r"a \(12000, 5\), b \(12000, 5\)",
    }.items():
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            ISC(3).fit(tmp_path / name)


def test_credentials_are_taken_out_of_urls():
    assert public("https://me:secret@example.org/a.zarr?signature=secret") == "https://example.org/a.zarr"
    assert public("simplecache::s3://key:secret@bucket/a") == "simplecache::s3://bucket/a"
