"""Learning the recipe, and putting a source's rows through it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef
from scipy import sparse

from dask_isc.core.hashing import fingerprints
from dask_isc.core.settings import Settings
from dask_isc.engine.graphs import Job
from dask_isc.engine.runner import Engine
from dask_isc.features.learning import FEWEST_STREAM_ROWS, NO_USABLE_ROW, learn, without_learning
from dask_isc.features.missing import FILLERS
from dask_isc.features.preparation import Preparation
from dask_isc.features.recipe import Recipe
from dask_isc.features.space import as_floats, float_type
from dask_isc.features.spatial import Neighbourhood, adjacent_differences
from dask_isc.sources.base import Source, itself
from dask_isc.sources.matching import matched
from dask_isc.sources.opening import open_source
from dask_isc.sources.reading import Reading
from dask_isc.store.model import Model
from dask_isc.store.parts import Blob, Folder
from dask_isc.workflows.linking import check_memory, with_sizes
from dask_isc.workflows.request import Request
from dask_isc.workflows.sampling import take_sample
from dask_isc.workflows.site import Site

_SAMPLE_VALUES = 2**25
_SAMPLE_ROWS = 1000, 100_000
_FRAMES_TO_LEARN_FROM = 16
_MOST_COMPARED_ROWS = 10**8


def learn_recipe(source: Source, asked: Preparation, settings: Settings, stream: bool, engine: Engine) -> Recipe:
    """One pass, over a source whose blocks' sizes are known."""
    if asked.spatial and source.framed is None:
        raise ValueError("spatial needs a raster: an xarray object or a file with two dimensions of pixels.")
    values = source.nature.stored_values or source.n_features
    check_memory(replace(source, n_features=int(values)), 0, engine)
    engine.begin("prepare")
    sample = take_sample(source, int(np.clip(_SAMPLE_VALUES / max(values, 1), *_SAMPLE_ROWS)), settings.seed, engine)
    if not len(sample.priority):
        raise ValueError(NO_USABLE_ROW)
    # A column that is empty in a stream's first few rows may not be in the rest.
    extent = None if stream and (source.n_rows or 0) < FEWEST_STREAM_ROWS else sample.extent
    with engine.reducer():
        recipe = learn(asked, settings, source.nature, sample.rows, extent, stream)
    return _with_neighbourhood(recipe, source, engine) if asked.spatial else recipe


