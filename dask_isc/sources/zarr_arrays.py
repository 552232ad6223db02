"""Zarr arrays, read in whole chunks."""

from itertools import pairwise
from typing import Any
from uuid import uuid4

import numpy as np
import zarr
from dask.task_spec import DataNode, Task, TaskRef
from zarr.storage import FsspecStore, LocalStore, MemoryStore, ZipStore

from dask_isc.features.space import as_floats
from dask_isc.sources.base import Block, Origin, Source, block_rows, check_matrix
from dask_isc.sources.locations import absolute, public, resolved

# Attributes by which an array says that its stored numbers are not its values.
_MARKS_MISSING = ("_FillValue", "missing_value", "nodata")


def open_zarr(url: str, key: str | None) -> zarr.Array:
    """The array at `url`; in a group, the one at `key`, or else its only matrix."""
    try:
        node = zarr.open(ZipStore(url, mode="r") if url.endswith(".zip") else url, mode="r")
    except (FileNotFoundError, NotADirectoryError):
        raise ValueError(f"{public(url)} is neither a Zarr store nor a .npy file.") from None
    if isinstance(node, zarr.Array) and key is not None:
        raise ValueError(f"{public(url)} is a single array, so it has no key {key!r}.")
    return node if isinstance(node, zarr.Array) else pick_array(node, key)


def pick_array(group: zarr.Group, key: str | None) -> zarr.Array:
    if key is not None and isinstance(found := group.get(key), zarr.Array):
        return found
    members = sorted(group.members(max_depth=None), key=lambda member: member[0])
    matrices = {name: node for name, node in members if isinstance(node, zarr.Array) and node.ndim == 2}
    # An AnnData store whose X is sparse would otherwise be clustered by a stray matrix, such as its UMAP.
    if key is None and len(matrices) == 1 and "encoding-type" not in group.attrs:
        return next(iter(matrices.values()))
    problem = "Name the array to read with a key" if key is None else f"The Zarr group has no dense array {key!r}"
    listed = ", ".join(f"{name} {node.shape}" for name, node in matrices.items()) or "none"
    raise ValueError(f"{problem}. The group's 2D arrays: {listed}.")


def from_zarr(array: zarr.Array) -> Source:
    check_matrix(array.shape, array.dtype)
    if isinstance(array.store, LocalStore) and not array.store.root.is_absolute():
        array = zarr.open_array(absolute(array.store.root), path=array.path, mode="r")
    size = array.chunks[0] * max(1, block_rows(array.shape[1]) // array.chunks[0])
    edges = pairwise([0, *range(size, array.shape[0], size), array.shape[0]])
    name = f"isc-input-{uuid4().hex}"
    blocks = [Block(Task(None, _read, TaskRef(name), a, b), a, b - a) for a, b in edges]
    origin = _origin(array)
    dimensions: Any = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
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


def _origin(array: zarr.Array) -> Origin | None:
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
    return _decoded(np.asarray(array[start:stop]), array)


def _decoded(stored: np.ndarray, array: zarr.Array) -> np.ndarray:
    """Apply the CF conventions, which Zarr itself does not."""
    attrs: dict[str, Any] = dict(array.attrs)
    if isinstance(attrs.get("_FillValue"), str):
        from xarray.backends.zarr import FillValueCoder  # slow to import, and seldom needed

        attrs["_FillValue"] = FillValueCoder.decode(attrs["_FillValue"], array.dtype)
    marks = [attrs[name] for name in _MARKS_MISSING if attrs.get(name) is not None]
    # In format 2, xarray keeps _FillValue as the store's fill value. Zero is only Zarr's default.
    if "_ARRAY_DIMENSIONS" in attrs and array.fill_value:
        marks.append(array.fill_value)
    values = np.hstack([[], *marks]).astype(array.dtype if array.dtype.kind == "f" else np.float64)
    if np.isfinite(values).any():
        stored = as_floats(np.ma.masked_where(np.isin(stored, values), stored))
    if "scale_factor" in attrs or "add_offset" in attrs:
        stored = stored * np.float64(attrs.get("scale_factor", 1)) + attrs.get("add_offset", 0)
    return stored
