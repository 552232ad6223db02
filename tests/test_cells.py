"""Single-cell data."""

import gzip
import sys
import tracemalloc
from pathlib import Path

import anndata
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import io, sparse

from dask_isc import IncrementalSpectralClustering as ISC
from dask_isc import Preparation, Status, load, tl
from dask_isc.sources import annotations, base
from dask_isc.sources.compressed import read_rows
from tests.helpers import ari, blobs, cells, files_in, id_of, invoke, kinds, same_partition

pytestmark = pytest.mark.usefixtures("in_tmp_path")
ADATA = cells(300)
Y = ADATA.obs["kind"].to_numpy()


def write(adata, path, zarr_format=3):
    if path.endswith(".h5ad"):
        adata.write_h5ad(path)
    elif hasattr(anndata.settings, "zarr_write_format"):
        with anndata.settings.override(zarr_write_format=zarr_format):
            adata.write_zarr(path)
    elif zarr_format == 3:
        adata.write_zarr(path)
    else:  # a newer anndata writes format 2 only into a group that has it
        anndata.io.write_elem(zarr.create_group(path, zarr_format=2), "/", adata)
        zarr.consolidate_metadata(path)
    return path


def with_matrix(change):
    return anndata.AnnData(change(ADATA.X), ADATA.obs, ADATA.var)


def tenx_folder():
    Path("10x").mkdir()
    with gzip.open("10x/matrix.mtx.gz", "wb") as file:
        io.mmwrite(file, ADATA.X.T.astype(int))
    features = pd.DataFrame({"id": "id-" + ADATA.var_names, "name": ADATA.var_names, "kind": "Gene Expression"})
    features.to_csv("10x/features.tsv.gz", sep="\t", header=False, index=False)
    ADATA.obs[[]].to_csv("10x/barcodes.tsv.gz", header=False)
    return "10x"


def tenx_file():
    with h5py.File("10x.h5", "w") as file:
        for name in ("data", "indices", "indptr"):
            file[f"matrix/{name}"] = getattr(ADATA.X, name).astype("i4")
        file["matrix/shape"], file["matrix/barcodes"] = ADATA.shape[::-1], ADATA.obs_names.to_numpy("S")
        file["matrix/features/name"] = ADATA.var_names.to_numpy("S")
        file["matrix/features/feature_type"] = np.full(ADATA.n_vars, b"Gene Expression")
    return "10x.h5"


KINDS = {
    "memory": lambda: ADATA,
    "dense": lambda: with_matrix(lambda X: X.toarray()),
    "dask": lambda: with_matrix(lambda X: da.from_array(X, chunks=(200, -1), asarray=False)),
    "backed": lambda: anndata.read_h5ad(write(ADATA, "x.h5ad"), backed="r"),
    "h5ad": lambda: write(ADATA, "x.h5ad"),
    "h5ad by gene": lambda: write(with_matrix(sparse.csc_matrix), "x.h5ad"),
    "zarr 2": lambda: write(ADATA, "x.zarr", 2),
    "zarr 3": lambda: write(ADATA, "x.zarr"),
    "dense zarr": lambda: write(with_matrix(lambda X: X.toarray()), "x.zarr"),
    "10x folder": tenx_folder,
    "10x file": tenx_file,
}


@pytest.mark.parametrize("kind", KINDS)
def test_raw_counts_of_every_kind_are_recognised_and_keep_their_barcodes(kind):
    model = ISC(3).fit(KINDS[kind]())
    assert "raw counts" in " ".join(model.preparation_)
    assert same_partition(Y, model.labels_)
    assert model.labels().index.tolist() == ADATA.obs_names.tolist()
    np.testing.assert_array_equal(model.predict(ADATA), model.labels_)


def test_a_layer_and_an_embedding():
    adata = with_matrix(lambda X: sparse.csr_matrix(X.shape, dtype="f4"))
    adata.layers["counts"], adata.obsm["X_pca"] = ADATA.X, np.eye(3)[Y] * 30 + blobs(300, d=3, apart=0)[0]
    for data in (adata, write(adata, "x.h5ad"), write(adata, "x.zarr")):
        for key in ("counts", "obsm/X_pca"):
            assert same_partition(Y, ISC(3, key=key).fit_predict(data))
        with pytest.raises(ValueError, match="layers/counts"):
            ISC(3, key="spliced").fit(data)


