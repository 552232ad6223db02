"""Arrays and lists that are already in this process."""

from typing import Any

import numpy as np

from dask_isc.core.compiled import spans
from dask_isc.sources.base import Block, Source, block_rows, check_matrix

# A middling array is cut this fine, so that several threads have work.
_FEWEST_BLOCKS = 8
_FEWEST_ROWS = 2**14


def from_memory(data: Any) -> Source:
    array = _as_array(data)
    check_matrix(array.shape, array.dtype)
    size = min(block_rows(array.shape[1]), max(_FEWEST_ROWS, -(-len(array) // _FEWEST_BLOCKS)))
    blocks = [Block(array[span], span.start, span.stop - span.start) for span in spans(len(array), size)]
    return Source(blocks, array.shape[1], array.dtype, lazy=False, local=True)


def _as_array(data: Any) -> np.ndarray:
    array = data if isinstance(data, np.ma.MaskedArray) else np.asarray(data)
    if array.dtype != object or array.ndim != 2:
        return array
    numbers = np.empty(array.shape)
    for column in range(array.shape[1]):
        try:
            numbers[:, column] = array[:, column]
        except ValueError as error:
            raise ValueError(f"Column {column} holds text, not numbers: {error}") from None
    return numbers
