"""Runs of rows' links, immutable once written: in memory, or as one Zarr array each in a folder."""

import shutil
import tempfile
import weakref
from dataclasses import dataclass, replace
from pathlib import Path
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
    """A Zarr group that holds parts. A `temporary` one is deleted when the last object that needs it is."""

    url: str
    temporary: bool = False

    @staticmethod
    def make_temporary(parent: str | None) -> "Folder":
        if parent is not None and "://" in parent:
            url = f"{absolute(parent)}/dask-isc-{uuid4().hex}"
            remove = (_remove_remote, url)
        else:
            Path(parent or tempfile.gettempdir()).expanduser().mkdir(parents=True, exist_ok=True)
            url = tempfile.mkdtemp(prefix="dask-isc-", dir=parent and absolute(parent))
            remove = (shutil.rmtree, url, True)  # type: ignore[assignment]
        folder = Folder(url, temporary=True)
        weakref.finalize(folder, *remove)
        zarr.create_group(url)
        return folder


def _remove_remote(url: str) -> None:
    fs, path = fsspec.url_to_fs(url)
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
    def of(links: Links, epoch: int, offsets: np.ndarray | None = None, name: str | None = None) -> "Part":
        facts = len(links), links.targets.shape[1], links.weight is not None, offsets is not None
        return Part(name or uuid4().hex, *facts, epoch, held=(links, offsets))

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
        assert self.folder is not None
        url = f"{self.folder.url}/{self.name}"
        try:
            data = np.asarray(zarr.open_array(url, mode="r", zarr_format=3)[:])
            if len(data) != self.n_bytes or data[-1] == _ABSENT:
                raise ValueError("its data is missing")
        except (FileNotFoundError, ValueError) as error:
            raise DamagedModelError(
                f"The rows at {public(url)} cannot be read ({error}). The store is damaged, this version was pruned, "
                "or this machine cannot see it."
            ) from None
        columns = self._columns()
        ends = np.cumsum([self.n_rows * np.dtype(kind).itemsize * width for kind, width in columns])
        offsets, weight, targets, novelty, strengths, status = (
            run.view(kind) for run, (kind, _) in zip(np.split(data, ends[:-1]), columns, strict=True)
        )
        shape = self.n_rows, self.n_links
        weight = weight if self.weighted else None
        links = Links(targets.reshape(shape), strengths.reshape(shape), novelty, status, weight)
        return links, offsets if self.scattered else None

    def moved_to(self, folder: Folder | None) -> "Part":
        """A copy in `folder`, or in memory for None. Writing it again, as a retried task does, is harmless."""
        links, offsets = self.read()
        if folder is None:
            return replace(self, folder=None, held=(links, offsets))
        require_visible(folder.url)
        columns = offsets, links.weight, links.targets, links.novelty, links.strengths, links.status
        data = np.concatenate(
            [
                np.ascontiguousarray(values, kind).reshape(-1).view(np.uint8)
                for values, (kind, _) in zip(columns, self._columns(), strict=True)
                if values is not None
            ]
        )
        zarr.create_array(
            f"{folder.url}/{self.name}",
            data=data,
            chunks=data.shape,
            compressors=Crc32cCodec(),
            fill_value=_ABSENT,
            overwrite=True,
            config={"write_empty_chunks": True},
        )
        return replace(self, folder=folder, held=None)
