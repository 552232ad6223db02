"""The main estimator."""

import os
from collections.abc import Iterable
from typing import Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin

from dask_isc.core.method import Method
from dask_isc.core.settings import Upkeep
from dask_isc.engine.runner import Engine
from dask_isc.estimators.base import READING
from dask_isc.estimators.living import LivingModel
from dask_isc.features.preparation import Preparation
from dask_isc.sources.base import Source
from dask_isc.sources.locations import resolved
from dask_isc.store.versions import ModelStore
from dask_isc.workflows import choosing, delivering, labelling, storing, telling
from dask_isc.workflows.telling import Told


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
    method : Method, optional
        Another graph, Laplacian or final step than the ones that measure best.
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

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        must_link: Any = None,
        cannot_link: Any = None,
        known_labels: Any = None,
    ) -> Self:
        """Cluster `X` afresh.

        Parameters
        ----------
        y : ignored
        sample_weight : array of shape (n_rows,), optional
            A weight counts as that many copies of a row, and a row of weight 0 has no influence.
        must_link, cannot_link : arrays of shape (n_pairs, 2), optional
            Pairs of row numbers that share a cluster, and pairs that do not.
        known_labels : array of shape (n_rows,), map or str, optional
            A number or a name for each row, with -1 or a missing value for unknown; or the column that has them.
            Each label gets a cluster of that name, and a cluster with no labelled row stays as it is.
        """
        self._fit(X, sample_weight, Told(must_link, cannot_link, known_labels))
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None, **side_information: Any) -> Any:
        return self._of_fit(X, sample_weight, Told(**side_information), labelling.LABEL)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None, **side_information: Any) -> Any:
        return self._of_fit(X, sample_weight, Told(**side_information), labelling.EMBEDDING)

    def _of_fit(self, X: Any, sample_weight: Any, told: Told, result: labelling.Result) -> Any:
        source = self._fit(X, sample_weight, told)
        # Such a Series is made by predicting, which knows nothing of what single rows were told.
        if delivering.wants_series(source, result) and not self._model.known:
            return self._new(X, result)
        return delivering.in_kind(source, result, self._held_rows(result))

    def _fit(self, X: Any, sample_weight: Any, told: Told) -> Source:
        request = self._request()
        source = self._source(X, sample_weight, request, told.column)
        # A new folder, so that the last fit's is freed unless a lazy result may still need it.
        self.__dict__.pop("_folder", None)
        self._begin(telling.fit(source, request, told, self._site(source.lazy)))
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

    def choose_k(self, counts: Iterable[int] = range(2, 21)) -> Any:
        """A pandas frame of every criterion for each of `counts`, without reading the data or changing the model.

        The criteria are those of the representatives, weighted by their rows. `attrs["best"]` has each one's choice.
        """
        return choosing.choose_k(self._fitted(), counts, self._engine())

    def describe(self) -> Any:
        """A pandas frame of each cluster's name, count of rows, top features and most typical rows."""
        from dask_isc.report.profiles import contrast, profiles

        return profiles(self._readable(), contrast(self._fitted()), self._engine())

    def report(self, path: str | os.PathLike[str], *, title: str = "Clusters", overwrite: bool = False) -> Self:
        """Write one self-contained HTML page about the model."""
        from dask_isc.report.page import write_report

        write_report(self._readable(), os.fspath(path), title, overwrite, self._engine())
        return self

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        from dask_isc.report.page import brief

        if not self.__sklearn_is_fitted__():
            return dict(super()._repr_mimebundle_(**options))
        return {"text/plain": repr(self), "text/html": brief(self._model)}

    def _repr_html_(self) -> str:
        return self._repr_mimebundle_()["text/html"]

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
            method=None if settings.method == Method() else settings.method,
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
