"""The reducer's choice of representatives from a survey, and how many are wanted."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dask_isc.core import select, survey
from dask_isc.core.compiled import Mapper
from dask_isc.core.linker import Linker
from dask_isc.core.nearest import MOST_NEIGHBOURS
from dask_isc.core.settings import Settings
from dask_isc.core.survey import Candidates, Survey
from dask_isc.core.textbook import farthest_among_dense
from dask_isc.features.space import Space

USUAL_REPRESENTATIVES = 2048
ROWS_PER_REPRESENTATIVE = 3
_SAMPLE_VALUES = 2**25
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
