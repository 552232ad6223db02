"""Given networks."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from dask_isc import IncrementalSpectralClustering as ISC
from dask_isc import Status, load
from tests.helpers import ari, invoke

pytestmark = pytest.mark.usefixtures("in_tmp_path")
NETWORK = nx.relabel_nodes(nx.Graph(nx.planted_partition_graph(4, 40, 0.4, 0.01, seed=0).edges), "n{}".format)


def communities(names):
    return [int(name[1:]) // 40 for name in names]


@pytest.mark.parametrize("name", ["x.gml", "x.graphml", "x.edges", "x.csv"])
def test_labels_come_back_by_node_name(name):
    if name == "x.csv":
        nx.to_pandas_edgelist(NETWORK).to_csv(name, index=False)
    elif name == "x.edges":
        nx.write_edgelist(NETWORK, name, data=False)
    else:
        (nx.write_gml if name == "x.gml" else nx.write_graphml)(NETWORK, name)
    invoke("fit", name, *["--graph"] * (name == "x.csv"), "--model", "m.zarr", "--out", "o.csv")
    out = pd.read_csv("o.csv")
    assert set(out["node"]) == set(NETWORK)
    assert ari(communities(out["node"]), out["label"]) == 1
    assert load("m.zarr").recut(2).labels()["label"].nunique() == 2


def test_objects_and_a_node_with_no_edge():
    labels = ISC(4).fit_predict(NETWORK)
    assert ari(communities(labels.index), labels) == 1
    model = ISC(4, graph=True).fit(sparse.block_diag([nx.to_scipy_sparse_array(NETWORK), [[0]]]))
    assert ari(labels, model.labels_[:-1]) == 1
    assert (model.labels_[-1], model.status_[-1]) == (-1, Status.MISSING)
    with pytest.raises(ValueError, match="given network"):
        model.partial_fit(np.zeros((5, 2)))


def test_more_nodes_than_representatives():
    rng, size = np.random.default_rng(0), 6000
    start = rng.integers(5 * size, size=40 * size)
    end = np.where(rng.random(len(start)) < 0.1, rng.integers(5, size=len(start)), start // size) * size
    adjacency = sparse.coo_array((np.ones(len(start)), (start, end + rng.integers(size, size=len(start)))))
    assert ari(np.arange(5 * size) // size, ISC(5, graph=True).fit_predict(adjacency)) > 0.95


@pytest.mark.parametrize(
    ("data", "message"), [(np.ones((3, 4)), "must be square"), (-np.ones((3, 3)), "below zero"), (np.eye(3), "no edge")]
)
def test_bad_networks(data, message):
    with pytest.raises(ValueError, match=message):
        ISC(2, graph=True).fit(data)
