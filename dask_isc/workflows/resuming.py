"""A fit into a store, which carries on from its last finished stage when it is run again."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dask_isc.engine.runner import Engine
from dask_isc.sources.base import Source
from dask_isc.store.checkpoints import UNFINISHED, Checkpoints
from dask_isc.store.model import Model
from dask_isc.store.versions import ModelStore, Version
from dask_isc.workflows import storing, telling
from dask_isc.workflows.request import Request
from dask_isc.workflows.site import Site
from dask_isc.workflows.telling import Told


@contextmanager
def fitted(
    source: Source, inputs: Sequence[str], request: Request, told: Told, path: str, overwrite: bool, engine: Engine
) -> Iterator[tuple[Model, Version]]:
    """The committed model. The fit counts as unfinished until the caller has done with it."""
    store = ModelStore(path)
    checkpoints = Checkpoints.of(store, inputs, (request, told.column)) if source.lazy else None
    action = "fit" if checkpoints is None else f"fit {checkpoints.key}"
    untold = all(each is None for each in told)
    if checkpoints and untold and checkpoints.exist() and store.numbers() and store.read().action == action:
        engine.begin("resume")
        model, version = storing.open_model(store)
    else:
        with storing.transaction(path, None, overwrite, checkpoints) as work:
            model = telling.fit(source, request, told, Site(engine, work.folder, checkpoints))
            version = work.commit(model, action, engine)
    yield model, version
    store.remove(UNFINISHED)
