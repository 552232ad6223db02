"""What every kind of input becomes: blocks of rows, each of which one task can read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import getitem
from typing import Any

import numpy as np
from dask.task_spec import Task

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
        """Rows `start` to `stop`, numbered from 0. The sizes of the blocks must be known."""
        blocks = []
        for block in self.blocks:
            assert block.start is not None and block.n_rows is not None
            first, last = max(start, block.start), min(stop, block.start + block.n_rows)
            if first < last:
                span = slice(first - block.start, last - block.start)
                blocks.append(Block(_sliced(block.rows, span), first - start, last - first, _sliced(block.weight, span)))
        return replace(self, blocks=blocks, chunks=None)

    def sized(self, sizes: Sequence[int]) -> "Source":
        """The same rows, now that the size of each block has been found."""
        starts = np.cumsum([0, *sizes]).tolist()
        blocks = [replace(block, start=a, n_rows=n) for block, a, n in zip(self.blocks, starts, sizes, strict=False)]
        return replace(self, blocks=blocks)


def _sliced(values: Any, span: slice) -> Any:
    if values is None or isinstance(values, np.ndarray):
        return None if values is None else values[span]
    return Task(None, getitem, values, span)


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
