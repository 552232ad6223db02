"""What the estimator's methods share: its parameters, its model and the attributes read from that."""

import copy
import os
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from dask_isc.core.identity import Change
from dask_isc.core.method import Method
from dask_isc.core.settings import Settings, Upkeep, whole
from dask_isc.engine.runner import Engine
from dask_isc.features.preparation import Preparation
from dask_isc.sources.base import Source
from dask_isc.sources.reading import Reading
from dask_isc.sources.weights import with_weights
from dask_isc.store.model import Model
from dask_isc.store.parts import Folder
from dask_isc.workflows import delivering, labelling, storing
from dask_isc.workflows.labelling import Result
from dask_isc.workflows.linking import with_sizes
from dask_isc.workflows.naming import grid_of
from dask_isc.workflows.preparing import later_source
from dask_isc.workflows.request import Request
from dask_isc.workflows.site import Site

_USUAL_UPKEEP = Upkeep()
READING = ("key", "features", "exclude", "mask", "batch_key", "transpose", "graph", "allow_mismatch")
# These may differ from one input to the next.
_PER_INPUT = ("key", "mask", "transpose", "allow_mismatch")


class ModelHolder(BaseEstimator):
    def __init__(
        self,
        n_clusters: int | Literal["auto"] = "auto",
        *,
        metric: str = "euclidean",
        min_cluster_size: int | None = None,
        n_representatives: int | None = None,
        method: Method | None = None,
        prepare: Preparation | None = None,
        key: str | None = None,
        features: str | Sequence[str] | None = None,
        exclude: str | Sequence[str] | None = None,
        mask: str | None = None,
        batch_key: str | None = None,
        transpose: bool = False,
        graph: bool = False,
        allow_mismatch: bool = False,
        evolve: bool = True,
        upkeep: Upkeep | None = None,
        random_state: Any = 0,
        client: Any = None,
        n_jobs: int | None = None,
        work_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.min_cluster_size = min_cluster_size
        self.n_representatives = n_representatives
        self.method = method
        self.prepare = prepare
        self.key = key
        self.features = features
        self.exclude = exclude
        self.mask = mask
        self.batch_key = batch_key
        self.transpose = transpose
        self.graph = graph
        self.allow_mismatch = allow_mismatch
        self.evolve = evolve
        self.upkeep = upkeep
        self.random_state = random_state
        self.client = client
        self.n_jobs = n_jobs
        self.work_dir = work_dir

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __sklearn_clone__(self) -> Self:
        """The clone shares the client, which cannot be copied."""
        params = self.get_params(deep=False)
        clone = type(self)(
            **{name: value if name == "client" else copy.deepcopy(value) for name, value in params.items()}
        )
        clone.__dict__.update(
            {
                name: copy.deepcopy(value)
                for name, value in vars(self).items()
                if name.startswith(("_sklearn", "_metadata"))
            }
        )
        return clone

    def __getstate__(self) -> dict[str, Any]:
        """Links in a temporary folder travel with the pickle, which may well outlive that."""
        state = {**super().__getstate__(), "client": None}
        if self.__sklearn_is_fitted__():
            doomed = [part for part in self._model.ledger.files() if part.folder and part.folder.temporary]
            model = storing.with_parts_moved(self._model, doomed, Site(Engine())) if doomed else self._model
            state.update(_model=model, _results={}, _folder=None)
        return state

    def _settings(self) -> Settings:
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        upkeep = _USUAL_UPKEEP if self.upkeep is None else self.upkeep
        sizes, method = (
            (self.min_cluster_size, self.n_representatives),
            Method() if self.method is None else self.method,
        )
        return Settings(self.n_clusters, self.metric, *sizes, seed, self.evolve, upkeep, method)

    def _request(self, name: str | None = None, stream: bool = False) -> Request:
        if not isinstance(self.prepare, Preparation | None):
            raise ValueError(f"prepare must be a Preparation, not {self.prepare!r}.")
        reading = Reading(**{option: getattr(self, option) for option in READING})
        return Request(self._settings(), reading, self.prepare or Preparation(), name, stream)

    def _fitted(self) -> Model:
        """The model, under the estimator's present `evolve` and `upkeep`."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call fit or partial_fit first."
            )
        model, upkeep = self._model, _USUAL_UPKEEP if self.upkeep is None else self.upkeep
        if (model.settings.evolve, model.settings.upkeep) == (self.evolve, upkeep):
            return model
        return replace(model, settings=replace(model.settings, evolve=self.evolve, upkeep=upkeep))

    def _engine(self) -> Engine:
        if self.client is not None and not hasattr(self.client, "scheduler_info"):
            raise ValueError(f"client must be a distributed.Client, not {self.client!r}.")
        n_threads = None if self.n_jobs in (None, -1) else whole("n_jobs", self.n_jobs, 1, 2**16, ", -1 or None")
        return Engine(self.client, n_threads)

    def _site(self, lazy: bool) -> Site:
        """The links of lazy rows go to a temporary folder, so that nothing as long as the input is held here."""
        if lazy and vars(self).get("_folder") is None:
            self._folder = Folder.make_temporary(self.work_dir)
        return Site(self._engine(), self._folder if lazy else None)

    def _source(
        self, X: Any, sample_weight: Any = None, first: Request | None = None, carry: str | None = None
    ) -> Source:
        if first is None:
            source = later_source(self._fitted(), X, carry=carry, **{each: getattr(self, each) for each in _PER_INPUT})
        else:
            source = first.open(X, carry)
        if sample_weight is None:
            return source
        return with_weights(with_sizes(source, self._engine().near(source.local)), sample_weight)

    def _begin(self, model: Model) -> Self:
        """Hold a model that descends from none held before."""
        self.__dict__.pop("feature_names_in_", None)
        if model.recipe.features:
            self.feature_names_in_ = np.array(model.recipe.features, object)
        self.n_features_in_ = model.recipe.n_inputs
        self.preparation_ = list(model.recipe.notes)
        self._tokens: dict[str, str] = {}
        return self._hold(model, [])

    def _advance(self, model: Model) -> Self:
        return self._hold(model, list(model.history[len(self._model.history) :]))

    def _hold(self, model: Model, changes: list[Change]) -> Self:
        self._model: Model = model
        self._results: dict[Result, Any] = {}
        self.cluster_ids_ = model.clusters.ids.copy()
        self.n_clusters_ = len(self.cluster_ids_)
        self.changes_ = changes
        return self

    def _readable(self) -> Model:
        """The model, for results that may be computed after it has gone."""
        model = self._fitted()
        for folder in {part.folder for part in model.ledger.files() if part.folder}:
            folder.keep_until_exit()
        return model

    def _held_rows(self, result: Result) -> Any:
        if result not in vars(self).get("_results", ()):
            model = self._readable()
            pending = labelling.for_held_rows(model, result, self._engine())
            self._results[result] = delivering.delivered(pending, model.lazy)
        return self._results[result]

    def _held(self, result: Result) -> Any:
        """A map, if the model's rows fill one grid."""
        values, ledger = self._held_rows(result), self._model.ledger
        grid = grid_of(ledger, [range(ledger.n_rows)])
        return values if grid is None else grid.as_map(values, result.name, result.column)

    def _new(self, X: Any, result: Result) -> Any:
        model, source = self._fitted(), self._source(X)
        if source.n_rows == 0 and not source.lazy:
            raise ValueError(f"Found array with 0 sample(s) (shape=(0, {source.n_features})): there are no rows.")
        return delivering.of_new_rows(model, source, result, self._engine())
