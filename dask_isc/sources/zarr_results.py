"""Results as a Zarr group that xarray opens."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec

from dask_isc.sources.grids import Grid, Window
from dask_isc.sources.locations import public, require_visible
from dask_isc.sources.results import RECORD, STATUS_FLAGS, UNWRITTEN

# xarray would choose days for a first date at midnight, and then misread any later one that is not.
_TIME_ENCODING = {"units": "nanoseconds since 1970-01-01", "dtype": "int64", "calendar": "proleptic_gregorian"}
# Shuffled LZ4: several times quicker than Zarr's default on columns of small numbers, and as small.
_CODECS: dict[int, Any] = {
    2: {"id": "blosc", "cname": "lz4", "clevel": 3, "shuffle": 1},
    3: BloscCodec(cname="lz4", clevel=3, shuffle="shuffle"),
}


@dataclass(frozen=True)
class Target:
    """The `arrays` at `url`, whose dimensions are a grid's in the order `axes`. The first begins at `offset`."""

    url: str
    arrays: dict[str, zarr.Array]
    axes: list[int]
    dims: tuple[str, ...]
    zarr_format: Any
    offset: int = 0


def _array(target: Target, name: str, shape: Any, chunks: Any, dtype: Any, fill: Any, attributes: Any) -> zarr.Array:
    old = target.zarr_format == 2
    return zarr.create_array(
        f"{target.url}/{name}",
        shape=shape,
        chunks=chunks,
        dtype=dtype,
        fill_value=fill,
        compressors=_CODECS[target.zarr_format],
        attributes={**attributes, "_ARRAY_DIMENSIONS": list(target.dims)} if old else attributes,
        dimension_names=None if old else target.dims,
        zarr_format=target.zarr_format,
        config={"write_empty_chunks": True},
    )


def create(url: str, grid: Grid, chunk: tuple[int, ...], zarr_format: Any) -> Target:
    """The result's arrays, not yet in a group: until `seal`, nothing opens `url` as if it were whole."""
    target = Target(url, {}, grid.axes, grid.order, zarr_format)
    shape, chunks = ([sizes[axis] for axis in grid.axes] for sizes in (grid.shape, chunk))
    for name, fill in UNWRITTEN.items():
        attributes = {**grid.ties(), **(STATUS_FLAGS if name == "status" else {})}
        if (name, zarr_format) == ("label", 3):
            attributes["_FillValue"] = fill
        # In format 2, xarray would turn a status equal to the fill value into NaN.
        stored_fill = None if (name, zarr_format) == ("status", 2) else fill
        target.arrays[name] = _array(target, name, shape, chunks, RECORD[name], stored_fill, attributes)
    return target


def write_records(target: Target, records: np.ndarray, window: Window) -> None:
    """Write whole chunks only: Zarr has no locks, and two writers of one chunk lose each other's values."""
    require_visible(target.url)
    first, *others = window.index
    index = [slice(first.start + target.offset, first.stop + target.offset), *others]
    for name, array in target.arrays.items():
        values = records[name].reshape(window.shape).transpose(target.axes)
        array[tuple(index[axis] for axis in target.axes)] = np.ascontiguousarray(values)


def write_tags(target: Target, tables: Iterable[Any]) -> None:
    """The rows' names are the dimension's coordinate, and carried columns are further variables."""
    from dask_isc.sources.table_results import unused_title
    from dask_isc.sources.tags import is_named

    arrays: list[zarr.Array] = []
    start, shape = 0, target.arrays["label"].shape
    for tags in tables:
        columns = [column.to_numpy() if str(column.type) == "double" else _text(column) for column in tags.columns]
        if not arrays:
            titles = [unused_title(title.replace("/", "_").lstrip("._"), target.dims) for title in tags.schema.names]
            titles[:1] = target.dims if is_named(tags) else titles[:1]
            for title, values in zip(titles, columns, strict=True):
                dtype, fill = (str, "") if values.dtype == object else (values.dtype, np.nan)
                arrays.append(_array(target, title, shape, (min(shape[0], 2**16),), dtype, fill, {}))
        for array, values in zip(arrays, columns, strict=True):
            array[start : start + len(tags)] = values
        start += len(tags)


