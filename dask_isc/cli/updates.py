"""The commands that change a model's rows, or read them out."""

from dataclasses import replace
from typing import Annotated, Any

import typer
from typer import Option

from dask_isc.cli import inputs, options
from dask_isc.cli.output import emit
from dask_isc.cli.row_lists import RowList, RowNames, chosen_rows

app = typer.Typer()


def _rule(help: str) -> Any:
    return Option(min=0, help=f"{help} The model remembers this, and 0 turns it off.")


@app.command()
@inputs.taking(inputs.later_reading, inputs.told)
def update(
    later_reading: dict[str, Any],
    told: Any,
    model: options.ModelPath,
    data: options.Input,
    out: options.MaybeOut = None,
    obs: options.Obs = None,
    append: options.Append = False,
    name: options.BatchName = None,
    allow_shift: options.AllowShift = False,
    evolve: Annotated[
        bool | None, Option(help="Whether clusters may be born, split, merge and die. Remembered.")
    ] = None,
    window_rows: Annotated[int | None, _rule("Hold only this many of the latest rows.")] = None,
    window_batches: Annotated[int | None, _rule("Hold only this many of the latest batches.")] = None,
    refresh_rows: Annotated[int | None, _rule("Refresh once this many rows have changed.")] = None,
    refresh_seconds: Annotated[float | None, _rule("Refresh once the representatives are this old.")] = None,
    refresh_drift: Annotated[float | None, _rule("Refresh once this share of the rows has drifted.")] = None,
    refresh_worsening: Annotated[float | None, _rule("Refresh once the scores have worsened by this much.")] = None,
    overwrite: options.Overwrite = False,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Add the rows of INPUT that the model does not have yet. Running it again changes nothing."""
    from dask_isc.cli.destinations import Destination
    from dask_isc.cli.running import running
    from dask_isc.store.ledger import Batch
    from dask_isc.store.versions import ModelStore
    from dask_isc.workflows import storing, telling, updating
    from dask_isc.workflows.site import Site

    before, version = storing.open_model(ModelStore(model))
    source = inputs.later(before, data, {**later_reading, "carry": told.column})
    destination = Destination(out, overwrite, append, obs, data)
    rules = {
        "window_rows": window_rows,
        "window_batches": window_batches,
        "refresh_rows": refresh_rows,
        "refresh_seconds": refresh_seconds,
        "refresh_drift": refresh_drift,
        "refresh_worsening": refresh_worsening,
    }
    given: dict[str, Any] = {rule: value or None for rule, value in rules.items() if value is not None}
    upkeep = replace(before.settings.upkeep, **given)
    evolve = before.settings.evolve if evolve is None else evolve
    after = replace(before, settings=replace(before.settings, evolve=evolve, upkeep=upkeep))
    transposed = later_reading.get("transpose", before.reading.transpose)
    with running(scheduler, workers) as run:
        arrivals = updating.inspect(after, source, name, Site(run.engine))
        new = [each for each in arrivals if not isinstance(each, Batch)]
        if not arrivals:
            raise ValueError("The input has no rows.")
        # A restarted job finishes what the first left undone, and leaves alone what it had written.
        destination = destination if new else destination.unfinished(source.grid)
        destination.check(new[0].source.grid if new else source.grid, model, transposed=transposed)
        with storing.transaction(model, version.token) as work:
            site = Site(run.engine, work.folder)
            grown, batches, changes = updating.add(after, arrivals, site, allow_shift)
            after = telling.tell(grown, told, batches, source.grid, site)
            changes += after.history[len(grown.history) :]
            if new or after is not grown:
                version = work.commit(after, f"update {' '.join(batch.name for batch in batches)}", run.engine)
        run.write_held(after, [batch.rows for batch in batches], destination, source)
    added = [batch for batch in batches if batch.start >= before.ledger.n_rows]
    lines = [f"Added {each.n_rows:,} rows, numbered from {each.start}, as batch {each.name!r}." for each in added]
    if added and not as_json:
        emit(None, False, [*source.nature.notes, *lines])
    facts = {"batch": batches[-1].name, "rows_added": sum(batch.n_rows for batch in added)}
    run.report(model, version, changes, as_json, destination.out, **facts)


@app.command()
def remove(
    model: options.ModelPath,
    rows: RowList = None,
    names: RowNames = None,
    batch: Annotated[
        str | None, Option(help="A batch's name or file: remove all of it, or its rows of --names.")
    ] = None,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Take rows out of the model. Older versions have them until pruned."""
    from dask_isc.cli.running import change_model
    from dask_isc.workflows import updating

    def change(fitted: Any, site: Any) -> Any:
        return updating.remove(fitted, chosen_rows(rows, names, batch, fitted.ledger.n_rows), site, batch)

    change_model(model, "remove" if batch is None else f"remove {batch}", change, as_json, scheduler, workers)


@app.command("replace")
@inputs.taking(inputs.later_reading)
def replace_rows(
    later_reading: dict[str, Any],
    model: options.ModelPath,
    data: options.Input,
    rows: RowList = None,
    names: RowNames = None,
    batch: Annotated[
        str | None, Option(help="A batch's name or file: replace all of it, or its rows of --names.")
    ] = None,
    allow_shift: options.AllowShift = False,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Give rows new values: those of INPUT, in the order listed."""
    from dask_isc.cli.running import change_model
    from dask_isc.workflows import updating

    def change(fitted: Any, site: Any) -> Any:
        chosen, source = (
            chosen_rows(rows, names, batch, fitted.ledger.n_rows),
            inputs.later(fitted, data, later_reading),
        )
        return updating.replace_rows(fitted, chosen, source, site, allow_shift, batch)

    change_model(model, "replace", change, as_json, scheduler, workers)


@app.command()
@inputs.taking(inputs.later_reading)
def refresh(
    later_reading: dict[str, Any],
    model: options.ModelPath,
    data: options.Data = None,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Choose the representatives anew and keep the ids. Without --data, the batches are read from their files."""
    from dask_isc.cli.running import change_model
    from dask_isc.workflows import refreshing

    def change(fitted: Any, site: Any) -> Any:
        return refreshing.refresh(fitted, inputs.later(fitted, data, later_reading) if data else None, site)

    change_model(model, "refresh", change, as_json, scheduler, workers)


@app.command()
def labels(
    model: options.ModelPath,
    out: options.Out,
    batch: Annotated[str | None, Option(help="Only the rows of this batch, by its name or file.")] = None,
    version: Annotated[int | None, Option(help="As they were at this version.")] = None,
    overwrite: options.Overwrite = False,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Write today's labels and names for the model's rows, in order of arrival. A removed row keeps its place."""
    from dask_isc.cli.destinations import Destination
    from dask_isc.cli.running import running
    from dask_isc.store.versions import ModelStore
    from dask_isc.workflows import storing
    from dask_isc.workflows.naming import grid_of

    fitted, found = storing.open_model(ModelStore(model), version)
    ranges, destination = fitted.ledger.ranges(batch), Destination(out, overwrite)
    origins = [url for each in fitted.ledger.batches if each.origin for url in (each.origin.url, *each.origin.more)]
    destination.check(grid_of(fitted.ledger, ranges), model, *origins)
    with running(scheduler, workers) as run:
        run.write_held(fitted, ranges, destination, None)
    facts = {"version": found.number, "n_rows": sum(map(len, ranges)), **run.facts(out)}
    emit(facts, as_json, [f"Wrote the labels of {facts['n_rows']:,} rows: {facts['out']}"])