def test_genes_are_matched_by_name():
    model = ISC(3).fit(ADATA).save("m.zarr")
    shuffled = ADATA[:, np.random.default_rng(0).permutation(ADATA.n_vars)].copy()
    np.testing.assert_array_equal(load("m.zarr").predict(shuffled), model.labels_)
    with pytest.warns(UserWarning, match="not unique"):
        doubled = anndata.concat([ADATA, ADATA[:, -2:]], axis=1)
    for data, message in (
        (ADATA[:, :-5], "5 of the model's 300 features are missing"),
        (doubled, "2 of .* duplicated"),
    ):
        with pytest.raises(ValueError, match=message):
            model.partial_fit(data)
        assert same_partition(Y, load("m.zarr", allow_mismatch=True).predict(data))


def test_normalised_values_are_refused_by_a_model_of_counts():
    with pytest.raises(ValueError, match="already normalised"):
        ISC(3).fit(ADATA).predict(with_matrix(lambda X: X.log1p()))


def test_a_batch_of_one_type_is_labelled_as_that_type():
    model, batch = ISC(3).fit(ADATA), cells(200, (1,), seed=1)
    assert np.mean(model.predict(batch) == id_of(model.labels_[Y == 1])) > 0.98
    assert kinds(model.partial_fit(batch)) == []


def test_a_sparse_store_is_never_held_whole(monkeypatch):
    big = anndata.concat([ADATA] * 100, index_unique="/")
    path, n_bytes = write(big, "big.h5ad"), big.X.data.nbytes + big.X.indices.nbytes
    monkeypatch.setattr(base, "_BLOCK_VALUES", 2**18)
    monkeypatch.setattr("dask_isc.workflows.preparing._SAMPLE_VALUES", 2**18)
    ISC(3).fit(ADATA)
    tracemalloc.start()
    try:
        labels = ISC(3, n_jobs=1, n_representatives=200).fit_predict(path).compute()
        assert tracemalloc.get_traced_memory()[1] < n_bytes / 2
    finally:
        tracemalloc.stop()
    assert same_partition(np.tile(Y, 100), labels)


def test_offsets_above_two_billion_and_a_wrapped_indptr():
    start = 2**31 + 5
    data, indices = (zarr.create_array({}, shape=(start + 3,), chunks=(1000,), dtype=kind) for kind in ("f4", "i4"))
    data[start:], indices[start:] = [1, 2, 3], [0, 2, 1]
    indptr = np.array([0, start, start + 2, start + 3])
    assert read_rows(data, indices, indptr, 3, 1, 3).toarray().tolist() == [[1, 0, 2], [0, 3, 0]]
    with h5py.File(write(ADATA, "x.h5ad"), "r+") as file:
        file["X/indptr"][500:] = file["X/indptr"][500:].astype("i8") - 2**31
    with pytest.raises(ValueError, match="64-bit indptr"):
        ISC(3).fit("x.h5ad")


@pytest.mark.parametrize(("path", "zarr_format"), [("x.zarr", 2), ("x.zarr", 3), ("x.h5ad", None)])
def test_labels_are_added_in_place(path, zarr_format):
    write(ADATA, path, zarr_format)
    before = files_in("x.zarr/X")
    invoke("fit", path, "-k", 3, "--model", "m.zarr", "--obs", "cluster")
    with pytest.raises(FileExistsError, match="already has a column 'kind'"):
        invoke("predict", "m.zarr", path, "--obs", "kind")
    tl.cluster(path, 2)
    adata = anndata.read_zarr(path) if zarr_format else anndata.read_h5ad(path)
    assert list(adata.obs) == ["kind", "donor", "cluster", "isc"]
    assert same_partition(Y, adata.obs["cluster"].cat.codes)
    assert (len(adata.uns["cluster_colors"]), len(adata.uns["isc_colors"])) == (3, 2)
    assert (adata.X != ADATA.X).nnz == 0
    assert files_in("x.zarr/X") == before


