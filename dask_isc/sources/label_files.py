"""Files of labels, and of pairs of row numbers."""

import re
from typing import Any

import numpy as np

from dask_isc.sources.delimited import read_text
from dask_isc.sources.locations import absolute


def read_labels(path: str) -> Any:
    if path.lower().endswith(".npy"):
        return np.load(path)
    if path.lower().endswith((".tif", ".tiff")):
        from dask_isc.sources.raster_files import open_variables

        image = open_variables([absolute(path)], ["tiff"])[0].squeeze("band", drop=True)
        return image.where(image != image.attrs.get("_FillValue", np.nan))
    return read_text(absolute(path)).removesuffix("\n").split("\n")


def read_pairs(path: str) -> np.ndarray:
    """The first line may be a header."""
    lines = [re.findall(r'[^\s,;"]+', line) for line in read_text(absolute(path)).split("\n")]
    for at, cells in enumerate(lines):
        if at == 0 and not any(map(str.isdecimal, cells)):
            cells.clear()
        if cells and (len(cells) != 2 or not all(cell.isdecimal() and len(cell) < 19 for cell in cells)):
            raise ValueError(f"Line {at + 1} of {path} is not a pair of row numbers.")
    return np.array(list(filter(None, lines)), np.int64)
