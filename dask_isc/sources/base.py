"""What every kind of input becomes: blocks of rows, each of which one task can read."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from operator import getitem
from typing import Any
from uuid import uuid4

import numpy as np
from dask.task_spec import List, Task, TaskRef

from dask_isc.core.limits import MOST_FEATURES, MOST_ROWS

_BLOCK_ROWS = 2**17
_BLOCK_VALUES = 2**23


@dataclass(frozen=True)
class Block:
    """`rows` and `weight` are arrays, or Dask tasks that give them. `start` and `n_rows` are None if not yet known."""

    rows: Any
    start: int | None
    n_rows: int | None
    weight: Any = None


@dataclass(frozen=True)
class Origin:
    """Where a source can be opened again. It holds no credential."""

    url: str
    key: str | None = None


@dataclass(frozen=True)
class Source:
    """Rows in `blocks`, whose tasks may refer to `graph`.

    Results for a `lazy` source are lazy. A `local` one lies in this process, so it goes to a cluster only on request.
    `chunks`, `dimension` and `zarr_format` are what its results should have in common with it.
    """

    blocks: Sequence[Block]
    n_features: int
    dtype: np.dtype
    lazy: bool
    local: bool
    graph: Mapping[Any, Any] = field(default_factory=dict)
    origin: Origin | None = None
    chunks: tuple[float, ...] | None = None
    dimension: str = "row"
    zarr_format: int = 3

    @property
    def n_rows(self) -> int | None:
        sizes = [block.n_rows for block in self.blocks if block.n_rows is not None]
        return sum(sizes) if len(sizes) == len(self.blocks) else None

    def window(self, start: int, stop: int) -> "Source":
        """Rows `start` to `stop`, numbered from 0. This and `regrouped` need the sizes of the blocks."""
        edges = [block.start for block in self.blocks if start < (block.start or 0) < stop]
        return self.regrouped(list(pairwise([start, *edges, stop])))

    def regrouped(self, ranges: Sequence[tuple[Any, Any]]) -> "Source":
        """One block for each range of rows, numbered as if they followed each other. No block is read twice."""
        graph, name = dict(self.graph), f"isc-read-{uuid4().hex}"
        starts = [block.start or 0 for block in self.blocks]

        def gathered(field: str, start: int, stop: int) -> Any:
            pieces: list[Any] = []
            for at in range(bisect_right(starts, start) - 1, bisect_left(starts, stop)):
                values, span = getattr(self.blocks[at], field), slice(max(0, start - starts[at]), stop - starts[at])
                if values is None:
                    return None
                if not isinstance(values, np.ndarray):
                    key = (name, at, field)
                    graph[key] = Task(key, _itself, values)
                    pieces.append(Task(None, getitem, TaskRef(key), span))
                else:
                    pieces.append(values[span])
            return pieces[0] if len(pieces) == 1 else Task(None, stacked, List(*pieces))

        blocks = [Block(gathered("rows", *span), None, None, gathered("weight", *span)) for span in ranges]
        return replace(self, blocks=blocks, graph=graph, chunks=None).sized([stop - start for start, stop in ranges])

    def followed_by(self, others: Sequence["Source"]) -> "Source":
        every = [self, *others]
        blocks = [block for source in every for block in source.blocks]
        graph = {key: task for source in every for key, task in source.graph.items()}
        lazy, local = any(source.lazy for source in every), all(source.local for source in every)
        dtype = np.result_type(*(source.dtype for source in every))
        return Source(blocks, self.n_features, dtype, lazy, local, graph).sized([block.n_rows or 0 for block in blocks])

    def sized(self, sizes: Sequence[int]) -> "Source":
        """The same rows, now that the size of each block has been found."""
        starts = np.cumsum([0, *sizes]).tolist()
        blocks = [replace(block, start=a, n_rows=n) for block, a, n in zip(self.blocks, starts, sizes, strict=False)]
        return replace(self, blocks=blocks)


def _itself(values: np.ndarray) -> np.ndarray:
    return values


def stacked(arrays: Sequence[np.ndarray], axis: int = 0) -> np.ndarray:
    """The arrays joined, masks and all."""
    if len(arrays) == 1:
        return arrays[0]
    masked = any(isinstance(array, np.ma.MaskedArray) for array in arrays)
    return np.ma.concatenate(arrays, axis) if masked else np.concatenate(arrays, axis)


def block_rows(n_features: int) -> int:
    """Rows enough that a task's fixed costs vanish and a rare group shows, yet few enough for any worker."""
    return max(64, min(_BLOCK_ROWS, _BLOCK_VALUES // n_features))


def check_matrix(shape: tuple[float, ...], dtype: np.dtype) -> None:
    """Refuse what is not a matrix of real numbers within the limits. The wording is partly scikit-learn's own."""
    if len(shape) != 2:
        raise ValueError(
            f"Expected a 2D array of rows by features, got a {len(shape)}D array of shape {shape}. Reshape your data: "
            "X.reshape(-1, 1) if it is a single feature, or X.reshape(-1, X.shape[-1]) if features are the last axis."
        )
    if dtype.kind == "c":
        raise ValueError("Complex data not supported. Give the real and imaginary parts as separate columns.")
    if dtype.kind not in "biuf":
        raise ValueError(f"The input holds text or other values that are not numbers (dtype {dtype}).")
    if np.isnan(shape[1]):
        raise ValueError("The number of columns is unknown. Call compute_chunk_sizes() on the array first.")
    if shape[1] == 0:
        raise ValueError(f"Found array with 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    if shape[1] > MOST_FEATURES:
        raise ValueError(
            f"The input has {shape[1]:,} features, and the limit is {MOST_FEATURES:,}. Reduce them first, or "
            "transpose the input if its rows are the features."
        )
    if shape[0] > MOST_ROWS:
        raise ValueError(f"The input has {shape[0]:,} rows, and the limit is {MOST_ROWS:,}.")
