"""Drawing on matplotlib axes. A cluster's colour follows its id."""

from typing import Any

import numpy as np
from matplotlib.colors import to_rgba_array
from matplotlib.patheffects import withStroke
from matplotlib.ticker import EngFormatter, MaxNLocator
from scipy.cluster.hierarchy import dendrogram

from dask_isc.core.clusters import color
from dask_isc.core.sums import HOMES
from dask_isc.features.projections import principal
from dask_isc.report.profiles import Contrast
from dask_isc.store.model import Model

_MOST_TITLES = 40
_MOST_COLUMNS = 40
_LONGEST_TITLE = 24
_GREY = "#555555"
_MARKERS = {"born": "o", "split": "<", "merged": ">", "died": "X"}


def _plain(text: str) -> str:
    """Short, and with nothing that matplotlib would read as mathematics or SVG could not hold."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return (text if len(text) <= _LONGEST_TITLE else text[: _LONGEST_TITLE - 1] + "…").replace("$", r"\$")


def _titles(model: Model, ids: Any) -> list[str]:
    return [_plain(f"{cluster} {model.clusters.names.get(cluster, '')}".strip()) for cluster in map(int, ids)]


def _colors(ids: Any) -> np.ndarray:
    distinct, place = np.unique(ids, return_inverse=True)
    return to_rgba_array([color(each) if each >= 0 else "none" for each in distinct.tolist()])[place]


def _name_rows(ax: Any, model: Model, ids: Any, places: Any) -> None:
    step = -(-len(ids) // _MOST_TITLES)
    ax.set_yticks(places[::step], _titles(model, ids[::step]))
    ax.tick_params(axis="y", length=0)


def _bare(ax: Any, *more: str) -> Any:
    ax.spines[["top", "right", *more]].set_visible(False)
    return ax


def embedding(ax: Any, model: Model, method: str = "pca") -> Any:
    rows = model.sums.tally[HOMES]
    points = (model.clusters.embedding if model.reading.graph else model.linker.index.points)[rows > 0]
    ids, rows = model.clusters.of[rows > 0], rows[rows > 0]
    if method == "tsne":
        from sklearn.manifold import TSNE

        places = TSNE(perplexity=min(30, (len(points) - 1) / 3), init="random", random_state=0).fit_transform(points)
    elif method == "pca":
        places = points if points.shape[1] <= 2 else principal(points, 2, 0)(points)
        places = np.pad(places, ((0, 0), (0, 2 - places.shape[1])))
    else:
        raise ValueError(f"method must be pca or tsne, not {method!r}.")
    order = np.random.default_rng(0).permutation(len(ids))
    areas = np.clip(12 * rows / rows.mean(), 2, 80)
    ax.scatter(*places[order].T, areas[order], _colors(ids[order]), linewidths=0, alpha=0.8)
    style = {
        "ha": "center",
        "va": "center",
        "weight": "bold",
        "path_effects": [withStroke(linewidth=3, foreground="w")],
    }
    for cluster in np.argsort(-np.bincount(ids, rows))[: min(_MOST_TITLES, len(set(ids)))]:
        own = places[ids == cluster]
        ax.text(
            *own[np.square(own - np.median(own, axis=0)).sum(axis=1).argmin()], _titles(model, [cluster])[0], **style
        )
    name = "t-SNE" if method == "tsne" else "Feature" if points.shape[1] <= 2 else "Principal component"
    ax.set(xlabel=f"{name} 1", ylabel=f"{name} 2", xticks=[], yticks=[])
    return _bare(ax)


def sizes(ax: Any, model: Model) -> Any:
    ids, rows = model.clusters.ids, np.bincount(model.clusters.columns, model.sums.tally[HOMES])
    ax.barh(range(len(ids)), rows, color=_colors(ids), log=rows.max() > 100 * max(rows.min(), 1))
    _name_rows(ax, model, ids, range(len(ids)))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.set(xlabel="Rows", ylim=(len(ids) - 0.4, -0.6))
    return _bare(ax, "left")


def spectrum(ax: Any, model: Model) -> Any:
    values, count = model.clusters.eigenvalues, len(model.clusters.ids)
    ax.plot(np.arange(1, len(values) + 1), values, "o", color=_GREY, markersize=4)
    ax.axvline(count + 0.5, color=_GREY, linestyle=":", label=f"{count} cluster{'s' * (count != 1)}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Rank", ylabel="Eigenvalue of the Laplacian")
    ax.legend(frameon=False)
    return _bare(ax)


def choice_of_k(ax: Any, table: Any) -> Any:
    for name, best in table.attrs["best"].items():
        if name in table and name != "aic":
            values = table[name] * (-1 if name in ("davies_bouldin", "bic") else 1)
            values = (values - values.min()) / (np.ptp(values) or 1)
            (line,) = ax.plot(values, label=name.replace("_", "-"))
            ax.plot(best, values[best], "o", color=line.get_color())
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Clusters", ylabel="Criterion, from worst to best", yticks=[])
    ax.legend(frameon=False)
    return _bare(ax)


def hierarchy(ax: Any, model: Model, linkage: np.ndarray) -> Any:
    tree = dendrogram(linkage, no_plot=True)
    for across, along in zip(tree["icoord"], tree["dcoord"], strict=True):
        ax.plot(along, across, color=_GREY, linewidth=1)
    ids, places = model.clusters.ids[tree["leaves"]], 5 + 10 * np.arange(len(tree["leaves"]))
    ax.scatter(np.zeros(len(ids)), places, 50, _colors(ids), zorder=3)
    _name_rows(ax, model, ids, places)
    ax.set(xlabel="Separation, up to no link at all", xticks=[])
    return _bare(ax, "left")


def heatmap(ax: Any, model: Model, contrast: Contrast) -> Any:
    each = max(1, _MOST_COLUMNS // len(contrast.top))
    telling = list(dict.fromkeys(at for top in contrast.top for at in top[:each]))[:_MOST_COLUMNS]
    shown = list(range(len(contrast.names))) if len(contrast.names) <= _MOST_COLUMNS or not telling else telling
    shown, ids = shown[:_MOST_COLUMNS], model.clusters.ids
    image = ax.imshow(contrast.scores[:, shown], "RdBu_r", aspect="auto", interpolation="none", vmin=-2.5, vmax=2.5)
    ax.set_xticks(range(len(shown)), [_plain(contrast.names[at]) for at in shown], rotation=45, ha="right")
    _name_rows(ax, model, ids, range(len(ids)))
    ax.figure.colorbar(image, ax=ax, label="Standard deviations", extend="both", pad=0.015, fraction=0.04)
    return _bare(ax, "left", "bottom")


def raster(ax: Any, labels: np.ndarray) -> Any:
    ax.imshow(_colors(labels.ravel()).reshape(*labels.shape, 4), interpolation="none")
    ax.set_axis_off()
    return ax


def lineage(ax: Any, model: Model) -> Any:
    """A lane for each cluster there has been. Steps are the times at which any changed."""
    changes = [change for change in model.history if change.kind in _MARKERS]
    moments = list(dict.fromkeys((change.time, change.reason) for change in changes))
    ids = np.unique([cluster for change in changes for cluster in (*change.ids, *change.parents)])
    lane = {cluster: at for at, cluster in enumerate(ids.tolist())}
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    for change in changes:
        step = moments.index((change.time, change.reason))
        for cluster in change.ids:
            first.setdefault(cluster, step)
            for parent in change.parents:
                ax.plot([step, step], [lane[parent], lane[cluster]], color=_GREY, linewidth=0.8, zorder=1)
        last.update({parent: step for parent in change.parents if parent not in change.ids})
        marked = change.ids or change.parents
        ax.scatter(
            [step] * len(marked), [lane[each] for each in marked], 45, _colors(marked), _MARKERS[change.kind], zorder=3
        )
    spans = [
        [ends.get(cluster, otherwise) for cluster in lane] for ends, otherwise in ((first, 0), (last, len(moments)))
    ]
    ax.hlines(list(lane.values()), *spans, _colors(ids), linewidth=2.5)
    every = -(-len(moments) // 8)
    times = [time[:16].replace("T", "\n") for time, _ in moments[::every]]
    ax.set_xticks([*range(0, len(moments), every), len(moments)], [*times, "now"])
    _name_rows(ax, model, ids, range(len(ids)))
    ax.invert_yaxis()
    return _bare(ax, "left")
