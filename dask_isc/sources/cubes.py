"""xarray variables as rows. The feature dimensions and the variables become columns, and all else is the grid."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any
from uuid import uuid4

import numpy as np
import xarray as xr
from dask.task_spec import DataNode, List, Task, TaskRef

from dask_isc.features.dates import Calendar
from dask_isc.features.preparation import Nature, listed
from dask_isc.features.space import float_type
from dask_isc.sources.base import Block, Source, block_rows, check_matrix
from dask_isc.sources.conventions import CODING
from dask_isc.sources.cube_roles import Dims, chosen_variables, dims_of, without_mask
from dask_isc.sources.dask_arrays import graph_of
from dask_isc.sources.grids import STRIPE, Grid
from dask_isc.sources.planes import common_axis, grid_coords, plane_of, positions, time_of
from dask_isc.sources.reading import Reading
from dask_isc.sources.sheets import Assembly, Sheet


def variables_of(data: Any) -> list[xr.DataArray]:
    if isinstance(data, xr.DataArray):
        return [data]
    if isinstance(data, xr.DataTree):
        return [each for node in data.subtree for each in variables_of(node.to_dataset())]
    # Without decode_coords="all", the CRS would pass for a band.
    crs = [
        name for name, each in data.data_vars.items() if {"crs_wkt", "grid_mapping_name", "spatial_ref"} & {*each.attrs}
    ]
    return list(data.set_coords(crs).data_vars.values())


def from_variables(variables: Sequence[xr.DataArray], reading: Reading) -> Source:
    """Variables of one name are dates or tiles of one thing."""
    reading.only("a raster or cube", "key", "features", "exclude", "mask", "calendar")
    variables, masks, hidden = without_mask(variables, reading)
    variables, notes = chosen_variables(variables, reading)
    finest = max(variables, key=lambda each: (np.prod([each.sizes[dim] for dim in plane_of(each) or ()]), each.ndim))
    dims = dims_of(variables, finest, reading)
    every = [_renamed(each, dims) for each in (*variables, *masks)]
    variables, masks = every[: len(variables)], every[len(variables) :]
    finest = _renamed(finest, dims)

    axes = {dim: common_axis(finest, variables, dim) for dim in dims.plane}
    times = (
        None
        if dims.time is None
        else _times(
            [each[dims.time].values for each in variables if dims.time in each.coords or dims.time in each.dims]
        )
    )
    by_variable = [_band_names(each, dims, several=len({each.name for each in variables}) > 1) for each in variables]
    bands = {name: at for at, name in enumerate(dict.fromkeys(name for names in by_variable for name in names))}
    sheets = [
        _sheet(each, [bands[name] for name in names], dims, finest, axes, times)
        for each, names in zip(variables, by_variable, strict=True)
    ]
    mask_sheets = [_sheet(each, [0], dims, finest, axes, times) for each in masks]
    names = [name for name in bands if name not in (reading.exclude or ())]

    if reading.calendar and not dims.series:
        raise ValueError("A calendar composites dates that are features. Name the time dimension in `features`.")
    calendar = Calendar.of(times, reading.calendar) if dims.series and times is not None else None
    dtype = float_type(np.result_type(*(each.dtype for each in variables)))
    kept = np.array([bands[name] for name in names]) if len(names) < len(bands) else None
    assembly = Assembly(
        len(calendar.period) if calendar else 1, len(bands), dtype, kept, reading.mask, hidden, calendar
    )
    if calendar:
        names = [f"{name} @ {period}".removeprefix(" @ ") for period in calendar.names for name in names]
        how = (
            f"Composited {len(calendar.period)} dates onto {len(calendar.names)} periods, and filled"
            if reading.calendar
            else "Filled"
        )
        notes.append(f"{how} the gaps in each pixel's series by linear interpolation.")
    grid = _grid(finest, dims, axes, times)
    check_matrix((grid.n_rows, len(names)), np.result_type(*(each.dtype for each in variables)))

    numbered = all(re.fullmatch(r"\d*", name) for name in names) and not reading.exclude and _are_counted(names)
    mixed_units = len({each.attrs.get("units") for each in variables} - {None}) > 1
    kind: Any = "raster" if len(dims.plane) == 2 else "matrix"
    nature = Nature(kind, None if numbered else tuple(names), (), None, mixed_units, dims.series, tuple(notes))
    source = _windowed(grid, dims, sheets, mask_sheets, assembly, len(names), 0)
    framed = partial(_windowed, grid, dims, sheets, mask_sheets, assembly, len(names)) if kind == "raster" else None
    return replace(source, nature=nature, grid=grid, framed=framed)


def _are_counted(names: list[str]) -> bool:
    return names in ([""], list(map(str, range(len(names)))), list(map(str, range(1, len(names) + 1))))


def _renamed(variable: xr.DataArray, dims: Dims) -> xr.DataArray:
    """Bands of another resolution have dimensions of their own."""
    own = plane_of(variable) or dims.plane
    renames = {old: new for old, new in zip(own, dims.plane, strict=False) if old != new}
    variable = variable.drop_vars(list(renames.values()), errors="ignore").rename(renames)
    if absent := [dim for dim in dims.plane if dim not in variable.dims]:
        raise ValueError(
            f"The variable {variable.name!r} lacks the dimension {absent[0]!r}. Leave it out with `exclude`."
        )
    return variable


def _times(axes: list[np.ndarray]) -> np.ndarray:
    axes = [np.atleast_1d(axis) for axis in axes]
    return axes[0] if all(np.array_equal(axis, axes[0]) for axis in axes) else np.unique(np.concatenate(axes))


def _band_names(variable: xr.DataArray, dims: Dims, several: bool) -> list[str]:
    labels = [list(map(str, variable[dim].values)) for dim in dims.features if dim in variable.dims]
    if repeated := [each for each in labels if len(set(each)) < len(each)]:
        raise ValueError(f"The bands {listed(repeated[0])} do not each have a name of their own.")
    labels = [each for each in labels if len(each) > 1 or not several]
    return ["/".join(parts) for parts in product(*([[str(variable.name)]] if several else []), *labels)]


def _sheet(
    variable: xr.DataArray,
    bands: list[int],
    dims: Dims,
    finest: xr.DataArray,
    axes: dict[str, np.ndarray],
    times: np.ndarray | None,
) -> Sheet:
    dates = None
    if dims.time and times is not None and (dims.time in variable.coords or dims.time in variable.dims):
        own = np.atleast_1d(variable[dims.time].values)
        if not np.isin(own, times).all():
            variable, own = (
                variable.isel({dims.time: np.isin(own, times)}, missing_dims="ignore"),
                own[np.isin(own, times)],
            )
        dates = (
            np.arange(len(times))
            if np.array_equal(own, times)
            else np.argsort(times)[np.searchsorted(np.sort(times), own)]
        )
    picks = [positions(variable, dim, axes[dim], finest) for dim in dims.plane]
    features = [dim for dim in dims.features if dim in variable.dims]
    if np.prod([variable.sizes[dim] for dim in features]) != len(bands):
        raise ValueError(f"The mask {variable.name!r} has a value for each band. It needs one for each pixel and date.")
    sizes = {dim: finest.sizes.get(dim, variable.sizes.get(dim, 1)) for dim in dims.lead}
    sizes |= {
        dim: variable.sizes.get(dim, 1) for dim in (dims.time or "(date)", *(*dims.plane, "(column)")[:2], *features)
    }
    data = variable.variable.to_base_variable().set_dims(sizes).data
    attrs = {name: value for name, value in variable.attrs.items() if name in CODING and value is not None}
    return Sheet(data, attrs, dates, np.array(bands), *(*picks, np.zeros(1, np.int64))[:2])


def _grid(finest: xr.DataArray, dims: Dims, axes: dict[str, np.ndarray], times: np.ndarray | None) -> Grid:
    sampled = {} if dims.series or dims.time is None or times is None else {dims.time: times}
    names = (*sampled, *dims.lead, *dims.plane)
    shape = tuple(len(({**sampled, **axes})[dim]) if dim not in dims.lead else finest.sizes[dim] for dim in names)
    order = (*(dim for dim in names if dim not in finest.dims), *(str(dim) for dim in finest.dims if dim in names))
    coords, attrs = grid_coords(finest, names, {**sampled, **axes})
    time = time_of(coords)
    return Grid(names, shape, order, coords, attrs, None if dims.series else time)


def _windowed(
    grid: Grid, dims: Dims, sheets: list[Sheet], masks: list[Sheet], assembly: Assembly, n_features: int, halo: int
) -> Source:
    """With a `halo`, a block is a frame of (lines, columns, features) with that many more pixels on each side."""
    width = min(STRIPE, grid.shape[-1]) if len(dims.plane) == 2 else 1
    n_lines = max(1, 2 * halo, block_rows(max(n_features, assembly.n_dates * assembly.n_bands)) // width)
    key, blocks = f"isc-cube-{uuid4().hex}", []
    for window in grid.windows(n_lines):
        place = [span.start for span in window.index[: -len(dims.plane)]]
        date = place.pop(0) if len(place) > len(dims.lead) else None
        lines, columns = (
            range(span.start - halo, span.stop + halo) for span in (*window.index[-len(dims.plane) :], slice(0, 1))[:2]
        )
        parts = (
            List(*filter(None, (each.paste(tuple(place), date, lines, columns) for each in some)))
            for some in (sheets, masks)
        )
        rows = Task(None, Assembly.__call__, TaskRef(key), (len(lines), len(columns)), *parts, not halo)
        blocks.append(Block(rows, window.start, window.n_rows))
    lazy = [sheet.data for sheet in (*sheets, *masks) if not isinstance(sheet.data, np.ndarray)]
    graph = {key: DataNode(key, assembly), **{name: task for data in lazy for name, task in graph_of(data).items()}}
    return Source(blocks, n_features, assembly.dtype, bool(lazy), not lazy, graph)
