"""The first pass over the rows, and the reducer's choice of representatives from it."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dask_isc.core import select, survey
from dask_isc.core.compiled import Mapper
from dask_isc.core.hashing import priorities
from dask_isc.core.linker import Linker
from dask_isc.core.nearest import MOST_NEIGHBOURS
from dask_isc.core.settings import Settings
from dask_isc.core.survey import Candidates, Survey
from dask_isc.core.textbook import farthest_among_dense
from dask_isc.engine.graphs import Job
from dask_isc.engine.runner import Engine
from dask_isc.features.space import Space, as_floats, refuse_infinities
from dask_isc.sources.base import Source
from dask_isc.sources.weights import checked_weights

USUAL_REPRESENTATIVES = 2048
ROWS_PER_REPRESENTATIVE = 3
_SAMPLE_VALUES = 2**25
# Blocks offer more than their share of the sample, because others may hold nothing but missing rows.
_OVERSAMPLING = 4
_PROBES = 2048
_LINKS = 8
# Past this many rows per representative, fewer links make a sharper graph, and a cheaper one.
_PLENTY = 10


class Selection(NamedTuple):
    """`sample` holds some of the rows as points, drawn uniformly."""

    space: Space
    linker: Linker
    sample: np.ndarray


def wanted_representatives(settings: Settings) -> int:
    count = 0 if settings.n_clusters == "auto" else settings.n_clusters
    return settings.n_representatives or int(np.clip(12 * count, USUAL_REPRESENTATIVES, 4 * USUAL_REPRESENTATIVES))


def rows_to_fill(settings: Settings) -> int:
    """From this many rows on, a model has all the representatives it wants, and so need not keep the rows."""
    return ROWS_PER_REPRESENTATIVE * wanted_representatives(settings)


def sample_size(settings: Settings, n_features: int) -> int:
    m = wanted_representatives(settings)
    most = select.SAMPLE_PER_REPRESENTATIVE * m
    return max(min(most, _SAMPLE_VALUES // n_features), ROWS_PER_REPRESENTATIVE * m, select.FEW_ROWS + 1)


def take_survey(source: Source, settings: Settings, engine: Engine) -> tuple[Survey, Source]:
    """Survey all blocks. Also returns the source with the sizes of its blocks filled in."""
    size = sample_size(settings, source.n_features)
    found, sizes = _survey_blocks(source, settings, engine, size, _OVERSAMPLING * size)
    source = source.sized(sizes)
    if len(found.sample) < min(found.n_usable, rows_to_fill(settings)):
        # Nearly all blocks were empty or missing, and the few others must give more.
        found, _ = _survey_blocks(source, settings, engine, size, 2 * size * found.n_rows / found.n_usable)
    return found, source


def _survey_blocks(
    source: Source, settings: Settings, engine: Engine, size: int, offered: float
) -> tuple[Survey, list[int]]:
    n_rows = source.n_rows
    items = []
    for at, block in enumerate(source.blocks):
        share = 1 / len(source.blocks) if n_rows is None else (block.n_rows or 0) / max(n_rows, 1)
        items.append((block.rows, block.weight, block.start, at, min(size, int(offered * share) + 32)))
    job = Job("survey", _survey_block, settings, items, source.graph)
    return engine.map_reduce(job, partial(survey.merge_surveys, sample_size=size))


def _survey_block(
    settings: Settings, raw: np.ndarray, weight: np.ndarray | None, start: int | None, number: int, quota: int
) -> tuple[Survey, int]:
    rows, weight = as_floats(raw), checked_weights(weight)
    priority = priorities(settings.seed, number << 40 if start is None else start, len(rows))
    if weight is not None:
        priority[weight == 0] = np.inf
    probes = survey.lowest(priority, _PROBES)
    if not np.isfinite(rows[probes]).all():
        priority[~np.isfinite(rows).all(axis=1)] = np.inf
        probes = survey.lowest(priority, _PROBES)

    space = Space.learn(rows[probes])
    points = space.points(rows)
    distance, typical = survey.local_scales(points, probes)
    unmeasured = np.flatnonzero(~np.isfinite(distance))
    refuse_infinities(rows, unmeasured, start)
    priority[unmeasured] = np.inf
    usable = priority < np.inf
    suspects, suspect_reach = survey.find_suspects(distance, typical, usable)
    reach, dense = np.full(len(rows), np.inf), np.zeros(len(rows), bool)
    reach[suspects], dense[suspects] = suspect_reach / space.scale**2, survey.are_dense(points[suspects], suspect_reach)

    def candidates(at: np.ndarray) -> Candidates:
        weights = np.ones(len(at), np.float32) if weight is None else weight[at]
        return Candidates(rows.take(at, axis=0), priority[at], weights, reach[at], dense[at])

    drawn = survey.lowest(priority, quota + 1)
    n_usable = int(np.count_nonzero(usable))
    return Survey(
        n_rows=len(rows),
        n_usable=n_usable,
        total_weight=n_usable if weight is None else float(weight[usable].sum(dtype=np.float64)),
        bar=priority[drawn[quota]] if len(drawn) > quota else np.inf,
        sample=candidates(drawn[:quota]),
        suspects=candidates(suspects[np.argsort(priority[suspects])]),
    ), len(rows)


def select_from(found: Survey, settings: Settings, mapper: Mapper, stream: bool = False) -> Selection:
    """A `stream` is taken to be the start of many more rows."""
    rng = settings.rng(1)
    space = Space.learn(found.sample.rows)
    sample, suspects = (_placed(part, space) for part in (found.sample, found.suspects))
    pool = _pool(sample, suspects, space)
    first, place = select.distinct_rows(pool.rows)
    copies, weights = np.bincount(place), np.bincount(place, pool.weight)

    count = wanted_representatives(settings)
    least = 1 if settings.n_clusters == "auto" else settings.n_clusters
    if settings.n_representatives is None:
        few = len(first) <= select.FEW_ROWS
        count = len(first) if few else min(count, max(len(first) // ROWS_PER_REPRESENTATIVE, 4 * least))
    if (method := settings.method).selection == "farthest":
        points = farthest_among_dense(pool.rows[first], weights, count, method.sigma and method.sigma * space.scale)
    else:
        points = select.choose_points(pool.rows[first], weights, copies, count, rng, mapper)
    if len(points) < least:  # so many clusters that even the outliers are needed
        points = pool.rows[first]

    n_links = MOST_NEIGHBOURS - 1 if found.n_usable <= select.FEW_ROWS else _LINKS
    n_links = max(1, min(n_links, max(2, len(points) // max(least, 2)), len(points) - 1))
    # Copies of a row link alike, so they fill the graph no better than one does.
    plenty = found.n_usable * np.count_nonzero(copies == 1) / (_PLENTY * len(points) * len(pool))
    index = select.index_points(points, sample.rows, min(n_links + 1, len(points)), rng, mapper)
    graph_links = min(n_links, _LINKS // 2 if stream else max(_LINKS // 2, round(n_links / max(plenty, 1) ** 0.25)))
    return Selection(space, Linker(index, n_links, graph_links, found.total_weight / found.n_usable), sample.rows)


def _placed(candidates: Candidates, space: Space) -> Candidates:
    points = space.points(candidates.rows)
    kept = survey.measurable(points)
    candidates = replace(candidates, rows=points)
    return candidates if kept.all() else candidates.take(kept)


def _pool(sample: Candidates, suspects: Candidates, space: Space) -> Candidates:
    """The rows to choose from: the sample less its lone outliers, and all small groups."""
    if len(sample) <= select.FEW_ROWS:
        return sample
    plain = sample.reach == np.inf
    if np.mean(~plain & ~sample.dense) > 1.7 * survey.SUSPECT_SHARE:  # too many for outliers: a sparse cluster
        plain = ~sample.dense
    # A group too thinly spread over the blocks to look dense in any of them does so here.
    dense = suspects.dense | survey.are_dense(suspects.rows, suspects.reach * space.scale**2)
    return Candidates.joined([sample.take(plain), suspects.take(dense)])
