"""Scores of a labelling, for rows of any number. All are exact but the silhouette."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dask_isc.core import scores
from dask_isc.core.hashing import priorities
from dask_isc.core.kmeans import means
from dask_isc.engine.graphs import Job
from dask_isc.engine.runner import Engine
from dask_isc.features.matrices import checked_floats
from dask_isc.sources.base import Source
from dask_isc.sources.weights import with_weights
from dask_isc.store.model import Model
from dask_isc.workflows import labelling
from dask_isc.workflows.donors import with_donors_mapped
from dask_isc.workflows.linking import with_sizes

_SILHOUETTE_ROWS = 5000


@dataclass(frozen=True)
class Scores:
    """The first three are over the `n_scored` rows that have a cluster. If `sampled`, the silhouette saw about 5,000.

    `ari` and `nmi` are over the rows with a true label, and count -1 as one more cluster.
    """

    silhouette: float
    davies_bouldin: float
    calinski_harabasz: float
    sampled: bool
    n_scored: int
    n_rows: int
    ari: float | None = None
    nmi: float | None = None


class _Part(NamedTuple):
    """Tables that add up: `sums` has each cluster's size and sums of features, and `pairs` counts (label, truth)."""

    sums: Any
    pairs: Any


def _aligned(source: Source, values: Any, name: str) -> tuple[list[Any], Source]:
    """One label for each row, cut into the source's blocks. The source that comes back has their tasks."""
    if hasattr(values, "dims"):
        values = values.data if source.grid is None else source.grid.flattened(values)
    if not hasattr(values, "chunks") and not hasattr(values, "to_dask_array"):
        from dask_isc.sources.tags import label_codes  # slow to import

        values = label_codes(values)[0]
    weighed = with_weights(source, values, name)
    return [block.weight for block in weighed.blocks], replace(source, graph=weighed.graph)


def of_model(model: Model, source: Source, truth: Any, engine: Engine) -> Scores:
    """For a `source` as `later_source` gives it."""
    engine = engine.near(source.local)
    source = with_sizes(source, engine)
    mapped, model = with_donors_mapped(source, model, engine)
    labels = labelling.for_new_rows(model, source, labelling.LABEL, engine).lazy()
    return score(mapped, labels, truth, model.settings.seed, engine)


def score(source: Source, labels: Any, truth: Any, seed: int, engine: Engine) -> Scores:
    """For a prepared source of known sizes."""
    labels, source = _aligned(source, labels, "labels")
    if truth is not None:
        truth, source = _aligned(source, truth, "truth")
    engine, n_rows, graph = engine.near(source.local), source.n_rows or 0, source.graph
    items = [(each.rows, each.start, own) for each, own in zip(source.blocks, labels, strict=True)]
    with_truth = [(*item, true) for item, true in zip(items, truth or [None] * len(items), strict=True)]
    (sums, pairs), _ = engine.map_reduce(Job("score", _first_pass, None, with_truth, graph), _added)
    sizes, ids = sums.to_numpy()[:, 0], sums.index.to_numpy()
    centres, n_scored = sums.to_numpy()[:, 1:] / sizes[:, None], int(sizes.sum())
    if len(ids) < 2:
        raise ValueError(f"Scores need two or more clusters with rows, not {len(ids)}.")
    job = Job("score-spread", _second_pass, (ids, centres, _SILHOUETTE_ROWS / n_scored, seed), items, graph)
    (distances, squares), samples = engine.map_reduce(job, lambda parts: np.sum(parts, axis=0))
    rows, cluster = map(np.concatenate, zip(*samples, strict=True))
    if truth is not None and not len(pairs):
        raise ValueError("No row has a true label.")
    return Scores(
        scores.silhouette(rows, np.ones(len(rows)), cluster),
        scores.davies_bouldin_of(centres, distances / sizes),
        scores.calinski_harabasz(centres, sizes, squares.sum()),
        len(rows) < n_scored,
        n_scored,
        n_rows,
        *(() if truth is None else scores.agreement(pairs.unstack(fill_value=0).to_numpy(np.float64))),
    )


def _clustered(raw: np.ndarray, start: int, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = checked_floats(raw, start)
    at = np.flatnonzero((labels >= 0) & ~np.isnan(rows).any(axis=1))
    return rows[at], at


def _first_pass(_: None, raw: np.ndarray, start: int, labels: np.ndarray, truth: Any) -> tuple[_Part, None]:
    import pandas as pd

    rows, at = _clustered(raw, start, labels)
    ids, cluster, sizes = np.unique(labels[at], return_inverse=True, return_counts=True)
    centres = means(rows, np.ones(len(at)), cluster, np.zeros((len(ids), rows.shape[1])))
    sums = pd.DataFrame(np.c_[sizes, centres * sizes[:, None]], ids)
    if truth is None:
        return _Part(sums, pd.Series()), None
    known = truth >= 0 if truth.dtype.kind in "iuf" else pd.notna(truth)
    return _Part(sums, pd.DataFrame({"label": np.fmax(labels, -1)[known], "truth": truth[known]}).value_counts()), None


def _added(parts: list[_Part]) -> _Part:
    import pandas as pd

    tables = (pd.concat([each for each in column if len(each)] or column[:1]) for column in zip(*parts, strict=True))
    return _Part(*(table.groupby(level=list(range(table.index.nlevels))).sum() for table in tables))


def _second_pass(
    shared: tuple[np.ndarray, np.ndarray, float, int], raw: np.ndarray, start: int, labels: np.ndarray
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    ids, centres, share, seed = shared
    rows, at = _clustered(raw, start, labels)
    cluster, drawn = np.searchsorted(ids, labels[at]), priorities(seed, start, len(labels))[at] < share
    squares = np.square(rows - centres[cluster]).sum(axis=1)
    totals = np.array([np.bincount(cluster, each, len(ids)) for each in (np.sqrt(squares), squares)])
    return totals, (rows[drawn], cluster[drawn])
