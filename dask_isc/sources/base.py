"""What every kind of input becomes: blocks of rows, each of which one task can read."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from operator import getitem
from typing import Any
from uuid import uuid4

import dask
import numpy as np
from dask.task_spec import List, Task, TaskRef
from scipy import sparse

from dask_isc.core.limits import MOST_FEATURES, MOST_ROWS
from dask_isc.features.preparation import Nature
from dask_isc.sources.grids import Grid

_BLOCK_ROWS = 2**17
_BLOCK_VALUES = 2**23
_BY_ROW = ("rows", "weight", "prints", "tags")


@dataclass(frozen=True)
class Block:
    """`start` and `n_rows` are None if not yet known. The rest are values for each row, or Dask tasks that give them.

    `rows` are a dense or sparse matrix, or a table with text. Once they are prepared, `prints` are the fingerprints
    of what they were. `tags` are their names and the columns that are carried through.
    """

    rows: Any
    start: int | None
    n_rows: int | None
    weight: Any = None
    prints: Any = None
    tags: Any = None


@dataclass(frozen=True)
class Origin:
    """Where a source can be opened again. It holds no credential. A raster may have `more` files."""

    url: str
    key: str | None = None
    more: Sequence[str] = field(default=(), compare=False)


@dataclass(frozen=True)
class Source:
    """Rows in `blocks`, whose tasks may refer to `graph`.

    Results for a `lazy` source are lazy. A `local` one lies in this process, so it goes to a cluster only on request.
    `chunks`, `dimension`, `zarr_format`, `index`, Dask `frame` and `grid` are what its results should have in common.
    A raster's blocks can be had `framed` by a halo. A list of files has them as its `parts`. The rows of a `network`
    are nodes, with no features but this adjacency.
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
    nature: Nature = field(default_factory=Nature)
    index: Any = None
    frame: Any = None
    grid: Grid | None = None
    framed: "Callable[[int], Source] | None" = None
    parts: "Sequence[Source]" = ()
    network: sparse.csr_array | None = None

    @property
    def n_rows(self) -> int | None:
        sizes = [block.n_rows for block in self.blocks if block.n_rows is not None]
        return sum(sizes) if len(sizes) == len(self.blocks) else None

    @property
    def has_tags(self) -> bool:
        return any(block.tags is not None for block in self.blocks)

    def mapping(self, change: Callable[[Any, int | None], Any]) -> "Source":
        """With `change(rows, start)` for each block's rows."""
        return replace(self, blocks=[replace(block, rows=change(block.rows, block.start)) for block in self.blocks])

    def tagged(self, tags: Callable[[int, int], Any]) -> "Source":
        """With `tags(start, stop)` for each block's tags."""
        if self.n_rows is None:
            raise ValueError("The sizes of the chunks are unknown. Call compute_chunk_sizes() on the array first.")
        ranges = ((block.start or 0, (block.start or 0) + (block.n_rows or 0)) for block in self.blocks)
        blocks = [replace(block, tags=tags(*span)) for block, span in zip(self.blocks, ranges, strict=True)]
        return replace(self, blocks=blocks)

    def read(self, block: Block) -> Any:
        """One block's rows, here and now."""
        return dask.get({**self.graph, "rows": Task("rows", itself, block.rows)}, "rows")

    def window(self, start: int, stop: int) -> "Source":
        """Rows `start` to `stop`, numbered from 0. This and `regrouped` need the sizes of the blocks."""
        edges = [block.start for block in self.blocks if start < (block.start or 0) < stop]
        part = self.regrouped(list(pairwise([start, *edges, stop])))
        return replace(part, grid=self.grid and self.grid.window(start, stop))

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
                    graph[key] = Task(key, itself, values)
                    pieces.append(Task(None, getitem, TaskRef(key), span))
                else:
                    pieces.append(values[span])
            return pieces[0] if len(pieces) == 1 else Task(None, stacked, List(*pieces))

        blocks = [
            Block(start=None, n_rows=None, **{each: gathered(each, *span) for each in _BY_ROW}) for span in ranges
        ]
        regrouped = replace(self, blocks=blocks, graph=graph, chunks=None, index=None, frame=None, grid=None, parts=())
        return regrouped.sized([stop - start for start, stop in ranges])

    @staticmethod
    def of_parts(parts: Sequence["Source"]) -> "Source":
        """The rows of each in turn."""
        blocks = [replace(block, start=None) for part in parts for block in part.blocks]
        graph = {key: task for part in parts for key, task in part.graph.items()}
        lazy, local = any(part.lazy for part in parts), all(part.local for part in parts)
        dtype = np.result_type(*(part.dtype for part in parts))
        notes = tuple(dict.fromkeys(note for part in parts for note in part.nature.notes))
        nature = replace(parts[0].nature, notes=notes)
        whole = Source(blocks, parts[0].n_features, dtype, lazy, local, graph, nature=nature, parts=parts)
        return whole if whole.n_rows is None else whole.sized([block.n_rows or 0 for block in blocks])

    def sized(self, sizes: Sequence[int]) -> "Source":
        """The same rows, now that the size of each block has been found."""
        starts = np.cumsum([0, *sizes]).tolist()
        blocks = [replace(block, start=a, n_rows=n) for block, a, n in zip(self.blocks, starts, sizes, strict=False)]
        return replace(self, blocks=blocks)

    def pieces(self) -> list["Source"]:
        """Each of the `parts` as its blocks now are, or else just this."""
        ends = pairwise(np.cumsum([0, *(len(part.blocks) for part in self.parts)]).tolist())
        pieces = [
            replace(self, blocks=self.blocks[start:stop], origin=part.origin, nature=part.nature, parts=())
            for part, (start, stop) in zip(self.parts, ends, strict=True)
        ]
        if self.n_rows is not None:
            pieces = [piece.sized([block.n_rows or 0 for block in piece.blocks]) for piece in pieces]
        return pieces or [self]


def itself(values: Any) -> Any:
    return values


def stacked(parts: Sequence[Any], axis: int = 0) -> Any:
    """Blocks of one kind joined, masks and all."""
    if len(parts) == 1:
        return parts[0]
    if any(map(sparse.issparse, parts)):
        return (sparse.hstack if axis else sparse.vstack)([sparse.csr_array(part) for part in parts], "csr")
    if hasattr(parts[0], "iloc"):
        import pandas as pd

        return pd.concat(parts, ignore_index=True)
    if hasattr(parts[0], "schema"):
        from dask_isc.sources.tags import joined_tags

        return joined_tags(parts)
    masked = any(isinstance(part, np.ma.MaskedArray) for part in parts)
    return np.ma.concatenate(parts, axis) if masked else np.concatenate(parts, axis)


def block_rows(n_features: int) -> int:
    """Rows enough that a task's fixed costs vanish and a rare group shows, yet few enough for any worker."""
    return max(64, min(_BLOCK_ROWS, _BLOCK_VALUES // n_features))


def chunk_runs(shape: tuple[int, ...], height: int) -> list[tuple[int, int]]:
    """The start and stop of each block, for a matrix that is stored in chunks of `height` rows."""
    size = height * max(1, block_rows(shape[1]) // height)
    return list(pairwise([0, *range(size, shape[0], size), shape[0]]))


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
