"""Dask arrays, in whatever chunks they come."""

import math
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import List, Task, TaskRef
from scipy import sparse

from dask_isc.features.preparation import Nature
from dask_isc.sources.base import Block, Source, block_rows, check_matrix, stacked

_USUAL_DENSITY = 0.1


def from_dask(data: Any) -> Source:
    check_matrix(data.shape, data.dtype)
    if not isinstance(data._meta, np.ndarray) and not sparse.issparse(data._meta):
        raise TypeError(f"The chunks are of type {type(data._meta).__name__}, and must be NumPy's or SciPy's.")

    # How full sparse chunks are is not known until they are read.
    nature = Nature(stored_values=_USUAL_DENSITY * data.shape[1] if sparse.issparse(data._meta) else None)
    keys, sizes = data.__dask_keys__(), data.chunks[0]
    known = not math.isnan(data.shape[0])
    blocks, start = [], 0
    for run in (
        _runs(sizes, block_rows(max(1, int(nature.stored_values or data.shape[1]))))
        if known
        else [[at] for at in range(len(sizes))]
    ):
        chunks = List(*(List(*map(TaskRef, keys[at])) for at in run))
        n_rows = sum(sizes[at] for at in run) if known else None
        blocks.append(Block(Task(None, _assemble, chunks), start if known else None, n_rows))
        start += n_rows or 0
    return Source(blocks, data.shape[1], data.dtype, True, False, graph_of(data), chunks=sizes, nature=nature)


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


def _assemble(chunks: list[list[Any]]) -> Any:
    rows = stacked([stacked(row, axis=1) for row in chunks])
    return sparse.csr_array(rows) if sparse.issparse(rows) else rows
