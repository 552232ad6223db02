"""The `dask-isc` command. Each command imports what it needs when it runs, so that `--help` and `info` are quick."""

import atexit
import gc
import signal
import sys

import typer

from dask_isc.cli import clustering, edits, measures, stored, updates
from dask_isc.cli.output import printable
from dask_isc.store.versions import ConflictError

app = typer.Typer(
    help="Incremental spectral clustering on Dask.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (clustering, updates, edits, measures, stored):
    app.add_typer(module.app)


def main() -> None:
    # Slurm and Kubernetes end a job with SIGTERM, and it should clean up as after Ctrl-C.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Searching the imported modules for garbage would take a third of a short run. `running` turns it back on.
    gc.disable()
    atexit.register(gc.freeze)
    try:
        app()
    except (ConflictError, ImportError, MemoryError, OSError, ValueError) as error:
        typer.echo(f"Error: {printable(str(error))}", err=True)
        sys.exit(1)
