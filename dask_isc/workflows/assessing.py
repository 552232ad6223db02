"""Is there anything to cluster?"""

from dataclasses import dataclass, field

import numpy as np

from dask_isc.core import indices, valley
from dask_isc.core.indices import SpecVAT
from dask_isc.core.survey import measurable
from dask_isc.core.tree import Tree
from dask_isc.engine.runner import Engine
from dask_isc.features.matrices import complete
from dask_isc.features.space import Space
from dask_isc.sources.base import Source
from dask_isc.workflows.donors import harmonised
from dask_isc.workflows.preparing import first_intake
from dask_isc.workflows.request import Request
from dask_isc.workflows.sampling import take_sample

_SAMPLE_ROWS = 20_000
_INDEX_ROWS = 2500
_FEWEST_ROWS = 20
_FEW_ROWS = 1000


@dataclass(frozen=True)
class Tendency:
    """`clusterable` rests on `p_value` alone: the chance of so deep a valley in the density within one blob.

    The valley test saw `n_sampled` of the `n_rows`. The other indices saw up to 2,500 of those, and SpecVAT 1,000.
    """

    clusterable: bool
    sentence: str
    p_value: float
    mdcg: float
    mdcg_paper: float
    hopkins: float
    t_square: float
    specvat: SpecVAT = field(repr=False)
    n_rows: int
    n_sampled: int
    preparation: tuple[str, ...]

    def __str__(self) -> str:
        return self.sentence


def assess(source: Source, request: Request, engine: Engine) -> Tendency:
    engine, settings = engine.near(source.local), request.settings
    (_, recipe), source = first_intake(source, request, engine)
    if (n_rows := source.n_rows or 0) >= _FEWEST_ROWS and request.reading.batch_key is not None:
        source, recipe = harmonised(source, recipe, request.reading.batch_key, settings, engine)
    engine.begin("survey")
    rows = take_sample(source, _SAMPLE_ROWS, settings.seed, engine).rows if n_rows else np.empty((0, 1))
    rows = complete(rows)[:_SAMPLE_ROWS]
    points = Space.learn(rows).points(rows)
    points = points[measurable(points)]
    if len(points) < _FEWEST_ROWS:
        raise ValueError(f"Judging a tendency takes {_FEWEST_ROWS} rows with no missing value, not {len(points)}.")
    few, rng = points[:_INDEX_ROWS], settings.rng(15)
    with engine.reducer():
        p_value, tree = valley.valley_p_value(points, settings.rng(3)), Tree.of(few)
        return Tendency(
            p_value < valley.LEVEL,
            _sentence(p_value, len(points), n_rows),
            p_value,
            indices.mdcg(tree),
            indices.mdcg(tree, guarded=False),
            indices.hopkins(few, rng),
            indices.t_square(few, rng),
            indices.specvat(few),
            n_rows,
            len(points),
            recipe.notes,
        )


def _sentence(p_value: float, n_sampled: int, n_rows: int) -> str:
    seen = f"{n_rows:,} rows" if n_sampled == n_rows else f"{n_sampled:,} of the {n_rows:,} rows"
    if p_value < valley.LEVEL:
        chance = "p < 1e-9" if p_value < 1e-9 else f"p = {p_value:.1g}"
        return (
            f"There is something to cluster: {seen} thin out between denser places, as one blob would not ({chance})."
        )
    doubt = "So few rows show only clear gaps." if n_sampled < _FEW_ROWS else "A group of under 1% could be missed."
    return (
        f"No sign of clusters: {seen} look like one blob, with no valley in their density (p = {p_value:.2f}). {doubt}"
    )
