"""What a long fit has finished so far, kept in its model's store until the fit is done."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import fsspec
import numpy as np

from dask_isc import __version__
from dask_isc.features.recipe import Recipe
from dask_isc.sources.results import staged
from dask_isc.store.encoding import decode, decode_recipe, encode, encode_recipe
from dask_isc.store.model import Model
from dask_isc.store.parts import Folder
from dask_isc.store.versions import ModelStore

UNFINISHED = "unfinished"
# What tells one state of a file from the next, on local disks and in object stores.
_MARKS = ("size", "mtime", "ETag", "etag", "LastModified", "updated", "last_modified")


class Draft(NamedTuple):
    """A `model` with no clusters yet, a `sample` of its rows as points, and the `sizes` of its input's blocks."""

    model: Model
    sample: np.ndarray
    sizes: Sequence[int]


@dataclass(frozen=True)
class Checkpoints:
    """Those of one fit, whose `key` stands for its input and all that was asked."""

    store: ModelStore
    key: str

    @staticmethod
    def of(store: ModelStore, inputs: Sequence[str], request: Any) -> "Checkpoints | None":
        """None if a change to the inputs could go unnoticed."""
        digest = hashlib.sha256(f"{__version__}{request!r}".encode())
        for url in inputs:
            fs, path = fsspec.url_to_fs(url)
            for name, info in sorted(fs.find(path, detail=True).items()):
                if len(marks := [str(info[mark]) for mark in _MARKS if mark in info]) < 2:
                    return None
                digest.update(json.dumps([name, *marks]).encode())
        return Checkpoints(store, digest.hexdigest()[:16])

    def exist(self) -> bool:
        return bool(self.store.listing(f"{UNFINISHED}/{self.key}"))

    def note_writer(self, writer: str) -> None:
        self.store.fs.makedirs(f"{self.store.path}/{UNFINISHED}/writers", exist_ok=True)
        self.store.fs.pipe_file(f"{self.store.path}/{UNFINISHED}/writers/{writer}", b"")

    def writers(self) -> list[str]:
        """Those of all unfinished fits in this store."""
        return self.store.listing(f"{UNFINISHED}/writers")

    def keep_recipe(self, recipe: Recipe) -> None:
        self._write("prepare", encode_recipe(recipe))

    def recipe(self) -> Recipe | None:
        return decode_recipe(arrays) if (arrays := self._read("prepare")) else None

    def keep(self, stage: str, draft: Draft) -> None:
        facts, arrays = encode(draft.model)
        more = {"facts": np.array(json.dumps(facts)), "sample": draft.sample, "sizes": np.array(draft.sizes)}
        self._write(stage, {**arrays, **more})

    def draft(self, stage: str) -> Draft | None:
        if not (arrays := self._read(stage)):
            return None
        model = decode(json.loads(arrays["facts"].item()), arrays, Folder(f"{self.store.url}/rows"))
        present = set(self.store.listing("rows"))
        whole = all(part.name in present for part in model.ledger.files())
        return Draft(model, arrays["sample"], arrays["sizes"].tolist()) if whole else None

    def _write(self, stage: str, arrays: dict[str, Any]) -> None:
        with staged(f"{self.store.url}/{UNFINISHED}/{self.key}/{stage}.npz") as url, fsspec.open(url, "wb") as file:
            np.savez(file, **arrays)

    def _read(self, stage: str) -> dict[str, np.ndarray]:
        if f"{stage}.npz" not in self.store.listing(f"{UNFINISHED}/{self.key}"):
            return {}
        with fsspec.open(f"{self.store.url}/{UNFINISHED}/{self.key}/{stage}.npz") as file:
            return dict(np.load(file))
