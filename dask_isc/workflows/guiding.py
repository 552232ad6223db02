"""Side information: it shapes the clusters once, and binds its own rows for as long as they are held."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dask_isc.core import spreading
from dask_isc.core.constraints import Known, assign
from dask_isc.core.graph import Graph
from dask_isc.core.identity import Change
from dask_isc.core.label import link_matrix
from dask_isc.core.partition import Cut, for_all
from dask_isc.core.spectrum import lowest_eigenpairs
from dask_isc.core.status import Status
from dask_isc.engine.runner import Engine
from dask_isc.features.preparation import listed
from dask_isc.store.model import Model
from dask_isc.workflows.cutting import begun_with, cut_graph, graph_of
from dask_isc.workflows.linking import summed
from dask_isc.workflows.revising import regrouped, with_local_moves
from dask_isc.workflows.rewriting import links_of

_MOST_EXTRA_CLUSTERS = 20


class _Present(NamedTuple):
    """What is `known` of rows that are held and have values, and their links `z`, in the order of `known.rows`."""

    known: Known
    z: sparse.csr_array

    def places(self, numbers: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.known.rows, numbers)


def _present(model: Model, engine: Engine) -> _Present:
    numbers, links = links_of(model, model.known.rows, engine)
    known = model.known.among(numbers[np.isin(links.status, (Status.MEMBER, Status.NOVEL))])
    links = links.take(np.searchsorted(numbers, known.rows))
    return _Present(known, link_matrix(links, links.strengths, len(model.linker.index)))


def _assigned(model: Model, present: _Present) -> tuple[np.ndarray, np.ndarray]:
    if not present.known or not len(model.clusters.ids):
        return np.empty((0, 2), np.int64), present.known.cannot[:0]
    z, clusters = present.z, model.clusters
    shares = sparse.csr_array((z.data, clusters.columns[z.indices], z.indptr), (z.shape[0], len(clusters.ids)))
    ids, broken = assign(present.known, shares, clusters.ids)
    return np.c_[present.known.rows, ids], broken


def bound_rows(model: Model, engine: Engine) -> np.ndarray:
    """Pairs of a row number, ascending, and the cluster that it must have."""
    return _assigned(model, _present(model, engine))[0] if model.known else np.empty((0, 2), np.int64)


def honouring(model: Model, engine: Engine) -> Model:
    """The model, unless its clusters cannot keep every cannot-link."""
    if len(model.known.cannot) and len(broken := _assigned(model, _present(model, engine))[1]):
        raise ValueError(
            f"No way was found to keep every cannot-link with {len(model.clusters.ids)} cluster(s). These pairs of "
            f"rows would share one: {listed(map(tuple, broken.tolist()))}."
        )
    return model


def guide(model: Model, told: Known, engine: Engine, first: bool) -> Model:
    """After the `first` cut, that is made again. Later, the standing one is adjusted, and its ids are kept."""
    known = model.known.joined(told)
    known.check()
    if not first and all(map(np.array_equal, vars(known).values(), vars(model.known).values())):
        return model
    watch = replace(model.watch, provisional=False, held_at_cut=None)
    model = replace(summed(model, engine), known=known, watch=watch)
    present, graph = _present(model, engine), graph_of(model)
    with engine.reducer():
        if len(present.known.must) or len(present.known.cannot):
            model = _with_pairs(model, graph, present, engine, first)
        if len(told.labelled) and len(present.known.labelled):
            model = _with_labels(model, graph, present, first)
    return honouring(model, engine)


def _with_pairs(model: Model, graph: Graph, present: _Present, engine: Engine, first: bool) -> Model:
    pairs = map(present.places, (present.known.must, present.known.cannot))
    biased, points = (
        replace(graph, bias=spreading.pair_bias(graph, present.z[:, graph.nodes], *pairs)),
        model.linker.index.points,
    )
    if not first:
        return with_local_moves(model, biased.biased())
    # An automatic count rises until the cannot-links have room.
    fewest, room = len(model.clusters.ids), _MOST_EXTRA_CLUSTERS * (model.settings.n_clusters == "auto")
    for count in range(fewest, min(fewest + room, len(graph)) + 1):
        with engine.reducer() as mapper:
            model = begun_with(model, graph, cut_graph(biased, points, model.settings.asking(count), points, mapper))
        if not room or not len(_assigned(model, present)[1]):
            break
    return model


def _with_labels(model: Model, graph: Graph, present: _Present, first: bool) -> Model:
    rows, label = present.known.labelled.T
    standing, points = model.clusters.columns[graph.nodes], model.linker.index.points
    if len(np.unique(label)) > len(graph):
        raise ValueError(f"{len(np.unique(label)):,} labels are more than the {len(graph):,} representatives.")
    found = spreading.spread_labels(graph, present.z[present.places(rows)][:, graph.nodes], label, standing)
    group = np.unique(np.where(found >= 0, len(model.clusters.ids) + found, standing), return_inverse=True)[1]
    if first:
        count = min(len(graph), max(len(model.clusters.eigenvalues), group.max() + 2))
        model = begun_with(model, graph, Cut(group, lowest_eigenpairs(graph.edges, count, model.settings.rng(4))))
    else:
        model = regrouped(model, for_all(graph, points, group), "known labels say so")

    ids, clusters = np.full(len(model.known.names), -1), model.clusters
    ids[found[found >= 0]] = clusters.of[graph.nodes][found >= 0]
    names = {cluster: name for cluster, name in zip(ids.tolist(), model.known.names, strict=True) if cluster >= 0}
    # A name that the user has since given to a label's own cluster stays.
    renamed = {cluster for cluster, was in zip(ids.tolist(), model.known.ids, strict=True) if cluster == was}
    fresh = {cluster: name for cluster, name in names.items() if cluster not in renamed}
    others = {cluster: name for cluster, name in clusters.names.items() if name not in fresh.values()}
    clusters = replace(clusters, names={**others, **fresh}, pinned=clusters.pinned | set(names))
    model = replace(model, clusters=clusters, known=replace(model.known, ids=tuple(ids.tolist())))
    return model.logging(Change("named", (cluster,), (), name) for cluster, name in fresh.items())
