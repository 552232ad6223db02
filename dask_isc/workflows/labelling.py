"""Results for new rows, and for the rows that a model holds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dask_isc.core.clusters import Clusters
from dask_isc.core.label import embed, judge, membership
from dask_isc.core.linker import Linker
from dask_isc.core.links import Links
from dask_isc.engine.graphs import Job
from dask_isc.engine.runner import Engine
from dask_isc.features.space import Space
from dask_isc.sources.base import Source
from dask_isc.sources.results import RECORD, as_records
from dask_isc.store.ledger import Segment
from dask_isc.store.model import Model
from dask_isc.workflows.linking import check_memory, link_rows


@dataclass(frozen=True)
class Result:
    """One thing that can be said of rows: `of` their links. With a `width`, it has that many columns."""

    name: str
    dtype: Any
    of: Callable[[Links, Clusters], np.ndarray]
    width: Callable[[Clusters], int] | None = None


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
PROBABILITIES = Result("probabilities", np.float64, _probabilities, lambda clusters: len(clusters.ids))
EMBEDDING = Result("embed", np.float32, _coordinates, lambda clusters: clusters.embedding.shape[1])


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


def check_features(model: Model, source: Source) -> None:
    if source.n_features != model.space.n_features:
        raise ValueError(
            f"X has {source.n_features} features, but IncrementalSpectralClustering is expecting "
            f"{model.space.n_features} features as input."
        )


def for_new_rows(model: Model, source: Source, result: Result, engine: Engine) -> Pending:
    check_features(model, source)
    engine = engine.near(source.local)
    if source.lazy:
        check_memory(source, len(model.linker.index), engine)
    shared = model.space, model.linker, model.clusters, result.of
    job = Job(result.name, _of_rows, shared, [(block.rows, block.start) for block in source.blocks], source.graph)
    sizes = tuple(np.nan if block.n_rows is None else block.n_rows for block in source.blocks)
    return _pending(job, sizes, model, result, engine)


def for_held_rows(model: Model, result: Result, engine: Engine) -> Pending:
    segments = model.ledger.segments
    job = Job(result.name, _of_segment, (model.clusters, result.of), [(segment,) for segment in segments])
    local = all(part.held is not None for part in model.ledger.parts())
    return _pending(job, tuple(segment.n_rows for segment in segments), model, result, engine.near(local))


def _pending(job: Job, sizes: tuple[float, ...], model: Model, result: Result, engine: Engine) -> Pending:
    return Pending(job, sizes, (result.width(model.clusters),) if result.width else (), result.dtype, engine)


def _of_rows(shared: tuple[Space, Linker, Clusters, Callable[..., np.ndarray]], raw: np.ndarray, start: int | None) -> np.ndarray:
    space, linker, clusters, of = shared
    return of(link_rows(space, linker, raw, None, start), clusters)


def _of_segment(shared: tuple[Clusters, Callable[..., np.ndarray]], segment: Segment) -> np.ndarray:
    clusters, of = shared
    return of(segment.links(), clusters)
