"""The main job: survey, select, link, cut."""

import numpy as np

from dask_isc.core.select import distinct_rows
from dask_isc.core.settings import Settings
from dask_isc.core.survey import Survey
from dask_isc.core.valley import valley_p_value
from dask_isc.engine.runner import Engine
from dask_isc.sources.base import Source
from dask_isc.store.ledger import Ledger
from dask_isc.store.model import Model
from dask_isc.store.parts import Folder
from dask_isc.workflows.cutting import cut_graph, first_clusters, graph_of
from dask_isc.workflows.linking import check_memory, link_source
from dask_isc.workflows.surveying import select_from, take_survey, wanted_representatives

_VALLEY_LEVEL = 0.01


def fit(source: Source, settings: Settings, engine: Engine, folder: Folder | None) -> Model:
    """The rows' links go to `folder`, or stay in memory for None."""
    engine = engine.near(source.local)
    if source.n_rows is not None:
        _check_count(source.n_rows, "sample(s)", source, settings)
    check_memory(source, wanted_representatives(settings), engine)
    if folder is not None:
        engine.check_shared(folder.url, "Keep the model, or `work_dir`, on storage that all workers share.")

    engine.begin("survey")
    found, source = take_survey(source, settings, engine)
    _check_survey(found, source, settings)
    engine.begin("select")
    with engine.reducer() as mapper:
        space, linker, sample = select_from(found, settings, mapper)
    engine.begin("link")
    linked = link_source(source, space, linker, engine, folder)
    engine.begin("cut")
    with engine.reducer() as mapper:
        graph, points = graph_of(linked.weights, linker), linker.index.points
        cut = cut_graph(graph, points, settings, lambda: valley_p_value(sample, settings.rng(3)) < _VALLEY_LEVEL, mapper)
        clusters = first_clusters(graph, points, cut)
    return Model(settings, space, linker, linked.weights, clusters, Ledger(found.n_rows, linked.segments), source.lazy)


def _check_count(count: int, what: str, source: Source, settings: Settings) -> None:
    if count < 2:
        raise ValueError(
            f"Found array with {count} {what} (shape=({source.n_rows}, {source.n_features})) while a minimum of 2 "
            "rows is required."
        )
    if settings.n_clusters != "auto" and count < settings.n_clusters:
        raise ValueError(f"n_clusters={settings.n_clusters} is more than the {count} {what} (rows) of the input.")


def _check_survey(found: Survey, source: Source, settings: Settings) -> None:
    _check_count(found.n_rows, "sample(s)", source, settings)
    if len(empty := np.flatnonzero(found.missing_by_column == found.n_rows)):
        listed = ", ".join(map(str, empty[:10])) + (", ..." if len(empty) > 10 else "")
        raise ValueError(f"Every row has a missing value, because column(s) {listed} hold only NaN. Drop them.")
    if found.n_usable == 0:
        raise ValueError("No row can be used: each has a missing value (NaN), no direction, or a weight of zero.")
    if found.n_usable < found.n_rows and settings.n_clusters != 1:
        _check_count(found.n_usable, "sample(s) with no missing value and a weight above zero", source, settings)
    if settings.n_clusters != "auto":
        rows = np.concatenate([found.sample.rows, found.suspects.rows])
        if len(distinct_rows(rows[: 4 * settings.n_clusters])[0]) < settings.n_clusters:
            distinct = len(distinct_rows(rows)[0])
            where = "" if len(found.sample) == found.n_usable else f" among the {len(found.sample):,} sampled"
            if distinct < settings.n_clusters:
                raise ValueError(f"n_clusters={settings.n_clusters} is more than the {distinct} distinct rows{where}.")
