"""Results for new rows, and for the rows that a model holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dask_isc.core.clusters import Clusters
from dask_isc.core.label import by_nearest, embed, held_to, judge, membership
from dask_isc.core.linker import Linker
from dask_isc.core.links import Links
from dask_isc.core.status import Status
from dask_isc.engine.graphs import Job
from dask_isc.engine.runner import Engine
from dask_isc.features.space import Space
from dask_isc.sources.base import Source
from dask_isc.sources.results import RECORD, as_records
from dask_isc.store.ledger import Epochs, Segment, in_memory
from dask_isc.store.model import Model
from dask_isc.workflows.donors import with_donors_mapped
from dask_isc.workflows.guiding import bound_rows
from dask_isc.workflows.linking import check_memory, link_rows

_GAP_ROWS = 2**20


@dataclass(frozen=True)
class Result:
    """One thing that can be said of rows: `of` their links. With a `width`, it has that many of `column`."""

    name: str
    dtype: Any
    of: Callable[[Links, Clusters], np.ndarray]
    width: Callable[[Clusters], int] | None = None
    column: str = "column"


def _field(name: str, links: Links, clusters: Clusters) -> np.ndarray:
    return getattr(judge(links, clusters.of), name)


def _records(links: Links, clusters: Clusters) -> np.ndarray:
    return as_records(judge(links, clusters.of))


def _probabilities(links: Links, clusters: Clusters) -> np.ndarray:
    return membership(links, clusters.columns, len(clusters.ids))


def _coordinates(links: Links, clusters: Clusters) -> np.ndarray:
    return embed(links, clusters.embedding)


LABEL, CONFIDENCE, NOVELTY, STATUS = (Result(name, RECORD[name], partial(_field, name)) for name in RECORD.names or ())
RECORDS = Result("label", RECORD, _records)
PROBABILITIES = Result("probabilities", np.float64, _probabilities, lambda clusters: len(clusters.ids), "cluster")
EMBEDDING = Result("embedding", np.float32, _coordinates, lambda clusters: clusters.embedding.shape[1], "component")


@dataclass(frozen=True)
class Pending:
    """A result not yet computed: the `job` gives it in blocks of `sizes` rows, each of `shape` and `dtype`."""

    job: Job
    sizes: tuple[float, ...]
    shape: tuple[int, ...]
    dtype: Any
    engine: Engine

    def lazy(self) -> Any:
        return self.job.lazy((self.sizes, *((length,) for length in self.shape)), self.dtype)

    def computed(self) -> np.ndarray:
        blocks = self.engine.map(self.job)
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def for_new_rows(model: Model, source: Source, result: Result, engine: Engine) -> Pending:
    """For a `source` as `later_source` gives it."""
    engine = engine.near(source.local)
    if source.lazy:
        check_memory(source, len(model.linker.index), engine)
    source, _ = with_donors_mapped(source, model, engine)
    shared = model.space, model.linker, model.clusters, _rule(model, result)
    job = Job(result.name, _of_rows, shared, [(block.rows, block.start) for block in source.blocks], source.graph)
    sizes = tuple(np.nan if block.n_rows is None else block.n_rows for block in source.blocks)
    return _pending(job, sizes, model, result, engine)


def for_held_rows(model: Model, result: Result, engine: Engine, ranges: Sequence[range] | None = None) -> Pending:
    """For the rows numbered in `ranges`, or else for all that ever were. Removed rows keep their places."""
    items: list[tuple[Segment | None, int, int]] = []
    for rows in [range(model.ledger.n_rows)] if ranges is None else ranges:
        reached = rows.start
        for segment in (*model.ledger.overlapping(rows.start, rows.stop), None):
            start = rows.stop if segment is None else max(segment.start, reached)
            items += [(None, 0, min(_GAP_ROWS, start - at)) for at in range(reached, start, _GAP_ROWS)]
            if segment is not None:
                reached = min(segment.stop, rows.stop)
                items.append((segment, start - segment.start, reached - segment.start))
    bound = np.empty((0, 2), np.int64) if result is EMBEDDING else bound_rows(model, engine)
    with_bound = [(*item, _within(bound, item[0])) for item in items]
    job = Job(result.name, _of_segment, (model.clusters, model.ledger.epochs, _rule(model, result)), with_bound)
    engine = engine.near(in_memory(model.ledger.segments))
    return _pending(job, tuple(stop - start for _, start, stop in items), model, result, engine)


def _within(bound: np.ndarray, segment: Segment | None) -> np.ndarray:
    return bound[:0] if segment is None else bound[slice(*np.searchsorted(bound[:, 0], [segment.start, segment.stop]))]


def _rule(model: Model, result: Result) -> Callable[..., np.ndarray]:
    return partial(_of_nearest, result.of) if model.settings.method.labelling == "nearest" else result.of


def _of_nearest(of: Callable[..., np.ndarray], links: Links, clusters: Clusters) -> np.ndarray:
    return of(by_nearest(links), clusters)


def _pending(job: Job, sizes: tuple[float, ...], model: Model, result: Result, engine: Engine) -> Pending:
    return Pending(job, sizes, (result.width(model.clusters),) if result.width else (), result.dtype, engine)


def _of_rows(
    shared: tuple[Space, Linker, Clusters, Callable[..., np.ndarray]], raw: np.ndarray, start: int | None
) -> np.ndarray:
    space, linker, clusters, of = shared
    return of(link_rows(space, linker, raw, None, start), clusters)


def _of_segment(
    shared: tuple[Clusters, Epochs, Callable[..., np.ndarray]],
    segment: Segment | None,
    start: int,
    stop: int,
    bound: np.ndarray,
) -> np.ndarray:
    clusters, epochs, of = shared
    links = Links.blank(stop, 1, Status.REMOVED) if segment is None else segment.links(epochs)
    if segment is not None and len(bound):
        links = held_to(links, bound[:, 0] - segment.start, bound[:, 1], clusters.of)
    return of(links.take(slice(start, stop)), clusters)
