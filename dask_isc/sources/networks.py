"""Given networks: an adjacency matrix, a NetworkX graph, GML, GraphML or a list of edges."""

import io
import re
from typing import Any

import fsspec
import numpy as np
import pandas as pd
from scipy import sparse

from dask_isc.sources.base import Block, Source
from dask_isc.sources.delimited import read_text
from dask_isc.sources.locations import public
from dask_isc.sources.reading import Reading, needing
from dask_isc.sources.tags import make_tags

_HEADER = re.compile(r"(?i)(source|src|from|node|id)\W*\w*\W+(target|dst|to|node|id)")


def from_network(data: Any, reading: Reading) -> Source:
    reading.only("a network", "graph")
    if hasattr(data, "adjacency"):
        import networkx

        names = pd.Index(list(data), name="node", tupleize_cols=False)
        return _from_adjacency(networkx.to_scipy_sparse_array(data, dtype=np.float64), names)
    if not hasattr(data, "iloc"):
        return _from_adjacency(sparse.csr_array(data), None)
    if data.index.equals(data.columns):
        return _from_adjacency(sparse.csr_array(data.to_numpy(np.float64)), data.index)
    return _from_edges(data)


def from_network_file(url: str, ending: str, reading: Reading) -> Source:
    if ending in (".gml", ".graphml"):
        with needing("graphs"):
            import networkx
        with fsspec.open(url, "rb", compression="infer") as file:
            try:
                network = (
                    _read_gml(networkx, file.read().decode("utf-8-sig"))
                    if ending == ".gml"
                    else networkx.read_graphml(file)
                )
            except (networkx.NetworkXError, SyntaxError) as error:
                raise ValueError(f"NetworkX cannot read {public(url)}: {error}") from None
        return from_network(network, reading)
    if ending == ".npz":
        with fsspec.open(url, "rb") as file:
            return from_network(sparse.load_npz(file), reading)
    lines = [line for line in read_text(url).split("\n") if line.strip(" \t,;") and line[0] not in "#%"]
    if not lines:
        raise ValueError(f"{public(url)} lists no edge.")
    separator = next((each for each in "\t;," if each in lines[0]), r"\s+")
    text = io.StringIO("\n".join(lines[bool(_HEADER.match(lines[0].strip('"'))) :]))
    edges = pd.read_csv(text, sep=separator, header=None, dtype=str, keep_default_na=False, skipinitialspace=True)
    return from_network(edges, reading)


def _read_gml(networkx: Any, text: str) -> Any:
    """Nodes go by their labels if those tell them apart. Many well-known files list an edge twice."""
    network = networkx.parse_gml(
        re.sub(r"\bgraph\s*\[(?!\s*multigraph)", "graph [ multigraph 1", text, count=1), label=None
    )
    labels = networkx.get_node_attributes(network, "label")
    for *_, edge in network.edges(data=True):
        edge.setdefault("weight", edge.get("value", 1))
    return networkx.relabel_nodes(network, labels) if len(set(labels.values())) == len(network) else network


def _from_edges(edges: pd.DataFrame) -> Source:
    if edges.shape[1] not in (2, 3) or edges.iloc[:, :2].isin([""]).any(axis=None) or edges.isna().any(axis=None):
        raise ValueError("A list of edges has on each row two nodes, and perhaps a weight.")
    ends, names = pd.factorize(edges.iloc[:, :2].to_numpy().ravel(), sort=True)
    weights = pd.to_numeric(edges.iloc[:, 2]).to_numpy(np.float64) if edges.shape[1] == 3 else np.ones(len(edges))
    names = pd.Index(names, name="node")
    if names.dtype == object and names.astype(str).str.isdecimal().all():  # so that node 10 follows node 9
        order = np.argsort(names.astype(str).str.zfill(30), kind="stable")
        ends, names = np.argsort(order)[ends], names[order]
    return _from_adjacency(sparse.csr_array((weights, (ends[::2], ends[1::2])), shape=(len(names),) * 2), names)


def _from_adjacency(adjacency: sparse.csr_array, names: pd.Index | None) -> Source:
    """Directions are ignored, and so are edges from a node to itself."""
    if adjacency.ndim != 2 or adjacency.shape[0] != adjacency.shape[1]:
        raise ValueError(f"A network's adjacency matrix must be square, not of shape {adjacency.shape}.")
    adjacency = adjacency.astype(np.float64)
    if not (np.isfinite(adjacency.data) & (adjacency.data >= 0)).all():
        raise ValueError("A network's weights must be finite, and none below zero.")
    upper = sparse.triu(adjacency + adjacency.T, 1, "csr")
    upper.eliminate_zeros()
    block = Block(None, 0, adjacency.shape[0], tags=None if names is None else make_tags(names, {}))
    return Source([block], 0, adjacency.dtype, False, True, network=sparse.csr_array(upper + upper.T), index=names)
