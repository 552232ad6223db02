"""Results on disk. They are written beside their place and moved there when whole."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import uuid4

import fsspec
import numpy as np
import zarr
from zarr.codecs import BloscCodec

from dask_isc.core.label import Verdict
from dask_isc.core.status import Status
from dask_isc.sources.locations import contains, public, require_visible

RECORD = np.dtype([("label", "i4"), ("confidence", "f4"), ("novelty", "f4"), ("status", "u1")])
ENDINGS = (".zarr", ".csv")
# What a reader gets where a chunk is absent.
_UNWRITTEN = {"label": -1, "confidence": np.nan, "novelty": np.nan, "status": int(Status.MISSING)}


def as_records(verdict: Verdict) -> np.ndarray:
    records = np.empty(len(verdict.label), RECORD)
    for name, values in verdict._asdict().items():
        records[name] = values
    return records


def check_output(url: str, overwrite: bool, inputs: Iterable[str]) -> None:
    """Refuse, before any work is done, an output that could not be written or would destroy something."""
    if not url.lower().endswith(ENDINGS):
        raise ValueError(f"The ending of {public(url)} picks its format, and must be one of {', '.join(ENDINGS)}.")
    for other in inputs:
        if contains(url, other) or contains(other, url):
            raise ValueError(f"The output {public(url)} overlaps {public(other)}. Write it somewhere else.")
    fs, path = fsspec.url_to_fs(url)
    if fs.exists(path) and not overwrite:
        raise FileExistsError(f"{public(url)} already exists. Choose another name, or replace it with --overwrite.")


@contextmanager
def staged(url: str) -> Iterator[str]:
    """Yields a temporary location, which takes the place of `url` if all goes well and is removed if not."""
    fs, path = fsspec.url_to_fs(url)
    suffix = f".{uuid4().hex[:8]}.partial"
    fs.makedirs(fs._parent(path), exist_ok=True)
    try:
        yield url + suffix
        if fs.isdir(path):
            # Set aside first: a store that is being deleted would still open, and read as missing rows.
            fs.mv(path, path + suffix + ".old", recursive=True)
        fs.mv(path + suffix, path, recursive=True)
    finally:
        for leftover in (path + suffix, path + suffix + ".old") if fs.exists(path) else (path + suffix,):
            with suppress(FileNotFoundError):
                fs.rm(leftover, recursive=True)


def create_arrays(url: str, n_rows: int, chunk: int, dimension: str, zarr_format: Any) -> dict[str, zarr.Array]:
    """The result's arrays, not yet in a group: until `seal`, nothing opens `url` as if it were whole."""
    flags = {"flag_values": list(map(int, Status)), "flag_meanings": " ".join(each.name.lower() for each in Status)}
    arrays = {}
    for name, fill in _UNWRITTEN.items():
        attributes: dict[str, Any] = dict(flags) if name == "status" else {}
        if zarr_format == 2:
            attributes["_ARRAY_DIMENSIONS"] = [dimension]
        elif name == "label":
            attributes["_FillValue"] = fill
        arrays[name] = zarr.create_array(
            f"{url}/{name}",
            shape=(n_rows,),
            chunks=(max(1, chunk),),
            dtype=RECORD[name],
            # In format 2, xarray would turn a status equal to the fill value into NaN.
            fill_value=None if (name, zarr_format) == ("status", 2) else fill,
            compressors=_compressor(zarr_format),
            attributes=attributes,
            dimension_names=[dimension] if zarr_format == 3 else None,
            zarr_format=zarr_format,
            config={"write_empty_chunks": True},
        )
    return arrays


def _compressor(zarr_format: int) -> Any:
    """Shuffled LZ4: several times quicker than Zarr's default on columns of small numbers, and as small."""
    if zarr_format == 2:
        return {"id": "blosc", "cname": "lz4", "clevel": 3, "shuffle": 1}
    return BloscCodec(cname="lz4", clevel=3, shuffle="shuffle")


def write_records(output: tuple[str, dict[str, zarr.Array]], records: np.ndarray, start: int) -> None:
    """Write whole chunks only: Zarr has no locks, and two writers of one chunk lose each other's values."""
    url, arrays = output
    require_visible(url)
    for name, array in arrays.items():
        array[start : start + len(records)] = np.ascontiguousarray(records[name])


def seal(url: str, zarr_format: Any, attributes: dict[str, Any]) -> None:
    zarr.open_group(url, mode="a", zarr_format=zarr_format, attributes=attributes)


def write_csv(url: str, blocks: Iterable[np.ndarray], names: dict[int, str]) -> None:
    """There is a `name` column if any cluster has one."""
    import pyarrow as pa  # slow to import, and only this format needs it
    from pyarrow import compute, csv

    statuses = pa.array([status.name.lower() for status in Status])
    cells = pa.array(map(_inert, names.values()), pa.string())
    with fsspec.open(url, "wb") as file:
        file.write(",".join([*_UNWRITTEN, "name"] if names else _UNWRITTEN).encode() + b"\n")
        for records in blocks:
            columns = {name: pa.array(records[name].copy(), from_pandas=True) for name in _UNWRITTEN}
            columns["status"] = statuses.take(columns["status"])
            if names:
                columns["name"] = cells.take(compute.index_in(columns["label"], pa.array(list(names), pa.int32())))
            options = csv.WriteOptions(include_header=False, quoting_style="needed" if names else "none")
            csv.write_csv(pa.table(columns), file, options)


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text
