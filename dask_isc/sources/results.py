"""Results on disk. They are written beside their place and moved there when whole."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import uuid4

import fsspec
import numpy as np
from fsspec.implementations.local import LocalFileSystem

from dask_isc.core.label import Verdict
from dask_isc.core.status import Status
from dask_isc.sources.grids import Grid
from dask_isc.sources.locations import can_see, contains, public

RECORD = np.dtype([("label", "i4"), ("confidence", "f4"), ("novelty", "f4"), ("status", "u1")])
MAP_ENDINGS = (".tif", ".tiff", ".nc")
ENDINGS = (".zarr", ".csv", ".tsv", ".parquet", ".h5ad", *MAP_ENDINGS)
# What a reader gets where a chunk is absent.
UNWRITTEN = {"label": -1, "confidence": np.nan, "novelty": np.nan, "status": int(Status.MISSING)}
_METADATA = ("zarr.json", ".zarray", ".zgroup", ".zmetadata")
STATUS_FLAGS = {"flag_values": list(map(int, Status)), "flag_meanings": " ".join(each.name.lower() for each in Status)}


def as_records(verdict: Verdict) -> np.ndarray:
    records = np.empty(len(verdict.label), RECORD)
    for name, values in verdict._asdict().items():
        records[name] = values
    return records


def check_ending(url: str, grid: Grid | None) -> str:
    ending = "." + url.lower().rpartition(".")[2]
    if ending not in ENDINGS:
        raise ValueError(f"The ending of {public(url)} picks its format, and must be one of {', '.join(ENDINGS)}.")
    if ending in MAP_ENDINGS and (grid is None or (len(grid.dims) < 2 and ending != ".nc")):
        raise ValueError(
            f"{public(url)} would be a map, but these rows do not fill one grid. Choose another ending, or one batch."
        )
    return ending


def check_output(url: str, overwrite: bool, inputs: Iterable[str]) -> None:
    """Refuse, before any work is done, an output that would destroy something."""
    for other in inputs:
        if contains(url, other) or contains(other, url):
            raise ValueError(f"The output {public(url)} overlaps {public(other)}. Write it somewhere else.")
    if can_see(url) and not overwrite:
        raise FileExistsError(f"{public(url)} already exists. Choose another name, or replace it with --overwrite.")


@contextmanager
def staged(url: str) -> Iterator[str]:
    """Yields a temporary location, which takes the place of `url` if all goes well and is removed if not."""
    fs, path = fsspec.url_to_fs(url)
    suffix = f".{uuid4().hex[:8]}.partial"
    fs.makedirs(fs._parent(path), exist_ok=True)
    try:
        yield url + suffix
        fs.invalidate_cache()
        if fs.isdir(path):
            # Set aside first: a store that is being deleted would still open, and read as missing rows.
            move(fs, path, path + suffix + ".old")
        move(fs, path + suffix, path)
    finally:
        for leftover in (path + suffix, path + suffix + ".old") if fs.exists(path) else (path + suffix,):
            with suppress(FileNotFoundError):
                fs.rm(leftover, recursive=True)


def move(fs: Any, source: str, target: str) -> None:
    """An object store cannot rename. There a store opens at `target` only once whole, and at `source` only while so."""
    if isinstance(fs, LocalFileSystem):
        return fs.mv(source, target, recursive=True)
    fs.invalidate_cache()
    names = [name.removeprefix(source) for name in fs.find(source)]
    metadata = [name for name in names if name.rpartition("/")[2] in _METADATA]
    for some in (sorted(set(names) - set(metadata)), *([name] for name in sorted(metadata, key=len, reverse=True))):
        if some:
            fs.copy([source + name for name in some], [target + name for name in some])
    if metadata:
        fs.rm([source + name for name in metadata])
    with suppress(FileNotFoundError):
        fs.rm(source, recursive=True)


@contextmanager
def on_disk(url: str) -> Iterator[str]:
    """A path for libraries that write only to local files. What is written there ends up at `url`."""
    if "://" not in url:
        yield url
        return
    with tempfile.TemporaryDirectory() as folder:
        yield f"{folder}/result"
        fs, path = fsspec.url_to_fs(url)
        fs.put_file(f"{folder}/result", path)
