"""The geometry of xarray variables: which dimensions are the map and the time, and how two grids lie on each other."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from dask_isc.sources.grids import bare_coords

_DOWN = re.compile(r"(?i)(y|lat|latitude|northing|rlat|south_north)(_?\d+m?)?")
_ACROSS = re.compile(r"(?i)(x|lon|longitude|easting|rlon|west_east)(_?\d+m?)?")
_TIME = ("time", "t", "date", "valid_time")
_LONGEST_AXIS = 2**22


def plane_of(variable: xr.DataArray) -> tuple[str, ...] | None:
    found = [[str(dim) for dim in variable.dims if pattern.fullmatch(str(dim))] for pattern in (_DOWN, _ACROSS)]
    return (found[0][0], found[1][0]) if all(found) else None


def time_of(variable: xr.DataArray | xr.Dataset) -> str | None:
    """A dimension of dates, or else a single date."""
    names = [*variable.dims, *(name for name, each in variable.coords.items() if each.ndim == 0)]
    return next((str(name) for name in names if str(name).lower() in _TIME or variable[name].dtype.kind == "M"), None)


def _mapping(variable: xr.DataArray) -> str | None:
    named = variable.attrs.get("grid_mapping") or variable.encoding.get("grid_mapping") or "spatial_ref"
    return str(named) if named in variable.coords else None


def _crs(variable: xr.DataArray) -> Any:
    mapping = _mapping(variable)
    return mapping and variable[mapping].attrs.get("crs_wkt")


def common_axis(finest: xr.DataArray, variables: Sequence[xr.DataArray], dim: str) -> np.ndarray:
    """The finest variable's coordinates, carried on as far as other tiles of it reach."""
    if len({_crs(each) for each in variables} - {None}) > 1:
        raise ValueError("The rasters have different coordinate systems. Reproject them, or add them one at a time.")
    axis = finest[dim].values
    tiles = [each[dim].values for each in variables if each.name == finest.name]
    if len(axis) < 2 or all(np.array_equal(tile, axis) for tile in tiles):
        return axis
    step = (axis[-1] - axis[0]) / (len(axis) - 1)
    reached = np.rint((np.concatenate([tile[[0, -1]] for tile in tiles]) - axis[0]) / step)
    if np.ptp(reached) > _LONGEST_AXIS:
        raise ValueError("The tiles lie too far apart for one map. Add them one at a time.")
    return axis[0] + step * np.arange(reached.min(), reached.max() + 1)


def positions(variable: xr.DataArray, dim: str, axis: np.ndarray, finest: xr.DataArray) -> np.ndarray:
    """For each coordinate of `axis`, the variable's pixel that covers it, or -1."""
    own = variable[dim].values
    if np.array_equal(own, axis):
        return np.arange(len(axis))
    if dim not in variable.coords or dim not in finest.coords:
        if abs(len(axis) / len(own) - round(len(axis) / len(own))) * len(own) >= round(len(axis) / len(own)):
            raise ValueError(f"{variable.name!r} has another size along {dim!r}, and no coordinates to align it by.")
        return np.minimum(np.arange(len(axis)) // round(len(axis) / len(own)), len(own) - 1)
    reach = np.abs(np.diff(own)).max(initial=0) * 0.5001
    return variable.indexes[dim].get_indexer(axis, "nearest", tolerance=reach)


def grid_coords(finest: xr.DataArray, dims: Sequence[str], axes: dict[str, np.ndarray]) -> tuple[Any, dict[str, Any]]:
    """The coordinates that results on `dims` should have, and the attributes that tie a result to its CRS."""
    changed = {
        dim: axis
        for dim, axis in axes.items()
        if not np.array_equal(finest[dim].values if dim in finest.dims else [], axis)
    }
    coords = {name: each for name, each in finest.coords.items() if {*each.dims} <= {*dims} - {*changed}}
    coords |= {
        dim: xr.DataArray(axis, dims=dim, attrs=finest[dim].attrs if dim in finest.coords else {})
        for dim, axis in changed.items()
    }
    bare, attrs = (
        bare_coords(coords),
        {key: value for key, value in finest.attrs.items() if key.startswith(("proj:", "spatial:")) or key == "crs"},
    )
    if mapping := _mapping(finest):
        attrs["grid_mapping"] = mapping
        if changed.keys() & set(plane_of(finest) or ()):  # a mosaic begins elsewhere
            bare[mapping].attrs.pop("GeoTransform", None)
    return bare, attrs
