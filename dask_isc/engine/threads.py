"""Threads in this process: one for BLAS in each task, and helpers for work that has the process to itself."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)
from threadpoolctl import OpenBLASController, ThreadpoolController

from dask_isc.core.compiled import Mapper

_lent: ContextVar[Mapper] = ContextVar("idle threads", default=map)
_lock = threading.Lock()
_kept = threading.local()
_users = 0
_limit: Any = None


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """More would oversubscribe a worker, and make results depend on the thread count.

    The limit is the whole process's, so the first task in sets it and the last one out restores the user's.
    """
    global _users, _limit
    with _lock:
        if _users == 0:
            with _from_any_thread():
                _limit = _blas().limit(limits=1)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                with _from_any_thread():
                    _limit.restore_original_limits()


@contextmanager
def _from_any_thread() -> Iterator[None]:
    """threadpoolctl heeds only the thread that first set OpenBLAS's limit, and silently ignores the others."""
    OpenBLASController.clear_controlling_thread(force=True)
    yield
    OpenBLASController.clear_controlling_thread(force=True)


def own_pool(n_threads: int) -> ThreadPoolExecutor:
    """Kept, since starting threads costs as much as a small batch.

    Each thread has its own, so that a job within a job cannot wait on itself; and so has each process, because threads
    do not survive a fork. Dask's default pool would leave a forked child waiting for ever.
    """
    pools, key = vars(_kept), f"{os.getpid()} {n_threads}"
    if key not in pools:
        pools[key] = ThreadPoolExecutor(n_threads, "dask-isc")
    return pools[key]


def _shared_out(n_threads: int, function: Callable[..., Any], *columns: Iterable[Any]) -> list[Any]:
    """A `map` in which this thread works too, so that it loses nothing while the others wake."""
    calls = list(zip(*columns, strict=False))
    results, turns = [None] * len(calls), iter(range(len(calls)))

    def work() -> None:
        for at in turns:
            results[at] = function(*calls[at])

    helpers = [own_pool(n_threads).submit(work) for _ in range(min(n_threads, len(calls)) - 1)]
    try:
        work()
    finally:
        for _ in turns:  # after an error, leave the helpers nothing to start on
            pass
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return results


@contextmanager
def lending(n_threads: int) -> Iterator[Mapper]:
    """Lend `n_threads` to the code that this thread runs meanwhile, through `idle_threads`."""
    token = _lent.set(partial(_shared_out, n_threads) if n_threads > 1 else map)
    try:
        with one_blas_thread():
            yield _lent.get()
    finally:
        _lent.reset(token)


def idle_threads() -> Mapper:
    """A `map` over the threads lent to this one. A task among others has none, and gets the built-in."""
    return _lent.get()
