"""The model on disk, and its versions."""

import errno
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr

from dask_isc import ConflictError, DamagedModelError, Upkeep, load, prune, rollback, versions
from dask_isc import IncrementalSpectralClustering as ISC
from tests.helpers import COMMAND, ROOT, blobs, files_in, graph_of, invoke, run, same_partition, to_zarr

X, Y = blobs(4000)


@pytest.fixture
def path(tmp_path):
    ISC(3).fit(X).save(tmp_path / "model.zarr")
    return tmp_path / "model.zarr"


def size_of(folder):
    return sum(map(len, files_in(folder).values()))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("remote", [False, True])
def test_a_saved_model_comes_back_whole(tmp_path, lazy, remote):
    path = f"memory://{tmp_path.name}/m.zarr" if remote else tmp_path / "m.zarr"
    model = ISC(3, min_cluster_size=5, upkeep=Upkeep(window_batches=9), random_state=4)
    model.fit(da.from_array(X, chunks=(5000, 5)) if lazy else X).partial_fit(X[:90] + 0.1).remove([3]).save(path)
    loaded = load(path)
    assert loaded.get_params() == model.get_params()
    assert isinstance(loaded.labels_, da.Array) == lazy
    np.testing.assert_array_equal(graph_of(loaded), graph_of(model))
    for name in ("labels_", "confidence_", "novelty_", "status_"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(model, name))
    for name in ("predict", "predict_proba", "transform", "novelty"):
        np.testing.assert_array_equal(getattr(loaded, name)(X), getattr(model, name)(X))


def test_it_is_a_zarr_group_of_plain_numbers(path):
    group = zarr.open_group(path, mode="r")
    assert dict(group.attrs) == {"format": "dask-isc-model", "format_version": 1}
    arrays = [node for _, node in group.members(max_depth=None) if isinstance(node, zarr.Array)]
    assert len(arrays) > 10
    assert {array.dtype.kind for array in arrays} <= set("iuf")


def test_a_model_of_format_1_still_opens(tmp_path):
    shutil.unpack_archive(ROOT / "tests/data/model-format-1.zip", tmp_path)
    expected, model = np.load(tmp_path / "expected.npz"), load(tmp_path / "model.zarr")
    np.testing.assert_array_equal(model.labels_, expected["labels"])
    np.testing.assert_array_equal(model.predict(expected["rows"]), expected["predicted"])
    assert model.cluster_names_ == {3: "late"}
    assert [name for name, _ in model.batches_] == ["first", "second"]
    assert load(tmp_path / "model.zarr", version=1).n_clusters_ == 3
    model.partial_fit(blobs(50, (4,))[0]).remove(batch="first").save(tmp_path / "model.zarr")
    assert load(tmp_path / "model.zarr").cluster_ids_.tolist() == [3, 4]


def test_a_model_of_format_1_keeps_its_preparation_and_names(tmp_path):
    shutil.unpack_archive(ROOT / "tests/data/model-format-1.zip", tmp_path)
    expected, model = pd.read_csv(tmp_path / "table.csv", index_col="id"), load(tmp_path / "table.zarr")
    assert model.labels()["label"].to_dict() == expected["label"].to_dict()
    np.testing.assert_array_equal(model.predict(tmp_path / "table.csv"), expected["label"])


def test_a_newer_model_is_refused(path):
    zarr.open_group(path).attrs["format_version"] = 2
    with pytest.raises(ValueError, match=r"format version 2, newer .* Upgrade"):
        load(path)