@pytest.mark.parametrize("path", ["x.zarr", "x.h5ad"])
@pytest.mark.parametrize("written", [0, 1])
def test_an_interrupted_annotation_leaves_the_store_whole(path, written, monkeypatch):
    annotations.annotate(str(Path(write(ADATA, path)).resolve()), "isc", Y, {})
    write_elem, calls = anndata.io.write_elem, []

    def interrupted(*arguments):
        write_elem(*arguments)
        calls.append(arguments)
        if len(calls) > written:
            raise KeyboardInterrupt

    monkeypatch.setattr(anndata.io, "write_elem", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tl.cluster(path, 2)
    adata = anndata.read_zarr(path) if path == "x.zarr" else anndata.read_h5ad(path)
    np.testing.assert_array_equal(adata.obs["isc"].cat.codes, Y)


def test_tl_follows_scanpys_conventions():
    adata = cells(100, range(6))
    for k in (6, 3):
        assert tl.cluster(adata, k) is None
        assert adata.obs["isc"].cat.categories.tolist() == list(map(str, range(k)))
        assert (len(adata.uns["isc_colors"]), adata.obsm["X_isc"].shape) == (k, (600, k))
        assert adata.uns["isc"]["params"]["n_clusters"] == k
    copy = tl.cluster(adata, key_added="again", copy=True)
    assert "again" not in adata.obs
    assert same_partition(adata.obs["kind"].to_numpy(), anndata.read_h5ad(write(copy, "x.h5ad")).obs["again"].cat.codes)


def test_genes_are_clustered_too():
    adata = cells(200, range(4), n_genes=200)[:, :100].copy()
    tl.cluster(adata, 4, transpose=True)
    assert ari(np.arange(100) // 25, adata.var["isc"].cat.codes) > 0.95
    assert adata.varm["X_isc"].shape == (100, 4)


def test_donors_are_corrected_and_a_new_one_is_mapped():
    atlas = anndata.concat([cells(200, seed=donor, donor=donor) for donor in (1, 2, 3)])
    y = atlas.obs["kind"].to_numpy()
    assert ISC().fit(atlas).n_clusters_ > 3
    ISC(batch_key="donor").fit(atlas).save("m.zarr")
    model = load("m.zarr")
    assert same_partition(y, model.labels_)
    np.testing.assert_array_equal(model.predict(atlas), model.labels_)

    usual, with_new_type = cells(200, seed=4, donor=4), cells(200, range(4), seed=5, donor=5)
    assert kinds(model.partial_fit(usual)) == []
    assert kinds(model.partial_fit(with_new_type)) == ["born"]
    assert ari(np.r_[y, usual.obs["kind"], with_new_type.obs["kind"]], model.labels_) > 0.97
    del usual.obs["donor"]
    with pytest.raises(ValueError, match="donor"):
        model.predict(usual)


def test_a_file_for_each_donor_on_a_cluster(client):
    parts = [cells(150, seed=donor, donor=donor) for donor in (1, 2, 3)]
    for at, part in enumerate(parts):
        part.obs_names = parts[0].obs_names
        write(part, f"donor{at}.h5ad")
    options = "--batch-key", "file", "--scheduler", client.scheduler.address
    invoke("fit", "donor*.h5ad", "-k", 3, "--model", "m.zarr", "--out", "o.csv", *options)
    table = pd.read_csv("o.csv")
    assert same_partition(np.concatenate([part.obs["kind"] for part in parts]), table["label"])
    assert table["file"].nunique() == 3
    with pytest.raises(ValueError, match="Several rows are named 'c1-7'"):
        invoke("remove", "m.zarr", "--names", "c1-7")
    invoke("remove", "m.zarr", "--names", "c1-7", "--batch", "donor1.h5ad")
    invoke("remove", "m.zarr", "--batch", "donor2.h5ad")
    removed = np.flatnonzero(load("m.zarr").status_.compute() == Status.REMOVED)
    assert removed.tolist() == [457, *range(900, 1350)]


def test_cytometry_takes_arcsinh():
    X, y = blobs(500, apart=6)
    intensities = 5 * np.sinh(X)
    model = ISC(3, prepare=Preparation(arcsinh=5)).fit(intensities)
    assert ari(ISC(3).fit_predict(X), model.labels_) > 0.99 > 0.9 > ari(y, ISC(3).fit_predict(intensities))


def test_a_missing_extra_names_its_install_command(monkeypatch):
    write(ADATA, "x.h5ad")
    monkeypatch.setitem(sys.modules, "anndata", None)
    with pytest.raises(ImportError, match=r"pip install .*\[single-cell\]"):
        ISC().fit("x.h5ad")
