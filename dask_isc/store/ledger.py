"""Which rows a model holds, and where their links are."""

from collections.abc import Iterator
from dataclasses import dataclass

from dask_isc.core.links import Links
from dask_isc.store.parts import Part


@dataclass(frozen=True)
class Segment:
    """The rows numbered from `start`, whose links are in `base`."""

    start: int
    base: Part

    @property
    def n_rows(self) -> int:
        return self.base.n_rows

    def links(self) -> Links:
        return self.base.read()[0]


@dataclass(frozen=True)
class Ledger:
    n_rows: int
    segments: tuple[Segment, ...]

    def parts(self) -> Iterator[Part]:
        return (segment.base for segment in self.segments)
