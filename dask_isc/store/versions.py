"""A stored model's versions. Each is one manifest, and creating that file is the commit.

This module imports little, so that `dask-isc info` starts quickly.
"""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

import fsspec
from fsspec.implementations.local import LocalFileSystem

from dask_isc.sources.locations import absolute, public

FORMAT = "dask-isc-model"
FORMAT_VERSION = 1
_FOLDERS = ("arrays", "rows", "versions")


class DamagedModelError(ValueError):
    """Part of a stored model is missing or has changed."""


class ConflictError(RuntimeError):
    """Another writer committed to the model first."""


@dataclass(frozen=True)
class Version:
    """One commit. `token` is unique to it, and `content` is the manifest (see docs/format.md)."""

    number: int
    token: str
    time: str
    action: str
    content: dict[str, Any]


class ModelStore:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.url = absolute(location)
        self.fs, self.path = fsspec.url_to_fs(self.url)

    def __str__(self) -> str:
        return public(self.url)

    def is_vacant(self) -> bool:
        """Whether nothing at all is there. An empty folder counts."""
        return not self.fs.exists(self.path) or (self.fs.isdir(self.path) and not self.listing(""))

    def listing(self, folder: str) -> list[str]:
        self.fs.invalidate_cache()
        try:
            names = [name.rstrip("/").rpartition("/")[2] for name in self.fs.ls(f"{self.path}/{folder}", detail=False)]
        except FileNotFoundError:
            return []
        return sorted(name for name in names if not name.endswith(".partial"))

    def check_format(self) -> None:
        if not self.fs.exists(self.path):
            raise FileNotFoundError(f"There is no model at {self}.")
        try:
            attributes = json.loads(self.fs.cat_file(f"{self.path}/zarr.json"))["attributes"]
        except (FileNotFoundError, NotADirectoryError, KeyError, TypeError, ValueError):
            if self.fs.exists(f"{self.path}/versions"):
                raise DamagedModelError(f"The model at {self} is damaged: its zarr.json cannot be read.") from None
            attributes = {}
        if attributes.get("format") != FORMAT:
            raise ValueError(f"{self} is not a dask-isc model.")
        if attributes.get("format_version") != FORMAT_VERSION:
            raise ValueError(
                f"The model at {self} has format version {attributes.get('format_version')}, newer than this release "
                f"reads ({FORMAT_VERSION}). Upgrade dask-isc."
            )

    def create(self) -> None:
        """Lay out an empty store, or finish laying out one that an interrupted run began."""
        self._publish("zarr.json", {"format": FORMAT, "format_version": FORMAT_VERSION})
        for folder in _FOLDERS:
            self._publish(f"{folder}/zarr.json", {})

    def numbers(self) -> list[int]:
        self.check_format()
        return self._numbers()

    def _numbers(self) -> list[int]:
        """By their manifests: a killed run, or an object store, may leave a folder without one."""
        self.fs.invalidate_cache()
        names = (name.split("/")[-2:] for name in self.fs.find(f"{self.path}/versions"))
        return sorted(int(folder) for folder, file in names if folder.isdigit() and file == "zarr.json")

    def read(self, number: int | None = None) -> Version:
        """That version, or else the latest."""
        numbers = self.numbers()
        if not numbers:
            raise DamagedModelError(f"The model at {self} has no version: the run that began it did not finish.")
        if number is not None and number not in numbers:
            raise ValueError(f"The model at {self} has no version {number}. It has {', '.join(map(str, numbers))}.")
        return self.read_listed(numbers[-1] if number is None else number)

    def read_listed(self, number: int) -> Version:
        try:
            attributes = json.loads(self.fs.cat_file(f"{self.path}/{_manifest(number)}"))["attributes"]
            if attributes.pop("checksum") != _checksum(attributes):
                raise ValueError("its checksum does not match")
            return Version(number, **attributes)
        except (FileNotFoundError, KeyError, TypeError, ValueError) as error:
            raise DamagedModelError(f"Version {number} of the model at {self} is damaged: {error}.") from None

    def check_files(self, version: Version) -> None:
        """Refuse a version that has lost one of its arrays. Their content is checked when they are read."""
        present = set(self.listing("arrays"))
        for name, entry in version.content["arrays"].items():
            if entry["object"] not in present:
                raise DamagedModelError(f"The model at {self} is damaged: {name} is missing.")

    def commit(self, content: dict[str, Any], action: str, after: int) -> Version:
        """Make `content` the version that follows number `after`, unless another writer has got there first."""
        number = after + 1
        now = datetime.now(UTC).isoformat(timespec="seconds")
        facts = json.loads(json.dumps({"token": uuid4().hex, "time": now, "action": action, "content": content}))
        # Creating the file settles a race, but a number that was pruned away could be created a second time.
        is_next = max(self._numbers(), default=0) == after
        if not (is_next and self._publish(_manifest(number), {**facts, "checksum": _checksum(facts)})):
            raise self.conflict()
        return Version(number, **facts)

    def conflict(self) -> ConflictError:
        return ConflictError(
            f"Another writer changed the model at {self} after this one read it. Its work stands, and nothing of "
            "this change was saved: load the model again and repeat the change."
        )

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm(f"{self.path}/{name}".rstrip("/"), recursive=True)

    def _publish(self, name: str, attributes: dict[str, Any]) -> bool:
        """Create a Zarr group's metadata, whole or not at all. False if it exists already."""
        data = json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()
        path = f"{self.path}/{name}"
        try:
            if isinstance(self.fs, LocalFileSystem):
                _create_atomically(Path(path), data)
            else:
                self.fs.pipe_file(path, data, mode="create")
        except OSError:
            self.fs.invalidate_cache()
            if not self.fs.isfile(path):  # s3fs reports a refused condition as an invalid argument
                raise
            # An object store's client sends a write again if it hears no answer, and may then meet its own.
            return bool(self.fs.cat_file(path) == data)
        return True


def _create_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid4().hex}.partial")
    try:
        draft.write_bytes(data)
        path.hardlink_to(draft)
    finally:
        draft.unlink(missing_ok=True)


def version_folder(number: int) -> str:
    return f"versions/{number:08}"


def _manifest(number: int) -> str:
    return f"{version_folder(number)}/zarr.json"


def _checksum(attributes: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(attributes, sort_keys=True).encode()).hexdigest()
