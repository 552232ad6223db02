"""The user's edits to the clusters, which upkeep then leaves as they are."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dask_isc.core.identity import Change
from dask_isc.core.limits import MOST_CLUSTERS
from dask_isc.core.merge import merge_pieces
from dask_isc.core.partition import for_all
from dask_isc.core.settings import whole
from dask_isc.core.sums import HOMES
from dask_isc.core.terrain import terrain_of
from dask_isc.sources.base import Source
from dask_isc.store.model import Model
from dask_isc.workflows import relinking
from dask_isc.workflows.cutting import cut_graph, embedded_anew, graph_of
from dask_isc.workflows.fitting import check_usable
from dask_isc.workflows.guiding import honouring
from dask_isc.workflows.linking import summed
from dask_isc.workflows.relinking import Relinker
from dask_isc.workflows.representatives import extended, retired
from dask_isc.workflows.revising import regrouped
from dask_isc.workflows.selecting import select_from
from dask_isc.workflows.site import Site
from dask_isc.workflows.surveying import take_survey

_BY_USER = "on request"


def find_cluster(model: Model, cluster: Any) -> int:
    """The id of a living cluster, given that or its name."""
    clusters = model.clusters
    named = [each for each, name in clusters.names.items() if name == cluster]
    if len(named) > 1:
        raise ValueError(f"Clusters {', '.join(map(str, named))} are all named {cluster!r}. Give the id.")
    number = int(cluster) if isinstance(cluster, str) and cluster.isdecimal() else cluster
    if named or (isinstance(number, int | np.integer) and number in clusters.ids):
        return int(named[0] if named else number)
    ended = [change for change in model.history if number in change.parents and number not in change.ids]
    fate = f" any more ({ended[-1]})" if ended else ""
    raise ValueError(f"There is no cluster {cluster!r}{fate}. The ids are {', '.join(map(str, clusters.ids))}.")


def recut(model: Model, count: int, site: Site) -> Model:
    """Cut the whole graph again. This overrides earlier splits and merges, and ids and names follow the rows."""
    count, model = whole("n_clusters", count, 1, MOST_CLUSTERS), summed(model, site.engine)
    graph, points = graph_of(model), model.linker.index.points
    with site.engine.reducer() as mapper:
        cut = cut_graph(graph, points, model.settings.asking(count), points, mapper)
        model = regrouped(model, for_all(graph, points, cut.group), f"recut to {count} clusters")
        model = embedded_anew(model, cut.spectrum)
    watch = replace(model.watch, settled=model.sums.upper, held_at_cut=None, provisional=False)
    return honouring(replace(model, watch=watch, clusters=replace(model.clusters, pinned=frozenset())), site.engine)


def merge(model: Model, clusters: Iterable[Any], site: Site) -> Model:
    """The largest keeps its id."""
    ids = sorted({find_cluster(model, cluster) for cluster in clusters})
    if len(ids) < 2:
        raise ValueError(f"A merge needs two or more different clusters, not {ids}.")
    of = model.clusters.of
    model = _pinned(regrouped(summed(model, site.engine), np.where(np.isin(of, ids), ids[0], of), _BY_USER))
    return honouring(model, site.engine)


def split(model: Model, cluster: Any, count: int, source: Source | None, site: Site) -> Model:
    """The cluster ends, and `count` new ones take its rows. With the data, it first gets representatives of its own."""
    parent, count = find_cluster(model, cluster), whole("n_clusters", count, 2, MOST_CLUSTERS)
    model = summed(model, site.engine)
    if source is not None:
        model = _magnified(model, parent, count, source, site)
    members = np.flatnonzero(model.clusters.of == parent)
    graph = graph_of(model, members)
    points = model.linker.index.points[members]
    with site.engine.reducer() as mapper:
        cut = cut_graph(graph, points, model.settings.asking(count), points, mapper)
        group = model.clusters.of.astype(np.int64)
        group[members] = model.clusters.next_id + for_all(graph, points, cut.group)
        return _pinned(embedded_anew(regrouped(model, group, _BY_USER, ending=parent)))


def _magnified(model: Model, cluster: int, count: int, source: Source, site: Site) -> Model:
    """Trade the cluster's representatives for as many as a model of it alone would have, and link its rows to those."""
    site = site.near(source.local)
    reread, settings = relinking.from_data(model, source, site, cluster), model.settings.asking(count)
    site.check()
    site.engine.begin("survey")
    found, _ = take_survey(reread.source, settings, site.engine)
    check_usable(found, count)
    with site.engine.reducer() as mapper:
        space, searcher, sample = select_from(found, settings, mapper)
        points, sample = (space.carry(each, model.space) for each in (searcher.index.points, sample))
        if np.mean(model.clusters.of[model.linker.link(points).targets[:, 0]] == cluster) < 0.8:
            raise ValueError(f"The data does not hold the rows of cluster {cluster} in their order of arrival.")
        size, radius = (
            len(model.linker.index),
            searcher.index.radius * np.float32((model.space.scale / space.scale) ** 2),
        )
        old = model.clusters.of == cluster
        # A row that was at home in the cluster must still be, though the new representatives lie closer together.
        radius = np.maximum(radius, np.median(model.linker.index.radius[old]))
        model = extended(model, points, radius, sample)
    of = np.where(model.clusters.of < 0, cluster, model.clusters.of).astype(np.int32)
    model = replace(model, clusters=replace(model.clusters, of=of))

    site.engine.begin("link")
    searcher = replace(searcher, n_links=model.linker.n_links)
    sums, segments, _ = relinking.relink(
        reread, Relinker(space, searcher, size, model.linker, model.ledger.epochs.current, of), site
    )
    model = replace(model, sums=model.sums + sums, ledger=model.ledger.with_segments(segments))
    with site.engine.reducer():
        return retired(model, np.pad(old, (0, len(points))))


