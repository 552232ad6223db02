"""The commands about a stored model and its versions."""

from dataclasses import asdict
from typing import Annotated

import typer
from typer import Argument, Option

from dask_isc.cli import options
from dask_isc.cli.output import emit, model_lines, table
from dask_isc.store import history as stored
from dask_isc.store.versions import FORMAT_VERSION, ModelStore

app = typer.Typer()


@app.command()
def info(model: options.ModelPath, as_json: options.Json = False) -> None:
    """Describe a model."""
    store = ModelStore(model)
    version = store.read()
    store.check_files(version)
    facts = {"model": str(store), "format_version": FORMAT_VERSION, **stored.describe(version)}
    emit(facts, as_json, model_lines(facts))


@app.command()
def history(
    model: options.ModelPath,
    cluster: Annotated[int | None, Option(help="Only the lineage of this cluster id.")] = None,
    as_json: options.Json = False,
) -> None:
    """List the batches, and what has happened to the clusters."""
    from dask_isc.core.identity import lineage
    from dask_isc.workflows.storing import open_model

    fitted, _ = open_model(ModelStore(model))
    changes = fitted.history if cluster is None else lineage(fitted.history, cluster)
    batches = [
        {
            "name": each.name,
            "time": each.time,
            "first_row": each.start,
            "n_rows": each.n_rows,
            "from": each.origin and each.origin.url,
        }
        for each in fitted.ledger.batches
        if not each.removed
    ]
    lines = table(["batch", "time", "first row", "rows", "from"], [list(each.values()) for each in batches])
    lines = [*([*lines, ""] if cluster is None else []), *(f"{change.time}  {change}" for change in changes)]
    emit({"batches": batches, "changes": list(map(asdict, changes))}, as_json, lines)


@app.command()
def versions(model: options.ModelPath, as_json: options.Json = False) -> None:
    """List a model's versions."""
    found = stored.versions(model)
    rows = [
        [each["version"], each["time"], f"{each['n_rows']:,}", each["n_clusters"], each["action"]] for each in found
    ]
    emit(found, as_json, table(["version", "time", "rows", "clusters", "action"], rows))


@app.command()
def rollback(
    model: options.ModelPath, version: Annotated[int, Argument(metavar="VERSION")], as_json: options.Json = False
) -> None:
    """Go back to an earlier version, by committing it again."""
    number = stored.rollback(model, version)
    emit({"version": number, "restored": version}, as_json, [f"Version {number} is the model as it was at {version}."])


@app.command()
def prune(
    model: options.ModelPath,
    keep: Annotated[int, Option(min=1, help="How many of the latest versions to keep.")],
    as_json: options.Json = False,
) -> None:
    """Delete old versions for good, with the rows that only they hold."""
    deleted = stored.prune(model, keep)
    emit({"deleted": deleted}, as_json, [f"Deleted {len(deleted)} version(s)."])
