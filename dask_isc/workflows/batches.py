"""Knowing a batch again: one that was added already, or a store that has grown since."""

from dataclasses import dataclass

import numpy as np

from dask_isc.core.hashing import DIGEST_RANGE, digest, fingerprints
from dask_isc.core.identity import now
from dask_isc.engine.graphs import Job
from dask_isc.engine.runner import Engine
from dask_isc.features.space import as_floats
from dask_isc.sources.base import Source
from dask_isc.store.ledger import Batch, Ledger


@dataclass(frozen=True)
class Arrival:
    """The rows to add. They follow those of the batch `after`, if they are the new rows of a store that has grown.

    Pixels that the model holds, now with other dates, are `replacing` their batch.
    """

    source: Source
    name: str | None
    after: Batch | None = None
    replacing: Batch | None = None

    @property
    def needs_digest(self) -> bool:
        """Unnamed rows from memory or Dask are never known again, so the time to hash them is saved."""
        return self.name is not None or self.source.origin is not None

    @property
    def first_row(self) -> int:
        return _end(self.after) if self.after else 0

    def batch(self, ledger: Ledger, digests: list[tuple[int, int, int]]) -> Batch:
        """The record of these rows, to follow those in `ledger`. `digests` are as the link pass gives them."""
        whole, checks, name = None, (), f"batch-{len(ledger.batches)}"
        if digests:
            head, *blocks = digests
            whole = sum((value for *_, value in blocks), (self.after and self.after.digest) or 0) % DIGEST_RANGE
            spread = (
                [*self.after.checks[:2], blocks[-1]] if self.after else [head, blocks[len(blocks) // 2], blocks[-1]]
            )
            checks, name = tuple(dict.fromkeys(spread)), f"{whole:016x}"  # type: ignore[assignment]
        facts = ledger.n_rows, self.source.n_rows or 0, now(), self.source.origin, self.first_row, whole, checks
        return Batch(self.name or name, *facts, place=_place(self.source))


def recognise(ledger: Ledger, source: Source, name: str | None, engine: Engine) -> Arrival | Batch:
    """What of `source` is new; or the batch that it was added as, if nothing is."""
    arrival = Arrival(source, name)
    if not (arrival.needs_digest or _place(source)) or source.n_rows == 0:
        return arrival
    n_rows, held = source.n_rows or 0, [batch for batch in ledger.batches if not batch.removed]
    namesakes = [batch for batch in held if batch.name == name]
    if alike := [batch for batch in held if batch.digest is not None and _end(batch) == n_rows]:
        (whole,) = digests_of(source, [(0, n_rows)], engine)
        # Rows in memory under a new name are meant to be new, whatever they hold.
        for batch in alike:
            if batch.digest == whole and (source.origin is not None or batch.name == name):
                return batch

    for batch in reversed(held):
        same_pixels = batch.place is not None and (batch.place, batch.n_rows) == (_place(source), n_rows)
        if same_pixels and name in (None, batch.name):
            return Arrival(source, batch.name, replacing=batch)
    earlier = [batch for batch in held if source.origin is not None and batch.origin == source.origin]
    if earlier and any(passed := checked(earlier[-1], source, engine)):
        last = earlier[-1]
        if all(passed) and n_rows > _end(last):
            if not namesakes or namesakes[-1].origin == source.origin:
                return Arrival(source.window(_end(last), n_rows), name, last)
        elif name is None:
            raise ValueError(
                f"Some of the first {_end(last):,} rows of this store have changed or gone since it was added as batch "
                f"{last.name!r}. Use `replace` for rows that changed, or give it a new name to add all of it again."
            )
    if namesakes:
        raise ValueError(f"The model already has a batch named {name!r}, with other content. Choose another name.")
    return arrival


def checked(batch: Batch, source: Source, engine: Engine) -> list[bool]:
    """Whether each spot check of `batch` holds in `source`. Reading all its rows would cost as much as a refit."""
    within = [check for check in batch.checks if check[1] <= (source.n_rows or 0)]
    found = digests_of(source, [(start, stop) for start, stop, _ in within], engine)
    return [value == check[2] for value, check in zip(found, within, strict=True)] + [False] * (
        within != [*batch.checks]
    )


def digests_of(source: Source, ranges: list[tuple[int, int]], engine: Engine) -> list[int]:
    windows = [source.window(start, stop) for start, stop in ranges]
    items = [
        (block.rows if block.prints is None else block.prints, start + (block.start or 0))
        for window, (start, _) in zip(windows, ranges, strict=True)
        for block in window.blocks
    ]
    graph = {key: task for window in windows for key, task in window.graph.items()}
    values = iter(engine.map(Job("digest", _digest_block, None, items, graph)))
    return [sum(next(values) for _ in window.blocks) % DIGEST_RANGE for window in windows]


def _digest_block(_: None, values: np.ndarray, start: int) -> int:
    """`values` are rows, or their fingerprints."""
    return digest(values if values.ndim == 1 else fingerprints(as_floats(values)), start)


def _place(source: Source) -> str | None:
    """Only with dates as features is a pixel one row for good, and only coordinates tell which pixel it is."""
    grid = source.grid
    return grid.place if grid and source.nature.series and grid.dims[-1] in grid.coords else None


def _end(batch: Batch) -> int:
    return batch.first_row + batch.n_rows
