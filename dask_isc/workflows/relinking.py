"""Reading a model's rows again: matching the data to the segments, and linking them to other representatives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from uuid import uuid4

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from dask_isc.core.label import judge
from dask_isc.core.linker import Linker
from dask_isc.core.links import Links
from dask_isc.core.status import Status
from dask_isc.core.sums import Sums, total
from dask_isc.engine.graphs import Job
from dask_isc.features.space import Space, as_floats
from dask_isc.sources.base import Block, Source
from dask_isc.sources.opening import Locations
from dask_isc.store.ledger import Epochs, Segment, in_memory
from dask_isc.store.model import Model
from dask_isc.store.parts import Folder
from dask_isc.workflows.batches import checked
from dask_isc.workflows.donors import with_donors_mapped
from dask_isc.workflows.linking import link_rows, with_sizes
from dask_isc.workflows.preparing import later_source
from dask_isc.workflows.site import Site


@dataclass(frozen=True)
class Choice:
    """The rows to read again: all that are held, or those of one `cluster`."""

    epochs: Epochs
    cluster_of: np.ndarray
    cluster: int | None

    def of(self, links: Links) -> np.ndarray:
        if self.cluster is None:
            return links.status != Status.REMOVED
        return judge(links, self.cluster_of).label == self.cluster


@dataclass(frozen=True)
class Reread:
    """Block i of `source` has the chosen rows of segment i, with their weights."""

    source: Source
    segments: Sequence[Segment]
    choice: Choice


def _choice(model: Model, cluster: int | None) -> Choice:
    return Choice(model.ledger.epochs, model.clusters.of, cluster)


def from_data(model: Model, source: Source, site: Site, cluster: int | None = None) -> Reread:
    """`source` has, in order, every row ever numbered, or those held, or those of `cluster`."""
    source = with_sizes(source, site.engine.near(source.local))
    source, _ = with_donors_mapped(source, model, site.engine.near(source.local))
    return _from_rows(model, source, site, cluster)


def _from_rows(model: Model, source: Source, site: Site, cluster: int | None) -> Reread:
    ledger, choice = model.ledger, _choice(model, cluster)
    held = chosen = [segment.n_held for segment in ledger.segments]
    if cluster is not None:
        job = Job("count", _count_chosen, choice, [(segment,) for segment in ledger.segments])
        chosen = site.engine.near(in_memory(ledger.segments)).map(job)
    if source.n_rows == ledger.n_rows:
        ranges = [(segment.start, segment.stop) for segment in ledger.segments]
    elif source.n_rows in (ledger.n_held, sum(chosen)):
        ends = np.cumsum(held if source.n_rows == ledger.n_held else chosen).tolist()
        ranges = list(zip([0, *ends], ends, strict=False))
    else:
        of_cluster = "" if cluster is None else f", or the {sum(chosen):,} of cluster {cluster}"
        raise ValueError(
            f"The data has {source.n_rows:,} rows. It must be, in their order of arrival, all {ledger.n_rows:,} rows "
            f"that the model has numbered, or the {ledger.n_held:,} that it holds{of_cluster}."
        )
    wanted = np.flatnonzero(chosen)
    return _reread(
        source.regrouped([ranges[at] for at in wanted]), [ledger.segments[at] for at in wanted], choice, chosen
    )


def from_kept(model: Model, latest: Source | None = None, cluster: int | None = None) -> Reread:
    """From the rows that a small model keeps, followed by the `latest` batch if that was too large to keep."""
    assert model.kept is not None
    kept, ledger = model.kept, model.ledger
    first = ledger.n_rows - (latest.n_rows or 0 if latest else 0)
    blocks, segments = [], []
    for segment in ledger.overlapping(0, first):
        own = kept.take(slice(*np.searchsorted(kept.numbers, [segment.start, segment.stop])))
        if len(own):
            rows = np.full((segment.base.n_rows, kept.rows.shape[1]), np.nan, kept.rows.dtype)
            rows[own.numbers - segment.start] = own.rows
            blocks.append(Block(rows, None, len(rows)))
            segments.append(segment)
    source = Source(blocks, model.space.n_features, kept.rows.dtype, lazy=False, local=True)
    if latest is not None:
        fresh = ledger.overlapping(first, ledger.n_rows)
        source = Source.of_parts(
            [source, latest.regrouped([(each.start - first, each.stop - first) for each in fresh])]
        )
        segments += fresh
    return _reread(source, segments, _choice(model, cluster), [segment.n_held for segment in segments])


def from_origins(model: Model, site: Site, cluster: int | None = None) -> Reread | str:
    """From where the batches came from; or why they cannot be read there."""
    sources = []
    for batch in model.ledger.batches:
        if not model.ledger.overlapping(batch.start, batch.rows.stop):
            # Stands in for rows that are all gone, and is never read.
            nothing = Block(None, 0, batch.n_rows)
            sources.append(Source([nothing], model.space.n_features, np.dtype(np.float32), lazy=False, local=True))
            continue
        if batch.origin is None or batch.edited:
            return f"batch {batch.name!r} {'has had rows replaced' if batch.edited else 'did not come from a file'}"
        try:
            source = later_source(model, Locations([batch.origin.url, *batch.origin.more]), key=batch.origin.key)
            source = with_sizes(source, site.engine.near(source.local))
        except (OSError, ValueError, ImportError) as error:
            return f"batch {batch.name!r} cannot be read again ({error})"
        if not all(checked(batch, source, site.engine.near(source.local))):
            return f"the rows at {batch.origin.url} are no longer those of batch {batch.name!r}"
        source = source.window(batch.first_row, batch.first_row + batch.n_rows)
        sources.append(with_donors_mapped(source, model, site.engine.near(source.local))[0])
    return _from_rows(model, Source.of_parts(sources), site, cluster)


def _reread(source: Source, segments: Sequence[Segment], choice: Choice, counts: Sequence[int]) -> Reread:
    key = f"isc-choice-{uuid4().hex}"
    blocks = [
        Block(
            Task(None, _rows, TaskRef(key), segment, block.rows),
            None,
            None,
            Task(None, _weights, TaskRef(key), segment),
        )
        for block, segment in zip(source.blocks, segments, strict=True)
    ]
    source = replace(source, blocks=blocks, graph={**source.graph, key: DataNode(key, choice)})
    return Reread(source.sized([count for count in counts if count]), segments, choice)


def _count_chosen(choice: Choice, segment: Segment) -> int:
    return int(np.count_nonzero(choice.of(segment.links(choice.epochs))))


def _rows(choice: Choice, segment: Segment, raw: np.ndarray) -> np.ndarray:
    if choice.cluster is None and len(raw) == segment.n_held:
        return raw
    links = segment.links(choice.epochs)
    chosen = choice.of(links)
    if len(raw) == len(links):
        return raw[chosen]
    return raw[chosen[links.status != Status.REMOVED]] if len(raw) == segment.n_held else raw


def _weights(choice: Choice, segment: Segment) -> np.ndarray | None:
    if not any(part.weighted for part in segment.parts()):
        return None
    links = segment.links(choice.epochs)
    return links.weights()[choice.of(links)]


@dataclass(frozen=True)
class Relinker:
    """Links in `space` by `searcher`, whose points are those from `offset` on in the model's next `linker`."""

    space: Space
    searcher: Linker
    offset: int
    linker: Linker
    epoch: int
    cluster_of: np.ndarray


