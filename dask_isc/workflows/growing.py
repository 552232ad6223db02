"""Taking rows in: link them, and give representatives, and perhaps a cluster, to the groups that are new."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dask_isc.core import births, shift
from dask_isc.core.births import Group, Shape
from dask_isc.core.evidence import resettled
from dask_isc.core.identity import match
from dask_isc.core.limits import MOST_REPRESENTATIVES
from dask_isc.core.links import Links
from dask_isc.core.nearest import nearest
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
_MOST_UNEXAMINED = 64
_SHIFT_SAMPLE = 1024
_SWAMPED = 0.75
_LIKE_SHARE = 0.8
# Past this median novelty a group is too far from any cluster to be that cluster, drifted.
_FARTHEST_DRIFT = 4


class ShiftError(ValueError):
    """A batch looks like the known data in other coordinates."""


class _Newcomer(NamedTuple):
    """A group, and whether it is a known cluster that has drifted."""

    group: Group
    drifted: bool


def take_in(
    model: Model, source: Source, rows: Rows, site: Site, wanted: Wanted, allow_shift: bool, joining: bool = False
) -> tuple[Model, Linked]:
    """The model with `source`, whose rows will be numbered `rows`, in its sums. The ledger has yet to get them.

    If `joining`, new groups join the clusters that they lie by, and only a later revision can part them.
    """
    engine, buffer_rows = site.engine, model.settings.upkeep.buffer_rows
    wanted = replace(wanted, epoch=model.ledger.epochs.current, strange=max(buffer_rows, _MOST_CANDIDATES))
    engine.begin("link")
    linked = link_source(source, model.space, model.linker, site, wanted)
    n_linked = linked.sums.tally[HOMES].sum()
    if not allow_shift and linked.n_strange >= max(shift.FEWEST_ROWS, n_linked / 2) and len(model.clusters.ids) > 1:
        _refuse_shift(model, source, linked, site)

    newcomers = []
    if (candidates := _candidates(model, source, linked, site)) is not None:
        with engine.reducer():
            newcomers = _find_newcomers(model, candidates, linked)
    if candidates is not None and newcomers:
        engine.begin("relink")
        members, points, radius = (
            np.concatenate(each) for each in zip(*(new.group[:3] for new in newcomers), strict=True)
        )
        waited = model.waiting.take(np.sort(members[members < len(model.waiting)]))
        with engine.reducer():
            model = extended(summed(model, engine), points, radius, candidates.points[members])
        linked = link_source(source, model.space, model.linker, site, replace(wanted, may_defer=False))
        model = _relinked(model, waited, site)
    model = _with_waiting(model, rows, linked, looked=candidates is not None)
    model = replace(model, sums=model.sums + linked.sums, unsummed=model.unsummed + linked.unsummed)
    if candidates is not None and (newcomers or candidates.stands_for.sum() > linked.n_strange + births.FEWEST_ROWS):
        model = replace(model, watch=replace(model.watch, changed_at_revision=None))
    if joining:
        newcomers = [_Newcomer(each.group._replace(apart=False), each.drifted) for each in newcomers]
    if newcomers:
        with engine.reducer():
            model = _with_ids(model, newcomers, linked.sums.tally[DRAWN])
    return model, linked


def _refuse_shift(model: Model, source: Source, linked: Linked, site: Site) -> None:
    sample, _ = _gathered(model, source, linked, None, _SHIFT_SAMPLE, site)
    with site.engine.reducer():
        points, homes = model.space.points(sample.rows), model.sums.tally[HOMES]
        points = points[measurable(points)]
        if len(points) < shift.FEWEST_ROWS or not homes.any():
            return
        if births.are_strange(model.linker.link(points)).mean() <= 0.5:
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


class _Candidates(NamedTuple):
    """The waiting rows, then some of the batch's, as `points`. Each `stands_for` that many rows of the batch."""

    points: np.ndarray
    stands_for: np.ndarray


def _candidates(model: Model, source: Source, linked: Linked, site: Site) -> _Candidates | None:
    """The rows among which to look for new groups, if there is cause to look."""
    drawn, waiting, strange = linked.sums.tally[DRAWN], model.waiting, linked.strange
    hot_points = births.overdrawn(drawn, model.sums.tally[DRAWN])
    hot, n_hot = strange.take(slice(0)), 0
    if drawn[hot_points].sum() >= DRAWN_PER_ROW * births.FEWEST_ROWS / 2:
        hot, n_hot = _gathered(model, source, linked, hot_points, _MOST_CANDIDATES, site)
    # A look costs the same however few rows have joined the buffer since the last, so it waits for several.
    unexamined = model.watch.unexamined + linked.n_strange
    due = n_hot >= births.FEWEST_ROWS or unexamined > min(len(waiting) / 4, _MOST_UNEXAMINED)
    parts = waiting, hot, strange
    if not due or sum(map(len, parts)) < births.FEWEST_ROWS or not model.sums.tally[HOMES].any():
        return None
    rates = 0, n_hot / max(len(hot), 1), linked.n_strange / max(len(strange), 1)
    points = model.space.points(np.concatenate([part.rows for part in parts]))
    return _Candidates(points, np.repeat(rates, list(map(len, parts))))


