"""Taking each donor's effect out of prepared rows."""

from dataclasses import replace
from typing import Any
from uuid import uuid4

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from dask_isc.core.settings import Settings
from dask_isc.engine.graphs import Job
from dask_isc.engine.runner import Engine
from dask_isc.features.donors import Reference, learn_reference
from dask_isc.features.learning import NO_USABLE_ROW
from dask_isc.features.recipe import Recipe
from dask_isc.sources.base import Source
from dask_isc.store.model import Model
from dask_isc.workflows.linking import with_sizes
from dask_isc.workflows.sampling import take_sample

_SAMPLE_ROWS = 30_000


def harmonised(
    source: Source, recipe: Recipe, batch_key: str, settings: Settings, engine: Engine
) -> tuple[Source, Recipe]:
    """Learn the reference from the first fit's rows, and map those onto it."""
    engine.begin("harmonise")
    source = with_sizes(source, engine)
    rows, donors = _sample(source, batch_key, settings, engine)
    if not len(rows):
        raise ValueError(NO_USABLE_ROW)
    with engine.reducer():
        reference = learn_reference(rows, donors, settings.rng(12))
    # A donor of a few cells may have had none in the sample.
    reference = reference.extended(rows[:0], donors[:0], _present(source, batch_key, engine))
    note = f"Corrected the differences between {len(reference.donors):,} donors, by {batch_key!r}."
    return _mapped(source, reference, batch_key), replace(recipe, reference=reference, notes=(*recipe.notes, note))


def with_donors_mapped(source: Source, model: Model, engine: Engine) -> tuple[Source, Model]:
    """Also returns the model with the donors that were new to it. Each is placed by all its rows in `source`."""
    reference, batch_key = model.recipe.reference, model.reading.batch_key
    if reference is None or batch_key is None:
        return source, model
    present = _present(source, batch_key, engine)
    if not present <= set(reference.donors):
        engine.begin("harmonise")
        rows, donors = _sample(with_sizes(source, engine), batch_key, model.settings, engine)
        with engine.reducer():
            reference = reference.extended(rows, donors, present)
    return _mapped(source, reference, batch_key), replace(model, recipe=replace(model.recipe, reference=reference))


def _donors(batch_key: str, tags: Any) -> np.ndarray:
    from dask_isc.sources.tags import donors_of  # slow to import

    return donors_of(tags, batch_key)


def _distinct_donors(batch_key: str, tags: Any) -> set[str]:
    return set(_donors(batch_key, tags))


def _present(source: Source, batch_key: str, engine: Engine) -> set[str]:
    job = Job("donors", _distinct_donors, batch_key, [(block.tags,) for block in source.blocks], source.graph)
    return set().union(*engine.map(job))


def _sample(source: Source, batch_key: str, settings: Settings, engine: Engine) -> tuple[np.ndarray, np.ndarray]:
    sample = take_sample(source, _SAMPLE_ROWS, settings.seed, engine, with_tags=True)
    whole = ~np.isnan(sample.rows).any(axis=1)
    return sample.rows[whole].astype(np.float32), _donors(batch_key, sample.tags)[whole]


def _mapped(source: Source, reference: Reference, batch_key: str) -> Source:
    key = f"isc-reference-{uuid4().hex}"
    blocks = [
        replace(block, rows=Task(None, _corrected, TaskRef(key), batch_key, block.rows, block.tags))
        for block in source.blocks
    ]
    return replace(source, blocks=blocks, graph={**source.graph, key: DataNode(key, reference)})


def _corrected(reference: Reference, batch_key: str, rows: np.ndarray, tags: Any) -> np.ndarray:
    return reference(rows, _donors(batch_key, tags))
