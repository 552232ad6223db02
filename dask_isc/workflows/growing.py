"""Taking rows in: link them, and give representatives, and perhaps a cluster, to the groups that are new."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dask_isc.core import births, shift
from dask_isc.core.births import Group
from dask_isc.core.evidence import middle_flow, resettled
from dask_isc.core.graph import between
from dask_isc.core.identity import match
from dask_isc.core.label import judge
from dask_isc.core.limits import MOST_REPRESENTATIVES
from dask_isc.core.links import Links
from dask_isc.core.scores import spreads
from dask_isc.core.sums import DRAWN, DRAWN_PER_ROW, HOMES
from dask_isc.core.survey import measurable
from dask_isc.core.watch import KeptRows
from dask_isc.engine.graphs import Job
from dask_isc.features.space import as_floats
from dask_isc.sources.base import Source
from dask_isc.store.ledger import Segment
from dask_isc.store.model import Model
from dask_isc.workflows.cutting import embedded_anew
from dask_isc.workflows.linking import Linked, Wanted, link_rows, link_source, summed
from dask_isc.workflows.representatives import extended
from dask_isc.workflows.rewriting import Rows, require_held, rewrite
from dask_isc.workflows.site import Site

_MOST_CANDIDATES = 4096
_SHIFT_SAMPLE = 1024
# A group has a mode of its own if this much more flows across its middle than across its busiest border.
_MODE = 1.5
# Past this median novelty a group is too far from any cluster to be that cluster, drifted.
_FARTHEST_DRIFT = 4


class ShiftError(ValueError):
    """A batch looks like the known data in other coordinates."""


class _Newcomer(NamedTuple):
    """A group, the cluster it lies nearest, and whether it is that cluster, drifted."""

    group: Group
    neighbour: int
    drifted: bool


def take_in(
    model: Model, source: Source, rows: Rows, site: Site, wanted: Wanted, allow_shift: bool
) -> tuple[Model, Linked]:
    """The model with `source`, whose rows will be numbered `rows`, in its sums. The ledger has yet to get them."""
    engine, buffer_rows = site.engine, model.settings.upkeep.buffer_rows
    wanted = replace(wanted, epoch=model.ledger.epochs.current, strange=max(buffer_rows, _MOST_CANDIDATES))
    engine.begin("link")
    linked = link_source(source, model.space, model.linker, site, wanted)
    n_linked = linked.sums.tally[HOMES].sum()
    if not allow_shift and linked.n_strange >= max(shift.FEWEST_ROWS, n_linked / 2) and len(model.clusters.ids) > 1:
        _refuse_shift(model, source, linked, site)

    newcomers, waited, examined = _find_newcomers(model, source, linked, site)
    if newcomers:
        engine.begin("relink")
        with engine.reducer():
            model = summed(model, engine)
            groups = [newcomer.group for newcomer in newcomers]
            points, radius = np.concatenate([g.points for g in groups]), np.concatenate([g.radius for g in groups])
            model = extended(model, points, radius, examined[np.concatenate([g.rows for g in groups])])
        linked = link_source(source, model.space, model.linker, site, replace(wanted, may_defer=False))
        model = _relinked(model, waited, site)
    model = _with_waiting(model, rows, linked, looked=len(examined) > 0)
    model = replace(model, sums=model.sums + linked.sums, unsummed=model.unsummed + linked.unsummed)
    if newcomers:
        with engine.reducer():
            model = _with_ids(model, newcomers)
    return model, linked


def _refuse_shift(model: Model, source: Source, linked: Linked, site: Site) -> None:
    sample, _ = _gathered(model, source, linked, None, _SHIFT_SAMPLE, site)
    with site.engine.reducer():
        points, homes = model.space.points(sample.rows), model.sums.tally[HOMES]
        points = points[measurable(points)]
        if len(points) < shift.FEWEST_ROWS or not homes.any():
            return
        how = shift.find_shift(points, model.linker.index, homes, model.clusters.columns, model.settings.rng(6))
    if how:
        raise ShiftError(
            f"The whole batch is shifted: most of its rows are novel, yet after {how} they would fit the known "
            "clusters. Prepare it exactly as the model's rows were. If its rows really are new, add it with "
            "allow_shift=True (--allow-shift)."
        )


def _gathered(
    model: Model, source: Source, linked: Linked, hot_points: np.ndarray | None, most: int, site: Site
) -> tuple[KeptRows, int]:
    """A sample of the batch's hot rows, or for None of all that have values, and how many there are."""
    blocks = [block for block in source.blocks if block.n_rows]
    items = [(block.rows, segment) for block, segment in zip(blocks, linked.segments, strict=True)]
    job = Job("gather", _gather_block, (hot_points, most), items, source.graph)
    sample, counts = site.engine.map_reduce(job, partial(_thinned, most=most))
    return sample, sum(counts)


