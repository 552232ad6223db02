"""Revising the standing cut. A fresh cut of much the same graph would move many rows, for no good reason."""

from dataclasses import replace

import numpy as np

from dask_isc.core import evidence
from dask_isc.core.births import FEWEST_ROWS, overdrawn
from dask_isc.core.compiled import Mapper
from dask_isc.core.evidence import Evidence
from dask_isc.core.graph import Graph, normalised_cut
from dask_isc.core.identity import match
from dask_isc.core.partition import for_all
from dask_isc.core.refine import refine
from dask_isc.core.sums import DRAWN, DRAWN_PER_ROW, HOMES
from dask_isc.store.model import Model
from dask_isc.workflows.cutting import cut_graph, embedded_anew, graph_of

# A cut that was made on fewer rows than this is noisy enough to be questioned as they double.
_FEW_ROWS = 50_000
_CLEARLY_BETTER = 0.85


def revise(model: Model, mapper: Mapper) -> Model:
    """Move single representatives, then merge and split where the evidence is clear. W must be summed."""
    model = replace(model, watch=replace(model.watch, changed_at_revision=model.watch.changed))
    if not model.sums.upper.nnz:
        return model
    model = with_local_moves(model)
    if not model.settings.evolve:
        return model
    logged = len(model.history)
    model = _with_second_opinion(_with_splits(_with_merges(model)), mapper)
    return embedded_anew(model) if len(model.history) > logged else model


def with_local_moves(model: Model, graph: Graph | None = None) -> Model:
    if model.settings.method.final != "merge":  # the moves lower the normalised cut, which other steps do not seek
        return model
    graph, clusters = graph_of(model) if graph is None else graph, model.clusters
    of = clusters.of.copy()
    moved = clusters.ids[refine(graph, clusters.columns[graph.nodes], _fewest_rows(model))]
    free = ~np.isin(moved, list(clusters.pinned)) & ~np.isin(of[graph.nodes], list(clusters.pinned))
    of[graph.nodes[free]] = moved[free]
    return replace(model, clusters=replace(clusters, of=of))


def regrouped(model: Model, group: np.ndarray, reason: str, ending: int | None = None) -> Model:
    """The model with the partition `group`. The clusters that it changes count as settled from now on."""
    clusters, changes = match(model.clusters, group, model.sums.tally[HOMES], reason, ending)
    reshaped = np.isin(clusters.of, [cluster for change in changes for cluster in change.ids])
    settled = evidence.resettled(model.watch.settled, model.sums.upper, reshaped)
    return replace(model, clusters=clusters, watch=replace(model.watch, settled=settled)).logging(changes)


def _fewest_rows(model: Model) -> float:
    return model.settings.min_cluster_size or FEWEST_ROWS


def _with_merges(model: Model) -> Model:
    graph, rng = model.linker.graph(model.sums.upper), model.settings.rng(10)
    while True:
        clusters, settled = model.clusters, model.linker.graph(model.watch.settled)
        free = ~np.isin(clusters.ids, list(clusters.pinned))
        found: Evidence | None = evidence.find_merge(graph, settled, clusters.columns, free, _fewest_rows(model), rng)
        if found is None:
            return model
        model = regrouped(model, *found)


def _with_splits(model: Model) -> Model:
    """Only a cluster whose rows lie otherwise than at the last look is examined, so a steady stream pays nothing."""
    drawn, looked = model.sums.tally[DRAWN], model.watch.drawn_at_look.copy()
    pending = []
    for cluster in set(model.clusters.ids.tolist()) - model.clusters.pinned:
        own = model.clusters.of == cluster
        now, then = drawn[own], looked[own]
        if max(now[overdrawn(now, then)].sum(), then[overdrawn(then, now)].sum()) > DRAWN_PER_ROW * FEWEST_ROWS / 4:
            pending.append(cluster)
            looked[own] = now
    model = replace(model, watch=replace(model.watch, drawn_at_look=looked))
    if not pending:
        return model
    graph, settled = model.linker.graph(model.sums.upper), model.linker.graph(model.watch.settled)
    pending.sort()
    while pending:
        cluster = pending.pop()
        found = evidence.find_split(
            graph, settled, model.clusters.of, cluster, _fewest_rows(model), model.settings.rng(11)
        )
        if found is not None:
            model = regrouped(model, *found)
            pending += model.history[-1].ids
    return model


def _with_second_opinion(model: Model, mapper: Mapper) -> Model:
    """Trade a cut that rested on few rows for a clearly better one. Clusters that the user named or shaped stay."""
    clusters, then, held = model.clusters, model.watch.held_at_cut, model.ledger.n_held
    if then is None or then > _FEW_ROWS or held <= 2 * then:
        return model
    model = replace(model, watch=replace(model.watch, held_at_cut=held))
    free = np.flatnonzero(~np.isin(clusters.of, [*clusters.pinned, *clusters.names]))
    graph, points = graph_of(model, free), model.linker.index.points[free]
    ids, standing = np.unique(clusters.of[free][graph.nodes], return_inverse=True)
    if len(ids) < 2:
        return model
    fresh = cut_graph(
        graph, points, replace(model.settings.asking(len(ids)), min_cluster_size=None), points, mapper
    ).group
    too_small = np.bincount(fresh, graph.rows).min() < (model.settings.min_cluster_size or 0)
    if too_small or normalised_cut(graph, fresh) >= _CLEARLY_BETTER * normalised_cut(graph, standing):
        return model
    group = clusters.of.astype(np.int64)
    group[free] = clusters.next_id + for_all(graph, points, fresh)
    model = regrouped(model, group, f"{held:,} rows show a clearly better cut than {then:,} did")
    return replace(model, watch=replace(model.watch, settled=model.sums.upper))
