"""Zarr arrays, read in whole chunks."""

from typing import Any
from uuid import uuid4

import numpy as np
import zarr
from dask.task_spec import DataNode, Task, TaskRef
from zarr.storage import FsspecStore, LocalStore, MemoryStore, ZipStore

from dask_isc.sources.base import Block, Origin, Source, check_matrix, chunk_runs
from dask_isc.sources.conventions import CODING, decoded
from dask_isc.sources.locations import absolute, public, resolved


def open_node(url: str) -> zarr.Array | zarr.Group:
    # Consolidated metadata may be stale, and one member that Zarr cannot parse would spoil it for all.
    store: Any = ZipStore(url, mode="r") if url.endswith(".zip") else url
    try:
        try:
            return zarr.open_group(store, mode="r", use_consolidated=False)
        except (FileNotFoundError, zarr.errors.ContainsArrayError):
            return zarr.open_array(store, mode="r")
    except (FileNotFoundError, NotADirectoryError):
        raise FileNotFoundError(
            f"This machine sees no Zarr store at {public(url)}, and its ending is not that of another known format."
        ) from None


def dimensions_of(array: zarr.Array) -> Any:
    return getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")


def holds_cube(node: zarr.Array | zarr.Group, key: str | None, by_name: bool) -> bool:
    """Whether xarray should read it: it has named dimensions, and is more than one matrix of rows by features."""
    if isinstance(node, zarr.Group) and key is not None and "/" in key:
        return False
    arrays = {"": node} if isinstance(node, zarr.Array) else dict(node.arrays())
    named = [each for name, each in arrays.items() if dimensions_of(each) and (name == key or key not in arrays)]
    if len(matrices := [each for each in named if each.ndim > 1]) != 1:
        return bool(matrices)
    if by_name or matrices[0].ndim > 2:
        return True
    dims = dimensions_of(matrices[0])
    return any(dim in arrays for dim in dims) or {*dims} in ({"y", "x"}, {"lat", "lon"})


def pick_array(group: zarr.Group, key: str | None) -> zarr.Array:
    if key is not None and isinstance(found := group.get(key), zarr.Array):
        return found
    members = sorted(group.members(max_depth=None), key=lambda member: member[0])
    matrices = {name: node for name, node in members if isinstance(node, zarr.Array) and node.ndim == 2}
    # An AnnData store in memory, whose X is sparse, would otherwise be clustered by a stray matrix such as its UMAP.
    if key is None and len(matrices) == 1 and "encoding-type" not in group.attrs:
        return next(iter(matrices.values()))
    problem = "Name the array to read with a key" if key is None else f"The Zarr group has no dense array {key!r}"
    listed = ", ".join(f"{name} {node.shape}" for name, node in matrices.items()) or "none"
    raise ValueError(f"{problem}. The group's 2D arrays: {listed}.")


def from_zarr(array: zarr.Array) -> Source:
    check_matrix(array.shape, array.dtype)
    if isinstance(array.store, LocalStore) and not array.store.root.is_absolute():
        array = zarr.open_array(absolute(array.store.root), path=array.path, mode="r")
    name = f"isc-input-{uuid4().hex}"
    blocks = [
        Block(Task(None, _read, TaskRef(name), a, b), a, b - a) for a, b in chunk_runs(array.shape, array.chunks[0])
    ]
    origin, dimensions = origin_of(array), dimensions_of(array)
    return Source(
        blocks,
        array.shape[1],
        array.dtype,
        lazy=True,
        local=isinstance(array.store, MemoryStore) or (origin is not None and origin.url.startswith("memory://")),
        graph={name: DataNode(name, array)},
        origin=origin,
        dimension=(dimensions and dimensions[0]) or "row",
        zarr_format=array.metadata.zarr_format,
    )


def origin_of(array: zarr.Array | zarr.Group) -> Origin | None:
    store = array.store
    if isinstance(store, LocalStore):
        return Origin(resolved(absolute(store.root / array.path)))
    if isinstance(store, ZipStore):
        return Origin(resolved(absolute(store.path)), array.path or None)
    if isinstance(store, FsspecStore):
        fs = getattr(store.fs, "sync_fs", store.fs)
        return Origin(public(absolute(fs.unstrip_protocol(f"{store.path.rstrip('/')}/{array.path}"))))
    return None


def _read(array: zarr.Array, start: int, stop: int) -> np.ndarray:
    # Absent chunks read as the fill value, so a worker that cannot see the store would cluster zeros in silence.
    try:
        zarr.open_array(array.store, path=array.path, zarr_format=array.metadata.zarr_format, mode="r")
    except FileNotFoundError:
        raise FileNotFoundError(
            f"This machine cannot see the input at {public(str(array.store_path))}. Every worker needs the same path."
        ) from None
    return decoded(np.asarray(array[start:stop]), _coding(array))


def _coding(array: zarr.Array) -> dict[str, Any]:
    attrs: dict[str, Any] = {name: array.attrs[name] for name in CODING if array.attrs.get(name) is not None}
    if isinstance(attrs.get("_FillValue"), str):
        from xarray.backends.zarr import FillValueCoder  # slow to import, and seldom needed

        attrs["_FillValue"] = FillValueCoder.decode(attrs["_FillValue"], array.dtype)
    # In format 2, xarray keeps _FillValue as the store's fill value. Zero is only Zarr's default.
    if "_ARRAY_DIMENSIONS" in array.attrs and array.fill_value:
        attrs.setdefault("_FillValue", array.fill_value)
    return attrs
