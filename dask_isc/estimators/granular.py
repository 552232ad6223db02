"""Spectral clustering that tells core rows from boundary and noise."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin, clone
from sklearn.utils.validation import check_is_fitted

from dask_isc.core import textbook
from dask_isc.core.balls import BOUNDARY, CORE, NOISE, Balls
from dask_isc.core.clusters import Clusters
from dask_isc.core.links import Links
from dask_isc.core.partition import by_size, for_all
from dask_isc.estimators.spectral import IncrementalSpectralClustering
from dask_isc.workflows.cutting import graph_of
from dask_isc.workflows.delivering import in_kind
from dask_isc.workflows.labelling import Result
from dask_isc.workflows.telling import Told


class GranularSpectralClustering(ClusterMixin, BaseEstimator):
    """k-means in the spectral embedding, and a ball around each centre.

    A row in one ball is `CORE`, in several `BOUNDARY`, and in none `NOISE`.

    Parameters
    ----------
    n_clusters : int or "auto"
    reject : bool
        Give -1 to all but the core rows. Otherwise the others take the vote of the core rows nearest to them.
    specificity, coverage, homogeneity : float
        What a ball's being small, holding its cluster and holding no other count for, when its radius is chosen.
    spectral : IncrementalSpectralClustering, optional
        Reads the rows, makes the graph and finds an automatic count. Its own `n_clusters` is not used.

    Attributes
    ----------
    labels_, kinds_ : arrays of shape (n_rows,), or maps
    n_clusters_ : int
    centres_, radii_ : arrays of shape (n_clusters_, n_clusters_) and (n_clusters_,)
    """

    NOISE, CORE, BOUNDARY = NOISE, CORE, BOUNDARY

    def __init__(
        self,
        n_clusters: int | Literal["auto"] = "auto",
        *,
        reject: bool = False,
        specificity: float = 1.0,
        coverage: float = 1.0,
        homogeneity: float = 1.0,
        spectral: IncrementalSpectralClustering | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.reject = reject
        self.specificity = specificity
        self.coverage = coverage
        self.homogeneity = homogeneity
        self.spectral = spectral

    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit(X)
        return self

    def fit_predict(self, X: Any, y: Any = None) -> Any:
        source, result = self._fit(X), self._result("label")
        return in_kind(source, result, self._spectral._held_rows(result))

    def _fit(self, X: Any) -> Any:
        weights = _checked([self.specificity, self.coverage, self.homogeneity])
        spectral = IncrementalSpectralClustering() if self.spectral is None else clone(self.spectral)
        source = spectral.set_params(n_clusters=self.n_clusters)._fit(X, None, Told())
        model = spectral._model
        rng, points = model.settings.rng(16), model.linker.index.points
        with spectral._engine().reducer():
            graph = graph_of(model)
            places = textbook.embedding(graph, spectral.n_clusters_, "symmetric", rng).astype(np.float32)
            centres, owner, _ = textbook.best_kmeans(places, graph.rows, spectral.n_clusters_, rng)
            cluster = by_size(np.unique(owner, return_inverse=True)[1], graph.rows)
            centres = centres[owner[np.unique(cluster, return_index=True)[1]]]
            balls = Balls.around(centres, cluster, places, graph.rows, weights)
        balls = replace(balls, places=for_all(graph, points, places), label=for_all(graph, points, balls.label))
        self._results = {
            "kind": Result("kind", np.uint8, partial(_kinds, balls)),
            "label": Result("label", np.int32, partial(_labels, balls, False)),
            "core": Result("label", np.int32, partial(_labels, balls, True)),
        }
        self._spectral, self.n_features_in_ = spectral, spectral.n_features_in_
        self.n_clusters_, self.centres_, self.radii_ = len(centres), centres, balls.radii
        return source

    def predict(self, X: Any) -> Any:
        result = self._result("label")
        return self._spectral._new(X, result)

    def kinds(self, X: Any) -> Any:
        """`NOISE`, `CORE` or `BOUNDARY` for each row."""
        result = self._result("kind")
        return self._spectral._new(X, result)

    @property
    def labels_(self) -> Any:
        result = self._result("label")
        return self._spectral._held(result)

    @property
    def kinds_(self) -> Any:
        result = self._result("kind")
        return self._spectral._held(result)

    def _result(self, name: str) -> Result:
        check_is_fitted(self, "radii_")
        return self._results[name if name == "kind" else "core" if self.reject else "label"]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def _checked(weights: Sequence[float]) -> np.ndarray:
    given = np.array(weights, np.float64)
    if not (np.isfinite(given) & (given >= 0)).all() or not given.any():
        raise ValueError(f"specificity, coverage and homogeneity must be 0 or more, and not all 0; not {weights}.")
    return given / given.sum()


def _kinds(balls: Balls, links: Links, _: Clusters) -> np.ndarray:
    return balls.kinds_and_labels(links)[0]


def _labels(balls: Balls, reject: bool, links: Links, _: Clusters) -> np.ndarray:
    kind, label = balls.kinds_and_labels(links)
    return np.where(kind == CORE, label, -1) if reject else label
