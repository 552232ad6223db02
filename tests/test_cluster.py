"""On real Dask clusters."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import tracemalloc
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from dask.callbacks import Callback
from dask.utils import key_split
from distributed import Client, LocalCluster, WorkerPlugin
from threadpoolctl import threadpool_info, threadpool_limits

import dask_isc
from dask_isc import IncrementalSpectralClustering as ISC
from dask_isc.core.linker import Linker
from dask_isc.datasets import make_curves
from tests.helpers import COMMAND, LOOPBACK_CLUSTER, ari, blobs, invoke, read, run, same_partition, to_zarr


@pytest.fixture(scope="module")
def curves(tmp_path_factory):
    """A store of several blocks, and the labels of a serial fit."""
    X, y = make_curves(400_000, 8, 5)
    path = to_zarr(tmp_path_factory.mktemp("curves") / "x.zarr", X, (70_000, 8))
    labels = ISC(5, n_jobs=1).fit_predict(path).compute()
    assert ari(y, labels) > 0.99
    return path, labels


FORKING = """
import multiprocessing
from dask_isc import IncrementalSpectralClustering
from dask_isc.datasets import make_curves

def count(_):
    return IncrementalSpectralClustering(3, n_jobs=2).fit(make_curves(40_000, 8, 3)[0]).n_clusters_

