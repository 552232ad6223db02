"""From W to clusters, as the user's settings ask."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from dask_isc.core import partition, textbook
from dask_isc.core.clusters import Clusters
from dask_isc.core.compiled import Mapper
from dask_isc.core.graph import Graph
from dask_isc.core.identity import Change
from dask_isc.core.partition import Cut
from dask_isc.core.settings import Settings
from dask_isc.core.sharpen import sharpened
from dask_isc.core.spectrum import Spectrum, lowest_eigenpairs
from dask_isc.core.sums import HOMES
from dask_isc.core.terrain import terrain_of
from dask_isc.core.valley import LEVEL, valley_p_value
from dask_isc.store.model import Model

FIRST_FIT = "found by the first fit"


def graph_of(model: Model, among: np.ndarray | None = None) -> Graph:
    """With `among`, of those representatives alone, which its nodes then count."""
    linker, method, chosen = model.linker, model.settings.method, slice(None) if among is None else among
    if method.graph != "links":
        points, homes = linker.index.points[chosen], model.sums.tally[HOMES][chosen]
        return textbook.similarity_graph(points, homes, method, model.space.scale)
    weights = linker.graph(model.sums.upper)
    return sharpened(weights if among is None else weights[among][:, among], model.recipe.has_categories)


def cut_graph(graph: Graph, points: np.ndarray, settings: Settings, sample: np.ndarray | None, mapper: Mapper) -> Cut:
    """`sample` (of the rows, as points) is needed only to tell one blob from several. A network has none."""
    count, fewest, rng = settings.n_clusters, settings.min_cluster_size, settings.rng(2)
    # The links of n rows add up to n only to within their rounding.
    fewest_rows = None if fewest is None else fewest * (1 - 1e-3)
    terrain = terrain_of(graph, points, mapper)

    def has_valley() -> bool:
        assert sample is not None
        return valley_p_value(sample, settings.rng(3)) < LEVEL

    if count == "auto" and sample is None:
        count = partition.count_communities(graph, terrain, fewest_rows, rng, mapper)
    elif count == "auto":
        count = partition.count_clusters(graph, terrain, has_valley, fewest_rows, rng, mapper)
    elif count > len(graph):
        raise ValueError(f"{count} clusters are more than the {len(graph):,} representatives that would make them up.")
    if settings.method.final == "merge" or count == 1:
        cut = partition.cut_into(graph, terrain, count, fewest_rows, rng, mapper)
    else:
        spectrum = lowest_eigenpairs(graph.edges, min(len(graph), count + 2), rng)
        cut = Cut(textbook.final_step(graph, count, settings.method, rng), spectrum)
    if fewest_rows is not None and np.bincount(cut.group, graph.rows).min() < fewest_rows:
        raise ValueError(
            f"The {graph.rows.sum():,.0f} rows do not divide into {cut.group.max() + 1} cluster(s) of "
            f"min_cluster_size={fewest}. Lower one of the two."
        )
    return cut


def within_reach(settings: Settings, graph: Graph) -> Settings:
    """What can be asked of a stream's first few rows."""
    count, fewest = settings.n_clusters, settings.min_cluster_size
    if count != "auto":
        count = min(count, len(graph))
    if fewest is not None and graph.rows.sum() < 4 * fewest * (1 if count == "auto" else count):
        fewest = None
    return replace(settings, n_clusters=count, min_cluster_size=fewest)


def first_cut(model: Model, sample: np.ndarray | None, stream: bool, mapper: Mapper) -> Model:
    """For a model that has no clusters yet."""
    graph, settings = graph_of(model), model.settings
    cut = cut_graph(
        graph, model.linker.index.points, within_reach(settings, graph) if stream else settings, sample, mapper
    )
    return begun_with(model, graph, cut)


def begun_with(model: Model, graph: Graph, cut: Cut) -> Model:
    """The model with these as its first clusters, numbered from 0, largest first."""
    count, asked, points = int(cut.group.max()) + 1, model.settings.n_clusters, model.linker.index.points
    width = max(2, count if asked == "auto" else asked)
    of = partition.for_all(graph, points, partition.by_size(cut.group, graph.rows)).astype(np.int32)
    embedding = partition.for_all(graph, points, partition.coordinates(graph, cut.spectrum, width))
    history = tuple(Change("born", (each,), (), FIRST_FIT) for each in range(count))
    return replace(model, clusters=Clusters(of, embedding, cut.spectrum.values, next_id=count), history=history)


def embedded_anew(model: Model, spectrum: Spectrum | None = None) -> Model:
    """The embedding of today's graph, as wide as before, and turned to lie as the old one did."""
    graph, old = graph_of(model), model.clusters.embedding
    if spectrum is None or len(spectrum.values) < min(len(graph), old.shape[1] + 1):
        count = min(len(graph), max(old.shape[1] + 1, len(model.clusters.ids) + 1))
        spectrum = lowest_eigenpairs(graph.edges, count, model.settings.rng(4))
    new, weight = partition.coordinates(graph, spectrum, old.shape[1]), np.sqrt(graph.rows)[:, None]
    new = new @ linalg.orthogonal_procrustes(new * weight, old[graph.nodes] * weight)[0].astype(np.float32)
    embedding = partition.for_all(graph, model.linker.index.points, new)
    return replace(model, clusters=replace(model.clusters, embedding=embedding, eigenvalues=spectrum.values))
