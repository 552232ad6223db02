"""Whole calls, timed beside the peers in one run, with compiled code cached. Run nothing else meanwhile.

python -m benchmarks.speed [--seeds 3] [--shrink 1] [--generator MODULE:FUNCTION] [WORK ...]
"""

import argparse
import copy
import importlib
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, CalledProcessError
from typing import Any

import dask
import dask.array as da
import numpy as np
import psutil
import zarr
from distributed import Client, SchedulerPlugin
from sklearn.cluster import Birch, KMeans, MiniBatchKMeans
from threadpoolctl import threadpool_limits

from benchmarks import peers
from benchmarks.labelled import ari
from dask_isc import IncrementalSpectralClustering
from dask_isc.core.compiled import spans
from dask_isc.core.nearest import SPAN, nearest

K = 10
CHUNK = 100_000


@dataclass(frozen=True)
class Data:
    """Rows from `generate(n_rows, n_features, n_clusters, seed, block)`, `shrink` times fewer than asked for."""

    generate: Callable[..., tuple[np.ndarray, np.ndarray]]
    seed: int
    shrink: int
    folder: str

    def fill(self, X: Any) -> np.ndarray:
        y = np.empty(X.shape[0], np.int8)
        for block, start in enumerate(range(0, len(y), CHUNK)):
            span = slice(start, min(start + CHUNK, len(y)))
            X[span], y[span] = self.generate(span.stop - start, X.shape[1], K, self.seed, block)
        return y

    def array(self, n_rows: int, n_features: int) -> tuple[np.ndarray, np.ndarray]:
        X = np.empty((n_rows // self.shrink, n_features), np.float32)
        return X, self.fill(X)

    def store(self, n_rows: int, n_features: int) -> tuple[str, np.ndarray]:
        path = f"{self.folder}/rows-{n_rows}.zarr"
        shape = n_rows // self.shrink, n_features
        y = self.fill(zarr.create_array(path, shape=shape, chunks=(CHUNK, n_features), dtype="f4"))
        os.sync()
        return path, y

    def model(self) -> IncrementalSpectralClustering:
        return IncrementalSpectralClustering(K, random_state=self.seed)


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def show(name: str, seconds: float, y: np.ndarray, labels: Any, ours: float | None = None, note: str = "") -> None:
    step = 1 + len(y) // 1_000_000
    ratio = "" if ours is None else f"{seconds / ours:6.2f}x ours"
    print(f"  {name:34} {seconds:8.2f} s  ARI {ari(y[::step], labels[::step]):.3f}  {ratio} {note}", flush=True)


@contextmanager
def two_workers(data: Data, memory: str, count: int = 2) -> Iterator[Client]:
    """Warmed by a small fit, as a standing cluster would be."""
    options = {"threads_per_worker": 1, "memory_limit": memory, "host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=count, **options) as client:
        data.model().set_params(client=client).fit(data.generate(CHUNK, 16, K, 0, 0)[0])
        yield client


def command(*words: Any) -> tuple[float, int]:
    """The seconds and peak memory of one `dask-isc` process."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen([sys.executable, "-m", "dask_isc", *map(str, words)], stdout=DEVNULL, stderr=DEVNULL) as process:
        while True:
            try:
                peak = max(peak, process.memory_info().rss)
                if process.wait(0.02):
                    raise CalledProcessError(process.returncode, words)
                return time.perf_counter() - start, peak
            except psutil.TimeoutExpired:
                continue


def written(path: str) -> np.ndarray:
    return np.asarray(zarr.open_array(path, mode="r")[:])


def memory(data: Data) -> None:
    """10M x 50 in memory"""
    X, y = data.array(10**7, 50)
    ours, labels = timed(lambda: data.model().fit_predict(X))
    show("dask-isc", ours, y, labels)
    seconds, labels = timed(lambda: KMeans(K, random_state=data.seed, copy_x=False).fit_predict(X))
    show("scikit-learn KMeans", seconds, y, labels, ours)


def cluster(data: Data) -> None:
    """10M x 50, Zarr to Zarr, on two workers of one thread"""
    (path, y), folder = data.store(10**7, 50), data.folder
    words = "fit", path, "-k", K, "--seed", data.seed, "--model", f"{folder}/m.zarr", "--out", f"{folder}/o.zarr"
    with two_workers(data, "8GB") as client:
        ours, _ = command(*words, "--scheduler", client.scheduler.address)
        show("dask-isc fit", ours, y, written(f"{folder}/o.zarr/label"))
        seconds, _ = timed(lambda: peers.dask_ml_kmeans(path, f"{folder}/k.zarr", K, data.seed, client))
        show("dask-ml KMeans", seconds, y, written(f"{folder}/k.zarr"), ours)
    seconds, _ = command(*words, "--overwrite")
    show("dask-isc fit, on local threads", seconds, y, written(f"{folder}/o.zarr/label"), ours)


def million(data: Data) -> None:
    """1M x 50 in memory"""
    X, y = data.array(10**6, 50)
    peers.leiden(X[:10_000])
    ours, labels = timed(lambda: data.model().fit_predict(X))
    show("dask-isc", ours, y, labels)
    for name, peer in {
        "scikit-learn KMeans": lambda: KMeans(K, random_state=data.seed).fit_predict(X),
        "dask-ml SpectralClustering": lambda: peers.dask_ml_spectral(X, K, data.seed),
        "scanpy neighbours + Leiden": lambda: peers.leiden(X),
    }.items():
        seconds, labels = timed(peer)
        show(name, seconds, y, labels, ours)


def scale(data: Data) -> None:
    """10M and 100M x 16, Zarr to Zarr, on two workers of 1.5 GB"""
    first = None
    for n_rows in (10**7, 10**8):
        (path, y), model, out = data.store(n_rows, 16), f"{data.folder}/m{n_rows}.zarr", f"{data.folder}/o{n_rows}.zarr"
        with two_workers(data, "1.5GB") as client:
            address = client.scheduler.address
            seconds, peak = command("fit", path, "-k", K, "--model", model, "--out", out, "--scheduler", address)
        show(f"{len(y):,} rows", seconds, y, written(f"{out}/label"), first, f"client {peak / 1e6:.0f} MB")
        first = seconds


def update(data: Data) -> None:
    """Adding 100k rows to a model of 10M x 50"""
    X, y = data.array(10**7 + 10**5, 50)
    old = len(X) * 100 // 101
    model = data.model().fit(X[:old])
    ours, grown = timed(lambda: copy.copy(model).partial_fit(X[old:]))
    show("partial_fit", ours, y, grown.labels_)
    seconds, refitted = timed(lambda: data.model().fit(X))
    show("fit on all rows", seconds, y, refitted.labels_, ours)

    path = Path(data.folder, "model.zarr")
    model.save(path)
    before = _bytes(path)
    np.save(f"{data.folder}/batch.npy", X[old:])
    np.save(f"{data.folder}/all.npy", X)
    os.sync()
    ours, _ = command("update", path, f"{data.folder}/batch.npy")
    seconds, _ = command("fit", f"{data.folder}/all.npy", "-k", K, "--model", f"{data.folder}/refit.zarr")
    print(f"  dask-isc update {ours:.2f} s, dask-isc fit {seconds:.2f} s: {seconds / ours:.2f}x")
    print(f"  stored: {before / old:.1f} bytes a row; the update wrote {(_bytes(path) - before) / 1e6:.1f} MB")


def workers(data: Data) -> None:
    """10M x 50 from Zarr, by the estimator, on one and on two workers of one thread"""
    (path, y), first = data.store(10**7, 50), None
    for count in (2, 1):
        with two_workers(data, "8GB", count) as client:
            data.model().set_params(client=client).fit(zarr.open_array(path, mode="r")[: 4 * CHUNK])
            seconds, model = timed(lambda: data.model().set_params(client=client).fit(path))
            show(f"{count} worker(s)", seconds, y, model.labels_.compute(), first)
            first = seconds


def small(data: Data) -> None:
    """1,000 to 200,000 rows x 50, in memory"""
    for n_rows in (1000, 3000, 5000, 20_000, 200_000):
        X, y = data.array(n_rows, 50)
        ours, labels = min((timed(lambda X=X: data.model().fit_predict(X)) for _ in range(3)), key=lambda run: run[0])
        show(f"dask-isc, {len(X):,} rows", ours, y, labels)
        solvers = ("arpack", "lobpcg", "amg") if n_rows < 10**4 else ("amg",)
        runs = [timed(lambda X=X, solver=solver: peers.sklearn_spectral(X, K, solver)) for solver in solvers]
        seconds, labels = min(runs, key=lambda run: run[0])
        show("scikit-learn spectral", seconds, y, labels, ours)


def links(data: Data) -> None:
    """The nearest 9 representatives of 1M rows, on one thread"""
    with threadpool_limits(1):
        square = np.ones((2048, 2048), np.float32)
        peak = 2 * 2048**3 / min(timed(lambda: square @ square)[0] for _ in range(3))
        for width in (6, 16, 50):
            X, _ = data.array(10**6, width)
            index = data.model().fit(X)._model.linker.index
            exact = nearest(X[:CHUNK], index.points, 9).index

            def recall(found: np.ndarray, exact: np.ndarray = exact) -> float:
                return float((found[: len(exact), :, None] == exact[:, None]).any(axis=2).mean())

            ours, found = timed(lambda X=X, index=index: [index.search(X[span], 9) for span in spans(len(X), SPAN)])
            reached = recall(np.concatenate([each.index for each in found]))
            theirs = peers.faiss_seconds(index.points, X[:CHUNK], 9, recall, reached) * len(X) / len(X[:CHUNK])
            compared = len(index.cells) + np.diff(index.bounds)[nearest(X[:CHUNK], index.cells).index].mean()
            print(
                f"  d = {width}: {len(X) / ours / 1e6:.1f}M rows/s at recall {reached:.4f}; "
                f"FAISS {theirs / ours:.1f}x; {2 * compared * width * len(X) / ours / peak:.0%} of the BLAS peak"
            )


def partitions(data: Data) -> None:
    """1,000 and 10,000 blocks of 100 rows, on two workers"""
    for count in (1000 // data.shrink, 10_000 // data.shrink):
        blocks = (dask.delayed(data.generate)(100, 16, K, data.seed, block)[0] for block in range(count))
        rows = da.concatenate([da.from_delayed(each, (np.nan, 16), "f4") for each in blocks], 0, True)
        with two_workers(data, "4GB") as client:
            scheduler, peak = client.cluster.scheduler, _Peak()
            scheduler.add_plugin(peak)
            before, busy = psutil.Process().memory_info().rss, time.process_time()
            seconds, _ = timed(lambda rows=rows: data.model().fit(rows))
            busy = time.process_time() - busy
        print(
            f"  {count:6,} blocks: {seconds:.0f} s, at most {peak.tasks:,} tasks and {peak.inputs} inputs to one; "
            f"client and scheduler grew by {(peak.rss - before) / 1e6:.0f} MB "
            f"and worked {busy / count * 1e3:.1f} ms a block"
        )


class _Peak(SchedulerPlugin):
    tasks = inputs = rss = 0

    def update_graph(self, scheduler: Any, **_: Any) -> None:
        self.tasks = max(self.tasks, len(scheduler.tasks))
        self.inputs = max(self.inputs, *(len(task.dependencies) for task in scheduler.tasks.values()))
        self.rss = max(self.rss, psutil.Process().memory_info().rss)


def report(data: Data) -> None:
    """A report on a model of 10M x 50"""
    path, model, page = data.store(10**7, 50)[0], f"{data.folder}/m.zarr", Path(data.folder, "report.html")
    fit, ours = command("fit", path, "-k", K, "--model", model)[0], command("report", model, "--out", page)[0]
    print(f"  dask-isc report {ours:.1f} s and {page.stat().st_size / 1e6:.1f} MB; dask-isc fit {fit / ours:.1f}x")


def _bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def stream(data: Data) -> None:
    """10M x 16 in batches of 10k"""
    X, y = data.array(10**7, 16)

    def fed(model: Any, n_rows: int) -> Any:
        for start in range(0, n_rows, 10_000):
            model.partial_fit(X[start : start + 10_000])
        return model

    ours, model = timed(lambda: fed(data.model(), len(X)))
    show("dask-isc", ours, y, model.labels_)
    seconds, model = timed(lambda: fed(MiniBatchKMeans(K, random_state=data.seed), len(X)))
    show("MiniBatchKMeans", seconds, y, model.predict(X), ours)
    # The threshold is above the noise, which keeps Birch's tree small, and its global step is run once.
    few = len(X) // 10
    seconds, model = timed(lambda: fed(Birch(threshold=1.0, n_clusters=None, compute_labels=False), few))
    labels = model.set_params(n_clusters=K).partial_fit().predict(X[:CHUNK])
    show("Birch, a tenth of the rows, x 10", 10 * seconds, y[:CHUNK], labels, ours)


WORK = {
    work.__name__: work
    for work in (memory, cluster, million, scale, update, stream, workers, small, links, partitions, report)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", metavar="WORK", help=f"of {', '.join(WORK)}; by default all")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--shrink", type=int, default=1, help="use this many times fewer rows")
    parser.add_argument("--generator", default="dask_isc.datasets:make_curves", metavar="MODULE:FUNCTION")
    args = parser.parse_args()
    module, function = args.generator.split(":")
    generate = getattr(importlib.import_module(module), function)
    warnings.simplefilter("ignore")
    X = generate(3 * CHUNK, 16, K, 0, 0)[0]
    IncrementalSpectralClustering(K).fit(X).partial_fit(X[:10_000]).partial_fit(X[:CHUNK], name="warm").predict(X)
    for name in args.work or WORK:
        for seed in range(args.seeds):
            print(f"{WORK[name].__doc__}, seed {seed}", flush=True)
            with tempfile.TemporaryDirectory() as folder:
                WORK[name](Data(generate, seed, args.shrink, folder))


if __name__ == "__main__":
    main()
