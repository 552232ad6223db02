"""Input, output and model on a real S3 server."""

import json
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import fsspec
import numpy as np
import pandas as pd
import pytest

from dask_isc import ConflictError, load, prune, rollback, versions
from dask_isc import IncrementalSpectralClustering as ISC
from tests.deploy.servers import listens, serving, wait_for
from tests.helpers import COMMAND, blobs, read, run, same_partition, to_zarr

KEY, SECRET = "key-for-this-test", "secret-for-this-test"
X, Y = blobs(400_000)


@pytest.fixture(scope="module", autouse=True)
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    words = "weed server -dir=. -ip=127.0.0.1 -master.volumeSizeLimitMB=256 -volume.max=30 -s3 -s3.config=users.json"
    env = {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET, "ENDPOINT_URL": "http://127.0.0.1:8333"}
    with pytest.MonkeyPatch.context() as patch, serving(*words.split(), cwd=folder, stderr=subprocess.DEVNULL) as weed:
        for name, value in {**env, "EC2_METADATA_DISABLED": "true"}.items():
            patch.setenv(f"AWS_{name}", value)
        wait_for(lambda: listens(8333))
        fsspec.filesystem("s3").mkdir("bucket")
        to_zarr("s3://bucket/x.zarr", X, (100_000, 5))
        yield weed


def succeed(*words):
    result = run(*words)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def test_a_models_life_leaves_no_credential_anywhere():
    model, fs = "s3://bucket/life.zarr", fsspec.filesystem("s3")
    said = succeed(
        "fit", "s3://bucket/x.zarr", "-k", 3, "--model", model, "--out", "s3://bucket/o.zarr", "--workers", 2
    )
    assert same_partition(Y, read("s3://bucket/o.zarr"))
    to_zarr("s3://bucket/new.zarr", blobs(100, (3,))[0])
    said += succeed("update", model, "s3://bucket/new.zarr", "--out", "s3://bucket/new.csv")
    assert set(pd.read_csv("s3://bucket/new.csv")["label"]) == {3}
    said += succeed("predict", model, "s3://bucket/new.zarr", "--out", "s3://bucket/o.zarr", "--overwrite")
    said += succeed("refresh", model) + succeed("report", model, "--out", "s3://bucket/r.html")
    fs.invalidate_cache()
    assert read("s3://bucket/o.zarr").tolist() == [3] * 100
    assert [name for name in fs.find("bucket") if ".partial" in name or "unfinished" in name] == []
    written = b"".join(fs.cat(["bucket/r.html", *fs.find(model)]).values()) + said.encode()
    assert (KEY.encode() in written, SECRET.encode() in written) == (False, False)
    assert (rollback(model, 1), prune(model), load(model).n_clusters_) == (4, [1, 2, 3], 3)


def test_of_two_writers_at_once_one_is_refused():
    path, together = "s3://bucket/race.zarr", Barrier(2)
    ISC(3).fit(X[:5000]).save(path)

    def write(size):
        model = load(path).partial_fit(X[:size] + 0.1)
        together.wait()
        try:
            model.save(path)
        except ConflictError:
            return 0
        return size

    with ThreadPoolExecutor(2) as pool:
        rounds = [sorted(pool.map(write, (10, 100))) for _ in range(8)]
    assert all(refused == 0 < added for refused, added in rounds)
    assert len(versions(path)) == 9
    assert len(load(path).labels_) == 5000 + np.sum(rounds)


def test_the_server_itself_settles_a_race():
    fs = fsspec.filesystem("s3")
    fs.pipe_file("bucket/once", b"first", mode="create")
    with pytest.raises(OSError, match="pre-conditions"):
        fs.pipe_file("bucket/once", b"second", mode="create")


def test_a_paused_server_changes_no_label(server):
    words = "fit", "s3://bucket/x.zarr", "-k", "3", "--model", "s3://bucket/p.zarr", "--out", "s3://bucket/paused.zarr"
    with subprocess.Popen([*COMMAND, *words], stderr=subprocess.PIPE, text=True) as fit:
        for stage in ("link", "save"):
            next(line for line in fit.stderr if f"({stage})" in line)
            server.send_signal(signal.SIGSTOP)
            time.sleep(20)  # past the client's patience, so that it sends its requests again
            server.send_signal(signal.SIGCONT)
        rest = fit.stderr.read()
    assert fit.returncode == 0, rest
    np.testing.assert_array_equal(read("s3://bucket/paused.zarr"), ISC(3).fit_predict("s3://bucket/x.zarr").compute())
