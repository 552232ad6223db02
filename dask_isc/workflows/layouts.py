"""What results need in order to go back in their input's kind: a grid, or the rows' names and carried columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from dask_isc.engine.graphs import Job
from dask_isc.engine.runner import Engine
from dask_isc.sources.base import Source
from dask_isc.sources.grids import Grid
from dask_isc.store.ledger import Tag
from dask_isc.store.model import Model
from dask_isc.workflows.labelling import Pending
from dask_isc.workflows.naming import grid_of


@dataclass(frozen=True)
class Layout:
    """The job `tags` gives a table for each block of the result. Its shared value is their Arrow schema."""

    grid: Grid | None = None
    tags: Job | None = None
    dimension: str = "row"
    zarr_format: int = 3

    def like(self, source: Source | None) -> "Layout":
        return self if source is None else replace(self, dimension=source.dimension, zarr_format=source.zarr_format)

    def tables(self, pending: Pending) -> Iterator[Any]:
        """The tags of each block, or None. A pixel's are its coordinates."""
        if self.tags is not None:
            yield from pending.engine.stream(self.tags)
            return
        from dask_isc.sources.tags import make_tags

        grid = self.grid
        for start, stop in pairwise(np.cumsum([0, *pending.sizes]).tolist()):
            places = {} if grid is None else dict(zip(grid.dims, grid.positions(start, stop), strict=True))
            columns = (
                {dim: grid.coords[dim].values[at] if dim in grid.coords else at for dim, at in places.items()}
                if grid
                else {}
            )
            yield make_tags(None, columns) if columns else None


def of_new_rows(source: Source, engine: Engine) -> Layout:
    """For a source whose blocks' sizes are known."""
    if not source.has_tags:
        return Layout(source.grid).like(source)
    from dask_isc.sources.tags import common_schema  # slow to import

    heads = [(piece.blocks[0].tags,) for piece in source.pieces() if piece.has_tags]
    schema = common_schema(engine.near(source.local).map(Job("schema", _schema, None, heads, source.graph)))
    items = [(block.tags, block.n_rows) for block in source.blocks]
    return Layout(tags=Job("tags", _conformed, schema, items, source.graph)).like(source)


def of_held_rows(model: Model, ranges: Sequence[range], pending: Pending) -> Layout:
    """For the result `pending`, which is of the rows in `ranges`."""
    ledger = model.ledger
    tags = [tag for rows in ranges for tag in ledger.tags_within(rows.start, rows.stop) if tag.columns]
    if not tags:
        return Layout(grid_of(ledger, list(ranges)))
    from dask_isc.sources.tags import common_schema, described_schema

    kinds = dict.fromkeys((tuple(map(tuple, tag.columns)), tag.named) for tag in tags)
    schema = common_schema([described_schema(*kind) for kind in kinds])
    items, sizes = [], iter(pending.sizes)
    for rows in ranges:
        start = rows.start
        while start < rows.stop:
            stop = start + int(next(sizes))
            items.append(([tag for tag in ledger.tags_within(start, stop) if tag.columns], start, stop))
            start = stop
    return Layout(tags=Job("tags", _held, schema, items))


def _schema(_: None, tags: Any) -> Any:
    return tags.schema


def _conformed(schema: Any, tags: Any, n_rows: int) -> Any:
    from dask_isc.sources.tags import conformed

    return conformed(tags, schema, n_rows)


def _held(schema: Any, tags: list[Tag], start: int, stop: int) -> Any:
    from dask_isc.sources.tags import conformed, from_bytes, joined_tags

    parts, reached = [], start
    for tag in tags:
        first, last = max(tag.start, start), min(tag.stop, stop)
        own = from_bytes(tag.blob.read())[first - tag.start : last - tag.start]
        parts += [conformed(None, schema, first - reached), conformed(own, schema, len(own))]
        reached = last
    return joined_tags([*parts, conformed(None, schema, stop - reached)])