count(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(count, [0]).get(timeout=60))
"""


def test_a_process_forked_after_a_fit_can_fit():
    assert subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True).stdout == "3\n"


def test_workers_and_threads_do_not_change_the_labels(curves, client):
    path, labels = curves
    for options in ({"n_jobs": 2}, {"n_jobs": 5}, {"client": client}):
        np.testing.assert_array_equal(ISC(5, **options).fit_predict(path).compute(), labels)
    with dask.config.set(scheduler=client):
        model = ISC(5).fit(path)
        np.testing.assert_array_equal(model.predict(path).compute(), labels)


def test_other_chunks_give_the_same_clusters(curves):
    path, labels = curves
    for data in (da.from_zarr(path).rechunk((9000, 3)), zarr.open_array(path)[:]):
        assert ari(labels, np.asarray(ISC(5).fit_predict(data))) > 0.995


def test_rows_in_memory_go_to_the_cluster_only_on_request(client):
    X, _ = blobs(20_000)

    def tasks_run():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    before = tasks_run()
    with dask.config.set(scheduler=client):
        local = ISC(3).fit(X).partial_fit(X + 0.1)
    assert tasks_run() == before
    remote = ISC(3, client=client).fit(X).partial_fit(X + 0.1)
    assert tasks_run() > before
    np.testing.assert_array_equal(remote.labels_, local.labels_)


def test_a_fit_reads_each_chunk_twice_and_results_are_lazy():
    X, _ = blobs(100_000)
    reads = Counter()

    def counted(block, block_id=None):
        reads[block_id] += 1
        return block

    rows = da.from_array(X, chunks=(50_000, 5)).map_blocks(counted, meta=X[:0])
    model = ISC().fit(rows)
    assert list(reads.values()) == [2] * 6
    model.recut(2).labels_.compute()
    lazy = model.predict(rows)
    assert list(reads.values()) == [2] * 6
    lazy.compute()
    assert list(reads.values()) == [3] * 6


def unknown_sizes(n_blocks, n_rows):
    """Blocks of unknown size are not joined, so each is a task."""
    parts = [da.from_delayed(dask.delayed(blobs)(n_rows // 3, seed=at)[0], (np.nan, 5), "f4") for at in range(n_blocks)]
    return da.concatenate(parts, allow_unknown_chunksizes=True)


def test_a_thousand_blocks_share_one_model():
    rows, graphs = unknown_sizes(1000, 60), []

    class Graphs(Callback):
        def _start(self, graph):
            graphs.append(graph)

    with Graphs():
        model = ISC(3).fit(rows)
    names = Counter(key_split(key) for graph in graphs for key in graph if "isc" in str(key))
    assert (names["isc-survey"], names["isc-link"], names["isc-shared"]) == (1000, 1000, 2)
    assert names["isc-survey-reduce"] < 200
    assert all(name.replace("-", "").isalpha() for name in names)
    assert max(len(task.dependencies) for graph in graphs for key, task in graph.items() if "isc" in str(key)) <= 8
    assert model.n_clusters_ == 3


def test_a_thousand_blocks_raise_no_warning_on_a_cluster(client):
    rows = unknown_sizes(1000, 60)
    with warnings.catch_warnings(), dask.config.set(scheduler=client):
        warnings.simplefilter("error")
        model = ISC(3).fit(rows)
        np.testing.assert_array_equal(model.predict(rows).compute(), model.labels_.compute())


class KillInEachStage(WorkerPlugin):
    """Kills the worker that first runs a task of each stage."""

    stages = ("isc-survey", "isc-survey-reduce", "isc-link", "isc-link-reduce", "isc-label", "isc-write")

    def __init__(self, folder):
        self.folder = folder

    def transition(self, key, start, finish, **_):
        if finish == "executing" and key_split(key) in self.stages:
            try:
                (self.folder / key_split(key)).touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)


def test_a_worker_killed_in_each_stage(curves, tmp_path):
    (path, labels), marks = curves, tmp_path / "marks"
    marks.mkdir()
    # Dask then gives up on every task that a dead worker held, as it otherwise would on an unlucky one.
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        Client(n_workers=2, threads_per_worker=1, set_as_default=False, **LOOPBACK_CLUSTER) as client,
    ):
        client.register_plugin(KillInEachStage(marks))
        address = client.scheduler.address
        invoke(
            "fit", path, "-k", 5, "--model", tmp_path / "m.zarr", "--out", tmp_path / "o.zarr", "--scheduler", address
        )
    assert {mark.name for mark in marks.iterdir()} == set(KillInEachStage.stages)
    np.testing.assert_array_equal(read(tmp_path / "o.zarr"), labels)
    np.testing.assert_array_equal(dask_isc.load(tmp_path / "m.zarr").labels_.compute(), labels)


def test_a_start_with_no_workers_yet(curves):
    path, labels = curves
    with LocalCluster(n_workers=0, threads_per_worker=1, **LOOPBACK_CLUSTER) as cluster, Client(cluster):
        threading.Timer(1, cluster.scale, [1]).start()
        np.testing.assert_array_equal(ISC(5).fit_predict(path).compute(), labels)


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_a_four_thread_worker_without_a_nanny(curves, monkeypatch):
    (path, labels), seen, link = curves, set(), Linker.link
    monkeypatch.setattr(Linker, "link", lambda *arguments: seen.update(blas_threads()) or link(*arguments))
    options = {"n_workers": 1, "threads_per_worker": 4, "processes": False, "protocol": "tcp://"}
    with threadpool_limits(3, "blas"), Client(**options, **LOOPBACK_CLUSTER):
        np.testing.assert_array_equal(ISC(5).fit_predict(path).compute(), labels)
        assert (seen, blas_threads()) == ({1}, {3})


def test_a_fit_inside_a_task_runs_there(client):
    X, y = blobs(20_000)
    rows = da.from_array(X, chunks=(10_000, 5))
    fits = [client.submit(lambda seed: ISC(3, random_state=seed).fit(rows), seed) for seed in range(2)]
    assert all(same_partition(y, model.labels_) for model in client.gather(fits))


def test_a_job_too_large_for_a_worker_is_refused_before_it_starts(client, tmp_path):
    rows = zarr.create_array(tmp_path / "x.zarr", shape=(10**9, 500), chunks=(10**8, 500), dtype="f4")
    for options in ({"client": client}, {}):
        with pytest.raises(
            MemoryError, match=r"needs about [\d.]+ [GT]iB .* 100,000,000 rows by 500 .* smaller row chunks"
        ):
            ISC(3, **options).fit(rows)


def test_a_folder_that_the_workers_cannot_see_is_refused(client):
    rows = da.from_array(blobs(100)[0])
    with pytest.raises(FileNotFoundError, match=r"worker at .* cannot see memory://.*work_dir"):
        ISC(3, client=client, work_dir="memory://work").fit(rows)


def test_an_input_that_has_vanished_is_not_read_as_zeros(tmp_path):
    rows = zarr.open_array(to_zarr(tmp_path / "x.zarr", blobs(100)[0]))
    shutil.rmtree(tmp_path / "x.zarr")
    with pytest.raises(FileNotFoundError, match="cannot see the input"):
        ISC().fit(rows)


def test_memory_stays_flat_with_ten_times_the_rows():
    def peak(n_blocks):
        parts = [da.from_delayed(dask.delayed(blobs)(40_000, seed=at)[0], (120_000, 5), "f4") for at in range(n_blocks)]
        tracemalloc.start()
        try:
            counts = da.bincount(ISC(3, n_jobs=1).fit(da.concatenate(parts)).labels_ + 1, minlength=4)
            assert counts.compute(scheduler="synchronous")[1:].sum() > 119_000 * n_blocks
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Serial, so this process is both the client and the worker.
    assert peak(80) < 1.3 * peak(8)


@pytest.mark.parametrize(("n_processes", "writable"), [(1, False), (8, True)])
def test_cold_starts(tmp_path, n_processes, writable):
    package = Path(dask_isc.__file__).parent
    shutil.copytree(package, tmp_path / "dask_isc", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "home").touch()
    if not writable:
        # Root may write anywhere, so a file stands where each cache folder would go.
        for folder in [path.parent for path in (tmp_path / "dask_isc").rglob("__init__.py")]:
            (folder / "__pycache__").touch()
    script = """
