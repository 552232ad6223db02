"""Sparse matrices by rows, whose three arrays are in memory, in HDF5 or in Zarr."""

from itertools import pairwise
from typing import Any

import numpy as np
from dask.task_spec import Task
from scipy import sparse

from dask_isc.features.preparation import Nature
from dask_isc.sources.base import Block, Source, block_rows, check_matrix


def row_ranges(n_rows: int, n_values: int) -> list[tuple[int, int]]:
    size = block_rows(max(1, n_values // max(n_rows, 1)))
    return list(pairwise([0, *range(size, n_rows, size), n_rows]))


def from_sparse(matrix: Any) -> Source:
    check_matrix(matrix.shape, matrix.dtype)
    matrix = sparse.csr_array(matrix)
    (n_rows, width), indptr, blocks = matrix.shape, matrix.indptr, []
    for start, stop in row_ranges(n_rows, matrix.nnz):
        # Views, of which the task makes a matrix: a slice of one would be a copy.
        span, ends = slice(indptr[start], indptr[stop]), indptr[start : stop + 1] - indptr[start]
        rows = Task(None, read_rows, matrix.data[span], matrix.indices[span], ends, width, 0, stop - start)
        blocks.append(Block(rows, start, stop - start))
    nature = Nature(stored_values=matrix.nnz / max(n_rows, 1))
    return Source(blocks, width, matrix.dtype, lazy=False, local=True, nature=nature)


def check_ends(ends: np.ndarray, n_values: int, whole: bool) -> None:
    """`ends` are some of indptr. The `whole` of it ends at the last value."""
    if ends[0] < 0 or (np.diff(ends) < 0).any() or ends[-1] > n_values or (whole and ends[-1] != n_values):
        raise ValueError(
            f"The sparse matrix is damaged: its indptr does not rise from 0 to its {n_values:,} values. That happens "
            "when 32-bit offsets wrap around past 2,147,483,647. Write it again with a 64-bit indptr."
        )


def read_rows(data: Any, indices: Any, indptr: Any, width: int, start: int, stop: int) -> sparse.csr_array:
    ends = np.asarray(indptr[start : stop + 1], np.int64)
    check_ends(ends, data.shape[0], whole=False)
    span = slice(int(ends[0]), int(ends[-1]))
    columns, values = np.asarray(indices[span]), np.asarray(data[span])
    if len(columns) and not 0 <= columns.min() <= columns.max() < width:
        raise ValueError(f"The sparse matrix is damaged: it has column numbers outside 0 to {width - 1}.")
    parts = values.astype(np.result_type(values, np.float32), copy=False), columns.astype(np.int32, copy=False)
    return sparse.csr_array((*parts, (ends - ends[0]).astype(np.int32)), shape=(stop - start, width))
