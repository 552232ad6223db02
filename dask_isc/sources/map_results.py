"""Maps as GeoTIFF and NetCDF, written a tile at a time."""

import json
import math
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from dask_isc.core.clusters import color
from dask_isc.sources.grids import Grid, Window
from dask_isc.sources.reading import needing
from dask_isc.sources.results import RECORD, STATUS_FLAGS, UNWRITTEN

Tiles = Iterable[tuple[Window, np.ndarray]]


def write_geotiff(path: str, grid: Grid, tiles: Tiles, names: dict[int, str], ids: np.ndarray) -> None:
    """The labels alone, one band for each plane. TIFF has a colour table only for a single band."""
    with needing("rasters"):
        import rasterio
        import rioxarray  # noqa: F401
    dtype = next(kind for kind in (np.uint8, np.uint16, np.uint32) if ids.max(initial=0) < np.iinfo(kind).max)
    (height, width), count, nodata = grid.shape[-2:], math.prod(grid.shape[:-2]), np.iinfo(dtype).max
    template = xr.DataArray(np.broadcast_to(np.uint8(0), grid.shape), grid.coords.coords, grid.dims, attrs=grid.attrs)
    geometry: Any = template.rio.set_spatial_dims(grid.dims[-1], grid.dims[-2]).rio
    options = {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "deflate", "zlevel": 1}
    with (
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
        rasterio.open(
            *(path, "w", "GTiff", width, height, count, geometry.crs, geometry.transform(), dtype, nodata),
            **options,
            interleave="band",
            bigtiff="if_safer",
        ) as file,
    ):
        if count == 1 and dtype != np.uint32:
            colors = {cluster: (*bytes.fromhex(color(cluster)[1:]), 255) for cluster in ids.tolist()}
            file.write_colormap(1, {**colors, nodata: (0, 0, 0, 0)})
        file.update_tags(cluster_names=json.dumps(names))
        for band, place in enumerate(np.ndindex(grid.shape[:-2]), 1):
            along = (f"{dim} {template[dim].values[at]}" for dim, at in zip(grid.dims, place, strict=False))
            file.set_band_description(band, ", ".join(along) or "label")
        for window, records in tiles:
            band = 1 + int(
                np.ravel_multi_index([0, *(span.start for span in window.index[:-2])], (1, *grid.shape[:-2]))
            )
            # As an unsigned number, -1 is the largest, which is nodata.
            labels = records["label"].reshape(window.shape[-2:]).astype(dtype)
            file.write(labels, band, window=tuple((span.start, span.stop) for span in window.index[-2:]))


def write_netcdf(path: str, grid: Grid, tiles: Tiles, names: dict[int, str], ids: np.ndarray) -> None:
    with needing("rasters"):
        import netCDF4
    grid.coords.assign_attrs(cluster_names=json.dumps(names)).to_netcdf(path, engine="netcdf4")
    chunk = grid.tiles()[0].shape
    with netCDF4.Dataset(path, "a") as file:
        for dim, size in zip(grid.dims, grid.shape, strict=True):
            if dim not in file.dimensions:
                file.createDimension(dim, size)
        options: dict[str, Any] = {"zlib": True, "complevel": 1, "chunksizes": [chunk[axis] for axis in grid.axes]}
        for name, fill in UNWRITTEN.items():
            variable = file.createVariable(
                name, RECORD[name], grid.order, fill_value=name != "status" and fill, **options
            )
            variable.setncatts({**grid.ties(), **{"status": STATUS_FLAGS, "label": {"ids": ids}}.get(name, {})})  # type: ignore[dict-item]
        for window, records in tiles:
            for name in UNWRITTEN:
                file[name][tuple(window.index[axis] for axis in grid.axes)] = records[name].transpose(grid.axes)
