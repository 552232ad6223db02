"""Starting or joining a cluster, and getting results from one whose workers come and go."""

import logging
import time
import warnings
from collections import Counter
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
    """The results in order. Each is fetched as soon as it is there, so that a worker's death costs little.

    Dask gives up on a task that was on a few workers when they died, even by chance, so it gets some more tries.
    """
    from distributed import KilledWorker  # slow to import

    arrived: dict[Any, Any] = {}
    given, blamed = 0, Counter[Any]()
    while given < len(keys):
        try:
            for batch in _arrivals(client, graph, [key for key in keys[given:] if key not in arrived]):
                arrived.update(batch)
                while given < len(keys) and keys[given] in arrived:
                    yield arrived.pop(keys[given])
                    given += 1
        except KilledWorker as error:
            blamed[error.task] += 1
            if blamed[error.task] > _MOST_RETRIES:
                raise MemoryError(f"Workers keep dying on {error.task}, most likely for want of memory.") from error
            _until_forgotten(client, [error.task, *keys[given:]])


def _until_forgotten(client: Any, keys: list[Any]) -> None:
    """Tasks that came again while the scheduler still knew them would fail at once."""
    for _ in range(100):
        if not any(client.sync(client.scheduler.get_task_status, keys=keys).values()):
            return
        time.sleep(0.1)


def _arrivals(client: Any, graph: dict[Any, Any], keys: list[Any]) -> Iterator[dict[Any, Any]]:
    from distributed import as_completed
    from distributed.client import FutureCancelledError, FuturesCancelledError

    # A wide model alone passes the size at which Dask warns, though it is sent just once.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
        futures = client.get(cull(graph, keys)[0], keys, sync=False)
    try:
        for batch in as_completed(futures, loop=client.loop).batches():
            yield {future.key: value for future, value in zip(batch, client.gather(batch), strict=True)}
            for future in batch:
                future.release()
    except (FutureCancelledError, FuturesCancelledError) as error:
        raise ConnectionError("The scheduler was lost, or cancelled the job. Run it again.") from error
    finally:
        for future in futures:
            future.release()
