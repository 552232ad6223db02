"""The main job: prepare, survey, select, link, cut."""

from dataclasses import replace

import numpy as np

from dask_isc.core.clusters import Clusters
from dask_isc.core.select import distinct_rows
from dask_isc.core.survey import Survey
from dask_isc.core.watch import KeptRows, Watch
from dask_isc.features.learning import NO_USABLE_ROW, without_learning
from dask_isc.features.recipe import Recipe
from dask_isc.sources.base import Source
from dask_isc.store.ledger import Ledger
from dask_isc.store.model import Model
from dask_isc.workflows.batches import Arrival
from dask_isc.workflows.cutting import first_cut
from dask_isc.workflows.donors import harmonised
from dask_isc.workflows.linking import Wanted, check_memory, link_source, with_sizes
from dask_isc.workflows.naming import kept_tags
from dask_isc.workflows.networks import fit_network
from dask_isc.workflows.preparing import counted_once, learn_recipe, prepared, staged
from dask_isc.workflows.request import Request
from dask_isc.workflows.site import Site
from dask_isc.workflows.surveying import rows_to_fill, select_from, take_survey, wanted_representatives


def fit(source: Source, request: Request, site: Site) -> Model:
    site, settings = site.near(source.local), request.settings
    if source.n_rows is not None:
        _check_count(source.n_rows, source, request.fewest_rows, request.stream)
    if request.name is not None and source.parts:
        raise ValueError("A name is for one batch, and each of several files is a batch. They go by their paths.")
    if settings.method.graph != "links" and any(block.weight is not None for block in source.blocks):
        raise ValueError(f"sample_weight does not apply to graph={settings.method.graph!r}.")
    site.check()
    if source.network is not None:
        return fit_network(source, request, site)
    recipe = without_learning(request.preparation, settings.metric, source.nature, source.n_features)
    if recipe is not None and (model := _fit_by(recipe, source, request, site, learned=False)):
        return model
    source = with_sizes(source, site.engine)
    _check_count(source.n_rows or 0, source, request.fewest_rows, request.stream)
    recipe = learn_recipe(source, request.preparation, settings, request.stream, site.engine)
    model = _fit_by(recipe, source, request, site, learned=True)
    assert model is not None
    return model


def _fit_by(recipe: Recipe, raw: Source, request: Request, site: Site, learned: bool) -> Model | None:
    """None if the rows turn out to have columns to drop, which a recipe that was not `learned` knows nothing of."""
    engine, settings, source = site.engine, request.settings, prepared(raw, recipe)
    check_memory(source, wanted_representatives(settings), engine)
    digests = any(Arrival(piece, request.name).needs_digest for piece in source.pieces())
    with staged(source, recipe, site, digests) as source:
        if request.reading.batch_key is not None:
            source, recipe = harmonised(source, recipe, request.reading.batch_key, settings, engine)
        source = counted_once(source, recipe, engine)
        engine.begin("survey")
        found, source = take_survey(source, settings, engine)
        _check_count(found.n_rows, source, request.fewest_rows, request.stream)
        if not learned and (found.n_usable == 0 or (raw.nature.kind == "raster" and _has_constant(found))):
            return None
        check_usable(found, request.fewest_rows)
        return _from_survey(found, source, recipe, request, site, digests)


def _has_constant(found: Survey) -> bool:
    return not np.ptp(found.sample.rows, axis=0).all()


def _from_survey(found: Survey, source: Source, recipe: Recipe, request: Request, site: Site, digests: bool) -> Model:
    engine, settings, stream = site.engine, request.settings, request.stream
    young = found.n_rows < rows_to_fill(settings)
    engine.begin("select")
    with engine.reducer() as mapper:
        space, linker, sample = select_from(found, settings, mapper, stream and not young)
    engine.begin("link")
    pieces = [piece for piece in source.pieces() if piece.n_rows]
    inputs = tuple(np.cumsum([0, *(piece.n_rows or 0 for piece in pieces[:-1])]).tolist())
    linked = link_source(source, space, linker, site, Wanted(all_rows=young, digests=digests, inputs=inputs))
    ledger = Ledger(0, found.n_rows, linked.segments, tags=kept_tags(source, 0, site))
    for piece, checks in zip(pieces, linked.digests, strict=True):
        batch = Arrival(piece, request.name).batch(ledger, checks)
        ledger = replace(ledger, n_rows=batch.rows.stop, batches=(*ledger.batches, batch))
    model = Model(
        settings,
        request.reading,
        recipe,
        space,
        linker,
        linked.sums,
        Clusters.none(),
        ledger,
        Watch.begun(linked.sums, found.n_rows, provisional=stream and young),
        waiting=KeptRows.none(source.n_features),
        kept=None if linked.rows is None else KeptRows(np.arange(found.n_rows), linked.rows),
        lazy=source.lazy,
    )
    engine.begin("cut")
    with engine.reducer() as mapper:
        return first_cut(model, sample, stream, mapper)


def _check_count(n_rows: int, source: Source, n_clusters: int, stream: bool) -> None:
    if n_rows < (fewest := 1 if stream else 2):
        raise ValueError(
            f"Found array with {n_rows} sample(s) (shape=({n_rows}, {source.n_features})) while a minimum of "
            f"{fewest} is required: there are too few rows to cluster."
        )
    if n_rows < n_clusters:
        raise ValueError(f"n_clusters={n_clusters} is more than the {n_rows} rows (n_samples={n_rows}) of the input.")


def check_usable(found: Survey, n_clusters: int) -> None:
    if found.n_usable == 0:
        raise ValueError(NO_USABLE_ROW)
    if len(distinct_rows(found.sample.rows[: 4 * n_clusters])[0]) >= n_clusters:
        return
    distinct = len(distinct_rows(np.concatenate([found.sample.rows, found.suspects.rows]))[0])
    if distinct < n_clusters:
        usable = "" if found.n_usable == found.n_rows else " that have a weight and no missing value"
        sampled = "" if len(found.sample) == found.n_usable else f" among the {len(found.sample):,} sampled"
        raise ValueError(f"n_clusters={n_clusters} is more than the {distinct} distinct rows{usable}{sampled}.")
