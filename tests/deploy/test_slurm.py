"""The examples, on a real Slurm of one node."""

import re
import signal
import socket
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest
from distributed import Client

from dask_isc import IncrementalSpectralClustering as ISC
from dask_isc import load
from tests.deploy.servers import serving, shell, wait_for
from tests.helpers import ROOT, blobs, read, to_zarr

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/ctld.pid
SlurmdPidFile={folder}/d.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=debug Nodes=ALL Default=YES State=UP
"""


@pytest.fixture(scope="module", autouse=True)
def slurm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, host=socket.gethostname().partition(".")[0]))
    shell("mungekey", "--create", "--keyfile", folder / "munge.key")
    files = [
        f"--{name}={folder}/munge.{name[:4].rstrip('-')}" for name in ("key-file", "socket", "pid-file", "seed-file")
    ]
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        stack.enter_context(serving("munged", "--foreground", "--force", *files))
        wait_for((folder / "munge.sock").exists)
        for name in ("slurmctld", "slurmd"):
            stack.enter_context(serving(name, "-D", stderr=subprocess.DEVNULL))
        wait_for(lambda: "idle" in shell("sinfo"))
        yield
        wait_for(lambda: not shell("squeue", "--noheader"))


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    path = to_zarr(tmp_path_factory.mktemp("rows") / "x.zarr", blobs(3_000_000)[0], (100_000, 5))
    return path, ISC().fit_predict(path).compute()


def refuses_a_stranger(address):
    with pytest.raises(OSError, match="Connection reset"):
        Client(address.replace("tls://", "tcp://"), timeout=2)
    return address.startswith("tls://")


def test_one_allocation(rows, tmp_path):
    words = "fit", rows[0], "--model", "m.zarr", "--out", "o.zarr"
    options = "--wait", "--ntasks=2", "--cpus-per-task=1", "--output=log"
    with serving("sbatch", *options, ROOT / "examples/slurm/allocation.sh", *words, cwd=tmp_path) as job:
        address = wait_for(lambda: re.search(r"Scheduler: (\S+)", (tmp_path / "log").read_text()))[1]
        assert [folder.stat().st_mode & 0o077 for folder in tmp_path.glob(".dask-*")] == [0]
        assert refuses_a_stranger(address)
        assert job.wait() == 0, (tmp_path / "log").read_text()
    np.testing.assert_array_equal(read(tmp_path / "o.zarr"), rows[1])
    assert not list(tmp_path.glob(".dask-*"))


def test_jobqueue_waits_for_workers_and_outlives_them(rows, tmp_path):
    blocker = shell("sbatch", "--parsable", "--exclusive", "--wrap", "sleep 300", cwd=tmp_path).strip()
    options = "--workers", 2, "--cores", 1, "--minutes", 2, "--host", "127.0.0.1"
    words = "python", ROOT / "examples/slurm/jobqueue.py", rows[0], tmp_path / "m.zarr", *options
    with serving(*words, stdout=subprocess.PIPE, text=True) as fit:
        assert refuses_a_stranger(fit.stdout.readline().split()[1])
        wait_for(lambda: shell("squeue", "--noheader", "--states=PENDING"))
        shell("scancel", blocker)
        wait_for(lambda: len(list(tmp_path.glob("dask-isc-*/*"))) > 10)
        # The wall time ends a job with this signal too.
        lost = shell("squeue", "--noheader", "--format=%i").split()
        shell("scancel", "--full", f"--signal={signal.SIGTERM.value}", *lost)
        assert fit.wait(200) == 0
    assert len(list((tmp_path / "logs").glob("*.err"))) > len(lost)
    np.testing.assert_array_equal(load(tmp_path / "m.zarr").labels_.compute(), rows[1])
