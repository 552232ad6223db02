"""DBSCAN for batches that come and go."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted

from dask_isc.core import density
from dask_isc.core.limits import MOST_DBSCAN_ROWS
from dask_isc.core.settings import Settings, whole
from dask_isc.engine.runner import Engine
from dask_isc.features.preparation import Preparation
from dask_isc.sources.base import Source
from dask_isc.sources.reading import Reading
from dask_isc.store.ledger import Ledger
from dask_isc.workflows.delivering import in_kind
from dask_isc.workflows.labelling import LABEL
from dask_isc.workflows.linking import with_sizes
from dask_isc.workflows.preparing import Intake, first_intake, later_source
from dask_isc.workflows.request import Request
from dask_isc.workflows.rewriting import as_array, parse_rows
from dask_isc.workflows.sampling import all_rows


class IncrementalDBSCAN(ClusterMixin, BaseEstimator):
    """The core rows and clusters that DBSCAN gives on the rows held. It holds them in memory, up to 5 million.

    A border row joins its nearest core row. Of clusters that merge, and of the parts of one that splits, the largest
    keeps the id.

    Parameters
    ----------
    eps : float, optional
        The radius, among the prepared rows. By default it is chosen from the rows held, and again when they double.
    min_samples : int, optional
        How many rows within `eps`, itself included, make a core row. By default twice the features, from 10 to 20.
    metric, prepare, key, features, exclude, mask, transpose
        As for `IncrementalSpectralClustering`.

    Attributes
    ----------
    labels_ : array of shape (n_rows,)
        For every row in order of arrival; -1 for noise, and for a row that is missing or was removed.
    core_sample_indices_, eps_, min_samples_
    """

    def __init__(
        self,
        eps: float | None = None,
        min_samples: int | None = None,
        *,
        metric: str = "euclidean",
        prepare: Preparation | None = None,
        key: str | None = None,
        features: str | Sequence[str] | None = None,
        exclude: str | Sequence[str] | None = None,
        mask: str | None = None,
        transpose: bool = False,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.prepare = prepare
        self.key = key
        self.features = features
        self.exclude = exclude
        self.mask = mask
        self.transpose = transpose

    def __sklearn_is_fitted__(self) -> bool:
        return "_density" in vars(self)

    def _request(self, stream: bool = False) -> Request:
        options = {name: getattr(self, name) for name in ("key", "features", "exclude", "mask", "transpose")}
        if (asked := self.prepare or Preparation()).duplicates != "keep":
            raise ValueError("DBSCAN counts every copy of a row, so duplicates='once' does not apply to it.")
        return Request(Settings("auto", self.metric, None, None, 0), Reading(**options), asked, stream=stream)

    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit(X, stream=False)
        return self

    def fit_predict(self, X: Any, y: Any = None) -> Any:
        return in_kind(self._fit(X, stream=False), LABEL, self.labels_)

    def _fit(self, X: Any, stream: bool) -> Source:
        if not (self.eps is None or (isinstance(self.eps, Real) and 0 < float(self.eps) < np.inf)):
            raise ValueError(f"eps must be a number above zero, not {self.eps!r}.")
        request = self._request(stream)
        intake, source = first_intake(request.open(X), request, Engine())
        rows, count = _read(source, 0), self.min_samples
        count = density.usual_min_samples(rows.shape[1]) if count is None else whole("min_samples", count, 1, 2**31)
        radius = density.usual_radius(rows[~np.isnan(rows).any(axis=1)], count) if self.eps is None else float(self.eps)
        self._intake: Intake = intake
        self._density, self._removed = density.Density(radius, count, rows.shape[1]), np.empty(0, np.int64)
        self.eps_, self.min_samples_, self.n_features_in_ = radius, count, intake.recipe.n_inputs
        self._density.insert(rows)
        self._n_at_choice = len(rows)
        return source

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add a batch. The first one sets the preparation, and `min_samples_`."""
        if self.__sklearn_is_fitted__():
            self._density.insert(_read(later_source(self._intake, X), len(self._density.held)))
            # Among more rows the same radius would join everything.
            if self.eps is None and (held := self._density.held).sum() >= 2 * self._n_at_choice:
                self.eps_ = density.usual_radius(self._density.points[held], self.min_samples_)
                self._density, self._n_at_choice = self._density.with_radius(self.eps_), int(held.sum())
        else:
            self._fit(X, stream=True)
        return self

    def remove(self, rows: Any) -> Self:
        """`rows` are numbers in order of arrival, a range, a slice or a mask."""
        check_is_fitted(self)
        numbers = as_array(parse_rows(rows, Ledger(len(self._density.held))).numbers)
        if len(again := np.intersect1d(numbers, self._removed)):
            raise ValueError(f"Row {again[0]} has already been removed.")
        self._density.delete(numbers)
        self._removed = np.append(self._removed, numbers)
        return self

    def predict(self, X: Any) -> Any:
        """The cluster of each row's nearest core row within `eps_`, or -1."""
        check_is_fitted(self)
        source = later_source(self._intake, X)
        return in_kind(source, LABEL, self._density.labels_of(_read(source, 0)))

    @property
    def labels_(self) -> np.ndarray:
        check_is_fitted(self)
        return self._density.labels()

    @property
    def core_sample_indices_(self) -> np.ndarray:
        check_is_fitted(self)
        return np.flatnonzero(self._density.cluster >= 0)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def _read(source: Source, n_held: int) -> np.ndarray:
    source = with_sizes(source, Engine().near(source.local))
    if not source.n_rows:
        raise ValueError(f"Found array with 0 sample(s) (shape=(0, {source.n_features})): there are no rows.")
    if n_held + source.n_rows > MOST_DBSCAN_ROWS:
        raise ValueError(f"DBSCAN takes up to {MOST_DBSCAN_ROWS:,} rows in all, not {n_held + source.n_rows:,}.")
    return all_rows(source, Engine())