def _pinned(model: Model) -> Model:
    clusters = replace(model.clusters, pinned=model.clusters.pinned | set(model.history[-1].ids))
    return replace(model, clusters=clusters, watch=replace(model.watch, provisional=False))


def rename(model: Model, names: Mapping[Any, str | None]) -> Model:
    """None or an empty name takes a cluster's name away."""
    given = {find_cluster(model, cluster): name for cluster, name in names.items()}
    if odd := [name for name in given.values() if not isinstance(name, str | None)]:
        raise ValueError(f"A cluster's name must be text, not {odd[0]!r}.")
    kept = {cluster: str(name) for cluster, name in {**model.clusters.names, **given}.items() if name}
    changes = [Change("named", (cluster,), (), name or "(no name)") for cluster, name in given.items()]
    watch = replace(model.watch, provisional=False)
    return replace(model, clusters=replace(model.clusters, names=kept), watch=watch).logging(changes)


def linkage(model: Model, site: Site) -> np.ndarray:
    """The merges above today's clusters in SciPy's form. Leaf i is the cluster `ids[i]`."""
    model = summed(model, site.engine)
    graph, clusters = graph_of(model), model.clusters
    if len(clusters.ids) < 2 or np.bincount(clusters.columns, model.sums.tally[HOMES]).min() == 0:
        raise ValueError("A linkage needs two or more clusters, each with rows.")
    merges = merge_pieces(graph, terrain_of(graph, model.linker.index.points), clusters.columns[graph.nodes], 1, 0.0)
    # Firm attachment is short distance. Clusters with no edge between them are joined above all others.
    heights = np.maximum.accumulate(np.log1p(1 / (merges.scores + 1e-6)))
    node, leaves, rows = list(range(len(clusters.ids))), [1] * len(clusters.ids), []
    for step, ((kept, lost), height) in enumerate(zip(merges.pairs, heights, strict=True)):
        leaves[kept] += leaves[lost]
        rows.append([*sorted((node[kept], node[lost])), height, leaves[kept]])
        node[kept] = len(clusters.ids) + step
    return np.array(rows, np.float64)
