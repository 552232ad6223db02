"""Changing the links of rows that a model holds, and taking the old ones out of its sums."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dask_isc.core.linker import Linker
from dask_isc.core.links import Links
from dask_isc.core.status import Status
from dask_isc.core.sums import Sums, total
from dask_isc.engine.graphs import Job
from dask_isc.engine.runner import Engine
from dask_isc.store.ledger import Epochs, Ledger, Segment, in_memory
from dask_isc.store.model import Model
from dask_isc.store.parts import Folder
from dask_isc.workflows.site import Site


class Rows(NamedTuple):
    """Row `numbers`, ascending, and the `places` in which the user listed them. A range spares a long array."""

    numbers: np.ndarray | range
    places: np.ndarray | range

    @staticmethod
    def listed(numbers: np.ndarray | range) -> "Rows":
        return Rows(numbers, range(len(numbers)))

    def holds(self, numbers: np.ndarray) -> np.ndarray:
        if isinstance(self.numbers, range):
            return (numbers >= self.numbers.start) & (numbers < self.numbers.stop)
        return np.isin(numbers, self.numbers)

    def within(self, start: int, stop: int) -> "Rows":
        span = slice(bisect_left(self.numbers, start), bisect_left(self.numbers, stop))
        return Rows(self.numbers[span], self.places[span])

    def numbers_at(self, places: np.ndarray) -> np.ndarray:
        if isinstance(self.numbers, range):
            return self.numbers.start + places
        return self.numbers[places if isinstance(self.places, range) else np.argsort(self.places)[places]]


def as_array(values: np.ndarray | range) -> np.ndarray:
    return np.arange(values.start, values.stop, values.step) if isinstance(values, range) else values


def parse_rows(rows: Any, ledger: Ledger) -> Rows:
    """Row numbers, a range or slice of them, or one flag for each row ever numbered."""
    if isinstance(rows, slice):
        ends = [end for end in (rows.start, rows.stop) if end is not None]
        if any(end > ledger.n_rows for end in ends):
            raise _unknown(max(ends) - 1, ledger)
        rows = range(*rows.indices(ledger.n_rows))
    if isinstance(rows, range) and rows.step == 1:
        parsed = Rows.listed(rows)
    else:
        rows = np.atleast_1d(np.asarray(sorted(rows) if isinstance(rows, set | frozenset) else rows))
        if rows.dtype == bool and rows.shape == (ledger.n_rows,):
            rows = np.flatnonzero(rows)
        if rows.ndim != 1 or (rows.dtype.kind not in "iu" and rows.size):
            raise ValueError(
                f"Rows must be whole numbers in a flat list, or {ledger.n_rows:,} flags, not {rows.dtype} of shape "
                f"{rows.shape}."
            )
        places = np.argsort(rows, kind="stable")
        numbers = rows[places].astype(np.int64)
        if len(twice := numbers[1:][numbers[1:] == numbers[:-1]]):
            raise ValueError(f"Row {twice[0]} is listed twice.")
        parsed = Rows(numbers, places)
    for number in (*parsed.numbers[:1], *parsed.numbers[-1:]):
        if not 0 <= number < ledger.n_rows:
            raise _unknown(number, ledger)
    return parsed


def _unknown(number: int, ledger: Ledger) -> ValueError:
    return ValueError(f"There is no row {number}: the model's rows are numbered from 0 to {ledger.n_rows - 1}.")


def _touched(ledger: Ledger, rows: Rows) -> list[tuple[Segment, Rows]]:
    around = ledger.overlapping(rows.numbers[0], rows.numbers[-1] + 1) if len(rows.numbers) else ()
    pairs = ((segment, rows.within(segment.start, segment.stop)) for segment in around)
    return [(segment, own) for segment, own in pairs if len(own.numbers)]


def require_held(model: Model, rows: Rows, site: Site) -> np.ndarray | None:
    """Refuse rows that were removed. Returns their sample weights, as listed, unless all are 1."""
    touched, reached = _touched(model.ledger, rows), 0
    for _, own in touched:
        if own.numbers[0] == rows.numbers[reached]:
            reached += len(own.numbers)
    if reached < len(rows.numbers):
        raise _removed(rows.numbers[reached])
    # Most segments are whole and unweighted, and need not be read.
    unsure = [
        (segment, own)
        for segment, own in touched
        if segment.n_held < segment.base.n_rows or any(part.weighted for part in segment.parts())
    ]
    engine = site.engine.near(in_memory(segment for segment, _ in unsure))
    found = engine.map(Job("check", _held_weights, model.ledger.epochs, unsure))
    if all(weights is None for weights in found):
        return None
    weight = np.ones(len(rows.numbers), np.float32)
    for (_, own), weights in zip(unsure, found, strict=True):
        weight[as_array(own.places)] = 1 if weights is None else weights
    return weight


def _held_weights(epochs: Epochs, segment: Segment, rows: Rows) -> np.ndarray | None:
    links = _links(epochs, segment, rows)
    if len(gone := np.flatnonzero(links.status == Status.REMOVED)):
        raise _removed(rows.numbers[gone[0]])
    return links.weight


def links_of(model: Model, numbers: np.ndarray, engine: Engine) -> tuple[np.ndarray, Links]:
    """Those of the ascending row `numbers` that lie in a segment, and their links."""
    touched = _touched(model.ledger, Rows.listed(numbers))
    if not touched:
        return numbers[:0], Links.blank(0, model.linker.n_links, Status.REMOVED)
    job = Job("fetch", _links, model.ledger.epochs, touched)
    found = engine.near(in_memory(segment for segment, _ in touched)).map(job)
    return np.concatenate([own.numbers for _, own in touched]), Links.joined(found)


def _links(epochs: Epochs, segment: Segment, rows: Rows) -> Links:
    return segment.links(epochs).take(as_array(rows.numbers) - segment.start)


def _removed(number: int) -> ValueError:
    return ValueError(f"Row {number} has already been removed.")


def rewrite(model: Model, rows: Rows, new: Sequence[Segment] | None, site: Site) -> Model:
    """Give `rows` the links that the segments `new` hold at their places, or with None remove them.

    The old links are taken out of the sums. Adding the new ones is the caller's business.
    """
    items = []
    offered = Ledger(segments=tuple(new or ()))
    for segment, own in _touched(model.ledger, rows):
        places = np.sort(own.places) if isinstance(own.places, np.ndarray) else own.places
        donors = None if new is None else [donor for donor, _ in _touched(offered, Rows.listed(places))]
        items.append((segment, own, donors))
    if not items:
        return model
    engine = site.engine.near(in_memory([*(segment for segment, *_ in items), *offered.segments]))
    job = Job("rewrite", _rewrite_segment, (model.linker, model.ledger.epochs, site.folder), items)
    old, segments = engine.map_reduce(job, total)
    ledger = model.ledger.with_segments({item[0].start: each for item, each in zip(items, segments, strict=True)})
    return replace(model, sums=model.sums - old, ledger=ledger)


def _rewrite_segment(
    shared: tuple[Linker, Epochs, Folder | None], segment: Segment, rows: Rows, donors: list[Segment] | None
) -> tuple[Sums, Segment | None]:
    linker, epochs, folder = shared
    links, offsets = segment.links(epochs), as_array(rows.numbers) - segment.start
    if donors is None:
        new = Links.blank(len(offsets), links.targets.shape[1], Status.REMOVED)
    else:
        places = as_array(rows.places)
        wanted = [np.flatnonzero((places >= donor.start) & (places < donor.stop)) for donor in donors]
        parts = [donor.links(epochs).take(places[at] - donor.start) for donor, at in zip(donors, wanted, strict=True)]
        new, offsets = Links.joined(parts), offsets[np.concatenate(wanted)]
    rewritten = segment.rewritten(links.put(offsets, new), np.sort(offsets), epochs.current, folder)
    return linker.sum(links.take(offsets)), rewritten
