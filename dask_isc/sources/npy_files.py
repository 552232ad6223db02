"""NumPy's .npy files, read a block at a time."""

import math
from dataclasses import dataclass, replace

import fsspec
import numpy as np
from dask.task_spec import Task

from dask_isc.core.compiled import spans
from dask_isc.sources.base import Block, Source, block_rows, check_matrix
from dask_isc.sources.locations import public


@dataclass(frozen=True)
class _Layout:
    url: str
    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype
    offset: int


def from_npy(url: str, transpose: bool) -> Source:
    with fsspec.open(url, "rb") as file:
        try:
            old = np.lib.format.read_magic(file) == (1, 0)
            header = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(file)
        except ValueError as error:
            raise ValueError(f"{public(url)} is not a .npy file: {error}") from None
        layout = _Layout(url, *header, file.tell())
        size = file.seek(0, 2)
    if transpose:
        layout = replace(layout, shape=layout.shape[::-1], by_column=not layout.by_column)
    check_matrix(layout.shape, layout.dtype)
    if size < layout.offset + math.prod(layout.shape) * layout.dtype.itemsize:
        raise ValueError(f"{public(url)} is cut short: its {size:,} bytes cannot hold an array of {layout.shape}.")
    blocks = [
        Block(Task(None, _read, layout, span.start, span.stop), span.start, span.stop - span.start)
        for span in spans(layout.shape[0], block_rows(layout.shape[1]))
    ]
    local = url.startswith("memory://")
    return Source(blocks, layout.shape[1], layout.dtype, lazy=True, local=local)


def _read(layout: _Layout, start: int, stop: int) -> np.ndarray:
    (n_rows, width), item = layout.shape, layout.dtype.itemsize
    if layout.by_column:
        starts, length = [column * n_rows + start for column in range(width)], stop - start
    else:
        starts, length = [start * width], (stop - start) * width
    runs = np.empty((len(starts), length), layout.dtype)
    with fsspec.open(layout.url, "rb") as file:
        for run, at in zip(runs, starts, strict=True):
            file.seek(layout.offset + at * item)
            if file.readinto(run.view(np.uint8)) != run.nbytes:
                raise OSError(f"{public(layout.url)} was cut short while it was being read.")
    return runs.T if layout.by_column else runs.reshape(-1, width)
