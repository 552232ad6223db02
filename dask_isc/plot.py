"""Pictures of a fitted model. Each draws on `ax`, or on new axes, and returns them.

They are made from the representatives, so the number of rows does not matter. Only `raster` passes over the labels.
"""

from collections.abc import Iterable
from typing import Any

from dask_isc.estimators.spectral import IncrementalSpectralClustering as Fitted
from dask_isc.report import figures, profiles

__all__ = ["choice_of_k", "embedding", "heatmap", "hierarchy", "lineage", "raster", "sizes", "spectrum"]


def _axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def embedding(model: Fitted, ax: Any = None, method: str = "pca") -> Any:
    """The representatives by "pca" or "tsne", each as large as its count of rows."""
    return figures.embedding(_axes(ax), model._fitted(), method)


def sizes(model: Fitted, ax: Any = None) -> Any:
    """Each cluster's rows, counting a row with its nearest representative."""
    return figures.sizes(_axes(ax), model._fitted())


def spectrum(model: Fitted, ax: Any = None) -> Any:
    """The Laplacian's lowest eigenvalues. A jump after the k-th speaks for k clusters."""
    return figures.spectrum(_axes(ax), model._fitted())


def choice_of_k(model: Fitted, ax: Any = None, counts: Iterable[int] = range(2, 21)) -> Any:
    """The criteria of `choose_k`, each scaled from its worst to its best, with a dot on its choice."""
    return figures.choice_of_k(_axes(ax), model.choose_k(counts))


def hierarchy(model: Fitted, ax: Any = None) -> Any:
    """The order in which the clusters would merge."""
    return figures.hierarchy(_axes(ax), model._fitted(), model.linkage())


def heatmap(model: Fitted, ax: Any = None) -> Any:
    """The clusters' means of up to 40 telling features, genes or words."""
    if (contrast := profiles.contrast(model._fitted())) is None:
        raise ValueError("A network, or a model under the Jaccard distance, has no features to show.")
    return figures.heatmap(_axes(ax), model._fitted(), contrast)


def raster(model: Fitted, ax: Any = None, batch: str | None = None, most_pixels: int = 1000) -> Any:
    """The map of a scene, by default the last, thinned to `most_pixels` a side. Of several dates, the last is shown."""
    if (labels := profiles.overview(model._readable(), batch, most_pixels, model._engine())) is None:
        raise ValueError("These rows are not the pixels of a raster.")
    return figures.raster(_axes(ax), labels)


def lineage(model: Fitted, ax: Any = None) -> Any:
    """When each cluster was born (●), split (◀), merged (▶) or died (✖)."""
    return figures.lineage(_axes(ax), model._fitted())
