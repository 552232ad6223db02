"""Adding and retiring representatives. The others never move, so the stored links stay valid."""

from dataclasses import replace

import numpy as np

from dask_isc.core.identity import Change, living
from dask_isc.core.index import Index, extend_index, thin_index
from dask_isc.core.nearest import nearest
from dask_isc.core.sums import HOMES
from dask_isc.store.model import Model
from dask_isc.workflows.selecting import wanted_representatives

# With fewer than a row has links, a cluster leaks into its neighbours.
FEWEST_PER_CLUSTER = 9


def extended(model: Model, points: np.ndarray, radius: np.ndarray, rows: np.ndarray) -> Model:
    """With more representatives, for points like `rows`. They have no rows yet, and the cluster id -1."""
    old, clusters = model.linker.index, model.clusters
    index = extend_index(old, points, radius, rows, model.linker.n_links + 1, model.settings.rng(5, len(old)))
    of = np.concatenate([clusters.of, np.full(len(points), -1, np.int32)])
    embedding = np.concatenate([clusters.embedding, clusters.embedding[nearest(points, old.points).index[:, 0]]])
    return _moved(model, index, np.arange(len(old)), of, embedding)


def retired(model: Model, leaving: np.ndarray) -> Model:
    """Without the representatives flagged `leaving`. Each hands its links to the nearest that stays in its cluster."""
    index, clusters = model.linker.index, model.clusters
    kept = np.flatnonzero(~leaving)
    successor = np.cumsum(~leaving) - 1
    for cluster in np.unique(clusters.of[leaving]):
        eligible = np.flatnonzero(clusters.of[kept] == cluster)
        eligible = eligible if len(eligible) else np.arange(len(kept))
        going = leaving & (clusters.of == cluster)
        successor[going] = eligible[nearest(index.points[going], index.points[kept[eligible]]).index[:, 0]]
    thinned = thin_index(index, kept, successor, model.linker.n_links + 1)
    return renumbered(_moved(model, thinned, successor, clusters.of[kept], clusters.embedding[kept]), successor)


def renumbered(model: Model, successor: np.ndarray) -> Model:
    """Begin a new epoch, in which the stored links are read through `successor`."""
    epochs = model.ledger.epochs.advanced(successor, {part.epoch for part in model.ledger.parts()})
    return replace(model, ledger=replace(model.ledger, epochs=epochs))


def _moved(model: Model, index: Index, successor: np.ndarray, of: np.ndarray, embedding: np.ndarray) -> Model:
    assert not model.unsummed
    return replace(
        model,
        linker=replace(model.linker, index=index),
        sums=model.sums.moved(successor, len(index)),
        watch=model.watch.moved(successor, len(index)),
        clusters=living(replace(model.clusters, of=of, embedding=embedding)),
    )


def without_deserted(model: Model, homes_before: np.ndarray) -> Model:
    """Retire the representatives that have lost their last row. A cluster with no row left dies with them."""
    clusters, homes = model.clusters, model.sums.tally[HOMES]
    leaving = homes == 0
    leaving[len(homes_before) :] = False
    leaving[: len(homes_before)] &= homes_before > 0
    if not leaving.any():
        return model
    dying = np.bincount(clusters.columns, homes) == 0
    leaving = np.where(dying[clusters.columns], model.settings.evolve, leaving)
    if not leaving.any():
        return model
    if model.settings.evolve:
        model = model.logging(
            Change("died", (), (int(each),), "its last rows have gone") for each in clusters.ids[dying]
        )
    return _emptied(model) if leaving.all() else retired(model, leaving)


def _emptied(model: Model) -> Model:
    """A model that knows nothing: every row is novel to it, and the next batch begins a stream."""
    origin, first = np.zeros((1, model.space.n_features), np.float32), np.zeros(1, np.int32)
    index = Index(origin, np.zeros(1, np.float32), origin, first, np.array([0, 1]))
    successor = np.zeros(len(model.linker.index), np.int64)
    model = renumbered(_moved(model, index, successor, first - 1, model.clusters.embedding[:1] * 0), successor)
    watch = replace(model.watch, provisional=True, held_at_selection=0)
    return replace(model, watch=watch, kept=model.waiting if model.kept is None else model.kept)


def consolidated(model: Model) -> Model:
    """Back to the usual number of representatives, by folding those with the least to say into a neighbour."""
    index, clusters, homes = model.linker.index, model.clusters, model.sums.tally[HOMES]
    pinned = np.isin(clusters.of, list(clusters.pinned))
    excess = np.count_nonzero(~pinned) - wanted_representatives(model.settings)
    if len(index) < 2:
        return model
    found = nearest(index.points, index.points, 2)
    leaving, needed = np.zeros(len(index), bool), pinned.copy()
    spare = np.bincount(clusters.columns) - FEWEST_PER_CLUSTER
    for point in np.argsort(homes * found.distance[:, 1], kind="stable"):
        if excess <= 0 and homes[point] > 0:
            break
        neighbour, column = found.index[point, 1], clusters.columns[point]
        if not needed[point] and not leaving[neighbour] and spare[column] > 0:
            leaving[point] = needed[neighbour] = True
            spare[column] -= 1
            excess -= 1
    return retired(model, leaving) if leaving.any() else model
