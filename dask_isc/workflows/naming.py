"""Keeping the rows' names and grids with a model, and finding rows by them."""

from typing import Any

import numpy as np

from dask_isc.core.status import Status
from dask_isc.engine.graphs import Job
from dask_isc.engine.runner import Engine
from dask_isc.features.preparation import listed
from dask_isc.sources.base import Source
from dask_isc.sources.grids import Grid
from dask_isc.store.ledger import Epochs, Ledger, Segment, Tag
from dask_isc.store.model import Model
from dask_isc.store.parts import Blob, Folder
from dask_isc.workflows.site import Site


class Names(list[str]):
    """Row names, also where they look like numbers."""


def kept_tags(source: Source, first: int, site: Site) -> tuple[Tag, ...]:
    """The tags or grid of a source whose rows will be numbered from `first`."""
    if source.grid is not None:
        return (Tag(first, first + source.grid.n_rows, Blob.of(source.grid.to_bytes(), site.folder)),)
    items = [
        (block.tags, first + (block.start or 0)) for block in source.blocks if block.n_rows and block.tags is not None
    ]
    return tuple(site.engine.map(Job("tag", _keep, site.folder, items, source.graph))) if items else ()


def _keep(folder: Folder | None, tags: Any, start: int) -> Tag:
    from dask_isc.sources.tags import is_named, to_bytes  # slow to import

    columns = [[field.name, str(field.type)] for field in tags.schema]
    return Tag(start, start + len(tags), Blob.of(to_bytes(tags), folder), columns, is_named(tags))


def grid_of(ledger: Ledger, ranges: list[range]) -> Grid | None:
    """The grid that just these rows fill, if there is one."""
    tags = [tag for rows in ranges for tag in ledger.tags_within(rows.start, rows.stop)]
    covered = sum(tag.stop - tag.start for tag in tags)
    if not tags or any(tag.columns for tag in tags) or covered != sum(map(len, ranges)):
        return None
    return Grid.joined([Grid.from_bytes(tag.blob.read()) for tag in tags])


def find_rows(model: Model, rows: Any, batch: str | None, engine: Engine) -> Any:
    """Row numbers for names, a pandas index or a map of flags; with no `rows`, those of the `batch`.

    Anything else is taken for numbers or flags already. Names and maps are looked for in the `batch`, if there is one.
    """
    ledger = model.ledger
    ranges = ledger.ranges(batch)
    if rows is None:
        return ranges[0] if len(ranges) == 1 else np.concatenate(ranges)
    tags = [tag for each in ranges for tag in ledger.tags_within(each.start, each.stop)]
    if hasattr(rows, "dims") and rows.dtype == bool and tags:
        return _on_grid(rows, grid_of(ledger, ranges), ranges)
    named = [tag for tag in tags if tag.named]
    if named and hasattr(rows, "iloc") and rows.dtype == bool:
        rows = rows.index[rows]
    if not isinstance(rows, range | slice | Names):
        values = np.atleast_1d(np.asarray(sorted(rows) if isinstance(rows, set | frozenset) else rows))
        if values.dtype.kind in "OUT" or (named and hasattr(rows, "get_indexer")):
            rows = Names(map(str, values))
    if isinstance(rows, Names):
        return _by_name(rows, named, ledger, engine)
    if batch is not None:
        raise ValueError("Row numbers count over all batches. Give either those, or a batch with names or a map.")
    return rows


def _on_grid(flags: Any, grid: Grid | None, ranges: list[range]) -> np.ndarray:
    if grid is None:
        raise ValueError("The model holds several scenes. Name the batch that this map is of.")
    places, ends = np.flatnonzero(grid.flattened(flags)), np.cumsum([len(each) for each in ranges])
    return places + (np.array([each.stop for each in ranges]) - ends)[np.searchsorted(ends, places, "right")]


def _by_name(names: Names, tags: list[Tag], ledger: Ledger, engine: Engine) -> np.ndarray:
    if not tags:
        raise ValueError("The model's rows have no names. Give their numbers.")
    if len(set(names)) < len(names):
        raise ValueError("A row's name is listed twice.")
    items = [(tag, ledger.overlapping(tag.start, tag.stop)) for tag in tags]
    job = Job("find", _find, (np.array(names, object), ledger.epochs), items)
    found = engine.near(all(tag.blob.held is not None for tag in tags)).map(job)
    places, numbers = (np.concatenate(column) for column in zip(*found, strict=True))
    times = np.bincount(places, minlength=len(names))
    if (times == 0).any():
        raise ValueError(f"The model holds no row named {listed(names[at] for at in np.flatnonzero(times == 0))}.")
    if (times > 1).any():
        repeated = listed(names[at] for at in np.flatnonzero(times > 1))
        raise ValueError(f"Several rows are named {repeated}. Name their batch as well, or give their numbers.")
    return numbers[np.argsort(places)]


def _find(shared: tuple[np.ndarray, Epochs], tag: Tag, segments: tuple[Segment, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The places in the list, and the numbers, of the rows here that have those names and are still held."""
    import pandas as pd

    from dask_isc.sources.tags import from_bytes, names_of

    names, epochs = shared
    places = pd.Index(names).get_indexer(names_of(from_bytes(tag.blob.read())).astype(str))
    numbers, held = tag.start + np.flatnonzero(places >= 0), [np.empty(0, np.int64)]
    for segment in segments if len(numbers) else ():
        held.append(segment.start + np.flatnonzero(segment.links(epochs).status != Status.REMOVED))
    numbers = numbers[np.isin(numbers, np.concatenate(held))]
    return places[numbers - tag.start], numbers
