"""Dask arrays and frames, in whatever chunks they come."""

import math
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import List, Task, TaskRef

from dask_isc.sources.base import Block, Source, block_rows, check_matrix, stacked
from dask_isc.sources.memory import check_columns


def from_dask(data: Any) -> Source:
    if hasattr(data, "to_dask_array"):
        if data.ndim == 2:
            check_columns(data)
        data = data.astype(np.float64).to_dask_array()
    check_matrix(data.shape, data.dtype)
    if not isinstance(data._meta, np.ndarray):
        raise TypeError(f"The chunks are of type {type(data._meta).__name__}. Only dense NumPy chunks are supported.")

    keys, sizes = data.__dask_keys__(), data.chunks[0]
    known = not math.isnan(data.shape[0])
    blocks, start = [], 0
    for run in _runs(sizes, block_rows(data.shape[1])) if known else [[at] for at in range(len(sizes))]:
        chunks = List(*(List(*map(TaskRef, keys[at])) for at in run))
        n_rows = sum(sizes[at] for at in run) if known else None
        blocks.append(Block(Task(None, _assemble, chunks), start if known else None, n_rows))
        start += n_rows or 0
    return Source(blocks, data.shape[1], data.dtype, lazy=True, local=False, graph=graph_of(data), chunks=sizes)


def graph_of(array: da.Array) -> dict[Any, Any]:
    return dict(array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__()))


def _runs(sizes: tuple[int, ...], most: int) -> list[list[int]]:
    """Neighbouring chunks in runs of at most `most` rows. A larger chunk is a run by itself."""
    runs: list[list[int]] = [[]]
    filled = 0
    for at, size in enumerate(sizes):
        if filled and size and filled + size > most:
            runs.append([])
            filled = 0
        runs[-1].append(at)
        filled += size
    return runs


def _assemble(chunks: list[list[np.ndarray]]) -> np.ndarray:
    return stacked([stacked(row, axis=1) for row in chunks])