def _text(column: Any) -> np.ndarray:
    return column.cast("string").fill_null("").to_numpy()


def seal(target: Target, grid: Grid, names: dict[int, str]) -> None:
    if grid.coords is not None:
        encoding = {
            name: dict(_TIME_ENCODING) for name, each in grid.coords.variables.items() if each.dtype.kind == "M"
        }
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of text, which format 3 has yet to fix
            grid.coords.to_zarr(
                target.url, mode="a", zarr_format=target.zarr_format, consolidated=False, encoding=encoding
            )
    group = zarr.open_group(target.url, mode="a", zarr_format=target.zarr_format, use_consolidated=False)
    group.attrs["cluster_names"] = {str(cluster): name for cluster, name in names.items()}
    consolidate(target.url)


def consolidate(url: str) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        zarr.consolidate_metadata(url)


def has_dates(url: str, grid: Grid) -> bool:
    import xarray as xr

    held, time = xr.open_zarr(url, consolidated=True, chunks=None), grid.dims[0]
    return time in held.coords and bool(np.isin(grid.coords[time], held[time]).all())


def extended(url: str, grid: Grid) -> Target:
    """The maps at `url`, with room for the dates of `grid`. Readers see none of that until `publish`."""
    import xarray as xr

    held, time = xr.open_zarr(url, consolidated=True, decode_coords="all", chunks=None), grid.dims[0]
    if not {*UNWRITTEN, time} <= set(held.variables) or {*held["label"].dims} != {*grid.dims}:
        raise ValueError(
            f"{public(url)} is not a store of maps by {', '.join(grid.order)}, so nothing can be appended."
        )
    for dim, size in zip(grid.dims[1:], grid.shape[1:], strict=True):
        if held.sizes[dim] != size or not np.array_equal(held[dim], grid.coords.get(dim, np.arange(size))):
            raise ValueError(f"The maps in {public(url)} lie on another grid: their {dim} differs.")
    mapping = grid.attrs.get("grid_mapping")
    if mapping and held.get(mapping, held).attrs.get("crs_wkt") != grid.coords[mapping].attrs.get("crs_wkt"):
        raise ValueError(f"The maps in {public(url)} have another coordinate system.")
    if len(repeated := np.intersect1d(held[time], grid.coords[time])):
        raise ValueError(f"{public(url)} already has a map of {repeated[0]}.")
    if held[time].dtype.kind == "M" and held[time].encoding.get("units") != _TIME_ENCODING["units"]:
        raise ValueError(
            f"{public(url)} counts its dates in {held[time].encoding.get('units')}, which may not hold these."
        )
    dims, arrays = tuple(map(str, held["label"].dims)), {}
    shape = tuple(held.sizes[dim] + grid.shape[0] * (dim == time) for dim in dims)
    for name in UNWRITTEN:
        array = zarr.open_array(f"{url}/{name}", mode="r+")
        if list(array.chunks) != [grid.tiles()[0].shape[grid.dims.index(dim)] for dim in dims]:
            raise ValueError(f"{public(url)} has been given other chunks, which workers cannot safely append to.")
        longer: Any = array.metadata.update_shape(shape)
        arrays[name] = zarr.Array(zarr.AsyncArray(longer, array.store_path, {"write_empty_chunks": True}))
    axes = [grid.dims.index(dim) for dim in dims]
    return Target(url, arrays, axes, dims, array.metadata.zarr_format, held.sizes[time])


def publish(target: Target, grid: Grid) -> None:
    """xarray reads the consolidated metadata, which changes last and in one step."""
    time, dates = zarr.open_array(f"{target.url}/{grid.dims[0]}", mode="r+"), grid.coords[grid.dims[0]].values
    time.resize((target.offset + len(dates),))
    time[target.offset :] = dates.astype("M8[ns]").astype(np.int64) if dates.dtype.kind == "M" else dates
    for name, array in target.arrays.items():
        zarr.open_array(f"{target.url}/{name}", mode="r+").resize(array.shape)
    consolidate(target.url)