def flip(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize("harm", [os.remove, lambda file: os.truncate(file, os.path.getsize(file) // 2), flip])
def test_damage_to_any_file_is_refused_or_harmless(path, harm):
    expected, refused = load(path), 0
    for file in sorted(file for file in path.rglob("*") if file.is_file()):
        whole = file.read_bytes()
        harm(file)
        try:
            model = load(path)
        except ValueError as error:
            refused += isinstance(error, DamagedModelError) and str(path) in str(error)
            assert any(words in str(error) for words in ("damaged", "no version", "not a dask-isc model"))  # noqa: PT017
        else:
            np.testing.assert_array_equal(graph_of(model), graph_of(expected))
            np.testing.assert_array_equal(model.labels_, expected.labels_)
            np.testing.assert_array_equal(model.transform(X[:99]), expected.transform(X[:99]))
        file.write_bytes(whole)
    assert refused > 15


def test_save_replaces_nothing_unasked(path, tmp_path):
    other, before = ISC(2).fit(X), files_in(path)
    with pytest.raises(FileExistsError, match="overwrite"):
        other.save(path)
    assert files_in(path) == before
    other.save(path, overwrite=True)
    assert [each["n_clusters"] for each in versions(path)] == [2]
    data = to_zarr(tmp_path / "data.zarr", X)
    with pytest.raises(FileExistsError, match="not a dask-isc model"):
        other.save(data, overwrite=True)
    np.testing.assert_array_equal(zarr.open_array(data)[:], X)


def test_state_is_small_and_an_update_writes_in_proportion(tmp_path):
    grown = []
    for n in (100_000, 400_000):
        model = ISC(3).fit(blobs(n)[0], sample_weight=np.full(3 * n, 2.0)).save(path := tmp_path / f"{n}.zarr")
        sizes = [size_of(path)]
        sizes.append(size_of(model.partial_fit(X[:1000]).save(path) and path))
        sizes.append(size_of(model.remove(np.arange(0, 3 * n, 3 * n // 1000)).save(path) and path))
        grown.append(np.diff(sizes))
    assert sizes[0] <= 32 * 3 * n
    assert (grown[1] < 1.5 * grown[0]).all()
    assert grown[1].max() < sizes[0] / 30


def test_rollback_is_a_new_version_and_reuses_no_id_or_row(path):
    load(path).partial_fit(blobs(100, (3,))[0]).save(path)
    assert rollback(path, 1) == 3
    assert [(each["version"], each["n_clusters"]) for each in versions(path)] == [(1, 3), (2, 4), (3, 3)]
    model = load(path).partial_fit(blobs(100, (4,))[0])
    assert model.cluster_ids_.tolist() == [0, 1, 2, 4]
    assert model.labels_[len(X) :].tolist() == [-1] * 100 + [4] * 100
    with pytest.raises(ValueError, match="no version 9"):
        rollback(path, 9)


def test_rollback_gets_past_a_damaged_version(path):
    load(path).remove([0]).save(path)
    (path / "versions/00000002/zarr.json").write_text("{")
    rollback(path, 1)
    assert same_partition(Y, load(path).labels_)


def test_prune_frees_removed_rows(path):
    model = load(path).partial_fit(blobs(100_000, seed=1)[0], name="large").save(path).remove(batch="large").save(path)
    assert len(load(path, version=2).labels_) == 312_000
    before = size_of(path)
    assert (prune(path, keep=2), prune(path), prune(path)) == ([1], [2], [])
    assert size_of(path) < before - 300_000 * 27
    np.testing.assert_array_equal(load(path).labels_, model.labels_)
    assert versions(model.remove([0]).save(path) and path)[-1]["version"] == 4


def test_prune_spares_a_running_writers_files_until_they_are_old(path):
    stray = path / "rows" / "unfinished"
    to_zarr(stray, X)
    prune(path)
    assert stray.exists()
    os.utime(stray / "zarr.json", (0, 0))
    prune(path)
    assert not stray.exists()


def test_a_stale_writer_is_refused_even_after_a_prune(path):
    stale = load(path).partial_fit(X[:5])
    load(path).partial_fit(X[:7]).save(path).partial_fit(X[:9]).save(path)
    prune(path)
    before = files_in(path)
    with pytest.raises(ConflictError, match="load the model again"):
        stale.save(path)
    assert files_in(path) == before


def test_racing_writers_lose_nothing_and_readers_see_whole_versions(path):
    done = threading.Event()

    def write(writer):
        for step in range(4):
            while True:
                try:
                    load(path).partial_fit(X[:100] + writer / 9, name=f"{writer}.{step}").save(path)
                    break
                except ConflictError:
                    continue

    def read():
        while not done.is_set():
            model = load(path)
            assert graph_of(model)[-2].sum() == np.count_nonzero(model.labels_ >= 0)
            assert len(model.labels_) == len(X) + 100 * (len(model.batches_) - 1)

    with ThreadPoolExecutor(4) as pool:
        reader = pool.submit(read)
        try:
            list(pool.map(write, range(3)))
        finally:
            done.set()
        reader.result()
    assert len(load(path).batches_) == len(versions(path)) == 13


def test_two_update_commands_at_once(path, tmp_path):
    batches = [to_zarr(tmp_path / f"{seed}.zarr", blobs(30_000, seed=seed)[0]) for seed in (1, 2)]
    runs = [
        subprocess.Popen([*COMMAND, "update", path, batch], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        for batch in batches
    ]
    errors = [each.communicate()[1].decode() for each in runs]
    assert all(each.returncode == 0 or "Another writer" in error for each, error in zip(runs, errors, strict=True))
    assert len(load(path).labels_) == len(X) + 90_000 * sum(each.returncode == 0 for each in runs) > len(X)


@pytest.fixture
def update(path, tmp_path):
    """The words of an update that gives a birth, and the labels before and after it."""
    batch = to_zarr(tmp_path / "batch.zarr", blobs(1000, range(4), seed=1)[0])
    return ["update", path, batch], load(path).labels_, np.asarray(load(path).partial_fit(batch).labels_)


# Forks the command for each line of input, so that the imports are paid for once. The child kills itself just before
# the file operation of that number, and says how many it made if it gets through.
KILLER = """
import itertools, os, signal, sys
import dask_isc.cli.running, dask_isc.sources.opening, dask_isc.workflows.updating
from dask_isc.cli import app
for line in sys.stdin:
    if (child := os.fork()) == 0:
        steps = itertools.count()
        def hook(event, args):
            if event in ("open", "os.rename", "os.link", "os.mkdir", "os.remove") and sys.argv[2] in str(args[0]):
                writes = event != "open" or args[2] & (os.O_WRONLY | os.O_RDWR)
                if writes and next(steps) == int(line):
                    os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(hook)
        report, sys.stdout = sys.stdout, sys.stderr
        app(sys.argv[1:], standalone_mode=False)
        print(next(steps), file=report, flush=True)
        os._exit(0)
    if status := os.waitpid(child, 0)[1]:
        print(-os.WTERMSIG(status) if os.WIFSIGNALED(status) else "failed", flush=True)
"""


def test_an_update_killed_at_fifty_moments(path, update, tmp_path):
    (words, old, new), seen = update, set()
    shutil.copytree(path, tmp_path / "pristine")
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([sys.executable, "-c", KILLER, *map(str, words)], **options) as killer:

        def attempt(moment):
            shutil.rmtree(path)
            shutil.copytree(tmp_path / "pristine", path)
            print(moment, file=killer.stdin, flush=True)
            return int(killer.stdout.readline())

        n_steps = attempt(-1)
        # The last few steps are the commit itself.
        for moment in [*np.random.default_rng(0).permutation(n_steps - 6)[:44], *range(n_steps - 6, n_steps)]:
            assert attempt(moment) == -signal.SIGKILL
            labels = np.asarray(load(path).labels_)
            seen.add(len(labels))
            np.testing.assert_array_equal(labels, old if len(labels) == len(old) else new)
            invoke(*words)
            np.testing.assert_array_equal(load(path).labels_, new)
    assert seen == {len(old), len(new)}


@pytest.mark.parametrize("room", [100, 20_000, 150_000])
def test_an_update_whose_writes_fail(path, update, room):
    words, _, new = update
    before = files_in(path)
    failed = run(*words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
    assert (failed.returncode, os.strerror(errno.EFBIG) in failed.stderr) == (1, True)
    assert files_in(path) == before
    invoke(*words)
    np.testing.assert_array_equal(load(path).labels_, new)


def test_an_update_on_a_full_disk(path, update, tmp_path):
    (_, _, batch), _, _ = update
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", disk], capture_output=True).returncode:
        pytest.skip("needs leave to mount a small file system in a private namespace")
    script = """
        disk=$1 model=$2 batch=$3; shift 3
        mount -t tmpfs -o size=8m none "$disk" && cp -r "$model" "$disk/m"
        head -c 9000000 /dev/zero > "$disk/filler"; truncate -s -130K "$disk/filler"
        "$@" update "$disk/m" "$batch" > /dev/null; "$@" info "$disk/m" --json
        rm "$disk/filler"; "$@" update "$disk/m" "$batch" --json
    """
    result = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script, "sh", disk, path, batch, *COMMAND], capture_output=True, text=True
    )
    assert "Error: [Errno 28]" in result.stderr
    old, new = json.loads("[" + result.stdout.replace("}\n{", "},{") + "]")
    assert [(each["version"], each["n_rows"]) for each in (old, new)] == [(1, 12_000), (2, 16_000)]
