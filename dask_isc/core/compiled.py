"""How kernels are compiled, and how work is spread over threads that the caller supplies."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numba
import numpy as np

# The built-in `map`, or a thread pool's. Work is always split the same way, so results do not depend on which.
Mapper = Callable[..., Iterable[Any]]


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first call, releasing the GIL. Numba's own `parallel=True` aborts inside Dask's threads."""
    compiled = partial(numba.njit, function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    try:
        return compiled(cache=True)
    except RuntimeError:  # neither the install nor the home folder can hold a cache
        return compiled()


def frozen(array: np.ndarray) -> np.ndarray:
    """A contiguous read-only view. Numba would compile a kernel again for each mix of flags and layouts."""
    view = np.ascontiguousarray(array).view(np.ndarray)
    view.flags.writeable = False
    return view


def spans(count: int, size: int) -> list[slice]:
    """`count` positions as the fewest, evenly sized slices of at most `size`."""
    parts = max(1, -(-count // size))
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
