"""From W to clusters, as the user's settings ask."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from dask_isc.core import partition
from dask_isc.core.clusters import Clusters
from dask_isc.core.compiled import Mapper
from dask_isc.core.graph import Graph, sharpened, symmetric
from dask_isc.core.linker import Linker
from dask_isc.core.partition import Cut
from dask_isc.core.settings import Settings
from dask_isc.engine.runner import Engine
from dask_isc.store.model import Model


def graph_of(weights: sparse.csr_array, linker: Linker) -> Graph:
    """Weights above 1 count as repeated rows. Smaller ones, such as shares of a whole, are only relative."""
    return sharpened(symmetric(weights) * max(1.0, linker.weight_unit))


def cut_graph(graph: Graph, points: np.ndarray, settings: Settings, has_valley: Callable[[], bool], mapper: Mapper) -> Cut:
    count, fewest, rng = settings.n_clusters, settings.min_cluster_size, settings.rng(2)
    # The links of n rows add up to n only to within their rounding.
    fewest_rows = None if fewest is None else fewest * (1 - 1e-3)
    if count == "auto":
        cut = partition.cut_automatically(graph, points, has_valley, fewest_rows, rng, mapper)
    elif count > len(graph):
        raise ValueError(f"n_clusters={count} is more than the model's {len(graph):,} representatives.")
    else:
        cut = partition.cut_into(graph, points, count, fewest_rows, rng, mapper)
    if fewest_rows is not None and np.bincount(cut.group, graph.rows).min() < fewest_rows:
        raise ValueError(
            f"The {graph.rows.sum():,.0f} rows do not divide into {cut.group.max() + 1} cluster(s) of "
            f"min_cluster_size={fewest}. Lower one of the two."
        )
    return cut


def first_clusters(graph: Graph, points: np.ndarray, cut: Cut) -> Clusters:
    """Clusters numbered from 0, largest first."""
    count = int(cut.group.max()) + 1
    of = partition.for_all(graph, points, partition.by_size(cut.group, graph.rows)).astype(np.int32)
    embedding = partition.for_all(graph, points, partition.coordinates(graph, cut.spectrum, max(count, 2)))
    return Clusters(of, embedding, cut.spectrum.values, next_id=count)


def recut(model: Model, count: int, engine: Engine) -> Model:
    graph, points = graph_of(model.weights, model.linker), model.linker.index.points
    with engine.reducer() as mapper:
        cut = cut_graph(graph, points, replace(model.settings, n_clusters=count), lambda: True, mapper)
    return replace(model, clusters=first_clusters(graph, points, cut))
