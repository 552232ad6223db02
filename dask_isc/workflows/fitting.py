"""The main job: survey, select, link, cut."""

import numpy as np

from dask_isc.core.graph import sharpened
from dask_isc.core.identity import Change
from dask_isc.core.select import distinct_rows
from dask_isc.core.settings import Settings
from dask_isc.core.survey import Survey
from dask_isc.core.watch import KeptRows, Watch
from dask_isc.sources.base import Source
from dask_isc.store.ledger import Ledger
from dask_isc.store.model import Model
from dask_isc.workflows.batches import Arrival
from dask_isc.workflows.cutting import cut_graph, first_clusters, within_reach
from dask_isc.workflows.linking import Wanted, check_memory, link_source
from dask_isc.workflows.site import Site
from dask_isc.workflows.surveying import rows_to_fill, select_from, take_survey, wanted_representatives


def fit(source: Source, settings: Settings, site: Site, name: str | None = None, stream: bool = False) -> Model:
    """The first batch of a `stream` may have too few rows for what the `settings` ask."""
    site = site.near(source.local)
    engine, least = site.engine, 1 if stream or settings.n_clusters == "auto" else settings.n_clusters
    if source.n_rows is not None:
        _check_count(source.n_rows, source, least, stream)
    check_memory(source, wanted_representatives(settings), engine)
    site.check()

    engine.begin("survey")
    found, source = take_survey(source, settings, engine)
    _check_count(found.n_rows, source, least, stream)
    check_usable(found, least)
    young = found.n_rows < rows_to_fill(settings)
    engine.begin("select")
    with engine.reducer() as mapper:
        space, linker, sample = select_from(found, settings, mapper, stream and not young)
    engine.begin("link")
    arrival = Arrival(source, name)
    linked = link_source(source, space, linker, site, Wanted(all_rows=young, digests=arrival.needs_digest))
    engine.begin("cut")
    with engine.reducer() as mapper:
        graph, points = sharpened(linker.graph(linked.sums.upper)), linker.index.points
        cut = cut_graph(graph, points, within_reach(settings, graph) if stream else settings, sample, mapper)
        clusters = first_clusters(graph, points, cut, settings)

    return Model(
        settings,
        space,
        linker,
        linked.sums,
        clusters,
        Ledger(found.n_rows, found.n_rows, linked.segments, (arrival.batch(Ledger(), linked.digests),)),
        Watch.begun(linked.sums, found.n_rows, provisional=stream and young),
        waiting=KeptRows.none(source.n_features),
        kept=None if linked.rows is None else KeptRows(np.arange(found.n_rows), linked.rows),
        lazy=source.lazy,
        history=tuple(Change("born", (int(cluster),), (), "found by the first fit") for cluster in clusters.ids),
    )


def _check_count(n_rows: int, source: Source, n_clusters: int, stream: bool) -> None:
    if n_rows < (fewest := 1 if stream else 2):
        raise ValueError(
            f"Found array with {n_rows} sample(s) (shape=({n_rows}, {source.n_features})) while a minimum of "
            f"{fewest} is required: there are too few rows to cluster."
        )
    if n_rows < n_clusters:
        raise ValueError(f"n_clusters={n_clusters} is more than the {n_rows} rows (n_samples={n_rows}) of the input.")


def check_usable(found: Survey, n_clusters: int) -> None:
    if len(empty := np.flatnonzero(found.missing_by_column == found.n_rows)):
        listed = ", ".join(map(str, empty[:10])) + (", ..." if len(empty) > 10 else "")
        raise ValueError(f"Every row has a missing value, because column(s) {listed} hold only NaN. Drop them.")
    if found.n_usable == 0:
        raise ValueError("No row can be used: each has a missing value (NaN), no direction, or a weight of zero.")
    if len(distinct_rows(found.sample.rows[: 4 * n_clusters])[0]) >= n_clusters:
        return
    distinct = len(distinct_rows(np.concatenate([found.sample.rows, found.suspects.rows]))[0])
    if distinct < n_clusters:
        usable = "" if found.n_usable == found.n_rows else " that have a weight and no missing value"
        sampled = "" if len(found.sample) == found.n_usable else f" among the {len(found.sample):,} sampled"
        raise ValueError(f"n_clusters={n_clusters} is more than the {distinct} distinct rows{usable}{sampled}.")
