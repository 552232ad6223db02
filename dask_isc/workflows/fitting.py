"""The main job: prepare, survey, select, link, cut."""

from dataclasses import replace

import numpy as np

from dask_isc.core.clusters import Clusters
from dask_isc.core.select import distinct_rows
from dask_isc.core.sums import Sums
from dask_isc.core.survey import Survey
from dask_isc.core.watch import KeptRows, Watch
from dask_isc.features.learning import NO_USABLE_ROW, without_learning
from dask_isc.features.recipe import Recipe
from dask_isc.sources.base import Source
from dask_isc.store.checkpoints import Draft
from dask_isc.store.ledger import Ledger
from dask_isc.store.model import Model
from dask_isc.workflows.batches import Arrival
from dask_isc.workflows.cutting import first_cut
from dask_isc.workflows.donors import harmonised, with_donors_mapped
from dask_isc.workflows.linking import Wanted, check_memory, link_source, with_sizes
from dask_isc.workflows.naming import kept_tags
from dask_isc.workflows.networks import fit_network
from dask_isc.workflows.preparing import counted_once, learn_recipe, prepared, staged
from dask_isc.workflows.request import Request
from dask_isc.workflows.selecting import rows_to_fill, select_from, wanted_representatives
from dask_isc.workflows.site import Site
from dask_isc.workflows.surveying import take_survey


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
    draft = _resumed(source, request, site) or _drafted(source, request, site)
    site.engine.begin("cut")
    with site.engine.reducer() as mapper:
        return first_cut(draft.model, draft.sample, request.stream, mapper)


def _resumed(raw: Source, request: Request, site: Site) -> Draft | None:
    if site.checkpoints is None or not site.checkpoints.exist():
        return None
    site.engine.begin("resume")
    if (draft := site.checkpoints.draft("link")) or not (draft := site.checkpoints.draft("select")):
        return draft
    source = prepared(raw.sized(draft.sizes), draft.model.recipe)
    source = counted_once(with_donors_mapped(source, draft.model, site.engine)[0], draft.model.recipe, site.engine)
    return _linked(draft, source, request, site)


def _drafted(source: Source, request: Request, site: Site) -> Draft:
    settings, checkpoints = request.settings, site.checkpoints
    recipe = without_learning(request.preparation, settings.metric, source.nature, source.n_features)
    if recipe is not None and (draft := _drafted_by(recipe, source, request, site, learned=False)):
        return draft
    source = with_sizes(source, site.engine)
    _check_count(source.n_rows or 0, source, request.fewest_rows, request.stream)
    if (recipe := checkpoints.recipe() if checkpoints else None) is None:
        recipe = learn_recipe(source, request.preparation, settings, request.stream, site.engine)
        if checkpoints:
            checkpoints.keep_recipe(recipe)
    draft = _drafted_by(recipe, source, request, site, learned=True)
    assert draft is not None
    return draft


def _drafted_by(recipe: Recipe, raw: Source, request: Request, site: Site, learned: bool) -> Draft | None:
    """None if the rows turn out to have columns to drop, which a recipe that was not `learned` knows nothing of."""
    engine, settings, source = site.engine, request.settings, prepared(raw, recipe)
    check_memory(source, wanted_representatives(settings), engine)
    with staged(source, recipe, site, _needs_digests(source, request)) as source:
        if request.reading.batch_key is not None:
            source, recipe = harmonised(source, recipe, request.reading.batch_key, settings, engine)
        source = counted_once(source, recipe, engine)
        engine.begin("survey")
        found, source = take_survey(source, settings, engine)
        _check_count(found.n_rows, source, request.fewest_rows, request.stream)
        if not learned and (found.n_usable == 0 or (raw.nature.kind == "raster" and _has_constant(found))):
            return None
        check_usable(found, request.fewest_rows)
        return _linked(_selected(found, source, recipe, request, site), source, request, site)


def _has_constant(found: Survey) -> bool:
    return not np.ptp(found.sample.rows, axis=0).all()


def _needs_digests(source: Source, request: Request) -> bool:
    return any(Arrival(piece, request.name).needs_digest for piece in source.pieces())


def _selected(found: Survey, source: Source, recipe: Recipe, request: Request, site: Site) -> Draft:
    """With representatives, and as yet no rows."""
    settings, young = request.settings, found.n_rows < rows_to_fill(request.settings)
    site.engine.begin("select")
    with site.engine.reducer() as mapper:
        space, linker, sample = select_from(found, settings, mapper, request.stream and not young)
    sums, waiting = Sums.zero(len(linker.index)), KeptRows.none(source.n_features)
    model = Model(
        *(settings, request.reading, recipe, space, linker, sums, Clusters.none(), Ledger()),
        Watch.begun(sums, 0, provisional=request.stream and young),
        waiting,
        kept=waiting if young else None,
        lazy=source.lazy,
    )
    # Only the choice of a count looks at the sample.
    sample = sample if settings.n_clusters == "auto" else sample[:0]
    return _kept("select", Draft(model, sample, [block.n_rows or 0 for block in source.blocks]), site)


def _linked(draft: Draft, source: Source, request: Request, site: Site) -> Draft:
    site.engine.begin("link")
    model, n_rows, pieces = draft.model, sum(draft.sizes), [piece for piece in source.pieces() if piece.n_rows]
    inputs = tuple(np.cumsum([0, *(piece.n_rows or 0 for piece in pieces[:-1])]).tolist())
    wanted = Wanted(all_rows=model.kept is not None, digests=_needs_digests(source, request), inputs=inputs)
    linked = link_source(source, model.space, model.linker, site, wanted)
    ledger = Ledger(0, n_rows, linked.segments, tags=kept_tags(source, 0, site))
    for piece, checks in zip(pieces, linked.digests, strict=True):
        batch = Arrival(piece, request.name).batch(ledger, checks)
        ledger = replace(ledger, n_rows=batch.rows.stop, batches=(*ledger.batches, batch))
    kept = None if linked.rows is None else KeptRows(np.arange(n_rows), linked.rows)
    watch = Watch.begun(linked.sums, n_rows, model.watch.provisional)
    model = replace(model, sums=linked.sums, ledger=ledger, watch=watch, kept=kept)
    return _kept("link", draft._replace(model=model), site)


def _kept(stage: str, draft: Draft, site: Site) -> Draft:
    if site.checkpoints:
        site.checkpoints.keep(stage, draft)
    return draft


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
