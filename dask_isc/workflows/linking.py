"""The second pass: link every row against the shared representatives, keep its links and sum W."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dask_isc.core.births import are_strange
from dask_isc.core.hashing import digest, fingerprints
from dask_isc.core.linker import Linker
from dask_isc.core.links import Links
from dask_isc.core.status import Status
from dask_isc.core.sums import Sums, no_edges, tally, total
from dask_isc.core.survey import measurable
from dask_isc.core.watch import KeptRows
from dask_isc.engine.graphs import Job
from dask_isc.engine.runner import Engine
from dask_isc.engine.threads import idle_threads
from dask_isc.features.outliers import are_filtered
from dask_isc.features.space import Space, as_floats, refuse_infinities
from dask_isc.sources.base import Source, stacked
from dask_isc.sources.weights import checked_weights
from dask_isc.store.ledger import Segment
from dask_isc.store.model import Model
from dask_isc.store.parts import Folder
from dask_isc.workflows.site import Site

# Per row, besides its features: the links, the survey's columns and the sum's work space.
_ROW_BYTES = 200
# A block is summed when it is linked, unless it is this small and stays in this process.
_SMALL_BLOCK = 2**15
_FEWEST_UNSUMMED = 2**16
_HEAD_ROWS = 64


@dataclass(frozen=True)
class Wanted:
    """What to bring back besides the links: up to `strange` such rows, `all_rows`, or `digests`.

    `first_row` is the place in its input of the source's first row, and further `inputs` begin at those rows of the
    source. With `may_defer`, W may be left unsummed.
    """

    epoch: int = 0
    strange: int = 0
    all_rows: bool = False
    digests: bool = False
    first_row: int = 0
    inputs: tuple[int, ...] = (0,)
    may_defer: bool = False


class _Totals(NamedTuple):
    sums: Sums
    strange: KeptRows
    n_strange: int


class _Note(NamedTuple):
    segment: Segment
    checks: tuple[tuple[int, int, int], ...]
    rows: np.ndarray | None


@dataclass(frozen=True)
class Linked:
    """Segments and strange rows are numbered from the source's start. Digests are (start, stop, value) in its input.

    Each input has a list of them: the first is of its first few rows, and the others of each block.
    """

    sums: Sums
    unsummed: tuple[Links, ...]
    segments: tuple[Segment, ...]
    strange: KeptRows
    n_strange: int
    digests: list[list[tuple[int, int, int]]]
    rows: np.ndarray | None


def link_rows(space: Space, linker: Linker, raw: np.ndarray, weight: np.ndarray | None, start: int | None) -> Links:
    raw = as_floats(raw)
    links = linker.link(space.points(raw), checked_weights(weight), idle_threads())
    if links.status.any():
        refuse_infinities(raw, np.flatnonzero(links.status), start)
        links.status[are_filtered(raw)] = Status.OUTLIER
    return links


def link_source(source: Source, space: Space, linker: Linker, site: Site, wanted: Wanted) -> Linked:
    items = [
        (block.rows, block.weight, block.prints if wanted.digests else None, block.start)
        for block in source.blocks
        if block.n_rows
    ]
    small = site.folder is None and all((block.n_rows or 0) <= _SMALL_BLOCK for block in source.blocks)
    wanted = wanted if small or not wanted.may_defer else replace(wanted, may_defer=False)
    job = Job("link", _link_block, (space, linker, site.folder, wanted), items, source.graph)
    totals, notes = site.engine.map_reduce(job, partial(_combine, most_strange=wanted.strange))
    segments = tuple(note.segment for note in notes)
    unsummed = tuple(segment.base.read()[0] for segment in segments) if wanted.may_defer else ()
    rows = stacked([note.rows for note in notes]) if wanted.all_rows else None
    digests: list[list[tuple[int, int, int]]] = [[] for _ in wanted.inputs]
    for note in notes:
        digests[bisect_right(wanted.inputs, note.segment.start) - 1] += note.checks
    return Linked(totals.sums, unsummed, segments, totals.strange, totals.n_strange, digests, rows)


def _link_block(
    shared: tuple[Space, Linker, Folder | None, Wanted],
    raw: np.ndarray,
    weight: np.ndarray | None,
    prints: np.ndarray | None,
    start: int,
) -> tuple[_Totals, _Note]:
    space, linker, folder, wanted = shared
    own = start - wanted.inputs[bisect_right(wanted.inputs, start) - 1]
    raw, first = as_floats(raw), wanted.first_row + own
    links = link_rows(space, linker, raw, weight, first)
    size = len(linker.index)
    sums = Sums(no_edges(size), tally(links, size)) if wanted.may_defer else linker.sum(links)
    at = np.flatnonzero(are_strange(links)) if wanted.strange else np.empty(0, np.int64)
    strange = KeptRows(start + at, raw[at]).thinned(wanted.strange)
    if len(strange):
        strange = strange.take(measurable(space.points(strange.rows)))
    checks: tuple[tuple[int, int, int], ...] = ()
    if wanted.digests:
        prints = fingerprints(raw) if prints is None else prints
        spans = [prints[:_HEAD_ROWS], prints] if own == 0 else [prints]
        checks = tuple((first, first + len(each), digest(each, first)) for each in spans)
    note = _Note(Segment.of(start, links, wanted.epoch, folder), checks, raw.copy() if wanted.all_rows else None)
    return _Totals(sums, strange, len(at)), note


def _combine(parts: list[_Totals], most_strange: int) -> _Totals:
    sums, strange, counts = zip(*parts, strict=True)
    return _Totals(total(sums), KeptRows.joined(list(strange)).thinned(most_strange), sum(counts))


def summed(model: Model, engine: Engine) -> Model:
    """The model with every row in W."""
    if not model.unsummed:
        return model
    runs: list[list[Links]] = [[]]
    for links in model.unsummed:
        if sum(map(len, runs[-1])) >= _FEWEST_UNSUMMED:
            runs.append([])
        runs[-1].append(links)
    with engine.reducer() as mapper:
        upper = total(list(mapper(lambda run: model.linker.sum(Links.joined(run)), runs))).upper
    return replace(model, sums=Sums(model.sums.upper + upper, model.sums.tally), unsummed=())


def check_memory(source: Source, n_representatives: int, engine: Engine) -> None:
    """Refuse before starting if the largest block cannot be worked on."""
    n_rows = max(block.n_rows or 0 for block in source.blocks)
    # A chunk is held as stored and as decoded, and may be copied once as float64 and once as float32.
    value_bytes = 2 * source.dtype.itemsize + (4 if source.dtype == np.float32 else 12)
    task_bytes = int(n_rows * ((source.nature.stored_values or 0) * 24 + source.n_features * value_bytes + _ROW_BYTES))
    model_bytes = 2 * 4 * min(n_representatives, source.n_rows or n_representatives) * source.n_features
    engine.check_memory(task_bytes + model_bytes, model_bytes, f"{n_rows:,} rows by {source.n_features:,} features")


def with_sizes(source: Source, engine: Engine) -> Source:
    """The source with the size of every block known, which may take a pass over it."""
    if source.n_rows is not None:
        return source
    return source.sized(
        engine.map(
            Job(
                "count",
                _count,
                None,
                [(block.rows if block.prints is None else block.prints,) for block in source.blocks],
                source.graph,
            )
        )
    )


def _count(_: None, rows: np.ndarray) -> int:
    return rows.shape[0]
