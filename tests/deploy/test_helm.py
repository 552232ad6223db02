"""The chart on a real API server, and its containers' commands as local processes. No container runs."""

import base64
import json
import os
import re
import secrets
import subprocess
import urllib.error
import urllib.request
from contextlib import ExitStack

import numpy as np
import pytest
import yaml
import zarr
from dask.utils import parse_bytes

from dask_isc import load
from tests.deploy.servers import listens, serving, shell, wait_for
from tests.helpers import ROOT, blobs, read, same_partition, to_zarr

CHART = ROOT / "deploy/helm"
EVERYTHING = {
    "worker": {"cpu": "500m", "memory": "2Gi"},
    "job": {"args": ["fit", "x.zarr", "-k", "3", "--model", "m.zarr", "--out", "/data/o.zarr"]},
    "cronJob": {"args": ["update", "m.zarr", "x.zarr"]},
    "jupyter": {"enabled": True},
    "storage": {"claim": "cells"},
}


@pytest.fixture(scope="module")
def api_server(tmp_path_factory):
    folder, token = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex(16)
    (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
    shell("openssl", "genrsa", "-out", folder / "key", 2048)
    server = {"server": "https://127.0.0.1:16443", "certificate-authority": f"{folder}/certs/apiserver.crt"}
    config = {
        "clusters": [{"name": "t", "cluster": server}],
        "users": [{"name": "t", "user": {"token": token}}],
        "contexts": [{"name": "t", "context": {"cluster": "t", "user": "t"}}],
        "current-context": "t",
    }
    (folder / "config").write_text(json.dumps(config))
    commands = (
        "etcd --data-dir etcd --listen-client-urls http://127.0.0.1:12379 --advertise-client-urls http://127.0.0.1:12379",
        "kube-apiserver --etcd-servers=http://127.0.0.1:12379 --bind-address=127.0.0.1 --advertise-address=127.0.0.1 "
        "--endpoint-reconciler-type=none --secure-port=16443 --cert-dir=certs --token-auth-file=tokens "
        "--authorization-mode=RBAC --service-account-key-file=key --service-account-signing-key-file=key "
        "--service-account-issuer=https://127.0.0.1:16443 --service-cluster-ip-range=10.0.0.0/24",
    )
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setenv("KUBECONFIG", str(folder / "config"))
        patch.setenv("HOME", str(folder))
        for command in commands:
            stack.enter_context(serving(*command.split(), cwd=folder, stderr=subprocess.DEVNULL))
        wait_for(lambda: shell("kubectl", "get", "--raw", "/readyz"))
        shell("kubectl", "label", "namespace", "default", "pod-security.kubernetes.io/warn=restricted")
        yield


def installed():
    kinds = "deployments,services,jobs,cronjobs,networkpolicies,secrets"
    items = json.loads(shell("kubectl", "get", kinds, "-l", "app.kubernetes.io/name=dask-isc", "-o", "json"))["items"]
    return {(item["kind"], item["metadata"]["labels"]["app.kubernetes.io/component"]): item for item in items}


def rendered(values):
    return shell("helm", "template", "t", CHART, "-f", "-", input=json.dumps(values))


def test_install_upgrade_and_uninstall(api_server):
    shell("helm", "lint", "--strict", CHART)
    shell("helm", "install", "t", CHART)
    found = installed()
    assert {kind for kind, _ in found} == {"Deployment", "Service", "NetworkPolicy"}
    assert found["Service", "scheduler"]["spec"]["type"] == "ClusterIP"

    def upgraded(**changes):
        shell("helm", "upgrade", "t", CHART, "-f", "-", input=json.dumps({**EVERYTHING, **changes}))
        return installed()

    first, scaled, refitted = upgraded(), upgraded(worker={"replicas": 5}), upgraded(job={"args": ["demo"]})
    assert scaled["Deployment", "worker"]["spec"]["replicas"] == 5
    uid, same, other = (each["Job", "job"]["metadata"]["uid"] for each in (first, scaled, refitted))
    assert uid == same != other
    assert first["Secret", "jupyter"]["data"] == refitted["Secret", "jupyter"]["data"]
    assert len(base64.b64decode(first["Secret", "jupyter"]["data"]["token"])) == 48
    shell("helm", "uninstall", "t")
    assert not installed()


def test_every_pod_meets_the_restricted_standard(api_server):
    storage = {"claim": "cells", "s3Secret": "keys", "s3Endpoint": "https://127.0.0.1"}
    manifests = rendered({**EVERYTHING, "storage": storage, "tls": {"secret": "certificate"}})
    shell("kubectl", "apply", "--dry-run=server", "--warnings-as-errors", "-f", "-", input=manifests)
    assert manifests.count("readOnlyRootFilesystem: true") == 5


@pytest.mark.parametrize(
    "values", [{"worker": {"memory": "4GB"}}, {"workers": {}}, {"user": 0}, {"job": {"args": "fit"}}]
)
def test_the_schema_refuses_mistakes(values):
    with pytest.raises(AssertionError, match="schema"):
        rendered(values)


def as_local(container, folder, token):
    """A container's command as the kubelet would expand it, with its mounts and the service's name made local."""

    def local(text):
        text = re.sub(r"(^|=)/(tmp|data|etc/dask-tls)", rf"\1{folder}/\2", text)
        return text.replace("t-isc-scheduler", "127.0.0.1")

    limits = container["resources"]["limits"]
    downward = {"POD_IP": "127.0.0.1", "CPU_LIMIT": "1", "MEMORY_LIMIT": str(parse_bytes(limits["memory"]))}
    env = {each["name"]: local(each.get("value", "")) for each in container["env"]}
    env |= {name: value for name, value in {**downward, "JUPYTER_TOKEN": token}.items() if name in env}
    words = [re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], local(each)) for each in container["args"]]
    options = {"env": {**env, "PATH": os.environ["PATH"]}, "cwd": local(container["workingDir"])}
    return [*container["command"], *words], options


