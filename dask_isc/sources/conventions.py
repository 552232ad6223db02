"""The attributes by which an array says that its stored numbers are not its values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dask_isc.features.space import float_type

_MARKS_MISSING = ("_FillValue", "missing_value", "nodata", "nodatavals")
CODING = (*_MARKS_MISSING, "scale_factor", "add_offset")


def decoded(stored: np.ndarray, attrs: Mapping[str, Any]) -> np.ndarray:
    """Apply the CF conventions and GDAL's nodata, which neither Zarr nor a DataArray in memory does."""
    marks = np.hstack([[], *(np.array(attrs[name], np.float64) for name in _MARKS_MISSING if name in attrs)])
    marks = np.unique(marks[~np.isnan(marks)].astype(stored.dtype if stored.dtype.kind == "f" else np.float64))
    if len(marks):
        # Comparing in the stored type is several times quicker.
        missing = np.logical_or.reduce(
            [stored == (int(mark) if mark % 1 == 0 and stored.dtype.kind != "f" else mark) for mark in marks]
        )
        if missing.any():
            stored = stored.astype(float_type(stored.dtype))
            stored[missing] = np.nan
    if attrs.get("scale_factor", 1) != 1 or attrs.get("add_offset", 0) != 0:
        stored = stored * np.float64(attrs.get("scale_factor", 1)) + attrs.get("add_offset", 0)
    return stored