def _gather_block(shared: tuple[np.ndarray | None, int], raw: np.ndarray, segment: Segment) -> tuple[KeptRows, int]:
    hot_points, most = shared
    links = segment.base.read()[0]
    at = np.flatnonzero(np.isfinite(links.novelty) if hot_points is None else births.are_hot(links, hot_points))
    return KeptRows(segment.start + at, as_floats(raw[at])).thinned(most), len(at)


def _thinned(parts: list[KeptRows], most: int) -> KeptRows:
    return KeptRows.joined(parts).thinned(most)


def _find_newcomers(
    model: Model, source: Source, linked: Linked, site: Site
) -> tuple[list[_Newcomer], KeptRows, np.ndarray]:
    """The new groups; the waiting rows that are in them; and the points of all the rows examined, if any were."""
    nothing = [], model.waiting.take(slice(0)), model.linker.index.points[:0]  # type: tuple[list, KeptRows, np.ndarray]
    drawn, homes = linked.sums.tally[DRAWN], model.sums.tally[HOMES]
    hot_points = births.overdrawn(drawn, model.sums.tally[DRAWN])
    hot, n_hot = linked.strange.take(slice(0)), 0
    if drawn[hot_points].sum() >= DRAWN_PER_ROW * births.FEWEST_ROWS / 2:
        hot, n_hot = _gathered(model, source, linked, hot_points, _MOST_CANDIDATES, site)
    # Looking costs the same however few have joined the buffer, so it waits for a good share of them to be new.
    unexamined = model.watch.unexamined + linked.n_strange
    due = n_hot >= births.FEWEST_ROWS or unexamined > min(
        len(model.waiting) / 4, 2 * births.FEWEST_ROWS + len(drawn) / 50
    )
    batch = KeptRows.joined([hot, linked.strange])
    if not due or len(batch) + len(model.waiting) < births.FEWEST_ROWS or not homes.any():
        return nothing

    with site.engine.reducer():
        points = model.space.points(np.concatenate([model.waiting.rows, batch.rows]))
        index, links = model.linker.index, model.linker.link(points)
        stands_for = max(1, n_hot / max(len(hot), 1), linked.n_strange / max(len(linked.strange), 1))
        spread = spreads(index.points, homes, model.clusters.columns, 2)[1].max() + np.median(index.radius)
        rng = model.settings.rng(7, model.ledger.n_rows)
        groups = births.find_groups(points, links, index, stands_for * len(index) / homes.sum(), spread, rng)
        newcomers = [_placed(model, group, links.take(group.rows), stands_for, linked) for group in groups]
    # Without leave to evolve, a group that would be born stays unknown.
    newcomers = [each for each in newcomers if model.settings.evolve or each.drifted or not each.group.apart]
    if len(index) + sum(len(each.group.points) for each in newcomers) > MOST_REPRESENTATIVES:
        raise ValueError(f"The model has reached its limit of {MOST_REPRESENTATIVES:,} representatives. Refresh it.")
    members = np.concatenate([np.empty(0, np.int64), *(each.group.rows for each in newcomers)])
    return newcomers, model.waiting.take(np.sort(members[members < len(model.waiting)])), points


