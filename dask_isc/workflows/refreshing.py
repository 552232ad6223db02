"""Choosing the representatives anew, while the clusters keep their ids."""

from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from dask_isc.core.clusters import Clusters
from dask_isc.core.compiled import Mapper
from dask_isc.core.identity import Change, living, match
from dask_isc.core.index import extend_index, thin_index
from dask_isc.core.label import embed, judge
from dask_isc.core.linker import Linker
from dask_isc.core.nearest import nearest
from dask_isc.core.partition import default_fewest_rows, for_all
from dask_isc.core.sums import HOMES
from dask_isc.core.watch import KeptRows, Watch
from dask_isc.features.space import Space
from dask_isc.sources.base import Source
from dask_isc.store.model import Model
from dask_isc.workflows import relinking
from dask_isc.workflows.cutting import cut_graph, embedded_anew, graph_of, within_reach
from dask_isc.workflows.linking import check_memory, summed
from dask_isc.workflows.preparing import require_features
from dask_isc.workflows.relinking import Relinker, Reread
from dask_isc.workflows.representatives import FEWEST_PER_CLUSTER, consolidated, renumbered
from dask_isc.workflows.revising import with_local_moves
from dask_isc.workflows.selecting import rows_to_fill, select_from, wanted_representatives
from dask_isc.workflows.site import Site
from dask_isc.workflows.surveying import take_survey


def refresh(model: Model, source: Source | None, site: Site) -> Model:
    """From `source`, or else from wherever the rows can be read; failing that, only consolidate."""
    require_features(model)
    model = summed(model, site.engine)
    reread = readable(model, source, site)
    if not isinstance(reread, str):
        return reselect(model, reread, site, "on request")
    with site.engine.reducer():
        thinned = consolidated(model)
    count = len(model.linker.index) - len(thinned.linker.index)
    reason = f"{count} representatives were folded into others, and none chosen anew: {reread}. Give the data for that"
    return thinned.logging([Change("consolidated", (), (), reason)])


def readable(model: Model, source: Source | None, site: Site, cluster: int | None = None) -> Reread | str:
    """The model's rows, from `source` if there is one; or why they are not to be had."""
    if not model.sums.tally[HOMES].any():
        return "the model holds no rows"
    if source is not None:
        return relinking.from_data(model, source, site, cluster)
    if model.kept is not None and cluster is None:
        return relinking.from_kept(model)
    return relinking.from_origins(model, site, cluster)


def reselect(model: Model, reread: Reread, site: Site, reason: str | None) -> Model:
    """With no `reason` it goes unlogged: a small model does this as a matter of course while it grows."""
    site, settings, provisional = site.near(reread.source.local), model.settings, model.watch.provisional
    engine, count = site.engine, max(1, len(model.clusters.ids))
    asked = settings if provisional else settings.asking(count)
    check_memory(reread.source, wanted_representatives(asked), engine)
    site.check()
    engine.begin("survey")
    found, _ = take_survey(reread.source, asked, engine)
    if found.n_usable == 0:
        if reason is None:
            return model
        raise ValueError("No row of the data can be used: each has a missing value or a weight of zero.")
    engine.begin("select")
    with engine.reducer() as mapper:
        space, linker, sample = select_from(found, asked, mapper, provisional and found.n_rows >= rows_to_fill(asked))
        linker, clusters = _inherited(model, space, linker, sample)

    engine.begin("link")
    relinker = Relinker(space, linker, 0, linker, model.ledger.epochs.current + 1, clusters.of)
    sums, segments, agreement = relinking.relink(reread, relinker, site)
    if reason is not None and agreement < 0.6:
        raise ValueError(
            f"Only {agreement:.0%} of the rows would keep their cluster, so this is not the model's data in its order "
            "of arrival."
        )
    # Any segment that was not read again has no row in W.
    ledger = renumbered(model, np.zeros(len(model.linker.index), np.int64)).ledger.with_segments(segments)
    watch = Watch.begun(sums, ledger.n_held, provisional, model.watch.changed)
    watch = watch if provisional else replace(watch, held_at_cut=model.watch.held_at_cut)
    waiting = KeptRows.none(space.n_features)
    model = replace(
        model, space=space, linker=linker, sums=sums, clusters=clusters, ledger=ledger, watch=watch, waiting=waiting
    )
    engine.begin("cut")
    with engine.reducer() as mapper:
        model = _cut_afresh(model, sample, mapper) if provisional else embedded_anew(with_local_moves(model))
    return model if reason is None else model.logging([Change("refreshed", (), (), reason)])


def _inherited(model: Model, space: Space, linker: Linker, sample: np.ndarray) -> tuple[Linker, Clusters]:
    """The old clusters, laid over the new representatives.

    A cluster keeps its old ones if it would get too few to stand on, or fewer than the user's edit gave it.
    """
    old, index = model.clusters, linker.index
    links = model.linker.link(space.carry(index.points, model.space))
    links = replace(links, status=np.zeros_like(links.status))
    of, embedding = judge(links, old.of).label, embed(links, old.embedding)
    had, gets = (np.array([np.count_nonzero(each == cluster) for cluster in old.ids]) for each in (old.of, of))
    pinned = np.isin(old.ids, list(old.pinned))
    starved = old.ids[gets < np.where(pinned, had / 2, np.minimum(had / 2, FEWEST_PER_CLUSTER))]
    if len(starved) and not model.watch.provisional:
        staying, replaced = np.isin(old.of, starved), np.isin(of, starved)
        points = model.space.carry(model.linker.index.points[staying], space)
        radius = model.linker.index.radius[staying] * np.float32((space.scale / model.space.scale) ** 2)
        index = extend_index(index, points, radius, points, linker.n_links + 1, model.settings.rng(9))
        kept = np.flatnonzero(np.pad(~replaced, (0, len(points)), constant_values=True))
        index = thin_index(index, kept, nearest(index.points, index.points[kept]).index[:, 0], linker.n_links + 1)
        of, embedding = (
            np.concatenate([of, old.of[staying]])[kept],
            np.concatenate([embedding, old.embedding[staying]])[kept],
        )
    return replace(linker, index=index), living(replace(old, of=of, embedding=embedding))


def _cut_afresh(model: Model, sample: np.ndarray, mapper: Mapper) -> Model:
    """A stream's first cuts rest on few rows, so they are made again. Islands born since then are kept."""
    graph, points, settings = graph_of(model), model.linker.index.points, model.settings
    if settings.n_clusters != "auto" and settings.evolve:
        rows = np.bincount(connected_components(graph.edges, directed=False)[1], graph.rows)
        islands = np.count_nonzero(rows >= default_fewest_rows(graph, settings.n_clusters))
        settings = settings.asking(max(settings.n_clusters, min(int(islands), len(model.clusters.ids))))
    cut = cut_graph(graph, points, within_reach(settings, graph), sample, mapper)
    group, homes = for_all(graph, points, cut.group), model.sums.tally[HOMES]
    clusters, changes = match(
        model.clusters, group, homes, "the stream's first rows were cut again, with more to go by"
    )
    return embedded_anew(replace(model, clusters=clusters), cut.spectrum).logging(changes)
