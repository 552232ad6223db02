"""The main estimator."""

import os
from typing import Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin

from dask_isc.core.settings import Upkeep
from dask_isc.engine.runner import Engine
from dask_isc.estimators.base import READING
from dask_isc.estimators.living import LivingModel
from dask_isc.features.preparation import Preparation
from dask_isc.sources.base import Source
from dask_isc.sources.locations import resolved
from dask_isc.store.versions import ModelStore
from dask_isc.workflows import delivering, fitting, labelling, storing, updating


class IncrementalSpectralClustering(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, LivingModel):
    """Spectral clustering on a graph of representatives, which rows can be added to and taken from.

    `X` is an array (NumPy, sparse, Dask or Zarr), an AnnData, an xarray object, a frame, some texts or a network; or
    the path, URL or glob of such files, or a list of them. Results come in the input's kind, and are lazy if it is. A
    row with a missing value, or far outside all that was seen, gets the label -1.

    Parameters
    ----------
    n_clusters : int or "auto"
        The count at `fit`. Updates may change it.
    metric : {"euclidean", "cosine", "correlation", "mahalanobis", "jaccard"}
    min_cluster_size : int, optional
        Smaller groups join their nearest cluster. By default 20 rows, or less when rows are few.
    n_representatives : int, optional
        By default about 2,048, more for many clusters, and every row when there are up to 3,000.
    prepare : Preparation, optional
        Imputation, scaling, reduction and the like. By default raw counts and wide rows are recognised and prepared.
    key : str, optional
        The matrix within an AnnData or a Zarr group, such as "obsm/X_pca", or the variable within a Dataset.
    features, exclude : str or list of str, optional
        The columns or genes to use, and those to leave out. For a cube, `features` names dimensions.
    mask : str, optional
        A cube's cloud or scene-class variable, and perhaps the values that hide a pixel, as in "SCL=3,8,9".
    batch_key : str, optional
        The column that names each row's donor, whose effect is then corrected; or "file".
    transpose : bool
        Cluster the columns: the cells of a table of genes by cells, or the genes of an AnnData.
    graph : bool
        The input is a network's adjacency matrix or list of edges.
    allow_mismatch : bool
        Accept later input with genes missing or duplicated.
    evolve : bool
        Whether updates may add, split, merge and end clusters.
    upkeep : Upkeep, optional
        The sliding window, and when to revise and to refresh.
    random_state : int, RandomState or None
    client : distributed.Client, optional
        Where all blocks run, even those in memory. Without it, lazy input runs on Dask's current scheduler and
        other input on local threads.
    n_jobs : int, optional
        Local threads. By default one per core.
    work_dir : path or URL, optional
        Where the workers keep the links of lazy rows, about 27 bytes each, until this process ends. All of
        them must see it. By default the temporary folder, which serves one machine.

    Attributes
    ----------
    labels_, confidence_, novelty_, status_ : arrays of shape (n_rows,)
        For every row in order of arrival. `status_` holds values of `Status`.
    n_clusters_ : int
    cluster_ids_ : array of shape (n_clusters_,)
        The ids in use, which name the columns of `predict_proba`. `fit` numbers them from 0, largest first.
    preparation_ : list of str
        How the first input was read and prepared.
    changes_ : list of Change
        What the last call did to the clusters.
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster `X` afresh. A weight counts as that many copies of a row, and a row of weight 0 has no influence."""
        self._fit(X, sample_weight)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self._of_fit(X, sample_weight, labelling.LABEL)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self._of_fit(X, sample_weight, labelling.EMBEDDING)

    def _of_fit(self, X: Any, sample_weight: Any, result: labelling.Result) -> Any:
        source = self._fit(X, sample_weight)
        if delivering.wants_series(source, result):
            return self._new(X, result)
        return delivering.in_kind(source, result, self._held_rows(result))

    def _fit(self, X: Any, sample_weight: Any) -> Source:
        request = self._request()
        source = self._source(X, sample_weight, request)
        # A new folder, so that the last fit's is freed unless a lazy result may still need it.
        self.__dict__.pop("_folder", None)
        site = self._site(source.lazy)
        self._begin(updating.within_window(fitting.fit(source, request, site), site))
        return source

    def predict(self, X: Any) -> Any:
        """Each row's cluster id, or -1."""
        return self._new(X, labelling.LABEL)

    def predict_proba(self, X: Any) -> Any:
        """The share of each row's links that each of `cluster_ids_` holds; all zero for a row labelled -1."""
        return self._new(X, labelling.PROBABILITIES)

    def transform(self, X: Any) -> Any:
        """The spectral embedding, as wide as the first fit had clusters and at least 2. Missing rows get NaN."""
        return self._new(X, labelling.EMBEDDING)

    def novelty(self, X: Any) -> Any:
        """Each row's distance from its nearest representative, over the usual distance there. Past 2 it gets -1."""
        return self._new(X, labelling.NOVELTY)

    def score(self, X: Any, y: Any = None) -> float:
        """The rows' mean confidence, with 0 for those labelled -1. It cannot choose `n_clusters`: one scores best."""
        return float(self._new(X, labelling.CONFIDENCE).astype("float64").mean())

    @property
    def labels_(self) -> Any:
        return self._held(labelling.LABEL)

    @property
    def confidence_(self) -> Any:
        return self._held(labelling.CONFIDENCE)

    @property
    def novelty_(self) -> Any:
        return self._held(labelling.NOVELTY)

    @property
    def status_(self) -> Any:
        return self._held(labelling.STATUS)

    @property
    def _n_features_out(self) -> int:
        return int(self._fitted().clusters.embedding.shape[1])

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> Self:
        """Commit the model to a Zarr group, as a new version if this model was loaded from it or saved to it.

        Any other model there, or a version that another writer has added since, is replaced only with `overwrite`.
        """
        model, url = self._fitted(), ModelStore(path).url
        with storing.transaction(url, self._tokens.get(resolved(url)), overwrite) as work:
            self._tokens = {**self._tokens, resolved(url): work.commit(model, "save", self._engine()).token}
        return self

    @classmethod
    def load(cls, path: str | os.PathLike[str], version: int | None = None, **params: Any) -> Self:
        """Open a saved model at `version`, or else at the latest. `params` are such as `client` and `work_dir`."""
        store = ModelStore(path)
        model, found = storing.open_model(store, version)
        settings = model.settings
        estimator = cls(
            settings.n_clusters,
            metric=settings.metric,
            min_cluster_size=settings.min_cluster_size,
            n_representatives=settings.n_representatives,
            prepare=None if model.recipe.preparation == Preparation() else model.recipe.preparation,
            **{option: getattr(model.reading, option) for option in READING},
            evolve=settings.evolve,
            upkeep=None if settings.upkeep == Upkeep() else settings.upkeep,
            random_state=settings.seed,
        ).set_params(**params)
        estimator._begin(model if model.lazy else storing.fetched(model, Engine()))
        estimator._tokens = {resolved(store.url): found.token}
        return estimator

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


load = IncrementalSpectralClustering.load
