"""Taking rows in: link them, and give representatives, and perhaps a cluster, to the groups that are new."""

from dataclasses import replace

import numpy as np

from dask_isc.core import births, shift
from dask_isc.core.births import Shape
from dask_isc.core.evidence import resettled
from dask_isc.core.identity import match
from dask_isc.core.nearest import nearest
from dask_isc.core.sums import DRAWN, HOMES
from dask_isc.core.survey import measurable
from dask_isc.core.watch import KeptRows
from dask_isc.sources.base import Source
from dask_isc.store.ledger import Segment
from dask_isc.store.model import Model
from dask_isc.workflows.cutting import embedded_anew
from dask_isc.workflows.linking import Linked, Wanted, link_rows, link_source, summed
from dask_isc.workflows.newcomers import MOST_CANDIDATES, Newcomer, find_candidates, find_newcomers, sample_of_batch
from dask_isc.workflows.representatives import extended
from dask_isc.workflows.rewriting import Rows, require_held, rewrite
from dask_isc.workflows.site import Site

_SHIFT_SAMPLE = 1024
_SWAMPED = 0.75


class ShiftError(ValueError):
    """A batch looks like the known data in other coordinates."""


def take_in(
    model: Model, source: Source, rows: Rows, site: Site, wanted: Wanted, allow_shift: bool, joining: bool = False
) -> tuple[Model, Linked]:
    """The model with `source`, whose rows will be numbered `rows`, in its sums. The ledger has yet to get them.

    If `joining`, new groups join the clusters that they lie by, and only a later revision can part them.
    """
    engine, buffer_rows = site.engine, model.settings.upkeep.buffer_rows
    wanted = replace(wanted, epoch=model.ledger.epochs.current, strange=max(buffer_rows, MOST_CANDIDATES))
    engine.begin("link")
    linked = link_source(source, model.space, model.linker, site, wanted)
    n_linked = linked.sums.tally[HOMES].sum()
    if not allow_shift and linked.n_strange >= max(shift.FEWEST_ROWS, n_linked / 2) and len(model.clusters.ids) > 1:
        _refuse_shift(model, source, linked, site)

    newcomers = []
    if (candidates := find_candidates(model, source, linked, site)) is not None:
        with engine.reducer():
            newcomers = find_newcomers(model, candidates, linked)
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
        newcomers = [Newcomer(each.group._replace(apart=False), each.drifted) for each in newcomers]
    if newcomers:
        with engine.reducer():
            model = _with_ids(model, newcomers, linked.sums.tally[DRAWN])
    return model, linked


def _refuse_shift(model: Model, source: Source, linked: Linked, site: Site) -> None:
    sample, _ = sample_of_batch(model, source, linked, None, _SHIFT_SAMPLE, site)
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


def _with_ids(model: Model, newcomers: list[Newcomer], batch_drawn: np.ndarray) -> Model:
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
