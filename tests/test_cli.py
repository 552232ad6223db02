import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr
import zarr

from dask_isc import IncrementalSpectralClustering as ISC
from dask_isc import Status, load
from dask_isc.workflows import writing
from tests.helpers import COMMAND, ROOT, ari, blobs, files_in, invoke, read, run, same_partition, to_zarr

X, Y = blobs(4000)
CYTOF = ROOT.parent / "shared/data/raw/cytof.npz"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    to_zarr("x.zarr", X)


@pytest.fixture
def fitted():
    return invoke("fit", "x.zarr", "--model", "m.zarr", "--out", "o.zarr", "--json")


@pytest.mark.skipif(not CYTOF.exists(), reason="needs the public CyTOF data")
def test_a_million_real_cells_on_two_workers():
    with np.load(CYTOF) as cells:
        to_zarr("cells.zarr", np.arcsinh(cells["X"] / 5), (100_000, 8))
        gates = cells["y"]
    assert run("fit", "cells.zarr", "-k", 4, "--model", "m.zarr", "--out", "o.zarr", "--workers", 2).returncode == 0
    assert ari(gates[gates >= 0], read("o.zarr")[gates >= 0]) >= 0.92
    invoke("predict", "m.zarr", "cells.zarr", "--out", "p.zarr")
    np.testing.assert_array_equal(read("p.zarr"), read("o.zarr"))


def test_fit_predict_and_info(fitted):
    assert (fitted["n_clusters"], fitted["n_rows"], fitted["dashboard"]) == (3, 12_000, None)
    np.testing.assert_array_equal(read("o.zarr"), ISC().fit_predict("x.zarr"))
    np.save("x.npy", X)
    invoke("predict", "m.zarr", "x.npy", "--out", "new/p.csv")
    table, results = pd.read_csv("new/p.csv"), xr.open_zarr("o.zarr", consolidated=False, mask_and_scale=False)
    assert list(table) == ["label", "confidence", "novelty", "status"]
    for name in ("label", "confidence", "novelty"):
        np.testing.assert_allclose(table[name], results[name], rtol=1e-6)
    assert table["status"].tolist() == [Status(value).name.lower() for value in results["status"].values]
    info = invoke("info", "m.zarr", "--json")
    assert (info["format_version"], info["n_features"], len(info["clusters"])) == (1, 5, 3)
    assert "3 cluster(s) of 12,000 rows" in invoke("info", "m.zarr")


def test_fit_options_reach_the_model():
    zarr.open_group("g.zarr")
    for key in ("obsm/X_pca", "obsm/X_umap"):
        to_zarr(f"g.zarr/{key}", X)
    zarr.open_group("g.zarr/obsm")
    options = "-k", 2, "--metric", "cosine", "--min-cluster-size", 9, "--representatives", 99, "--seed", 3
    invoke("fit", "g.zarr", "--key", "obsm/X_pca", "--model", "m.zarr", "--name", "atlas", *options)
    expected = ISC(2, metric="cosine", min_cluster_size=9, n_representatives=99, random_state=3, key="obsm/X_pca")
    assert load("m.zarr").get_params() == expected.get_params()
    assert load("m.zarr").batches_ == [("atlas", range(12_000))]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_cluster_0_survives_and_an_unwritten_tile_is_missing(zarr_format, monkeypatch):
    rows, y = blobs(100_000)
    options = {"zarr_format": zarr_format, "consolidated": False}
    xr.Dataset({"x": (("cell", "marker"), rows)}).chunk(cell=100_000).to_zarr("cells.zarr", **options)
    monkeypatch.setattr(writing, "_CHUNK_ROWS", 100_000)
    invoke("fit", "cells.zarr", "-k", 3, "--model", "m.zarr", "--out", "o.zarr")
    os.remove("o.zarr/label/2" if zarr_format == 2 else "o.zarr/label/c/2")
    results = xr.open_zarr("o.zarr", **options)
    assert {name: each.dims for name, each in results.items()} == dict.fromkeys(results, ("cell",))
    labels = results["label"].values
    assert set(labels[np.isfinite(labels)]) == {0, 1, 2}
    assert np.isnan(labels[200_000:]).all()
    assert same_partition(y[:200_000], np.nan_to_num(labels[:200_000], nan=-1))


