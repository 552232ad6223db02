"""Adding, removing and replacing rows. None of these needs the old data."""

from dataclasses import replace
from typing import Any

import numpy as np

from dask_isc.core.identity import Change
from dask_isc.core.sums import HOMES
from dask_isc.core.watch import KeptRows
from dask_isc.sources.base import Source
from dask_isc.sources.weights import with_weights
from dask_isc.store.ledger import Batch
from dask_isc.store.model import Model
from dask_isc.workflows.batches import Arrival, recognise
from dask_isc.workflows.growing import take_in
from dask_isc.workflows.labelling import check_features
from dask_isc.workflows.linking import Wanted, check_memory, summed, with_sizes
from dask_isc.workflows.representatives import without_deserted
from dask_isc.workflows.rewriting import Rows, parse_rows, require_held, rewrite
from dask_isc.workflows.site import Site
from dask_isc.workflows.surveying import rows_to_fill
from dask_isc.workflows.upkeep import grown_up_if_due, refreshed_if_due, revised_if_due


def inspect(model: Model, source: Source, name: str | None, site: Site) -> Arrival | Batch:
    """The rows of `source` that are new to the model; or the batch that they were added as, if none is."""
    site = site.near(source.local)
    return recognise(model.ledger, _checked(model, source, site), name, site.engine)


def skipped(batch: Batch) -> Change:
    return Change("skipped", (), (), f"these rows were already added as batch {batch.name!r}, so nothing has changed")


def add(model: Model, arrival: Arrival, site: Site, allow_shift: bool = False) -> Model:
    source, first = arrival.source, model.ledger.n_rows
    if not source.n_rows:
        return model
    site = site.near(source.local)
    rows = range(first, first + source.n_rows)
    keeps = model.kept is not None and len(model.kept) + len(rows) < rows_to_fill(model.settings)
    wanted = Wanted(all_rows=keeps, digests=arrival.needs_digest, first_row=arrival.first_row, may_defer=True)
    model, linked = take_in(model, source, Rows.listed(rows), site, wanted, allow_shift or model.watch.provisional)
    ledger = model.ledger
    batch = arrival.batch(ledger, linked.digests)
    ledger = replace(
        ledger,
        n_rows=rows.stop,
        n_held=ledger.n_held + len(rows),
        segments=ledger.segments + tuple(replace(each, start=first + each.start) for each in linked.segments),
        batches=(*ledger.batches, batch),
    )
    model = _changed(replace(model, ledger=ledger, lazy=model.lazy or source.lazy), Rows.listed(rows), linked.rows)
    model = revised_if_due(model, site)
    model = grown_up_if_due(model, site, None if keeps else source)
    return refreshed_if_due(within_window(model, site), site)


def remove(model: Model, rows: Any, site: Site) -> Model:
    listed = parse_rows(rows, model.ledger)
    require_held(model, listed, site)
    return refreshed_if_due(_without(model, [listed], site), site)


def remove_batch(model: Model, name: str, site: Site) -> Model:
    """Remove whatever is left of a batch. It can then be added again."""
    gone = model.ledger.named(name)
    batches = tuple(replace(batch, removed=True) if batch in gone else batch for batch in model.ledger.batches)
    model = replace(model, ledger=replace(model.ledger, batches=batches))
    return refreshed_if_due(_without(model, [Rows.listed(batch.rows) for batch in gone], site), site)


def replace_rows(model: Model, rows: Any, source: Source, site: Site, allow_shift: bool = False) -> Model:
    """The rows keep their numbers and weights, and take the values of `source`, in the order listed."""
    listed, site = parse_rows(rows, model.ledger), site.near(source.local)
    source = _checked(model, source, site)
    if source.n_rows != len(listed.numbers):
        raise ValueError(f"{len(listed.numbers):,} rows are to be replaced, but the data has {source.n_rows:,}.")
    if (weight := require_held(model, listed, site)) is not None:
        source = with_weights(source, weight)
    if source.n_rows == 0:
        return model
    model = summed(model, site.engine)
    homes = model.sums.tally[HOMES]
    model = replace(model, waiting=model.waiting.take(~listed.holds(model.waiting.numbers)))
    model, linked = take_in(model, source, listed, site, Wanted(all_rows=model.kept is not None), allow_shift)
    model = rewrite(model, listed, linked.segments, site)
    batches = tuple(
        replace(batch, edited=True) if len(listed.within(batch.start, batch.rows.stop).numbers) else batch
        for batch in model.ledger.batches
    )
    model = _changed(replace(model, ledger=replace(model.ledger, batches=batches)), listed, linked.rows)
    return refreshed_if_due(_after_loss(model, homes, site), site)


def within_window(model: Model, site: Site) -> Model:
    """Without the rows that have slid out of the window."""
    upkeep, ledger = model.settings.upkeep, model.ledger
    start = ledger.n_rows - upkeep.window_rows if upkeep.window_rows else 0
    if upkeep.window_batches:
        batches = [batch for batch in ledger.batches if not batch.removed][-upkeep.window_batches :]
        start = max(start, batches[0].start)
    if start <= 0 or not ledger.overlapping(0, start):
        return model
    return _without(model, [Rows.listed(range(ledger.segments[0].start, start))], site)


def _checked(model: Model, source: Source, site: Site) -> Source:
    check_features(model, source)
    if source.lazy:
        check_memory(source, len(model.linker.index), site.engine)
    site.check()
    return with_sizes(source, site.engine)


def _without(model: Model, every: list[Rows], site: Site) -> Model:
    model = summed(model, site.engine)
    homes, held = model.sums.tally[HOMES], model.ledger.n_held
    site.engine.begin("remove")
    for rows in every:
        model = rewrite(model, rows, None, site)
        kept = None if model.kept is None else model.kept.take(~rows.holds(model.kept.numbers))
        model = replace(model, kept=kept, waiting=model.waiting.take(~rows.holds(model.waiting.numbers)))
    watch = replace(model.watch, changed=model.watch.changed + held - model.ledger.n_held)
    return _after_loss(replace(model, watch=watch), homes, site)


def _after_loss(model: Model, homes_before: np.ndarray, site: Site) -> Model:
    index = model.linker.index
    with site.engine.reducer():
        model = without_deserted(model, homes_before)
    model = revised_if_due(model, site, force=model.linker.index is not index)
    return grown_up_if_due(model, site)


def _changed(model: Model, rows: Rows, values: np.ndarray | None) -> Model:
    """Count `rows` as changed, and keep their `values` if the model keeps its rows."""
    kept = model.kept
    if kept is not None and values is not None:
        numbers = rows.numbers_at(np.arange(len(values)))
        fresh = KeptRows(numbers, values).take(np.argsort(numbers))
        kept = KeptRows.joined([kept.take(~rows.holds(kept.numbers)), fresh])
    return replace(model, kept=kept, watch=replace(model.watch, changed=model.watch.changed + len(rows.numbers)))
