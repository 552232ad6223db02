"""The second pass: link every row against the shared representatives, keep its links and sum W."""

from functools import reduce
from operator import add
from typing import NamedTuple
from uuid import uuid4

import numpy as np
from scipy import sparse

from dask_isc.core.linker import Linker
from dask_isc.core.links import Links
from dask_isc.engine.graphs import Job
from dask_isc.engine.runner import Engine
from dask_isc.features.space import Space, as_floats, refuse_infinities
from dask_isc.sources.base import Source
from dask_isc.sources.weights import checked_weights
from dask_isc.store.ledger import Segment
from dask_isc.store.parts import Folder, Part

# Per row, besides its features: the links, the survey's columns and the sum's work space.
_ROW_BYTES = 200


class Linked(NamedTuple):
    weights: sparse.csr_array
    segments: tuple[Segment, ...]


def link_rows(space: Space, linker: Linker, raw: np.ndarray, weight: np.ndarray | None, start: int | None) -> Links:
    raw = as_floats(raw)
    links = linker.link(space.points(raw), checked_weights(weight))
    refuse_infinities(raw, np.flatnonzero(links.status), start)
    return links


def link_source(source: Source, space: Space, linker: Linker, engine: Engine, folder: Folder | None) -> Linked:
    """The workers write the links to `folder`; for None they are kept in memory."""
    run = uuid4().hex[:16]
    items = [
        (block.rows, block.weight, block.start, f"{run}-{at}") for at, block in enumerate(source.blocks) if block.n_rows
    ]
    job = Job("link", _link_block, (space, linker, folder), items, source.graph)
    weights, segments = engine.map_reduce(job, add_all)
    return Linked(weights, tuple(segments))


def add_all(parts: list[sparse.csr_array]) -> sparse.csr_array:
    return reduce(add, parts)


def _link_block(
    shared: tuple[Space, Linker, Folder | None], raw: np.ndarray, weight: np.ndarray | None, start: int, name: str
) -> tuple[sparse.csr_array, Segment]:
    space, linker, folder = shared
    links = link_rows(space, linker, raw, weight, start)
    return linker.sum(links), Segment(start, Part.of(links, 0, name=name).moved_to(folder))


def check_memory(source: Source, n_representatives: int, engine: Engine) -> None:
    """Refuse before starting if the largest block cannot be worked on."""
    n_rows = max(block.n_rows or 0 for block in source.blocks)
    # A chunk is held as stored and as decoded, and may be copied once as float64 and once as float32.
    value_bytes = 2 * source.dtype.itemsize + (4 if source.dtype == np.float32 else 12)
    task_bytes = n_rows * (source.n_features * value_bytes + _ROW_BYTES)
    model_bytes = 2 * 4 * min(n_representatives, source.n_rows or n_representatives) * source.n_features
    engine.check_memory(task_bytes + model_bytes, model_bytes, f"{n_rows:,} rows by {source.n_features:,} features")
