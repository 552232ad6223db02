"""Listing a stored model's versions, going back to one, and pruning them."""

import copy
import os
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from dask_isc.store.versions import DamagedModelError, ModelStore, Version, version_folder

# Files that no version names may belong to a run that is still going.
_ABANDONED_AFTER = timedelta(days=7)


def describe(version: Version) -> dict[str, Any]:
    return {"version": version.number, "time": version.time, "action": version.action, **version.content["summary"]}


def versions(path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """One summary for each version of the model at `path`, oldest first."""
    store = ModelStore(path)
    return [describe(store.read_listed(number)) for number in store.numbers()]


def rollback(path: str | os.PathLike[str], version: int) -> int:
    """Commit the model as it was at `version` again, and return the new version's number.

    Cluster ids and row numbers that were issued since stay used up.
    """
    store = ModelStore(path)
    target, numbers = store.read(version), store.numbers()
    content, latest = copy.deepcopy(target.content), target
    for number in reversed(numbers):
        with suppress(DamagedModelError):  # going back is also the way out of a damaged version
            latest = store.read_listed(number)
            break
    for counter in ("next_id", "n_rows"):
        content["facts"][counter] = max(content["facts"][counter], latest.content["facts"][counter])
    content["summary"]["n_rows_numbered"] = content["facts"]["n_rows"]
    committed = store.commit(content, f"rollback to version {version}", numbers[-1])
    if version not in store.numbers():  # pruned meanwhile, perhaps with its files
        store.remove(version_folder(committed.number))
        raise store.conflict()
    return committed.number


def prune(path: str | os.PathLike[str], keep: int = 1) -> list[int]:
    """Delete all but the latest `keep` versions, with the files that only they use. Returns their numbers."""
    if keep < 1:
        raise ValueError(f"At least one version must be kept, not {keep}.")
    store = ModelStore(path)
    numbers = store.numbers()
    # Fails before anything is deleted if a version that would be left is damaged.
    _files(store, numbers[-keep:])
    doomed, released = numbers[:-keep], set()
    for number in doomed:
        with suppress(DamagedModelError):
            released |= _files(store, [number])
        # The manifest goes first and in one step, so that no reader finds a version without its files.
        store.remove(f"{version_folder(number)}/zarr.json")
        store.remove(version_folder(number))
    present = [
        f"{folder}/{name}" for folder in ("arrays", "rows") for name in store.listing(folder) if name != "zarr.json"
    ]
    for name in set(present) - _files(store, store.numbers()):
        if name in released or _is_abandoned(store, name):
            store.remove(name)
    return doomed


def _files(store: ModelStore, numbers: list[int]) -> set[str]:
    from dask_isc.store.arrays import part_names  # slow to import, and listing versions has no need of it

    files = set()
    for version in map(store.read_listed, numbers):
        files |= {f"arrays/{entry['object']}" for entry in version.content["arrays"].values()}
        files |= {f"rows/{name}" for name in part_names(store, version)}
    return files


def _is_abandoned(store: ModelStore, name: str) -> bool:
    try:
        return bool(datetime.now(UTC) - store.fs.modified(f"{store.path}/{name}/zarr.json") > _ABANDONED_AFTER)
    except FileNotFoundError:
        return False
