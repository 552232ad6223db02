"""A uniform sample of a source's rows, in whatever form they have."""

from typing import Any, NamedTuple

import numpy as np

from dask_isc.core.hashing import priorities
from dask_isc.engine.graphs import Job
from dask_isc.engine.runner import Engine
from dask_isc.features.learning import Extent
from dask_isc.features.matrices import checked_floats
from dask_isc.features.recipe import numbers_of
from dask_isc.sources.base import Source, stacked


class Sample(NamedTuple):
    """`rows` in random order, with their `tags` if those were asked for. `extent` is that of all rows, if dense."""

    rows: Any
    priority: np.ndarray
    tags: Any
    extent: Extent | None


def take_sample(source: Source, count: int, seed: int, engine: Engine, with_tags: bool = False) -> Sample:
    """About `count` rows, drawn by their numbers so that chunks do not matter. None is wholly missing or weightless."""
    share = count / max(source.n_rows or 0, 1)
    items = [
        (block.rows, block.weight, block.tags if with_tags else None, block.start)
        for block in source.blocks
        if block.n_rows
    ]
    for _ in range(2):
        job = Job("sample", _sample_block, (share, seed, source.nature.words), items, source.graph)
        sample, _notes = engine.map_reduce(job, _joined)
        if share >= 1 or len(sample.priority) > count / 8:
            break
        share *= count / (len(sample.priority) + 3)  # most rows are missing, as around a coast
    order = np.argsort(sample.priority)
    return sample._replace(rows=_taken(sample.rows, order), tags=sample.tags and sample.tags.take(order))


def all_rows(source: Source, engine: Engine) -> np.ndarray:
    """A prepared source, in memory."""
    job = Job("read", _checked, None, [(block.rows, block.start) for block in source.blocks], source.graph)
    return np.concatenate(engine.near(source.local).map(job))


def _checked(_: None, rows: np.ndarray, start: int | None) -> np.ndarray:
    return checked_floats(rows, start)


def _taken(rows: Any, at: np.ndarray) -> Any:
    return rows.iloc[at] if hasattr(rows, "iloc") else rows[at]


def _sample_block(
    shared: tuple[float, int, tuple[str, ...]], block: Any, weight: np.ndarray | None, tags: Any, start: int
) -> tuple[Sample, None]:
    share, seed, words = shared
    numbers, priority = numbers_of(block, words, start), priorities(seed ^ 1, start, block.shape[0])
    at = np.flatnonzero((priority < share) & (True if weight is None else weight > 0))
    is_dense = isinstance(numbers, np.ndarray)
    if is_dense and not words:
        at = at[~np.isnan(numbers[at]).all(axis=1)]
    rows = _taken(block if words else numbers, at)
    return Sample(rows, priority[at], tags and tags.take(at), Extent.of(numbers) if is_dense else None), None


def _joined(parts: list[Sample]) -> Sample:
    rows, priority, tags, extents = zip(*parts, strict=True)
    extent = None if None in extents else Extent.joined(list(extents))
    tagged = [each for each in tags if each is not None]
    return Sample(
        stacked(rows), np.concatenate(priority), stacked(tagged) if len(tagged) == len(tags) else None, extent
    )
