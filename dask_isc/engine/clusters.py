"""Clusters that the commands connect to or start."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from dask.system import CPU_COUNT

_LOOPBACK = "127.0.0.1"


@contextmanager
def connected(scheduler: str | None, n_workers: int | None) -> Iterator[Any]:
    """A client of `n_workers` new local processes, else of `scheduler`, else None: local threads are the fastest."""
    if scheduler is None and n_workers is None:
        yield None
        return
    from distributed import Client, LocalCluster  # slow to import

    with ExitStack() as stack:
        if n_workers is not None:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Port 8787 is already in use")  # the address is printed anyway
                scheduler = stack.enter_context(
                    LocalCluster(
                        n_workers=n_workers,
                        threads_per_worker=max(1, CPU_COUNT // n_workers),
                        host=_LOOPBACK,
                        dashboard_address=f"{_LOOPBACK}:8787",
                        worker_dashboard_address=f"{_LOOPBACK}:0",
                        silence_logs=logging.CRITICAL,
                    )
                )
        yield stack.enter_context(Client(scheduler))
