"""What the estimator's methods share: its parameters, its model and the attributes read from that."""

import copy
import os
from dataclasses import replace
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from dask_isc.core.identity import Change
from dask_isc.core.settings import Settings, Upkeep, whole
from dask_isc.engine.runner import Engine
from dask_isc.sources.base import Source
from dask_isc.sources.opening import open_source
from dask_isc.sources.weights import with_weights
from dask_isc.store.model import Model
from dask_isc.store.parts import Folder
from dask_isc.workflows import labelling, storing
from dask_isc.workflows.labelling import Pending, Result
from dask_isc.workflows.linking import with_sizes
from dask_isc.workflows.site import Site

_USUAL_UPKEEP = Upkeep()


class ModelHolder(BaseEstimator):
    def __init__(
        self,
        n_clusters: int | Literal["auto"] = "auto",
        *,
        metric: str = "euclidean",
        min_cluster_size: int | None = None,
        n_representatives: int | None = None,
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
            doomed = [part for part in self._model.ledger.parts() if part.folder and part.folder.temporary]
            model = storing.with_parts_moved(self._model, doomed, Site(Engine())) if doomed else self._model
            state.update(_model=model, _results={}, _folder=None)
        return state

    def _settings(self) -> Settings:
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        upkeep = _USUAL_UPKEEP if self.upkeep is None else self.upkeep
        return Settings(
            self.n_clusters, self.metric, self.min_cluster_size, self.n_representatives, seed, self.evolve, upkeep
        )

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

    def _source(self, X: Any, sample_weight: Any = None, *, first: bool = False) -> Source:
        source = open_source(X)
        if not first and (hasattr(X, "columns") or self._fitted().feature_names) and not source.origin:
            validate_data(self, X, reset=False, skip_check_array=True)
        if sample_weight is None:
            return source
        return with_weights(with_sizes(source, self._engine().near(source.local)), sample_weight)

    def _begin(self, model: Model, X: Any = None) -> Self:
        """Hold a model that descends from none held before."""
        names = list(getattr(X, "columns", ()))
        if names and all(isinstance(name, str) for name in names):
            model = replace(model, feature_names=tuple(names))
        self.__dict__.pop("feature_names_in_", None)
        if model.feature_names:
            self.feature_names_in_ = np.array(model.feature_names, object)
        self.n_features_in_ = model.space.n_features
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

    def _held(self, result: Result) -> Any:
        model = self._fitted()
        if result not in self._results:
            for folder in {part.folder for part in model.ledger.parts() if part.folder}:
                folder.keep_until_exit()
            self._results[result] = _delivered(labelling.for_held_rows(model, result, self._engine()), model.lazy)
        return self._results[result]

    def _new(self, X: Any, result: Result) -> Any:
        model, source = self._fitted(), self._source(X)
        if source.n_rows == 0 and not source.lazy:
            raise ValueError(f"Found array with 0 sample(s) (shape=(0, {source.n_features})): there are no rows.")
        return like(source, _delivered(labelling.for_new_rows(model, source, result, self._engine()), source.lazy))


def _delivered(pending: Pending, lazy: bool) -> Any:
    return pending.lazy() if lazy else pending.computed()


def like(source: Source, result: Any) -> Any:
    """A lazy `result` in the row chunks of the Dask array that it is for."""
    return result.rechunk({0: source.chunks}) if source.chunks and all(size > 0 for size in source.chunks) else result
