"""What sets each cluster apart, and which rows are most typical of it."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dask_isc.core.clusters import Clusters
from dask_isc.core.kmeans import means
from dask_isc.core.label import judge
from dask_isc.core.links import Links
from dask_isc.core.sums import HOMES
from dask_isc.engine.runner import Engine
from dask_isc.features.tracing import trace
from dask_isc.sources.grids import Grid
from dask_isc.sources.tags import from_bytes, names_of
from dask_isc.store.model import Model
from dask_isc.workflows import labelling

_TOP = 5
_SLIGHT = 0.2


class Contrast(NamedTuple):
    """How far each cluster's mean lies from that of all rows, in standard deviations of the features `names`.

    `top` has each cluster's most telling features, as positions.
    """

    scores: np.ndarray
    names: list[str]
    top: list[np.ndarray]
    comparable: bool

    def in_words(self, cluster: int) -> list[str]:
        arrows = ("" if self.comparable else " ↑" if self.scores[cluster, at] > 0 else " ↓" for at in self.top[cluster])
        return [self.names[at] + arrow for at, arrow in zip(self.top[cluster], arrows, strict=True)]


def contrast(model: Model) -> Contrast | None:
    """From the representatives, so no row is read."""
    rows = model.sums.tally[HOMES].astype(np.float64)
    if (traced := trace(model.recipe)) is None or not rows.any():
        return None
    points = model.linker.index.points[:, : model.recipe.width].astype(np.float64)
    points -= np.average(points, 0, rows)
    centres = means(points, rows, model.clusters.columns, np.zeros((len(model.clusters.ids), points.shape[1])))
    root = np.linalg.qr(points * np.sqrt(rows / rows.sum())[:, None], "r")
    differences, spread = centres @ traced.matrix, np.linalg.norm(root @ traced.matrix, axis=0)
    scores = differences / np.where(spread > 0, spread, np.inf)
    merits = np.where(scores > _SLIGHT, differences, 0) if traced.comparable else np.abs(scores) - _SLIGHT
    top = [best[merit[best] > 0] for merit, best in zip(merits, np.argsort(-merits)[:, :_TOP], strict=True)]
    return Contrast(scores, traced.names, top, traced.comparable)


def profiles(model: Model, apart: Contrast | None, engine: Engine) -> pd.DataFrame:
    """One pass over the links. A typical row lies close to a crowded representative, and links to its cluster alone."""
    clusters, index = model.clusters, model.linker.index
    crowding = np.log1p(model.sums.tally[HOMES]) - np.log(index.radius + np.float32(1e-30))
    census = labelling.Result("census", object, partial(_census, crowding))
    pending = labelling.for_held_rows(model, census, engine)
    counts, found = zip(*pending.engine.map(pending.job), strict=True)
    starts = np.cumsum([0, *pending.sizes[:-1]])
    every = pd.concat(each.assign(row=each["row"] + start) for each, start in zip(found, starts, strict=True))
    best = every.sort_values("merit", ascending=False, kind="stable").groupby("cluster").head(_TOP)
    typical = best.assign(row=_names(model, best["row"].tolist())).groupby("cluster")["row"]
    rows_of = {cluster: rows.tolist() for cluster, rows in typical}
    table = {
        "name": [clusters.names.get(cluster, "") for cluster in clusters.ids.tolist()],
        "rows": np.sum(counts, axis=0),
        "top_features": [apart.in_words(at) if apart else [] for at in range(len(clusters.ids))],
        "typical_rows": [rows_of.get(cluster, []) for cluster in clusters.ids],
    }
    return pd.DataFrame(table, pd.Index(clusters.ids, name="cluster"))


def _census(crowding: np.ndarray, links: Links, clusters: Clusters) -> Any:
    verdict = judge(links, clusters.of)
    merit = crowding[links.targets[:, 0]] - verdict.novelty + 100 * verdict.confidence
    at = np.flatnonzero(verdict.label >= 0)
    column, best = np.searchsorted(clusters.ids, verdict.label[at]), np.full(len(clusters.ids), -np.inf)
    np.maximum.at(best, column, merit[at])
    # Sorting only those near their cluster's best is far quicker.
    near = at[merit[at] > best[column] - 1]
    found = pd.DataFrame({"cluster": verdict.label[near], "row": near, "merit": merit[near]})
    found = found.sort_values("merit", ascending=False, kind="stable").groupby("cluster").head(_TOP)
    return np.bincount(column, minlength=len(clusters.ids)), found


def _names(model: Model, numbers: list[int]) -> np.ndarray:
    """Rows by their names, where they have any."""
    names: list[Any] = list(numbers)
    for tag in model.ledger.tags:
        if tag.named and (own := [at for at, number in enumerate(numbers) if tag.start <= number < tag.stop]):
            index = names_of(from_bytes(tag.blob.read()))
            for at in own:
                names[at] = index[numbers[at] - tag.start]
    return np.array(names, object)


def overview(model: Model, batch: str | None, most_pixels: int, engine: Engine) -> np.ndarray | None:
    """The labels of a scene's last plane, with at most that many pixels a side. By default it is the last scene."""
    ranges = model.ledger.ranges(batch)
    tags = [tag for rows in ranges for tag in model.ledger.tags_within(rows.start, rows.stop) if not tag.columns]
    if not tags or len((grid := Grid.from_bytes(tags[-1].blob.read())).shape) < 2:
        return None
    (height, width), stop = grid.shape[-2:], tags[-1].stop
    step, plane = -(-max(height, width) // most_pixels), Grid(grid.dims[-2:], (height, width), (), None, {})
    pending = labelling.for_held_rows(model, labelling.LABEL, engine, [range(stop - height * width, stop)])
    job, starts = pending.job, np.cumsum([0, *pending.sizes]).tolist()
    items = [(start, *item) for start, item in zip(starts, job.items, strict=False)]
    job = replace(job, function=_thinned, shared=(job.function, job.shared, plane, step), items=items)
    image = np.full((-(-height // step), -(-width // step)), -1)
    for lines, columns, labels in pending.engine.map(job):
        image[lines, columns] = labels
    # North is up.
    rising = grid.dims[-2] in grid.coords and height > 1 and np.diff(grid.coords[grid.dims[-2]].values[:2])[0] > 0
    return image[::-1] if rising and not grid.dims[-2].startswith(("row", "line")) else image


def _thinned(shared: tuple[Any, ...], start: int, *item: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    function, its_shared, plane, step = shared
    labels = function(its_shared, *item)
    lines, columns = plane.positions(start, start + len(labels))
    kept = (lines % step == 0) & (columns % step == 0)
    return lines[kept] // step, columns[kept] // step, labels[kept]
