"""Learning a recipe from a sample of the rows: which steps they need, and each step's own numbers."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from dask_isc.core.settings import Settings
from dask_isc.features import projections
from dask_isc.features.columns import Arcsinh, Scale, Select
from dask_isc.features.counts import Counts, look_like_counts
from dask_isc.features.distances import Direction, MinHash
from dask_isc.features.matrices import Matrix, complete, dense
from dask_isc.features.missing import learn_filling
from dask_isc.features.outliers import learn_filter
from dask_isc.features.preparation import Nature, Preparation, listed
from dask_isc.features.recipe import Recipe, beside_words, numbers_of
from dask_isc.features.words import Categories, Text, is_prose

WIDE = 128
_COMPONENTS = 50
# Counts are noisy, and their later components blur rare types.
_COUNT_COMPONENTS = 30
# Axes that are frozen on fewer rows than this would not suit the rest of a stream.
FEWEST_STREAM_ROWS = 1000
_ANGULAR = ("cosine", "correlation")
NO_USABLE_ROW = "No row can be used: each has a missing value (NaN), no direction, or a weight of zero."


class Extent(NamedTuple):
    """The least and greatest value of each numeric column, over all rows; NaN if it has none."""

    low: np.ndarray
    high: np.ndarray

    @staticmethod
    def of(rows: np.ndarray) -> "Extent":
        return Extent(np.fmin.reduce(rows, initial=np.nan), np.fmax.reduce(rows, initial=np.nan))

    @staticmethod
    def joined(parts: list["Extent"]) -> "Extent":
        return Extent(np.fmin.reduce([part.low for part in parts]), np.fmax.reduce([part.high for part in parts]))


def without_learning(asked: Preparation, metric: str, nature: Nature, n_features: int) -> Recipe | None:
    """The recipe, if it does not depend on the rows."""
    learned = asked.impute, asked.outliers, asked.select, asked.n_components, asked.spatial, nature.words
    scaled = nature.mixed_units if asked.scale == "auto" else asked.scale
    reduced = n_features > WIDE if asked.reduce == "auto" else asked.reduce
    counts = asked.counts and asked.arcsinh is None and (asked.counts is True or _may_be_counts(nature, n_features))
    if any(learned) or scaled or reduced or counts or metric not in ("euclidean", *_ANGULAR):
        return None
    draft = _Draft(np.zeros((0, n_features)), list(nature.notes))
    _bend(draft, asked)
    joint = [Direction(metric == "correlation")] if metric in _ANGULAR else []
    return Recipe(asked, n_features, n_features, nature.features, (), tuple(draft.notes), draft.steps, (), joint)


def _may_be_counts(nature: Nature, n_features: int) -> bool:
    return nature.kind == "cells" or (nature.kind != "raster" and n_features > WIDE and not nature.words)


@dataclass
class _Draft:
    """The sample as the `steps` so far leave it."""

    rows: Matrix
    notes: list[str]
    steps: list[Any] = field(default_factory=list)

    def add(self, step: Any, note: str | None = None) -> None:
        self.rows = step(self.rows)
        self.steps.append(step)
        self.notes += [note] if note else []

    def whole_rows(self) -> Matrix:
        if (rows := complete(self.rows)).shape[0] == 0:
            raise ValueError(f"{NO_USABLE_ROW} Leave out the columns with gaps, or fill them with `impute`.")
        return rows


def learn(
    asked: Preparation, settings: Settings, nature: Nature, sample: Any, extent: Extent | None, stream: bool
) -> Recipe:
    """From a `sample` in random order. That of a `stream` may be its first few rows."""
    notes, metric = list(nature.notes), settings.metric
    numeric = _Draft(numbers_of(sample, nature.words, None), notes)
    if numeric.rows.shape[1]:
        _learn_numeric(numeric, asked, metric, nature, extent)
    coders = [_coder(column, sample[column], asked, settings.seed, notes) for column in nature.words]
    joint = _Draft(beside_words(numeric.rows, sample, coders), notes)
    of_text = any(isinstance(coder, Text) for coder in coders)
    of_counts = any(isinstance(step, Counts) for step in numeric.steps)

    if metric == "jaccard":
        joint.add(MinHash(settings.seed), "Hashed each row's set of non-zero columns, for the Jaccard distance.")
    n_rows, width = joint.whole_rows().shape
    method, count = asked.reduce, asked.n_components
    if method == "auto":
        method = "random" if stream and n_rows < FEWEST_STREAM_ROWS else "pca"
        method = None if of_text or not (count or width > (_COUNT_COMPONENTS if of_counts else WIDE)) else method
    if metric in _ANGULAR:
        joint.add(Direction(metric == "correlation", stay_sparse=method is not None))
    if method:
        if method == "pca":
            usual = _COUNT_COMPONENTS if of_counts else _COMPONENTS
            step = projections.principal(joint.whole_rows(), count or usual, settings.seed)
        else:
            step = projections.random(joint.whole_rows(), count or WIDE, settings.rng(11))
        if metric == "correlation":
            step = replace(step, matrix=step.matrix - step.matrix.mean(axis=0))
        name = "principal components" if method == "pca" else "random projections"
        joint.add(step, f"Reduced {width:,} features to {step.matrix.shape[1]} {name}.")
    if metric == "mahalanobis":
        joint.add(projections.whitening(dense(joint.whole_rows())), "Whitened, for the Mahalanobis distance.")
    sieve = learn_filter(dense(joint.whole_rows()), asked.outliers, settings.seed) if asked.outliers else None
    notes += [f"Left out the outliers ({asked.outliers})."] if sieve else []

    # A selector is code, which a model does not store. What it chose is among the steps.
    asked = asked if isinstance(asked.select, int | None) else replace(asked, select=None)
    shape = sample.shape[1], joint.rows.shape[1]
    return Recipe(asked, *shape, nature.features, nature.words, tuple(notes), numeric.steps, coders, joint.steps, sieve)


def _bend(draft: _Draft, asked: Preparation) -> None:
    if asked.arcsinh is not None:
        draft.add(Arcsinh(asked.arcsinh), f"Took arcsinh(x / {asked.arcsinh:g}).")


def _learn_numeric(draft: _Draft, asked: Preparation, metric: str, nature: Nature, extent: Extent | None) -> None:
    width = draft.rows.shape[1]
    if extent is not None:
        names = [name for name in nature.features or range(width) if name not in nature.words]
        _drop_useless(draft, names, extent, constant_too=nature.kind == "raster")
    _bend(draft, asked)
    if asked.impute:
        draft.add(learn_filling(draft.rows, asked.impute), f"Filled missing values ({asked.impute}).")
    counts = asked.counts
    if counts == "auto":
        plausible = asked.arcsinh is None and metric != "jaccard" and _may_be_counts(nature, width)
        counts = plausible and look_like_counts(draft.whole_rows(), nature.kind == "cells")
    if counts:
        step = Counts.learn(draft.whole_rows(), asked.n_genes)
        draft.add(
            step,
            f"Took the values for raw counts: scaled each row to a total of {step.total:,.0f}, took log(1 + x), and "
            f"standardised the {len(step.genes):,} most variable of {width:,} genes.",
        )
    if asked.select is not None:
        chosen = Select.learn(draft.whole_rows(), asked.select)
        draft.add(chosen, f"Selected {len(chosen.kept):,} of {draft.rows.shape[1]:,} features.")
    scale = asked.scale
    if scale == "auto":
        scale = "zscore" if (nature.words or nature.mixed_units) and metric != "jaccard" else None
    if scale:
        draft.add(Scale.learn(draft.whole_rows(), scale), f"Scaled the numeric features ({scale}).")


def _drop_useless(draft: _Draft, names: list[Any], extent: Extent, constant_too: bool) -> None:
    empty = np.isnan(extent.low)
    if empty.all():
        raise ValueError(NO_USABLE_ROW)
    constant = (extent.low == extent.high) & constant_too & (extent.low < extent.high).any()
    for dropped, why in ((empty, "have no value"), (constant, "are constant")):
        if dropped.any():
            which = listed((names[at] for at in np.flatnonzero(dropped)), most=30)
            draft.notes.append(f"Dropped {dropped.sum():,} feature(s) that {why}: {which}.")
    if (empty | constant).any():
        draft.add(Select(np.flatnonzero(~(empty | constant))))


def _coder(column: str, sample: Any, asked: Preparation, seed: int, notes: list[str]) -> Categories | Text:
    if is_prose(sample):
        text = Text.learn(column, sample, asked.n_components, seed)
        notes.append(f"Read {column!r} as text: TF-IDF of {len(text.terms):,} terms, in {text.topics.shape[1]} topics.")
        return text
    coder = Categories.learn(column, sample, asked.categorical_weight)
    notes.append(f"Read {column!r} as {len(coder.levels)} categories, with the weight {coder.weight**2:.2f}.")
    return coder
