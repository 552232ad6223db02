"""The model's own arrays in its store. Each is written once, and shared by the versions in which it is the same."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import numpy as np
import zarr
from zarr.codecs import BloscCodec

from dask_isc.store.encoding import Arrays, unpaged
from dask_isc.store.versions import DamagedModelError, ModelStore, Version

# Most of the time per array is waiting on the store.
_AT_ONCE = 8


def _checksum(array: np.ndarray) -> str:
    digest = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:32]


def write_arrays(store: ModelStore, arrays: Arrays, writer: str, parent: Version | None) -> dict[str, dict[str, str]]:
    """Write those that `parent` lacks, and return the manifest's entry for every one."""
    stored = {entry["sha256"]: entry for entry in parent.content["arrays"].values()} if parent else {}
    entries, new = {}, {}
    for name, array in arrays.items():
        checksum = _checksum(array)
        if checksum not in stored:
            stored[checksum] = {"object": f"{writer}-{uuid4().hex[:16]}", "sha256": checksum}
            new[stored[checksum]["object"]] = array
        entries[name] = stored[checksum]

    def write(name: str, array: np.ndarray) -> None:
        chunks = tuple(max(1, length) for length in array.shape)
        codec = BloscCodec(cname="zstd", clevel=1, shuffle="shuffle")
        zarr.create_array(f"{store.url}/arrays/{name}", data=array, chunks=chunks, compressors=codec)

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        list(pool.map(write, new, new.values()))
    return entries


def read_arrays(store: ModelStore, version: Version, names: Iterable[str]) -> Arrays:
    def read(name: str) -> np.ndarray:
        entry = version.content["arrays"][name]
        try:
            array = np.asarray(zarr.open_array(f"{store.url}/arrays/{entry['object']}", mode="r", zarr_format=3)[...])
        except (FileNotFoundError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise DamagedModelError(f"The model at {store} is damaged: {name} cannot be read ({error}).") from None
        if _checksum(array) != entry["sha256"]:
            raise DamagedModelError(f"The model at {store} is damaged: {name} does not match its checksum.")
        return array

    names = list(names)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return dict(zip(names, pool.map(read, names), strict=True))


def part_names(store: ModelStore, version: Version) -> set[str]:
    pages = read_arrays(
        store, version, (name for name in version.content["arrays"] if name.startswith(("segments/", "tags/")))
    )
    parts = {part["name"] for _, _, *parts in unpaged("segments", pages) for part in parts}
    return parts | {tag["blob"][0] for tag in unpaged("tags", pages)}
