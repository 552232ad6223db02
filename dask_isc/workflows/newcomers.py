"""Finding the groups in a batch that the representatives do not yet cover."""

from functools import partial
from typing import NamedTuple

import numpy as np

from dask_isc.core import births
from dask_isc.core.births import Group
from dask_isc.core.limits import MOST_REPRESENTATIVES
from dask_isc.core.links import Links
from dask_isc.core.scores import spreads
from dask_isc.core.sums import DRAWN, DRAWN_PER_ROW, HOMES
from dask_isc.core.watch import KeptRows
from dask_isc.engine.graphs import Job
from dask_isc.features.space import as_floats
from dask_isc.sources.base import Source
from dask_isc.store.ledger import Segment
from dask_isc.store.model import Model
from dask_isc.workflows.linking import Linked
from dask_isc.workflows.site import Site

MOST_CANDIDATES = 4096
_MOST_UNEXAMINED = 64
_LIKE_SHARE = 0.8
# Past this median novelty a group is too far from any cluster to be that cluster, drifted.
_FARTHEST_DRIFT = 4


class Newcomer(NamedTuple):
    """A group, and whether it is a known cluster that has drifted."""

    group: Group
    drifted: bool


def sample_of_batch(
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


def find_candidates(model: Model, source: Source, linked: Linked, site: Site) -> _Candidates | None:
    """The rows among which to look for new groups, if there is cause to look."""
    drawn, waiting, strange = linked.sums.tally[DRAWN], model.waiting, linked.strange
    hot_points = births.overdrawn(drawn, model.sums.tally[DRAWN])
    hot, n_hot = strange.take(slice(0)), 0
    if drawn[hot_points].sum() >= DRAWN_PER_ROW * births.FEWEST_ROWS / 2:
        hot, n_hot = sample_of_batch(model, source, linked, hot_points, MOST_CANDIDATES, site)
    # A look costs the same however few rows have joined the buffer since the last, so it waits for several.
    unexamined = model.watch.unexamined + linked.n_strange
    due = n_hot >= births.FEWEST_ROWS or unexamined > min(len(waiting) / 4, _MOST_UNEXAMINED)
    parts = waiting, hot, strange
    if not due or sum(map(len, parts)) < births.FEWEST_ROWS or not model.sums.tally[HOMES].any():
        return None
    rates = 0, n_hot / max(len(hot), 1), linked.n_strange / max(len(strange), 1)
    points = model.space.points(np.concatenate([part.rows for part in parts]))
    return _Candidates(points, np.repeat(rates, list(map(len, parts))))


def find_newcomers(model: Model, candidates: _Candidates, linked: Linked) -> list[Newcomer]:
    index, homes, (points, stands_for) = model.linker.index, model.sums.tally[HOMES], candidates
    links, rng = model.linker.link(points), model.settings.rng(7, model.ledger.n_rows)
    spread = spreads(index.points, homes, model.clusters.columns, 2)[1].max() + np.median(index.radius)
    count = int(np.maximum(stands_for, 1).sum() * len(index) / homes.sum())
    newcomers = [
        Newcomer(group, _has_drifted(model, links.take(group.rows), stands_for[group.rows], linked))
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
