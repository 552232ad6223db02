"""The first pass over the rows: a sample of each block, and its candidates for small groups."""

from functools import partial

import numpy as np

from dask_isc.core import survey
from dask_isc.core.hashing import priorities
from dask_isc.core.settings import Settings
from dask_isc.core.survey import Candidates, Survey
from dask_isc.engine.graphs import Job
from dask_isc.engine.runner import Engine
from dask_isc.features.space import Space, as_floats, refuse_infinities
from dask_isc.sources.base import Source
from dask_isc.sources.weights import checked_weights
from dask_isc.workflows.selecting import rows_to_fill, sample_size

# Blocks offer more than their share of the sample, because others may hold nothing but missing rows.
_OVERSAMPLING = 4
_PROBES = 2048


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
