"""Runs of rows' links and tags, immutable once written: in memory, or as one Zarr array each in a folder."""

import os
import tempfile
import weakref
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from uuid import uuid4

import fsspec
import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

from dask_isc.core.links import Links
from dask_isc.sources.locations import absolute, public, require_visible
from dask_isc.store.versions import DamagedModelError

# No status has this value, so a chunk that is absent cannot pass for rows.
_ABSENT = 255
CHECKSUM_BYTES = 4


@dataclass(frozen=True, eq=False)
class Folder:
    """A Zarr group that holds parts. A `temporary` one is deleted when the last object that needs it is.

    The names of the parts written through this object start with `writer`, so its leftovers can be told apart.
    """

    url: str
    temporary: bool = False
    writer: str = field(default_factory=lambda: uuid4().hex[:12])

    @staticmethod
    def make_temporary(parent: str | os.PathLike[str] | None) -> "Folder":
        folder = Folder(f"{absolute(parent or tempfile.gettempdir())}/dask-isc-{uuid4().hex}", temporary=True)
        if "://" not in folder.url:
            Path(folder.url).mkdir(mode=0o700, parents=True)  # other users of the machine have no business in it
        weakref.finalize(folder, _remove, folder.url)
        _OWNERS[folder.url] = folder
        zarr.create_group(folder.url)
        return folder

    def keep_until_exit(self) -> None:
        """For one that a lazy result reads: a cluster may still be at work on it when nothing here refers to it."""
        if self.temporary:
            _KEPT.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """Parts that come back from a worker must refer to the very object whose end deletes the folder."""
        return _revived, (self.url, self.temporary, self.writer)


_KEPT: set[Folder] = set()
_OWNERS: weakref.WeakValueDictionary[str, Folder] = weakref.WeakValueDictionary()


def _revived(url: str, temporary: bool, writer: str) -> Folder:
    return _OWNERS.get(url) or Folder(url, temporary, writer)


def _remove(url: str) -> None:
    fs, path = fsspec.url_to_fs(url)
    with suppress(OSError):
        fs.rm(path, recursive=True)


@dataclass(frozen=True)
class Part:
    """`epoch` is the numbering of representatives that the links use. A `scattered` part also has its rows' offsets."""

    name: str
    n_rows: int
    n_links: int
    weighted: bool
    scattered: bool
    epoch: int
    folder: Folder | None = None
    held: tuple[Links, np.ndarray | None] | None = None

    @staticmethod
    def of(links: Links, epoch: int, folder: Folder | None, offsets: np.ndarray | None = None) -> "Part":
        facts = len(links), links.targets.shape[1], links.weight is not None, offsets is not None
        return Part(_new_name(folder), *facts, epoch, held=(links, offsets)).moved_to(folder)

    @property
    def n_bytes(self) -> int:
        return self.n_rows * sum(np.dtype(kind).itemsize * width for kind, width in self._columns())

    def _columns(self) -> list[tuple[str, int]]:
        """The type and values per row of the offsets, weights, targets, novelty, strengths and status."""
        s = self.n_links
        return [("<u4", self.scattered), ("<f4", self.weighted), ("<u2", s), ("<f2", 1), ("u1", s), ("u1", 1)]

    def read(self) -> tuple[Links, np.ndarray | None]:
        if self.held is not None:
            return self.held
        data = _read_bytes(self.folder, self.name, self.n_bytes)
        columns = self._columns()
        ends = np.cumsum([self.n_rows * np.dtype(kind).itemsize * width for kind, width in columns])
        offsets, weight, targets, novelty, strengths, status = (
            run.view(kind) for run, (kind, _) in zip(np.split(data, ends[:-1]), columns, strict=True)
        )
        shape = self.n_rows, self.n_links
        links = Links(
            targets.reshape(shape), strengths.reshape(shape), novelty, status, weight if self.weighted else None
        )
        return links, offsets if self.scattered else None

    def moved_to(self, folder: Folder | None) -> "Part":
        """A copy in `folder`, or in memory for None."""
        links, offsets = self.read()
        if folder is None:
            return replace(self, folder=None, held=(links, offsets))
        columns = offsets, links.weight, links.targets, links.novelty, links.strengths, links.status
        data = np.concatenate(
            [
                np.ascontiguousarray(values, kind).reshape(-1).view(np.uint8)
                for values, (kind, _) in zip(columns, self._columns(), strict=True)
                if values is not None
            ]
        )
        _write_bytes(folder, self.name, data)
        return replace(self, folder=folder, held=None)


@dataclass(frozen=True)
class Blob:
    """Any other bytes that go with a run of rows."""

    name: str
    n_bytes: int
    folder: Folder | None = None
    held: np.ndarray | None = None

    @staticmethod
    def of(data: np.ndarray, folder: Folder | None) -> "Blob":
        ended = np.concatenate([np.ascontiguousarray(data).reshape(-1).view(np.uint8), np.zeros(1, np.uint8)])
        return Blob(_new_name(folder), len(ended), held=ended).moved_to(folder)

    def read(self) -> np.ndarray:
        return self._ended()[:-1]

    def _ended(self) -> np.ndarray:
        return _read_bytes(self.folder, self.name, self.n_bytes) if self.held is None else self.held

    def moved_to(self, folder: Folder | None) -> "Blob":
        if folder is None:
            return replace(self, folder=None, held=self._ended())
        _write_bytes(folder, self.name, self._ended())
        return replace(self, folder=folder, held=None)

    def delete(self) -> None:
        if self.folder is not None:
            _remove(f"{self.folder.url}/{self.name}")


def _new_name(folder: Folder | None) -> str:
    """Never used again, so a task that is run twice cannot spoil the first run's file."""
    return f"{folder.writer if folder else uuid4().hex[:12]}-{uuid4().hex[:16]}"


def _read_bytes(folder: Folder | None, name: str, n_bytes: int) -> np.ndarray:
    assert folder is not None
    url = f"{folder.url}/{name}"
    try:
        data = np.asarray(zarr.open_array(url, mode="r", zarr_format=3)[:])
        if len(data) != n_bytes or data[-1] == _ABSENT:
            raise ValueError("its data is missing")
    except (FileNotFoundError, ValueError) as error:
        raise DamagedModelError(
            f"The rows at {public(url)} cannot be read ({error}). The store is damaged, this version was pruned, "
            "or this machine cannot see it."
        ) from None
    return data


def _write_bytes(folder: Folder, name: str, data: np.ndarray) -> None:
    require_visible(folder.url)
    zarr.create_array(
        f"{folder.url}/{name}",
        data=data,
        chunks=data.shape,
        compressors=Crc32cCodec(),
        fill_value=_ABSENT,
        overwrite=True,
        config={"write_empty_chunks": True},
    )
