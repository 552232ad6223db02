"""Arrays, lists and frames that are already in this process."""

from typing import Any

import numpy as np
from scipy import sparse

from dask_isc.core.compiled import spans
from dask_isc.sources.base import Block, Source, block_rows, check_matrix

# A middling array is cut this fine, so that several threads have work.
_FEWEST_BLOCKS = 8
_FEWEST_ROWS = 2**14


def from_memory(data: Any) -> Source:
    if sparse.issparse(data):
        raise TypeError("Sparse input is not supported. Reduce it first, for example with TruncatedSVD.")
    array = _as_array(data)
    check_matrix(array.shape, array.dtype)
    size = min(block_rows(array.shape[1]), max(_FEWEST_ROWS, -(-len(array) // _FEWEST_BLOCKS)))
    blocks = [Block(array[span], span.start, span.stop - span.start) for span in spans(len(array), size)]
    return Source(blocks, array.shape[1], array.dtype, lazy=False, local=True)


def check_columns(frame: Any) -> None:
    """Refuse a pandas or Dask frame with a column that is not numeric, naming it."""
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            raise ValueError(f"Column {name!r} holds text or other values that are not numbers ({dtype}). Drop it.")


def _as_array(data: Any) -> np.ndarray:
    if hasattr(data, "iloc") and data.ndim == 2:
        check_columns(data)
        nullable = any(not isinstance(dtype, np.dtype) for dtype in data.dtypes)
        data = data.to_numpy(np.float64, na_value=np.nan) if nullable else data.to_numpy()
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