def relink(reread: Reread, relinker: Relinker, site: Site) -> tuple[Sums, dict[int, Segment | None], float]:
    """The rows' sums (less their old ones, for a cluster), the new segments, and the share that kept its label."""
    blocks = zip(reread.source.blocks, reread.segments, strict=True)
    items = [(block.rows, segment) for block, segment in blocks]
    job = Job("relink", _relink_segment, (reread.choice, relinker, site.folder), items, reread.source.graph)
    sums, notes = site.engine.map_reduce(job, total)
    segments, same, labelled = zip(*notes, strict=True)
    starts = (segment.start for segment in reread.segments)
    return sums, dict(zip(starts, segments, strict=True)), sum(same) / sum(labelled) if sum(labelled) else 1.0


def _relink_segment(
    shared: tuple[Choice, Relinker, Folder | None], raw: np.ndarray, segment: Segment
) -> tuple[Sums, tuple[Segment | None, int, int]]:
    choice, relinker, folder = shared
    links = segment.links(choice.epochs)
    at = np.flatnonzero(choice.of(links))
    old = links.take(at)
    new = link_rows(relinker.space, relinker.searcher, as_floats(raw), old.weight, None)
    new = replace(new, targets=new.targets + np.uint16(relinker.offset))
    before, after = judge(old, choice.cluster_of).label, judge(new, relinker.cluster_of).label
    counts = int(np.count_nonzero((before == after) & (before >= 0))), int(np.count_nonzero(before >= 0))
    if choice.cluster is None:
        whole = (
            Links.blank(len(links), new.targets.shape[1], Status.REMOVED).put(at, new) if len(at) < len(links) else new
        )
        return relinker.linker.sum(new), (Segment.of(segment.start, whole, relinker.epoch, folder), *counts)
    # The rows were in the cluster and stay in its children, however thinly the new representatives cover them.
    new = replace(new, status=np.where(new.status == Status.MISSING, new.status, old.status))
    rewritten = segment.rewritten(links.put(at, new), at, relinker.epoch, folder)
    return relinker.linker.sum(new) - relinker.linker.sum(old), (rewritten, *counts)