def _find_newcomers(model: Model, candidates: _Candidates, linked: Linked) -> list[_Newcomer]:
    index, homes, (points, stands_for) = model.linker.index, model.sums.tally[HOMES], candidates
    links, rng = model.linker.link(points), model.settings.rng(7, model.ledger.n_rows)
    spread = spreads(index.points, homes, model.clusters.columns, 2)[1].max() + np.median(index.radius)
    count = int(np.maximum(stands_for, 1).sum() * len(index) / homes.sum())
    newcomers = [
        _Newcomer(group, _has_drifted(model, links.take(group.rows), stands_for[group.rows], linked))
        for group in births.find_groups(points, links, index, count, spread, rng)
    ]
    # Without leave to evolve, a group that would be born stays unknown.
    newcomers = [each for each in newcomers if model.settings.evolve or each.drifted or not each.group.apart]
    if len(index) + sum(len(each.group.points) for each in newcomers) > MOST_REPRESENTATIVES:
        raise ValueError(f"The model has reached its limit of {MOST_REPRESENTATIVES:,} representatives. Refresh it.")
    return newcomers


def _has_drifted(model: Model, links: Links, stands_for: np.ndarray, linked: Linked) -> bool:
    """A group that appears beside known clusters which the batch lacks, in a batch of the usual mix, is those."""
    columns, n_clusters = model.clusters.columns, len(model.clusters.ids)
    usual = np.bincount(columns, model.sums.tally[HOMES]) / model.sums.tally[HOMES].sum()
    beside = np.bincount(columns[links.targets[:, 0]], stands_for, n_clusters)
    own = np.bincount(columns[links.targets[:, 0]], stands_for * links.counted(), n_clusters)
    rest = np.maximum(np.bincount(columns, linked.sums.tally[HOMES]) - own, 0)
    size = max((rest + beside).sum(), 1)
    lacking = (rest < usual * size / 2) & (rest < beside / 2)
    usual_mix = np.minimum((rest + beside) / size, usual).sum() > _LIKE_SHARE
    # Where one cluster has nearly all rows, any group beside it would pass for the usual mix.
    others = np.arange(n_clusters) != beside.argmax()
    has_others = np.minimum((rest + beside) / size, usual)[others].sum() > usual[others].sum() / 2
    near = np.median(links.novelty.astype(np.float32)) < _FARTHEST_DRIFT
    return bool(beside[lacking].sum() > _LIKE_SHARE * beside.sum() and usual_mix and has_others and near)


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


def _with_ids(model: Model, newcomers: list[_Newcomer], batch_drawn: np.ndarray) -> Model:
    """Each group is born as a cluster, or its representatives join those that they lie by."""
    graph, clusters, points = model.linker.graph(model.sums.upper), model.clusters, model.linker.index.points
    n_old = np.count_nonzero(clusters.of >= 0)
    joined = clusters.of.copy()
    joined[n_old:] = joined[nearest(points[n_old:], points[:n_old]).index[:, 0]]
    # A few stray rows may have had representatives where a group now is, and those go with it.
    swamped = (batch_drawn > _SWAMPED * model.sums.tally[DRAWN]) & ~np.isin(clusters.of, [-1, *clusters.pinned])
    group, distinct = joined.astype(np.int64), np.zeros(len(points), bool)
    old_drawn, fewest_rows = model.sums.tally[DRAWN] - batch_drawn, model.settings.min_cluster_size or 0
    ends = n_old + np.cumsum([len(each.group.points) for each in newcomers])
    for at, (newcomer, end) in enumerate(zip(newcomers, ends, strict=True)):
        inside = np.zeros(len(points), bool)
        inside[end - len(newcomer.group.points) : end] = True
        if not newcomer.drifted:
            inside = births.with_annexed(graph, inside, swamped & ~distinct, clusters.of, old_drawn)
        shape = births.shape_of(graph, inside, joined, model.settings.rng(8))
        if newcomer.drifted:
            # With just two clusters, a bridge between them has the usual mix too.
            distinct |= inside & (shape != Shape.BRIDGE or len(clusters.ids) > 2)
        elif newcomer.group.apart and shape == Shape.CLUSTER and (graph @ inside).sum() >= fewest_rows:
            group[inside], joined[inside], distinct[inside] = clusters.next_id + at, -1, True
    reason = "a group of rows unlike any known cluster arrived"
    clusters, changes = match(replace(clusters, of=joined), group, model.sums.tally[HOMES], reason)
    # What was born or has drifted lies as it does from the start, which is no evidence for a split or a merge.
    watch = replace(model.watch, settled=resettled(model.watch.settled, model.sums.upper, distinct))
    if any(each.drifted for each in newcomers):
        watch = replace(watch, held_at_cut=None)
    model = replace(model, clusters=clusters, watch=watch).logging(changes)
    return embedded_anew(model) if changes else model
