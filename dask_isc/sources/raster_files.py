"""GeoTIFF, NetCDF and Zarr files as xarray variables. Of several files, each may be a band, a date or a tile."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr

from dask_isc.sources.cubes import variables_of
from dask_isc.sources.grids import STRIPE
from dask_isc.sources.locations import public
from dask_isc.sources.planes import plane_of, time_of
from dask_isc.sources.reading import needing
from dask_isc.sources.zarr_arrays import dimensions_of, open_node

_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)-?(0[1-9]|1[0-2])-?(0[1-9]|[12]\d|3[01])(T\d{6})?(?!\d)")
_CHUNK_VALUES = 2**23


def open_variables(urls: Sequence[str], kinds: Sequence[str]) -> list[xr.DataArray]:
    opened = [_tiff(url) if kind == "tiff" else _dataset(url, kind) for url, kind in zip(urls, kinds, strict=True)]
    stems = [public(url).rpartition("/")[2].partition(".")[0] for url in urls]
    dated = [[_dated(each, stem) for each in variables] for variables, stem in zip(opened, stems, strict=True)]
    if set(kinds) != {"tiff"}:
        return [each for variables in dated for each in variables]
    images = [variables[0] for variables in dated]
    return [image.rename(name) for image, name in zip(images, _band_names(images, stems), strict=True)]


def _read_window(url: str, block_info: Any) -> np.ndarray:
    """Opens the file each time. GDAL keeps what was read from an open one, up to 5% of the whole machine's memory."""
    import rasterio

    with (
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
        rasterio.open(url) as file,
    ):
        return np.asarray(file.read(window=tuple(block_info[None]["array-location"][1:])))


def _tiff(url: str) -> list[xr.DataArray]:
    with needing("rasters"):
        import rasterio
        import rioxarray
    with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
        with rasterio.open(url) as file:
            (height, width), names, count = file.block_shapes[0], file.descriptions, file.count
            alpha = [at for at, use in enumerate(file.colorinterp) if use == rasterio.enums.ColorInterp.alpha]
            scales, offsets = file.scales, file.offsets
        # Whole blocks of the file, and whole stripes of the grid, so that none is decompressed twice.
        width *= max(1, STRIPE // width)
        height *= max(1, min(STRIPE, _CHUNK_VALUES // (width * count)) // height)
        image: Any = rioxarray.open_rasterio(url, chunks=(-1, height, width), lock=False)
    image.data = da.map_blocks(_read_window, url, chunks=image.chunks, meta=np.empty((0, 0, 0), image.dtype))
    if all(names) and len(set(names)) == count:
        image = image.assign_coords(band=list(names))
    if alpha or len({*zip(scales, offsets, strict=True)}) > 1:
        values = (
            image.where(image != image.rio.nodata) * np.array(scales, "f4")[:, None, None]
            + np.array(offsets, "f4")[:, None, None]
        )
        for at in alpha:
            values = values.drop_isel(band=at).where(image.isel(band=at, drop=True) > 0)
        image = values.drop_attrs(deep=False)
    return [image]


def _dataset(url: str, kind: str) -> list[xr.DataArray]:
    options: dict[str, Any] = {"decode_coords": "all", "decode_timedelta": False}
    if kind == "netcdf":
        with needing("rasters"):
            import netCDF4  # noqa: F401
        data = xr.open_dataset(url, engine="netcdf4", **options)
        return [_chunked(each) for each in variables_of(data)]
    node = open_node(url)
    if isinstance(node, zarr.Array):
        return [xr.DataArray(da.from_zarr(node), dims=dimensions_of(node), attrs=dict(node.attrs))]
    return variables_of(xr.open_zarr(node.store, group=node.path or None, consolidated=False, **options))


def _chunked(variable: xr.DataArray) -> xr.DataArray:
    """A NetCDF variable is often one unchunked run, of which any part can be read."""
    stored, plane = variable.encoding.get("preferred_chunks", {}), plane_of(variable) or ()
    chunks = {dim: stored.get(dim, 1) * max(1, STRIPE // stored.get(dim, 1)) for dim in plane}
    return (
        variable.chunk({dim: chunks.get(str(dim), "auto") for dim in variable.dims})
        if variable.dtype.kind in "biuf"
        else variable
    )


def _dated(variable: xr.DataArray, stem: str) -> xr.DataArray:
    """A file that holds no date has the one in its name."""
    if time_of(variable) or not (found := _DATE.search(stem)):
        return variable
    return variable.assign_coords(time=pd.Timestamp("".join(filter(None, found.groups()))).to_datetime64())


def _band_names(images: list[xr.DataArray], stems: list[str]) -> list[str]:
    """Files of one place and date are bands, and what their names do not share names those."""
    scenes = [(str(image.coords.get("time", np.array(None)).item()), *np.round(_middle(image))) for image in images]
    words = [re.split(r"[\W_]+", _DATE.sub("", stem)) for stem in stems]
    names = []
    for scene, own in zip(scenes, words, strict=True):
        fellows = [other for other, its in zip(words, scenes, strict=True) if its == scene]
        names.append(
            "_".join(
                word for word in own if not all(word in other for other in fellows) and not re.fullmatch(r"\d+m", word)
            )
        )
    if len({*zip(scenes, names, strict=True)}) < len(names):
        raise ValueError(
            "Two of the files have the same place and date, and their names do not tell their bands apart."
        )
    return names


def _middle(image: xr.DataArray) -> np.ndarray:
    """Where an image lies, in units so coarse that its bands of other resolutions lie there too."""
    left, bottom, right, top = image.rio.bounds()
    return np.array([left + right, bottom + top]) / 2.0 ** np.round(np.log2(abs(right - left) / 4)) + 0.137
