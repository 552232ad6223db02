"""What the commands that compute have in common: the cluster, the commit, and the results' way to disk."""

import gc
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import typer

from dask_isc.cli.destinations import Destination
from dask_isc.cli.output import Progress, emit, model_lines
from dask_isc.core.identity import Change
from dask_isc.engine.clusters import connected
from dask_isc.engine.runner import Engine
from dask_isc.sources.base import Source
from dask_isc.sources.locations import absolute, public
from dask_isc.store.history import describe
from dask_isc.store.model import Model
from dask_isc.store.versions import ModelStore, Version
from dask_isc.workflows import labelling, storing
from dask_isc.workflows.layouts import of_held_rows
from dask_isc.workflows.site import Site


@dataclass(frozen=True)
class Run:
    engine: Engine
    progress: Progress
    dashboard: str | None

    def write_held(self, model: Model, ranges: Sequence[range], destination: Destination, like: Source | None) -> None:
        if destination.out is not None or destination.obs is not None:
            pending = labelling.for_held_rows(model, labelling.RECORDS, self.engine, ranges)
            destination.write(pending, of_held_rows(model, ranges, pending).like(like), model)

    def facts(self, out: str | None) -> dict[str, Any]:
        return {"out": out and public(absolute(out)), "dashboard": self.dashboard, "seconds": self.progress.seconds()}

    def report(
        self, path: str, version: Version, changes: Sequence[Change], as_json: bool, out: str | None = None, **more: Any
    ) -> None:
        facts = {"model": str(ModelStore(path)), **describe(version), **self.facts(out), **more}
        lines = [*map(str, changes), *model_lines(facts), *([f"Results: {facts['out']}"] if out else [])]
        emit({**facts, "changes": list(map(asdict, changes))}, as_json, lines)


@contextmanager
def running(scheduler: str | None, workers: int | None) -> Iterator[Run]:
    if scheduler is not None and workers is not None:
        raise typer.BadParameter("Give --scheduler or --workers, not both.")
    progress = Progress()
    with connected(scheduler or os.environ.get("DASK_SCHEDULER_ADDRESS") or None, workers) as client:
        if not gc.isenabled():
            gc.freeze()
            gc.enable()
        dashboard = client and client.dashboard_link
        if dashboard:
            typer.echo(f"Dashboard: {dashboard}", err=True)
        yield Run(Engine(client, begin=progress), progress, dashboard)


def change_model(
    path: str,
    action: str,
    change: Callable[[Model, Site], Model],
    as_json: bool,
    scheduler: str | None = None,
    workers: int | None = None,
) -> None:
    """Commit `change` of the latest version, and say what came of it."""
    before, version = storing.open_model(ModelStore(path))
    with running(scheduler, workers) as run, storing.transaction(path, version.token) as work:
        after = change(before, Site(run.engine, work.folder))
        version = work.commit(after, action, run.engine)
    run.report(path, version, after.history[len(before.history) :], as_json)
