"""Which rows a model holds, where their links are, and which batch each came in."""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dask_isc.core.links import Links
from dask_isc.core.status import Status
from dask_isc.sources.base import Origin
from dask_isc.sources.locations import absolute, public, resolved
from dask_isc.store.parts import Blob, Folder, Part

# A patch may cover this share of a segment, which keeps a row within 32 bytes and the cost of a change amortised.
_LARGEST_PATCH = 1 / 8


@dataclass(frozen=True)
class Epochs:
    """Retiring representatives renumbers them. `tables[e]` takes the numbers of epoch e to the `current` ones."""

    current: int = 0
    tables: dict[int, np.ndarray] = field(default_factory=dict)

    def advanced(self, successor: np.ndarray, in_use: set[int]) -> "Epochs":
        successor = successor.astype(np.uint16)
        tables = {epoch: successor if epoch == self.current else successor[self.tables[epoch]] for epoch in in_use}
        return Epochs(self.current + 1, tables)

    def read(self, part: Part) -> tuple[Links, np.ndarray | None]:
        links, offsets = part.read()
        if part.epoch != self.current:
            links = replace(links, targets=self.tables[part.epoch][links.targets])
        return links, offsets


@dataclass(frozen=True)
class Segment:
    """The rows numbered from `start`, of which `n_held` have not been removed. `patch` overrides some of `base`."""

    start: int
    n_held: int
    base: Part
    patch: Part | None = None

    @property
    def stop(self) -> int:
        return self.start + self.base.n_rows

    @staticmethod
    def of(start: int, links: Links, epoch: int, folder: Folder | None) -> "Segment":
        return Segment(start, int(np.count_nonzero(links.status != Status.REMOVED)), Part.of(links, epoch, folder))

    def links(self, epochs: Epochs) -> Links:
        links = epochs.read(self.base)[0]
        if self.patch is None:
            return links
        patch, offsets = epochs.read(self.patch)
        assert offsets is not None
        return links.put(offsets, patch)

    def rewritten(self, links: Links, changed: np.ndarray, epoch: int, folder: Folder | None) -> "Segment | None":
        """This segment with `links`, which differ at the offsets `changed`; None if it then holds no row."""
        n_held = int(np.count_nonzero(links.status != Status.REMOVED))
        if n_held == 0:
            return None
        if self.patch is not None:
            changed = np.union1d(changed, np.asarray(self.patch.read()[1]))
        if len(changed) > _LARGEST_PATCH * len(links):
            return Segment.of(self.start, links, epoch, folder)
        return Segment(self.start, n_held, self.base, Part.of(links.take(changed), epoch, folder, changed))

    def parts(self) -> list[Part]:
        return [self.base, self.patch] if self.patch else [self.base]


def in_memory(segments: Iterable[Segment]) -> bool:
    return all(part.held is not None for segment in segments for part in segment.parts())


@dataclass(frozen=True)
class Tag:
    """The tags of the rows from `start` to `stop`, as an Arrow table of these `columns`; or with none, their grid."""

    start: int
    stop: int
    blob: Blob
    columns: Sequence[Sequence[str]] = ()
    named: bool = False


@dataclass(frozen=True)
class Batch:
    """Rows that came together: `n_rows` numbered from `start`, which were those from `first_row` on in their input.

    `digest` covers that input up to the batch's end, and `checks` are (start, stop, digest) of a few ranges of it.
    An `edited` batch has had rows replaced, so its `origin` no longer holds it. A series of pixels has a `place`.
    """

    name: str
    start: int
    n_rows: int
    time: str
    origin: Origin | None = None
    first_row: int = 0
    digest: int | None = None
    checks: tuple[tuple[int, int, int], ...] = ()
    edited: bool = False
    removed: bool = False
    place: str | None = None

    @property
    def rows(self) -> range:
        return range(self.start, self.start + self.n_rows)


@dataclass(frozen=True)
class Ledger:
    """`n_rows` have been numbered. One that is in no segment has been removed."""

    n_rows: int = 0
    n_held: int = 0
    segments: tuple[Segment, ...] = ()
    batches: tuple[Batch, ...] = ()
    epochs: Epochs = field(default_factory=Epochs)
    tags: tuple[Tag, ...] = ()

    def parts(self) -> Iterator[Part]:
        return (part for segment in self.segments for part in segment.parts())

    def files(self) -> list[Part | Blob]:
        return [*self.parts(), *(tag.blob for tag in self.tags)]

    def with_files(self, change: Callable[[Any], Any]) -> "Ledger":
        segments = (
            replace(each, base=change(each.base), patch=each.patch and change(each.patch)) for each in self.segments
        )
        tags = tuple(replace(tag, blob=change(tag.blob)) for tag in self.tags)
        return replace(self, segments=tuple(segments), tags=tags)

    def with_segments(self, changed: dict[int, Segment | None]) -> "Ledger":
        """The segments that start at these rows, replaced or dropped."""
        segments = tuple(filter(None, (changed.get(segment.start, segment) for segment in self.segments)))
        ledger = replace(self, segments=segments, n_held=sum(segment.n_held for segment in segments))
        return replace(ledger, tags=tuple(tag for tag in self.tags if ledger.overlapping(tag.start, tag.stop)))

    def tags_within(self, start: int, stop: int) -> tuple[Tag, ...]:
        first = bisect_right(self.tags, start, key=lambda tag: tag.stop)
        return self.tags[first : bisect_right(self.tags, stop - 1, key=lambda tag: tag.start)]

    def overlapping(self, start: int, stop: int) -> tuple[Segment, ...]:
        first = bisect_right(self.segments, start, key=lambda segment: segment.stop)
        return self.segments[first : bisect_right(self.segments, stop - 1, key=lambda segment: segment.start)]

    def ranges(self, batch: str | os.PathLike[str] | None) -> list[range]:
        """The rows of that batch, or else all."""
        return [range(self.n_rows)] if batch is None else [each.rows for each in self.named(batch)]

    def named(self, name: str | os.PathLike[str]) -> list[Batch]:
        """The batches of that name, or else from that file: several, if their store has grown."""
        held, url = [batch for batch in self.batches if not batch.removed], public(resolved(absolute(name)))
        found = [batch for batch in held if batch.name == name] or [
            batch for batch in held if batch.origin and batch.origin.url == url
        ]
        if not found:
            names = list(dict.fromkeys(batch.name for batch in held))
            raise ValueError(f"The model holds no batch named {name!r}. Its latest are: {', '.join(names[-10:])}.")
        return found