def test_blocks_that_straddle_the_outputs_chunks(monkeypatch):
    model = ISC(3).fit(X)
    for size in np.random.default_rng(0).integers(1, 3000, 60):
        model.partial_fit(X[:size] + 0.01)
    model.save("m.zarr")
    monkeypatch.setattr(writing, "_CHUNK_ROWS", 1)
    with dask.config.set(num_workers=4):
        invoke("labels", "m.zarr", "--out", "o.zarr")
    assert zarr.open_array("o.zarr/label").nchunks > 5
    np.testing.assert_array_equal(read("o.zarr"), model.labels_)
    np.testing.assert_array_equal(read("o.zarr", "novelty"), model.novelty_)


def test_a_scheduler_by_option_or_by_variable(fitted, client, monkeypatch):
    words = "predict", "m.zarr", "x.zarr", "--overwrite", "--json", "--out"
    assert invoke(*words, "a.zarr", "--scheduler", client.scheduler.address)["dashboard"]
    monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", client.scheduler.address)
    assert invoke(*words, "b.csv")["dashboard"]
    np.testing.assert_array_equal(read("a.zarr"), read("o.zarr"))
    np.testing.assert_array_equal(pd.read_csv("b.csv")["label"], read("o.zarr"))


def test_the_demo_shows_its_stages_and_listens_on_loopback_only():
    words = "demo", "--rows", "50000", "--workers", "2", "--json"
    with psutil.Popen([*COMMAND, *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        first = process.stderr.readline()
        sockets = [each for member in (process, *process.children(True)) for each in member.net_connections()]
        progress, out = process.stderr.read(), process.stdout.read()
    assert re.fullmatch(r"Dashboard: http://127\.0\.0\.1:\d+/status\n", first)
    listening = [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]
    assert len(listening) >= 4
    assert set(listening) == {"127.0.0.1"}
    assert re.findall(r"\((\w+)\)", progress) == [
        "generate",
        "survey",
        "select",
        "link",
        "cut",
        "save",
        "write",
        "compare",
    ]
    assert json.loads(out)["ari"] > 0.9 > 0.5 > json.loads(out)["kmeans_ari"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit x.zarr --model m.zarr", "already a model"),
        ("fit x.zarr --model new.zarr --out o.zarr", "already exists"),
        ("fit x.zarr --model x.zarr --overwrite", "not a dask-isc model"),
        ("fit x.zarr --model new.zarr --out new.txt", "must be one of .zarr, .csv"),
        ("fit x.zarr --model new.zarr --out new.zarr", "overlaps"),
        ("fit x.zarr --model new.zarr -k many", "n_clusters must be"),
        ("fit x.zarr --model new.zarr --key X", "key='X' does not apply"),
        ("fit bad.npy --model new.zarr --out new.csv", "infinity"),
        ("fit bad.npy --model m.zarr --out o.zarr --overwrite", "infinity"),
        ("predict m.zarr x.zarr --out x.zarr --overwrite", "overlaps"),
        ("predict m.zarr bad.npy --out o.zarr --overwrite", "infinity"),
        ("predict m.zarr bad.npy --out new.csv", "infinity"),
        ("predict m.zarr narrow.npy --out new.zarr", "expecting 5 features"),
        ("predict x.zarr x.zarr --out new.zarr", "not a dask-isc model"),
        ("labels m.zarr --out x.zarr --overwrite", "overlaps"),
        ("update m.zarr bad.npy", "infinity"),
        ("update m.zarr shifted.npy", "--allow-shift"),
        ("update m.zarr shifted.npy --allow-shift --out o.zarr", "already exists"),
        ("remove m.zarr --rows 5-99999999999999", "no row 99999999999999"),
        ("remove m.zarr --rows 9-5", "not a row number"),
        ("info absent.zarr", "no model"),
    ],
)
def test_a_refused_command_writes_nothing(fitted, words, message):
    np.save("bad.npy", np.where(np.arange(len(X))[:, None] == 11_000, np.inf, X))
    np.save("narrow.npy", X[:, :4])
    np.save("shifted.npy", X + 1000)
    before, listed = files_in("."), sorted(os.listdir())
    with pytest.raises((ValueError, OSError), match=message):
        invoke(*words.split())
    assert (files_in("."), sorted(os.listdir())) == (before, listed)


def test_an_error_is_one_line_without_a_traceback():
    result = run("fit", "x.zarr", "--model", "m.zarr", "-k", 5000)
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch(r"Error: n_clusters must be .*1,000.*\n", result.stderr)


def test_overwrite_replaces_the_model_and_the_output(fitted):
    invoke("fit", "x.zarr", "-k", 2, "--model", "m.zarr", "--out", "o.zarr", "--overwrite")
    assert load("m.zarr").n_clusters_ == read("o.zarr").max() + 1 == 2
    assert sorted(os.listdir()) == ["m.zarr", "o.zarr", "x.zarr"]


@pytest.mark.parametrize(
    ("stage", "how"),
    [("link", signal.SIGINT), ("link", signal.SIGTERM), ("link", signal.SIGKILL), ("write", signal.SIGKILL)],
)
def test_an_interrupted_fit_leaves_nothing_that_looks_whole_and_resumes(stage, how):
    to_zarr("big.zarr", blobs(700_000)[0], (100_000, 5))
    words = ["fit", "big.zarr", "-k", "3", "--model", "m.zarr", "--out", "o.zarr"]
    with subprocess.Popen([*COMMAND, *words], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if f"({stage})" in line)
        process.send_signal(how)
        process.communicate()
    assert process.returncode != 0
    assert not Path("o.zarr").exists()
    if stage == "link":
        with pytest.raises((ValueError, FileNotFoundError), match=r"did not finish|no model"):
            load("m.zarr")
    again = re.findall(r"\((\w+)\)", run(*words).stderr)
    assert again == ["resume", *["link", "cut", "save"] * (stage == "link"), "write"]
    invoke("fit", "big.zarr", "-k", 3, "--model", "whole.zarr", "--out", "expected.zarr")
    np.testing.assert_array_equal(read("o.zarr"), read("expected.zarr"))
    assert len(files_in("m.zarr")) == len(files_in("whole.zarr"))


def test_help_and_info_import_no_numerics(fitted):
    script = (
        "import sys; from dask_isc.cli import app; app(['info', 'm.zarr'], standalone_mode=False); print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"dask", "numba", "numpy", "sklearn", "zarr"} & set(modules)


def test_the_same_update_twice(fitted):
    to_zarr("week2.zarr", blobs(100, range(4), seed=1)[0])
    words = "update", "m.zarr", "week2.zarr", "--out", "week2.csv"
    first = invoke(*words, "--json")
    assert (first["rows_added"], [change["kind"] for change in first["changes"]]) == (400, ["born"])
    before = files_in(".")
    assert "nothing has changed" in invoke(*words)
    assert files_in(".") == before
    os.remove("week2.csv")
    assert invoke(*words, "--json")["rows_added"] == 0
    assert files_in(".") == before


def test_update_takes_the_rows_appended_since(fitted):
    for seed in (1, 2):
        zarr.open_array("x.zarr").append(blobs(50, seed=seed)[0])
        assert invoke("update", "m.zarr", "x.zarr", "--name", "later", "--json")["rows_added"] == 150
    assert invoke("labels", "m.zarr", "--batch", "later", "--out", "later.zarr", "--json")["n_rows"] == 300
    np.testing.assert_array_equal(read("later.zarr"), load("m.zarr").labels_[12_000:])
    assert [change["kind"] for change in invoke("refresh", "m.zarr", "--json")["changes"]] == ["refreshed"]


def test_update_remembers_its_rules(fitted):
    for seed, options in enumerate([("--window-rows", 5000, "--no-evolve"), (), ("--window-rows", 0)]):
        np.save(f"{seed}.npy", blobs(100, range(4), seed=seed)[0])
        facts = invoke("update", "m.zarr", f"{seed}.npy", *options, "--json")
        assert (facts["n_rows"], facts["n_clusters"]) == (5400 if seed == 2 else 5000, 3)


def test_remove_replace_and_versions(fitted, client):
    on_cluster = "--scheduler", client.scheduler.address
    Path("rows.txt").write_text("\ufeff20\r\n21\r\n", encoding="utf-8")
    np.save("two.npy", X[[50, 51]])
    invoke("remove", "m.zarr", "--rows", "3, 10-12", *on_cluster)
    invoke("remove", "m.zarr", "--rows", "rows.txt")
    invoke("replace", "m.zarr", "two.npy", "--rows", "1,0", *on_cluster)
    invoke("labels", "m.zarr", "--out", "now.zarr", *on_cluster)
    assert np.flatnonzero(read("now.zarr", "status") == Status.REMOVED).tolist() == [3, 10, 11, 12, 20, 21]
    np.testing.assert_array_equal(read("now.zarr")[[1, 0]], read("o.zarr")[[50, 51]])
    assert "has had rows replaced" in invoke("refresh", "m.zarr")

    assert [each["n_rows"] for each in invoke("versions", "m.zarr", "--json")] == [12_000, 11_996, *[11_994] * 3]
    invoke("rollback", "m.zarr", 1)
    assert invoke("prune", "m.zarr", "--keep", 1, "--json") == {"deleted": [1, 2, 3, 4, 5]}
    shutil.move("m.zarr", "moved.zarr")
    np.testing.assert_array_equal(load("moved.zarr").labels_, read("o.zarr"))
    (batch,) = invoke("history", "moved.zarr", "--json")["batches"]
    assert invoke("remove", "moved.zarr", "--batch", batch["name"], "--json")["n_rows"] == 0


def test_edits(fitted, client):
    invoke("rename", "m.zarr", 0, "T cells")
    invoke("split", "m.zarr", "T cells", "-k", 3, "--data", "x.zarr", "--scheduler", client.scheduler.address)
    clusters = invoke("merge", "m.zarr", 1, 2, "--json")["clusters"]
    assert [each["name"] for each in clusters] == [None, "T cells 1", "T cells 2", "T cells 3"]
    assert "split 0 -> 3, 4, 5: on request" in invoke("history", "m.zarr", "--cluster", 4)
    np.testing.assert_allclose(
        np.loadtxt(invoke("linkage", "m.zarr").splitlines()), load("m.zarr").linkage(), atol=1e-4
    )
    assert invoke("recut", "m.zarr", "-k", 3, "--json")["n_clusters"] == 3
    assert same_partition(Y, load("m.zarr").labels_)


def test_names_stay_text(fitted):
    names = ['=HYPERLINK("x")', 'a, "b"\nc', "\x1b[2J[bold]é"]
    for cluster, name in enumerate(names):
        assert "\x1b" not in invoke("rename", "m.zarr", cluster, name)
    invoke("labels", "m.zarr", "--out", "named.csv")
    invoke("labels", "m.zarr", "--out", "named.zarr")
    with open("named.csv", encoding="utf-8", newline="") as file:
        written = {row["label"]: row["name"] for row in csv.DictReader(file) if row["label"] != "-1"}
    assert written == {"0": "'" + names[0], "1": names[1], "2": names[2]}
    assert list(zarr.open_group("named.zarr").attrs["cluster_names"].values()) == names