def _with_neighbourhood(recipe: Recipe, source: Source, engine: Engine) -> Recipe:
    assert source.framed is not None
    frames, width, texture = source.framed(1), recipe.preparation.spatial or 0, recipe.preparation.texture
    for step in (-(-len(frames.blocks) // _FRAMES_TO_LEARN_FROM), 1):
        items = [(block.rows,) for block in frames.blocks[step // 2 :: step]]
        differences = np.concatenate(engine.map(Job("adjacent", _differences, recipe, items, frames.graph)))
        if len(differences):
            break
    neighbourhood = Neighbourhood(width // 2, float(np.median(differences)) if len(differences) else 1.0, texture)
    note = f"Averaged each pixel with those like it in a {width} × {width} window{', and added its texture' * texture}."
    return replace(recipe, neighbourhood=neighbourhood, notes=(*recipe.notes, note))


def _differences(recipe: Recipe, frame: np.ndarray) -> np.ndarray:
    return adjacent_differences(recipe.pixelwise(frame), 2**15)


class Intake(NamedTuple):
    """How a first input was read and prepared, for an estimator that has no `Model`."""

    reading: Reading
    recipe: Recipe


def first_intake(source: Source, request: Request, engine: Engine) -> tuple[Intake, Source]:
    """Also returns the prepared rows, whose blocks' sizes are known."""
    if source.network is not None:
        raise ValueError("The input is a network, whose nodes have no features to measure.")
    engine, asked, settings = engine.near(source.local), request.preparation, request.settings
    source = with_sizes(source, engine)
    recipe = without_learning(asked, settings.metric, source.nature, source.n_features)
    if recipe is None or (source.nature.kind != "matrix" and source.n_rows):
        recipe = learn_recipe(source, asked, settings, request.stream, engine)
    return Intake(request.reading, recipe), prepared(source, recipe)


def require_features(model: Model | Intake) -> None:
    if model.reading.graph:
        raise ValueError("This model is of a given network, whose nodes have no features. Fit the new network instead.")


def later_reading(model: Model | Intake, **options: Any) -> Reading:
    recipe = model.recipe
    known: dict[str, Any] = {"known": recipe.features, "words": recipe.words, "calendar": recipe.preparation.calendar}
    return replace(model.reading, **options, **known, later=True)


def later_source(model: Model | Intake, data: Any, **options: Any) -> Source:
    """`data`, read as the model's first input was but for the `options`, and prepared as that was."""
    require_features(model)
    recipe, reading = model.recipe, later_reading(model, **options)
    source = open_source(data, reading)
    if source.network is not None:
        raise ValueError("The input is a network, and the model is of rows with features.")
    parts = [prepared(part, recipe, reading.allow_mismatch) for part in source.parts or [source]]
    return Source.of_parts(parts) if source.parts else parts[0]


def prepared(source: Source, recipe: Recipe, lenient: bool = False) -> Source:
    """Dense rows as the recipe leaves them, but for its mapping of donors. Nothing is computed yet."""
    halo = recipe.neighbourhood.halo if recipe.neighbourhood else 0
    if halo:
        if source.framed is None:
            raise ValueError("The model looks at each pixel's neighbours, so its input must be a raster.")
        frames = source.framed(halo)
        blocks = [replace(block, rows=frame.rows) for block, frame in zip(source.blocks, frames.blocks, strict=True)]
        source = replace(source, blocks=blocks, graph={**source.graph, **frames.graph})
    source = _with_its_features(source, recipe, lenient)
    if not recipe.steps and source.nature.stored_values is None and not source.parts:
        return source
    name, blocks = uuid4().hex, []
    key = f"isc-recipe-{name}"
    graph = {**source.graph, key: DataNode(key, recipe)}
    for at, block in enumerate(source.blocks):
        raw = (f"isc-read-{name}", at)
        graph[raw] = Task(raw, itself, block.rows)
        rows = Task(None, Recipe.__call__, TaskRef(key), TaskRef(raw), block.start)
        blocks.append(replace(block, rows=rows, prints=Task(None, _prints, TaskRef(raw), halo)))
    dtype = np.dtype(np.float32) if recipe.is_costly else float_type(source.dtype)
    nature = replace(source.nature, words=())
    return replace(source, blocks=blocks, graph=graph, n_features=recipe.n_outputs, dtype=dtype, nature=nature)


def _with_its_features(source: Source, recipe: Recipe, lenient: bool) -> Source:
    nature = source.nature
    if recipe.features is not None:
        zero_is_absent = nature.kind == "cells" or nature.stored_values is not None or recipe.takes_counts
        fills = any(isinstance(step, FILLERS) for step in recipe.numeric)
        source = matched(
            source, recipe.features, lenient and (zero_is_absent or fills), 0 if zero_is_absent else np.nan
        )
    if len(nature.words) != len(recipe.words):
        raise ValueError(
            f"The model reads {len(recipe.words)} column(s) of text, and the input has {len(nature.words)}."
        )
    if source.n_features != recipe.n_inputs:
        raise ValueError(
            f"X has {source.n_features} features, but IncrementalSpectralClustering is expecting "
            f"{recipe.n_inputs} features as input."
        )
    return source


def _prints(raw: Any, halo: int) -> np.ndarray:
    if hasattr(raw, "iloc"):
        from pandas.util import hash_pandas_object

        return hash_pandas_object(raw, index=False).to_numpy()
    if sparse.issparse(raw):
        return fingerprints(raw.astype(float_type(raw.dtype), copy=False))
    return fingerprints(as_floats(raw[halo:-halo, halo:-halo].reshape(-1, raw.shape[2]) if halo else raw))


@contextmanager
def staged(source: Source, recipe: Recipe, site: Site, with_prints: bool) -> Iterator[Source]:
    """A prepared source whose rows are computed once and kept meanwhile, if that is cheaper than each pass doing so."""
    if not recipe.is_costly:
        yield source
        return
    with_prints |= recipe.preparation.duplicates == "once"
    items = [(block.rows, block.prints if with_prints else None) for block in source.blocks]
    site.engine.begin("reduce")
    kept = site.engine.map(Job("prepare", _keep, site.folder if source.lazy else None, items, source.graph))
    blocks = [
        replace(block, rows=_fetching(rows, "f4", (-1, source.n_features)), prints=_fetching(prints, "u8", (-1,)))
        for block, (rows, prints, _) in zip(source.blocks, kept, strict=True)
    ]
    try:
        yield replace(source, blocks=blocks, nature=replace(source.nature, stored_values=None)).sized(
            [n_rows for *_, n_rows in kept]
        )
    finally:
        for blob in (each for stored in kept for each in stored if isinstance(each, Blob)):
            blob.delete()


def _keep(folder: Folder | None, rows: np.ndarray, prints: np.ndarray | None) -> tuple[Any, Any, int]:
    rows = rows.astype(np.float32, copy=False)
    if folder is None:
        return rows, prints, len(rows)
    return Blob.of(rows, folder), None if prints is None else Blob.of(prints, folder), len(rows)


def _fetching(kept: Any, dtype: str, shape: tuple[int, ...]) -> Any:
    return Task(None, _fetch, kept, dtype, shape) if isinstance(kept, Blob) else kept


def _fetch(blob: Blob, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    return blob.read().view(dtype).reshape(shape)


def counted_once(source: Source, recipe: Recipe, engine: Engine) -> Source:
    """If the recipe says so, each row that repeats an earlier one gets the weight 0."""
    if recipe.preparation.duplicates != "once":
        return source
    source = with_sizes(source, engine)
    if (source.n_rows or 0) > _MOST_COMPARED_ROWS:
        raise ValueError(
            f"duplicates='once' takes batches of up to {_MOST_COMPARED_ROWS:,} rows, not {source.n_rows:,}."
        )
    items = [(block.rows if block.prints is None else block.prints,) for block in source.blocks]
    prints = np.concatenate(engine.map(Job("compare", _as_prints, None, items, source.graph)))
    first = np.zeros(len(prints), bool)
    first[np.unique(prints, return_index=True)[1]] = True
    flags = np.split(first, [block.start or 0 for block in source.blocks[1:]])
    blocks = [
        replace(block, weight=Task(None, _weighed, block.weight, own))
        for block, own in zip(source.blocks, flags, strict=True)
    ]
    return replace(source, blocks=blocks)


def _as_prints(_: None, values: np.ndarray) -> np.ndarray:
    return values if values.ndim == 1 else _prints(values, 0)


def _weighed(weight: np.ndarray | None, counts: np.ndarray) -> np.ndarray:
    return counts * (np.float32(1) if weight is None else weight)
