"""Starting or joining a cluster, and getting results from one whose workers come and go."""

import logging
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
from dask.optimization import cull
from dask.system import CPU_COUNT

_LOOPBACK = "127.0.0.1"
_MOST_RETRIES = 3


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


def gathered(client: Any, graph: dict[Any, Any], keys: list[Any]) -> Iterator[Any]:
    """The results in order. Each is fetched as soon as it is there, so that a worker's death costs little."""
    from distributed.client import FutureCancelledError, FuturesCancelledError  # slow to import

    # A wide model alone passes the size at which Dask warns, though it is sent just once.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
        futures = client.get(cull(graph, keys)[0], keys, sync=False)
    arrivals = _arrivals(client, futures)
    arrived: dict[Any, Any] = {}
    try:
        for key in keys:
            while key not in arrived:
                arrived.update(next(arrivals))
            yield arrived.pop(key)
    except (FutureCancelledError, FuturesCancelledError) as error:
        raise ConnectionError("The scheduler was lost, or cancelled the job. Run it again.") from error
    finally:
        for future in futures:
            future.release()


def _arrivals(client: Any, futures: list[Any]) -> Iterator[dict[Any, Any]]:
    """Dask gives up on a task that was on a few workers when they died, even by chance, so it gets some more tries."""
    from distributed import KilledWorker, as_completed

    pending, blamed = as_completed(futures, loop=client.loop), defaultdict(set)
    for batch in pending.batches():
        try:
            values = client.gather(batch)
        except KilledWorker as error:
            blamed[error.task].add(error.last_worker.address)
            if len(blamed[error.task]) > _MOST_RETRIES:
                raise MemoryError(f"Workers keep dying on {error.task}, most likely for want of memory.") from error
            client.retry([future for future in batch if future.status == "error"])
            pending.update(batch)
            continue
        yield {future.key: value for future, value in zip(batch, values, strict=True)}
        for future in batch:
            future.release()