@pytest.mark.parametrize("tls", ["", "certificate"])
def test_the_containers_own_commands_fit_and_update(tmp_path, tls):
    documents = yaml.safe_load_all(rendered({**EVERYTHING, "tls": {"secret": tls}}))
    specs = {
        each["metadata"]["labels"]["app.kubernetes.io/component"]: each
        for each in documents
        if each["kind"] in ("Deployment", "Job", "CronJob")
    }
    specs["recurring"] = specs["recurring"]["spec"]["jobTemplate"]
    containers = {name: each["spec"]["template"]["spec"]["containers"][0] for name, each in specs.items()}
    commands = {name: as_local(each, tmp_path, "sesame") for name, each in containers.items()}
    for name in ("tmp", "data", "etc/dask-tls"):
        (tmp_path / name).mkdir(parents=True)
    certificate = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=dask -keyout tls.key -out tls.crt; cp tls.crt ca.crt"
    )
    shell("sh", "-ec", certificate, cwd=tmp_path / "etc/dask-tls")
    X, y = blobs(100_000)
    path = to_zarr(tmp_path / "data/x.zarr", X)

    commands["jupyter"][0].append("--allow-root")  # the pod is not root, and this test is
    with ExitStack() as stack:
        for name in ("scheduler", "worker", "jupyter"):
            stack.enter_context(serving(*commands[name][0], **commands[name][1]))
        shell(*commands["job"][0], **commands["job"][1])
        zarr.open_array(path).append(blobs(100, (3,))[0])
        assert "born 3" in shell(*commands["recurring"][0], **commands["recurring"][1])

        assert all(listens(containers[name]["ports"][0]["containerPort"]) for name in ("scheduler", "worker"))
        wait_for(lambda: shell(*containers["jupyter"]["readinessProbe"]["exec"]["command"]) == "")
        with pytest.raises(urllib.error.HTTPError, match="403"):
            urllib.request.urlopen("http://127.0.0.1:8888/api/contents")
        assert urllib.request.urlopen("http://127.0.0.1:8888/api/contents?token=sesame").status == 200
        script = "from distributed import Client; print(*Client().scheduler_info()['workers'].values())"
        worker = shell("python", "-c", script, **commands["jupyter"][1])
        assert ("'memory_limit': 2147483648" in worker, "'nthreads': 1" in worker) == (True, True)
    assert same_partition(y, read(tmp_path / "data/o.zarr"))
    assert np.array_equal(load(tmp_path / "data/m.zarr").cluster_ids_, range(4))
