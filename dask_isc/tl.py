"""Calls in scanpy's manner, which put their results into the AnnData."""

import os
from typing import Any, Literal

import numpy as np

from dask_isc.estimators.spectral import IncrementalSpectralClustering
from dask_isc.sources.annotations import annotate, as_categories, check_annotation, colors_of
from dask_isc.sources.locations import absolute

__all__ = ["cluster"]
# Up to this many variables, scanpy too takes X itself and not its PCA.
_FEW_VARIABLES = 50


def cluster(
    adata: Any,
    n_clusters: int | Literal["auto"] = "auto",
    *,
    use_rep: str | None = None,
    layer: str | None = None,
    batch_key: str | None = None,
    key_added: str = "isc",
    copy: bool = False,
    known_labels: Any = None,
    **params: Any,
) -> Any:
    """Cluster the cells of `adata`, or with `transpose=True` its genes.

    The labels go to `obs[key_added]` as categories, the embedding to `obsm["X_" + key_added]`, the parameters to
    `uns[key_added]` and the colours to `uns[key_added + "_colors"]`. A cell with no cluster is missing there.

    Parameters
    ----------
    adata : AnnData, or the path of one in .h5ad or Zarr
        A file gets the labels and colours alone, in place.
    n_clusters : int or "auto"
    use_rep, layer : str, optional
        "X" or a key of obsm; or a layer. By default "X_pca" if it is there and X has over 50 variables, else X.
    batch_key : str, optional
        The column of obs that names each cell's donor, whose effect is then corrected.
    key_added : str
    copy : bool
        Return an annotated copy, and leave `adata` as it is.
    known_labels : str or array, optional
        A column of obs, in which some cells have a type. The clusters then take those names.
    **params
        Any other parameter of `IncrementalSpectralClustering`.
    """
    if use_rep is not None and layer is not None:
        raise ValueError("Give use_rep or layer, not both.")
    key = use_rep if layer is None else f"layers/{layer}"
    model = IncrementalSpectralClustering(n_clusters, key=key, batch_key=batch_key, **params)
    if isinstance(adata, str | os.PathLike):
        if copy or model.transpose:
            raise ValueError("copy and transpose need an AnnData object, not a path.")
        check_annotation(absolute(adata), key_added, overwrite=True)
        labels = np.asarray(model.fit_predict(adata, known_labels=known_labels))
        return annotate(absolute(adata), key_added, labels, model.cluster_names_)
    if not hasattr(adata, "obsm"):
        raise TypeError(f"adata must be an AnnData or the path of one, not a {type(adata).__name__}.")

    of_genes = model.transpose or model.prepare or model.features or model.exclude
    if key is None and not of_genes and "X_pca" in adata.obsm and adata.n_vars > _FEW_VARIABLES:
        model.key = "X_pca"
    embedding, labels = np.asarray(model.fit_transform(adata, known_labels=known_labels)), np.asarray(model.labels_)
    adata = adata.copy() if copy else adata
    columns, embeddings = ("var", "varm") if model.transpose else ("obs", "obsm")
    getattr(adata, columns)[key_added] = as_categories(labels, model.cluster_names_)
    getattr(adata, embeddings)[f"X_{key_added}"] = embedding
    plain = {name: value for name, value in model.get_params().items() if isinstance(value, str | int | float)}
    plain["use_rep"] = plain.pop("key", "X")
    adata.uns[key_added] = {"params": plain, "preparation": " ".join(model.preparation_)}
    adata.uns[f"{key_added}_colors"] = colors_of(labels)
    return adata if copy else None
