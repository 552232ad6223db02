"""Where jobs run: in this thread, on local threads or on a Dask cluster."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.system import CPU_COUNT
from dask.utils import format_bytes

from dask_isc.core.compiled import Mapper
from dask_isc.engine.clusters import gathered
from dask_isc.engine.graphs import Job, joined, reduce_tree
from dask_isc.engine.threads import lending, one_blas_thread, own_pool
from dask_isc.sources.locations import can_see, public

# What a worker's interpreter and libraries take before it holds any data.
_IDLE_BYTES = 300 * 2**20
# Dask pauses a worker at this share of its memory limit.
_USABLE_SHARE = 0.8
_FEWEST_ROOTS, _MOST_BLOCKS_A_ROOT = 12, 72


def _no_report(stage: str) -> None:
    """The default: stages begin unannounced."""


@dataclass(frozen=True)
class Engine:
    """With no `client`, lazy data goes to Dask's current scheduler, and `local` data stays on local threads."""

    client: Any = None
    n_threads: int | None = None
    begin: Callable[[str], None] = _no_report
    local: bool = False

    def near(self, local: bool) -> "Engine":
        """The engine for data that does, or does not, lie in this process."""
        return self if local == self.local else replace(self, local=local)

    def map(self, job: Job) -> list[Any]:
        if self.client is None and self.local and job.is_one_plain_call():
            with self.reducer():
                return [job.function(job.shared, *job.items[0])]
        return list(self._get(*job.tasks())) if job.items else []

    def map_reduce(self, job: Job, combine: Callable[[list[Any]], Any]) -> tuple[Any, list[Any]]:
        """For a function that returns pairs: all first members combined, and the list of the (small) second ones."""
        if len(job.items) == 1:
            ((total, note),) = self.map(job)
            return total, [note]
        graph, keys = job.tasks()
        name = f"{job.name}-reduce"
        if not (client := self._cluster()):
            return self._get(graph, reduce_tree(graph, keys, name, combine, float("inf")))[0]
        # What this process has been given cannot be lost with a worker.
        roots = reduce_tree(graph, keys, name, combine, min(len(keys) / _FEWEST_ROOTS, _MOST_BLOCKS_A_ROOT))
        with one_blas_thread():
            return reduce(lambda *both: joined(combine, list(both)), gathered(client, graph, roots))

    def stream(self, job: Job) -> Iterator[Any]:
        """The results in order, with only a few in this process at a time."""
        graph, keys = job.tasks()
        step = 4 * self._threads()
        for at in range(0, len(keys), step):
            yield from self._get(graph, keys[at : at + step])

    def reducer(self) -> AbstractContextManager[Mapper]:
        """For work that is done in this process, such as that on the representatives. Gives a `map` over threads."""
        return lending(self._threads())

    def check_shared(self, url: str, remedy: str) -> None:
        """Refuse unless every worker present can see `url`. Those that join later check when they write."""
        client = self._cluster()
        answers = client.run(can_see, url, on_error="ignore") if client else {}  # one may be dying just now
        if blind := [worker for worker, sees in answers.items() if not sees]:
            raise FileNotFoundError(f"The worker at {blind[0]} cannot see {public(url)}. {remedy}")

    def check_memory(self, task_bytes: int, shared_bytes: int, block: str) -> None:
        """Refuse a job whose tasks, one per thread, cannot fit in a worker."""
        for name, limit, threads in self._capacities(task_bytes * self._threads() + shared_bytes):
            needed = _IDLE_BYTES + shared_bytes + threads * task_bytes
            if limit and needed > _USABLE_SHARE * limit:
                raise MemoryError(
                    f"This job needs about {format_bytes(needed)} on {name}, which may use "
                    f"{format_bytes(int(_USABLE_SHARE * limit))} of its {format_bytes(limit)}: "
                    f"{format_bytes(task_bytes)} for a block of {block} on each of {threads} thread(s), and "
                    f"{format_bytes(_IDLE_BYTES + shared_bytes)} besides. Store the input in smaller row chunks, "
                    "use fewer threads per worker, or give each worker more memory."
                )

    def _capacities(self, local_bytes: int) -> list[tuple[str, int, int]]:
        if client := self._cluster():
            workers = client.sync(client.scheduler.identity)["workers"]
            return [(f"the worker at {at}", each["memory_limit"], each["nthreads"]) for at, each in workers.items()]
        if local_bytes < 2**30:  # not worth the import
            return []
        from distributed.system import MEMORY_LIMIT

        return [("this machine", MEMORY_LIMIT, self._threads())]

    def _threads(self) -> int:
        if _inside_task():
            return 1
        return self.n_threads or dask.config.get("num_workers", None) or CPU_COUNT

    def _scheduler(self) -> Any:
        if self.client is not None:
            return self.client.get
        chosen = None if self.local or _inside_task() else get_scheduler()
        return chosen or (dask.threaded.get if self._threads() > 1 else dask.get)

    def _cluster(self) -> Any:
        owner = getattr(self._scheduler(), "__self__", None)
        return owner if hasattr(owner, "scheduler_info") else None

    def _get(self, graph: dict[Any, Any], keys: list[Any]) -> Any:
        if client := self._cluster():
            return list(gathered(client, graph, keys))
        get, n_threads = self._scheduler(), self._threads()
        pool = {"pool": own_pool(n_threads)} if get is dask.threaded.get and not dask.config.get("pool", None) else {}
        with one_blas_thread():
            return get(graph, keys, num_workers=n_threads, **pool)


def _inside_task() -> bool:
    """A task that waited on its own cluster could wait forever, and one that took all cores would crowd its worker."""
    utils = sys.modules.get("distributed.utils")
    return hasattr(getattr(utils, "thread_state", None), "key")
