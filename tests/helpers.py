import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import zarr
from scipy import sparse
from sklearn.metrics import adjusted_rand_score
from typer.testing import CliRunner

from dask_isc import IncrementalSpectralClustering
from dask_isc.cli import app
from dask_isc.engine.runner import Engine
from dask_isc.workflows.linking import summed

ROOT = Path(__file__).parent.parent
LOOPBACK_CLUSTER = {"host": "127.0.0.1", "dashboard_address": None}
COMMAND = [sys.executable, "-m", "dask_isc"]
ari = adjusted_rand_score


def blobs(n_each, which=(0, 1, 2), d=5, seed=0, apart=20.0, shuffle=True):
    """Unit Gaussians at fixed, well-separated places, of which `which` picks some. Returns the rows and their blobs."""
    rng = np.random.default_rng(seed)
    places = np.zeros((8, d))
    places[:, :2] = apart * np.array([[0, 0], [1, 0], [0, 1.3], [3, 3], [-2, 1], [2, -2], [-3, -3], [4, 0]])
    y = np.repeat(which, n_each)
    y = rng.permutation(y) if shuffle else y
    return (places[y] + rng.normal(size=(len(y), d))).astype("f4"), y


def same_partition(y, labels, strays=0.005):
    """Equal but for the numbering, and for a few rows in the tails that got -1."""
    labels = np.asarray(labels)
    return np.mean(labels < 0) <= strays and ari(y[labels >= 0], labels[labels >= 0]) == 1


def id_of(labels):
    return int(np.bincount(np.asarray(labels) + 1).argmax()) - 1


def kinds(model):
    return [change.kind for change in model.changes_]


def to_zarr(path, X, chunks=None, **options):
    zarr.create_array(str(path), data=X, chunks=chunks or (max(1, len(X) // 4), *X.shape[1:]), **options)
    return str(path)


def read(path, name="label"):
    return zarr.open_array(f"{path}/{name}", mode="r")[:]


def invoke(*words):
    """A command in this process. Its errors are raised."""
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in words else result.stdout


def run(*words, **options):
    """A command in a process of its own."""
    return subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True, **options)


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def graph_of(estimator):
    """W, and whatever else is summed over the rows."""
    sums = summed(estimator._model, Engine()).sums
    return np.vstack([sums.upper.toarray(), sums.tally])


def cells(n_each, which=(0, 1, 2), n_genes=300, seed=0, donor=None):
    """An AnnData of sparse raw counts. Each type has its own marker genes, and each `donor` a factor on every gene."""
    import anndata

    rng = np.random.default_rng(seed)
    rates = np.random.default_rng(99).lognormal(-0.5, 0.7, n_genes) * np.ones((8, 1))
    for kind in range(8):
        rates[kind, 25 * kind : 25 * kind + 25] *= 8
    if donor is not None:
        rates *= np.random.default_rng(donor).lognormal(0, 0.5, n_genes)
    y = rng.permutation(np.repeat(which, n_each))
    counts = rng.poisson(rates[y] * rng.lognormal(0, 0.3, (len(y), 1))).astype("f4")
    obs = pd.DataFrame({"kind": y, "donor": f"donor {donor}"}, pd.Index([f"c{seed}-{at}" for at in range(len(y))], "O"))
    var = pd.DataFrame(index=pd.Index([f"gene{at}" for at in range(n_genes)], "O"))
    return anndata.AnnData(sparse.csr_matrix(counts), obs.astype({"donor": "category"}), var)


NAMES = ["<script>alert(1)</script>", r"$\alpha$ & $5 {{ 7*7 }}", "T细胞 <img src=x>"]


def with_a_past():
    """A model whose clusters were born, split, merged and given awkward names."""
    model = IncrementalSpectralClustering(3).fit(pd.DataFrame(blobs(1000)[0], columns=[*NAMES, "d", "e"]))
    model.partial_fit(blobs(200, (3,))[0], name=NAMES[0]).split(0, 3).merge([4, 5])
    return model.rename(dict(zip((1, 2, 3), NAMES, strict=True)))
