"""The commands that change a model's rows, or read them out."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from dask_isc.cli import options
from dask_isc.cli.output import emit

app = typer.Typer()
_ROWS_HELP = "Row numbers and inclusive ranges, such as 3,17,100-199; or a text or .npy file of them."


def _rule(help: str) -> Any:
    return Option(min=0, help=f"{help} The model remembers this, and 0 turns it off.")


@app.command()
def update(
    model: options.ModelPath,
    data: options.Input,
    out: options.MaybeOut = None,
    key: options.Key = None,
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
    from dask_isc.cli.running import check_out, running
    from dask_isc.sources.locations import absolute, can_see
    from dask_isc.sources.opening import open_source
    from dask_isc.store.ledger import Batch
    from dask_isc.store.versions import ModelStore
    from dask_isc.workflows import storing, updating
    from dask_isc.workflows.site import Site

    (before, version), source = storing.open_model(ModelStore(model)), open_source(data, key)
    if source.n_rows == 0:
        raise ValueError("The input has no rows.")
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
    check_out(out, True, data, model)
    with running(scheduler, workers) as run:
        arrival = updating.inspect(after, source, name, Site(run.engine))
        if isinstance(arrival, Batch):
            # A restarted job finishes what the first left undone, and leaves alone what it had written.
            batch, changes = arrival, [updating.skipped(arrival)]
            pending = out if overwrite or (out and not can_see(absolute(out))) else None
        else:
            check_out(out, overwrite, data, model)
            with storing.transaction(model, version.token) as work:
                after = updating.add(after, arrival, Site(run.engine, work.folder), allow_shift)
                batch, changes, pending = after.ledger.batches[-1], list(after.history[len(before.history) :]), out
                version = work.commit(after, f"update {batch.name}", run.engine)
        run.write_held(after, [batch.rows], pending, source)
    added = after.ledger.n_rows - before.ledger.n_rows
    if added and not as_json:
        emit(None, False, [f"Added {added:,} rows, numbered from {batch.start}, as batch {batch.name!r}."])
    run.report(model, version, changes, as_json, pending, batch=batch.name, rows_added=added)


def _row_numbers(text: str) -> Any:
    import numpy as np

    if text.lower().endswith(".npy"):
        return np.load(text)
    if not re.fullmatch(r"[\d\s,-]+", text):
        text = Path(text).read_text(encoding="utf-8-sig")
    runs = []
    for word in text.replace(",", " ").split():
        if not (ends := re.fullmatch(r"(\d{1,18})(?:-(\d{1,18}))?", word)) or int(ends[1]) > int(ends[2] or ends[1]):
            raise ValueError(f"{word!r} is not a row number, or a range such as 100-199.")
        runs.append(range(int(ends[1]), int(ends[2] or ends[1]) + 1))
    return runs


def _listed(runs: Any, n_rows: int) -> Any:
    """One range stays one, and so does one past the end, which is refused before it can fill the memory."""
    if not isinstance(runs, list):
        return runs
    beyond = [run for run in runs if run.stop > n_rows]
    return (beyond or runs)[0] if beyond or len(runs) == 1 else [number for run in runs for number in run]


@app.command()
def remove(
    model: options.ModelPath,
    rows: Annotated[str | None, Option(help=_ROWS_HELP)] = None,
    batch: Annotated[str | None, Option(help="The name of a batch to remove whole.")] = None,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Take rows out of the model. Older versions have them until pruned."""
    from dask_isc.cli.running import change_model
    from dask_isc.workflows import updating

    if (rows is None) == (batch is None):
        raise typer.BadParameter("Give either --rows or --batch.")

    def change(fitted: Any, site: Any) -> Any:
        if batch is not None:
            return updating.remove_batch(fitted, batch, site)
        return updating.remove(fitted, _listed(_row_numbers(rows or ""), fitted.ledger.n_rows), site)

    change_model(model, "remove" if batch is None else f"remove {batch}", change, as_json, scheduler, workers)


@app.command("replace")
def replace_rows(
    model: options.ModelPath,
    data: options.Input,
    rows: Annotated[str, Option(help=_ROWS_HELP)],
    key: options.Key = None,
    allow_shift: options.AllowShift = False,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Give rows new values: those of INPUT, in the order listed."""
    from dask_isc.cli.running import change_model
    from dask_isc.sources.opening import open_source
    from dask_isc.workflows import updating

    runs, source = _row_numbers(rows), open_source(data, key)

    def change(fitted: Any, site: Any) -> Any:
        return updating.replace_rows(fitted, _listed(runs, fitted.ledger.n_rows), source, site, allow_shift)

    change_model(model, "replace", change, as_json, scheduler, workers)


@app.command()
def refresh(
    model: options.ModelPath,
    data: options.Data = None,
    key: options.Key = None,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Choose the representatives anew and keep the ids. Without --data, the batches are read from their files."""
    from dask_isc.cli.running import change_model
    from dask_isc.sources.opening import open_source
    from dask_isc.workflows import refreshing

    source = None if data is None else open_source(data, key)
    change_model(
        model, "refresh", lambda fitted, site: refreshing.refresh(fitted, source, site), as_json, scheduler, workers
    )


@app.command()
def labels(
    model: options.ModelPath,
    out: options.Out,
    batch: Annotated[str | None, Option(help="Only the rows of this batch.")] = None,
    version: Annotated[int | None, Option(help="As they were at this version.")] = None,
    overwrite: options.Overwrite = False,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Write today's labels and names for the model's rows, in order of arrival. A removed row keeps its place."""
    from dask_isc.cli.running import check_out, running
    from dask_isc.store.versions import ModelStore
    from dask_isc.workflows import storing

    fitted, found = storing.open_model(ModelStore(model), version)
    ranges = [range(fitted.ledger.n_rows)] if batch is None else [each.rows for each in fitted.ledger.named(batch)]
    check_out(out, overwrite, model, *(each.origin.url for each in fitted.ledger.batches if each.origin))
    with running(scheduler, workers) as run:
        run.write_held(fitted, ranges, out, None)
    facts = {"version": found.number, "n_rows": sum(map(len, ranges)), **run.facts(out)}
    emit(facts, as_json, [f"Wrote the labels of {facts['n_rows']:,} rows: {facts['out']}"])
