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
from dask_isc.workflows.donors import with_donors_mapped
from dask_isc.workflows.growing import take_in
from dask_isc.workflows.linking import Linked, Wanted, check_memory, summed, with_sizes
from dask_isc.workflows.naming import find_rows, kept_tags
from dask_isc.workflows.preparing import counted_once, require_features, staged
from dask_isc.workflows.representatives import without_deserted
from dask_isc.workflows.rewriting import Rows, parse_rows, require_held, rewrite
from dask_isc.workflows.selecting import rows_to_fill
from dask_isc.workflows.site import Site
from dask_isc.workflows.upkeep import grown_up_if_due, refreshed_if_due, revised_if_due


def inspect(model: Model, source: Source, name: str | None, site: Site) -> list[Arrival | Batch]:
    """For each file of `source`, its rows that are new to the model; or the batch that it was added as, if none is."""
    if name is not None and source.parts:
        raise ValueError("A name is for one batch, and each of several files is a batch. They go by their paths.")
    site = site.near(source.local)
    pieces = _checked(model, source, site).pieces()
    return [recognise(model.ledger, piece, name, site.engine) for piece in pieces if piece.n_rows]


def add(
    model: Model, arrivals: list[Arrival | Batch], site: Site, allow_shift: bool
) -> tuple[Model, list[Batch], list[Change]]:
    """Add what `inspect` found to be new. Also returns the batches that hold the input's rows, and the changes."""
    batches, changes = [], []
    for arrival in arrivals:
        if isinstance(arrival, Batch):
            batches.append(arrival)
            reason = f"these rows were already added as batch {arrival.name!r}, so nothing has changed"
            changes.append(Change("skipped", (), (), reason))
        else:
            logged = len(model.history)
            model, batch = _add(model, arrival, site.near(arrival.source.local), allow_shift)
            batches.append(batch)
            changes += model.history[logged:]
    return model, batches, changes


def _add(model: Model, arrival: Arrival, site: Site, allow_shift: bool) -> tuple[Model, Batch]:
    with staged(arrival.source, model.recipe, site, arrival.needs_digest) as source:
        source, model = with_donors_mapped(source, model, site.engine)
        if (old := arrival.replacing) is not None:
            model, linked = _replaced(model, Rows.listed(old.rows), source, site, allow_shift, redated=True)
            batch = arrival.batch(replace(model.ledger, n_rows=old.start), linked.digests[0])
            batches = tuple(batch if each.start == old.start else each for each in model.ledger.batches)
            change = Change("replaced", (), (), f"the pixels of batch {batch.name!r} have new dates")
            model = replace(model, ledger=replace(model.ledger, batches=batches)).logging([change])
        else:
            model, batch = _appended(model, arrival, counted_once(source, model.recipe, site.engine), site, allow_shift)
    return refreshed_if_due(within_window(model, site), site), batch


def _appended(model: Model, arrival: Arrival, source: Source, site: Site, allow_shift: bool) -> tuple[Model, Batch]:
    first = model.ledger.n_rows
    rows = range(first, first + (source.n_rows or 0))
    keeps = model.kept is not None and len(model.kept) + len(rows) < rows_to_fill(model.settings)
    wanted = Wanted(all_rows=keeps, digests=arrival.needs_digest, first_row=arrival.first_row, may_defer=True)
    model, linked = take_in(model, source, Rows.listed(rows), site, wanted, allow_shift or model.watch.provisional)
    ledger = model.ledger
    batch = arrival.batch(ledger, linked.digests[0])
    ledger = replace(
        ledger,
        n_rows=rows.stop,
        n_held=ledger.n_held + len(rows),
        segments=ledger.segments + tuple(replace(each, start=first + each.start) for each in linked.segments),
        batches=(*ledger.batches, batch),
        tags=ledger.tags + kept_tags(source, first, site),
    )
    model = _changed(replace(model, ledger=ledger, lazy=model.lazy or source.lazy), Rows.listed(rows), linked.rows)
    return grown_up_if_due(revised_if_due(model, site), site, None if keeps else source), batch


def remove(model: Model, rows: Any, site: Site, batch: str | None = None) -> Model:
    """`rows` are as `find_rows` takes them."""
    require_features(model)
    if rows is None and batch is not None:
        return _without_batch(model, batch, site)
    listed = parse_rows(find_rows(model, rows, batch, site.engine), model.ledger)
    require_held(model, listed, site)
    return refreshed_if_due(_without(model, [listed], site), site)


def _without_batch(model: Model, name: str, site: Site) -> Model:
    """Remove whatever is left of a batch. It can then be added again."""
    gone = model.ledger.named(name)
    batches = tuple(replace(batch, removed=True) if batch in gone else batch for batch in model.ledger.batches)
    model = replace(model, ledger=replace(model.ledger, batches=batches))
    return refreshed_if_due(_without(model, [Rows.listed(batch.rows) for batch in gone], site), site)


def replace_rows(
    model: Model, rows: Any, source: Source, site: Site, allow_shift: bool = False, batch: str | None = None
) -> Model:
    """The rows keep their numbers, names and weights, and take the values of `source`, in the order listed."""
    listed, site = parse_rows(find_rows(model, rows, batch, site.engine), model.ledger), site.near(source.local)
    source = _checked(model, source, site)
    if source.n_rows != len(listed.numbers):
        raise ValueError(f"{len(listed.numbers):,} rows are to be replaced, but the data has {source.n_rows:,}.")
    if source.n_rows == 0:
        return model
    source, model = with_donors_mapped(source, model, site.engine)
    return refreshed_if_due(_replaced(model, listed, source, site, allow_shift)[0], site)


def _replaced(
    model: Model, listed: Rows, source: Source, site: Site, allow_shift: bool, redated: bool = False
) -> tuple[Model, Linked]:
    if (weight := require_held(model, listed, site)) is not None:
        source = with_weights(source, weight)
    model = summed(model, site.engine)
    homes = model.sums.tally[HOMES]
    model = replace(model, waiting=model.waiting.take(~listed.holds(model.waiting.numbers)))
    wanted = Wanted(all_rows=model.kept is not None, digests=redated)
    # A new date moves whole clusters, and against their old places a part of one would look like a new group.
    model, linked = take_in(model, source, listed, site, wanted, allow_shift, joining=redated)
    model = rewrite(model, listed, linked.segments, site)
    batches = tuple(
        replace(batch, edited=True) if len(listed.within(batch.start, batch.rows.stop).numbers) else batch
        for batch in model.ledger.batches
    )
    model = _changed(replace(model, ledger=replace(model.ledger, batches=batches)), listed, linked.rows)
    return _after_loss(model, homes, site), linked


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
