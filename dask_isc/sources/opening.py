"""The one place that tests what kind of input it was given."""

import os
from typing import Any

import dask
import zarr

from dask_isc.sources.base import Source
from dask_isc.sources.dask_arrays import from_dask
from dask_isc.sources.locations import absolute, public
from dask_isc.sources.memory import from_memory
from dask_isc.sources.npy_files import from_npy
from dask_isc.sources.zarr_arrays import from_zarr, open_zarr, pick_array


def open_source(data: Any, key: str | None = None) -> Source:
    """`data` as blocks of rows. `key` names an array within a Zarr group."""
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        return _open_location(absolute(data), key)
    if isinstance(data, zarr.Group):
        return from_zarr(pick_array(data, key))
    if isinstance(data, zarr.Array):
        return from_zarr(data)
    if dask.is_dask_collection(data):
        return from_dask(data.data if hasattr(data, "dims") else data)
    return from_memory(data)


def _open_location(url: str, key: str | None) -> Source:
    if "://" not in url and not os.path.exists(url):
        raise FileNotFoundError(f"There is no file or folder at {url}.")
    if not public(url).lower().endswith(".npy"):
        return from_zarr(open_zarr(url, key))
    if key is not None:
        raise ValueError(f"{public(url)} is a single array, so it has no key {key!r}.")
    return from_npy(url)