def _placed(model: Model, group: Group, links: Links, stands_for: float, linked: Linked) -> _Newcomer:
    """A group that appears beside a known cluster which the batch lacks, while it has the others, is that cluster."""
    columns, n_clusters = model.clusters.columns, len(model.clusters.ids)
    label = judge(replace(links, status=np.zeros_like(links.status)), columns.astype(np.int32)).label
    beside = int(np.bincount(label).argmax())
    usual = np.bincount(columns, model.sums.tally[HOMES]) / model.sums.tally[HOMES].sum()
    own = np.bincount(columns[links.targets[links.counted(), 0]], minlength=n_clusters) * stands_for
    rest = np.maximum(np.bincount(columns, linked.sums.tally[HOMES]) - own, 0)
    size = len(links) * stands_for
    share, others = rest / (rest.sum() + size), np.arange(n_clusters) != beside
    lacks = share[beside] < usual[beside] / 2 and rest[beside] < size / 2
    has_others = np.minimum(share, usual)[others].sum() > usual[others].sum() / 2
    near = np.median(links.novelty.astype(np.float32)) < _FARTHEST_DRIFT
    return _Newcomer(group, int(model.clusters.ids[beside]), bool(lacks and has_others and near))


def _relinked(model: Model, waited: KeptRows, site: Site) -> Model:
    """Link rows that were waiting to the representatives that they now have."""
    if not len(waited):
        return model
    rows = Rows.listed(waited.numbers)
    with site.engine.reducer():
        links = link_rows(model.space, model.linker, waited.rows, require_held(model, rows, site), None)
    model = rewrite(model, rows, [Segment.of(0, links, model.ledger.epochs.current, None)], site)
    waiting = model.waiting.take(~rows.holds(model.waiting.numbers))
    return replace(model, sums=model.sums + model.linker.sum(links), waiting=waiting)


def _with_waiting(model: Model, rows: Rows, linked: Linked, looked: bool) -> Model:
    if not linked.n_strange and not looked:
        return model
    most = model.settings.upkeep.buffer_rows
    strange = linked.strange.thinned(most)
    numbers = rows.numbers_at(strange.numbers)
    arrived = KeptRows(numbers, strange.rows).take(np.argsort(numbers))
    waiting = KeptRows.joined(
        [model.waiting.take(slice(max(0, len(model.waiting) + len(arrived) - most), None)), arrived]
    )
    unexamined = 0 if looked else model.watch.unexamined + linked.n_strange
    return replace(model, waiting=waiting, watch=replace(model.watch, unexamined=unexamined))


def _with_ids(model: Model, newcomers: list[_Newcomer]) -> Model:
    """Each group is born as a cluster, or joins the one that it is attached to."""
    graph, clusters = model.linker.graph(model.sums.upper), model.clusters
    group, distinct = clusters.of.astype(np.int64), np.zeros(len(clusters.of), bool)
    edges = np.cumsum([0, *(len(each.group.points) for each in newcomers)]) + np.count_nonzero(group >= 0)
    fewest, rng = model.settings.min_cluster_size or 0, model.settings.rng(8)
    for at, newcomer in enumerate(newcomers):
        nodes = np.arange(edges[at], edges[at + 1])
        side = np.where(clusters.of >= 0, clusters.columns, len(clusters.ids) + 1)
        side[nodes] = len(clusters.ids)
        flows = between(graph, side, len(clusters.ids) + 2)[len(clusters.ids)]
        border = flows[: len(clusters.ids)]
        born = newcomer.group.apart and not newcomer.drifted and flows.sum() >= fewest
        if born and middle_flow(graph, nodes, rng) >= _MODE * border.max():
            group[nodes], distinct[nodes] = clusters.next_id + at, True
        elif newcomer.drifted or border.max() == 0:
            group[nodes], distinct[nodes] = newcomer.neighbour, newcomer.drifted
        else:
            group[nodes] = clusters.ids[border.argmax()]
    # Those that joined a cluster count as its own, however many they are.
    joined = replace(clusters, of=np.where(group < clusters.next_id, group, -1).astype(np.int32))
    clusters, changes = match(
        joined, group, model.sums.tally[HOMES], "a group of rows unlike any known cluster arrived"
    )
    # What was born or has drifted lies apart from the start, which is no evidence for a split.
    watch = replace(model.watch, settled=resettled(model.watch.settled, model.sums.upper, distinct))
    model = replace(model, clusters=clusters, watch=watch).logging(changes)
    return embedded_anew(model) if changes else model
