"""Side information in the forms that users have it: pairs, and labels in an array, a map or a column."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.task_spec import TaskRef

from dask_isc.core.constraints import Known
from dask_isc.core.limits import MOST_CLUSTERS, MOST_PAIRS
from dask_isc.engine.graphs import Job
from dask_isc.sources.base import Source
from dask_isc.sources.dask_arrays import graph_of
from dask_isc.sources.grids import Grid
from dask_isc.sources.matching import require
from dask_isc.store.ledger import Batch, Tag
from dask_isc.store.model import Model
from dask_isc.workflows import fitting, updating
from dask_isc.workflows.guiding import guide
from dask_isc.workflows.naming import grid_of
from dask_isc.workflows.request import Request
from dask_isc.workflows.rewriting import parse_rows, require_held
from dask_isc.workflows.site import Site

# Of a run of values: its length, and the places and names of those that are known.
_Found = tuple[int, np.ndarray, np.ndarray]


class Told(NamedTuple):
    must_link: Any = None
    cannot_link: Any = None
    known_labels: Any = None

    @property
    def column(self) -> str | None:
        return self.known_labels if isinstance(self.known_labels, str) else None


def fit(source: Source, request: Request, told: Told, site: Site) -> Model:
    Known(_pairs(told.must_link, "must_link"), _pairs(told.cannot_link, "cannot_link")).check()
    model = tell(fitting.fit(source, request, site), told, None, source.grid, site, first=True)
    return updating.within_window(model, site)


def tell(
    model: Model, told: Told, batches: Sequence[Batch] | None, grid: Grid | None, site: Site, first: bool = False
) -> Model:
    """The labels are for the input that gave the `batches`, which lies on `grid`; or else for all the model's rows."""
    if all(each is None for each in told):
        return model
    must, cannot = _pairs(told.must_link, "must_link"), _pairs(told.cannot_link, "cannot_link")
    require_held(model, parse_rows(np.unique([*must, *cannot]).astype(np.int64), model.ledger), site)
    ranges = [range(model.ledger.n_rows)] if batches is None else list(_input_rows(model, batches))
    numbers, names = _labels(model, told.known_labels, ranges, grid, site)
    distinct, label = np.unique(names, return_inverse=True)
    if len(distinct) > MOST_CLUSTERS:
        raise ValueError(f"known_labels has {len(distinct):,} different labels, and the limit is {MOST_CLUSTERS:,}.")
    known = Known(must, cannot, np.c_[numbers, label].astype(np.int64), tuple(distinct.tolist()))
    return guide(model, known, site.engine, first) if known else model


def _pairs(pairs: Any, name: str) -> np.ndarray:
    pairs = np.asarray([] if pairs is None else sorted(pairs) if isinstance(pairs, set) else pairs)
    if pairs.size and (pairs.shape[1:] != (2,) or pairs.dtype.kind not in "iu"):
        raise ValueError(f"{name} must be pairs of row numbers, not {pairs.dtype} of shape {pairs.shape}.")
    if len(pairs) > MOST_PAIRS:
        raise ValueError(f"{name} has {len(pairs):,} pairs, and the limit is {MOST_PAIRS:,}.")
    return pairs.astype(np.int64).reshape(-1, 2)


def _input_rows(model: Model, batches: Sequence[Batch]) -> Iterator[range]:
    """The earlier rows of a store that has grown came in earlier batches."""
    for batch in batches:
        earlier = {each.first_row: each.rows for each in model.ledger.batches if each.origin == batch.origin}
        yield from (rows for start, rows in sorted(earlier.items()) if start < batch.first_row)
        yield batch.rows


def _labels(
    model: Model, labels: Any, ranges: list[range], grid: Grid | None, site: Site
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the rows that have a label, and the labels as text."""
    if labels is None:
        return np.empty(0, np.int64), np.empty(0, str)
    if isinstance(labels, str):
        tags = [tag for rows in ranges for tag in model.ledger.tags_within(rows.start, rows.stop)]
        if not any(tag.columns for tag in tags):
            raise ValueError(f"known_labels names the column {labels!r}, but the input has no columns by name.")
        engine, starts = site.engine.near(all(tag.blob.held is not None for tag in tags)), [tag.start for tag in tags]
        found = engine.map(Job("known", _in_column, labels, [(tag,) for tag in tags]))
        return _joined(found, starts)
    if hasattr(labels, "dims") and (grid := grid or grid_of(model.ledger, ranges)) is not None:
        labels = grid.flattened(labels)
    labels = labels.to_dask_array() if hasattr(labels, "to_dask_array") else labels
    if dask.is_dask_collection(labels) and hasattr(labels, "blocks") and labels.ndim == 1:
        items = [(TaskRef(key),) for key in labels.__dask_keys__()]
        found = site.engine.map(Job("known", _known, None, items, graph_of(labels)))
    else:
        found = [_known(None, labels)]
    *starts, total = np.cumsum([0, *(length for length, *_ in found)])
    ends = np.cumsum(list(map(len, ranges)))
    if total != ends[-1]:
        raise ValueError(f"known_labels has {total:,} values, but there are {ends[-1]:,} rows.")
    places, names = _joined(found, starts)
    return places + (np.array([rows.stop for rows in ranges]) - ends)[np.searchsorted(ends, places, "right")], names


def _joined(found: list[_Found], starts: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    places = [start + each[1] for start, each in zip(starts, found, strict=True)]
    return np.concatenate(places), np.concatenate([each[2] for each in found])


def _in_column(name: str, tag: Tag) -> _Found:
    from dask_isc.sources.tags import from_bytes  # slow to import

    table = from_bytes(tag.blob.read())
    return _known(None, table[require(table.schema.names, [name], "known_labels")[0]].to_pandas())


def _known(_: None, values: Any) -> _Found:
    from dask_isc.sources.tags import label_codes  # slow to import

    codes, names = label_codes(values)
    at = np.flatnonzero(codes >= 0)
    return len(codes), at, names[codes[at]]
