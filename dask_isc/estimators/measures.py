"""Questions about data and labellings of any kind and size."""

from typing import Any

from dask_isc.estimators.spectral import IncrementalSpectralClustering
from dask_isc.workflows import assessing, scoring
from dask_isc.workflows.assessing import Tendency
from dask_isc.workflows.preparing import first_intake
from dask_isc.workflows.scoring import Scores

_OF_CLUSTERING = ("n_clusters", "min_cluster_size", "n_representatives", "method", "evolve", "upkeep", "work_dir")


def _reader(params: dict[str, Any]) -> IncrementalSpectralClustering:
    if unused := [name for name in params if name in _OF_CLUSTERING]:
        raise TypeError(f"{unused[0]} has no use here.")
    return IncrementalSpectralClustering(**params)


def tendency(X: Any, **params: Any) -> Tendency:
    """Is there anything to cluster in `X`? It is judged on a sample, so `X` may be of any size.

    `params` are those of `IncrementalSpectralClustering` for reading and preparing rows, and for where to run.
    """
    reader = _reader(params)
    request = reader._request()
    return assessing.assess(request.open(X), request, reader._engine())


def scores(X: Any, labels: Any, truth: Any = None, **params: Any) -> Scores:
    """Silhouette, Davies-Bouldin and Calinski-Harabasz; and given the `truth`, ARI and normalised mutual information.

    Parameters
    ----------
    labels : array of shape (n_rows,), map, or fitted IncrementalSpectralClustering
        A model labels `X` itself, and distances are those of its own preparation.
    truth : array of shape (n_rows,) or map, optional
        -1 or a missing value for unknown.
    **params
        As for `tendency`, unless `labels` is a model.
    """
    if isinstance(labels, IncrementalSpectralClustering):
        if params:
            raise TypeError(f"{next(iter(params))} has no use here: the model's own parameters apply.")
        return scoring.of_model(labels._fitted(), labels._source(X), truth, labels._engine())
    reader = _reader(params)
    request, engine = reader._request(), reader._engine()
    if request.reading.batch_key is not None:
        raise TypeError("batch_key needs a fitted model in place of the labels.")
    return scoring.score(
        first_intake(request.open(X), request, engine)[1], labels, truth, request.settings.seed, engine
    )