import os, numpy as np, dask_isc
assert dask_isc.__file__.startswith(os.getcwd())
X = np.random.default_rng(0).normal(size=(400, 2)) + 30 * (np.arange(400) % 2)[:, None]
print(np.bincount(dask_isc.IncrementalSpectralClustering(2).fit_predict(X) + 1).tolist())
"""
    env = {name: value for name, value in os.environ.items() if name not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
    options = {"cwd": tmp_path, "env": {**env, "HOME": str(tmp_path / "home")}, "stdout": subprocess.PIPE}
    runs = [subprocess.Popen([sys.executable, "-c", script], **options) for _ in range(n_processes)]
    assert [run.communicate()[0] for run in runs] == [b"[0, 200, 200]\n"] * n_processes
    assert any(tmp_path.rglob("*.nbi")) == writable


def test_workers_killed_every_few_seconds_and_added_midway(tmp_path):
    X, _ = make_curves(8_000_000, 8, 5)
    path, stop = to_zarr(tmp_path / "x.zarr", X, (100_000, 8)), threading.Event()
    with LocalCluster(n_workers=1, threads_per_worker=1, **LOOPBACK_CLUSTER) as cluster, Client(cluster):
        killed = []

        def disturb():
            stop.wait(1)
            cluster.scale(2)
            while not stop.wait(2):
                with suppress(ProcessLookupError, TypeError):  # it is just being restarted
                    os.kill(list(cluster.workers.values())[len(killed) % 2].pid, signal.SIGKILL)
                    killed.append(True)

        (thread := threading.Thread(target=disturb)).start()
        try:
            words = (
                "--model",
                tmp_path / "m.zarr",
                "--out",
                tmp_path / "o.zarr",
                "--scheduler",
                cluster.scheduler_address,
            )
            invoke("fit", path, "-k", 5, *words)
        finally:
            stop.set()
            thread.join()
    assert len(killed) >= 2
    np.testing.assert_array_equal(read(tmp_path / "o.zarr"), ISC(5).fit_predict(path).compute())


def test_a_fit_whose_scheduler_is_killed_resumes_unless_its_input_has_changed(tmp_path):
    path = to_zarr(tmp_path / "x.zarr", blobs(700_000)[0], (100_000, 5))
    words = ["fit", path, "-k", "3", "--model", f"{tmp_path}/m.zarr", "--out", f"{tmp_path}/o.zarr"]
    cluster = (
        "from distributed import LocalCluster; import time\n"
        f"c = LocalCluster(processes=False, protocol='tcp', **{LOOPBACK_CLUSTER})\n"
        "print(c.scheduler_address, flush=True); time.sleep(600)"
    )
    options = {"text": True, "env": {**os.environ, "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"}}
    with subprocess.Popen([sys.executable, "-c", cluster], stdout=subprocess.PIPE, text=True) as scheduler:
        address = scheduler.stdout.readline().strip()
        with subprocess.Popen([*COMMAND, *words, "--scheduler", address], stderr=subprocess.PIPE, **options) as fit:
            next(line for line in fit.stderr if "(link)" in line)
            scheduler.kill()
            assert "Error: " in fit.stderr.read()
    assert fit.returncode == 1
    shutil.copytree(tmp_path / "m.zarr", tmp_path / "copy.zarr")
    progress = run(*words).stderr
    assert ("(resume)" in progress, "(survey)" in progress) == (True, False)
    np.testing.assert_array_equal(read(tmp_path / "o.zarr"), ISC(3).fit_predict(path).compute())
    zarr.open_array(path)[0] += 1
    assert "(survey)" in run("fit", path, "-k", 3, "--model", tmp_path / "copy.zarr").stderr


@pytest.mark.parametrize("n_workers", [1, 8])
def test_one_and_eight_workers(curves, n_workers):
    path, labels = curves
    with Client(n_workers=n_workers, threads_per_worker=1, processes=False, protocol="tcp", **LOOPBACK_CLUSTER):
        np.testing.assert_array_equal(ISC(5).fit_predict(path).compute(), labels)
