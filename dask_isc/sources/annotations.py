"""Labels as a column of an AnnData's obs, added to its file or store in place."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import fsspec
import numpy as np
import pandas as pd
import zarr

from dask_isc.core.clusters import color
from dask_isc.sources.cell_files import imported_anndata, is_hdf5, opened
from dask_isc.sources.locations import public, resolved
from dask_isc.sources.results import move, staged
from dask_isc.sources.zarr_results import consolidate


def as_categories(labels: np.ndarray, names: dict[int, str]) -> pd.Categorical:
    """As scanpy has clusters: text, in the order of the ids. A row with no cluster is missing."""
    ids = np.unique(labels[labels >= 0])
    titles = [names.get(cluster, str(cluster)) for cluster in ids.tolist()]
    titles = [
        f"{title} ({cluster})" if titles.count(title) > 1 else title for title, cluster in zip(titles, ids, strict=True)
    ]
    return pd.Categorical.from_codes(np.where(labels < 0, -1, np.searchsorted(ids, labels)), pd.Index(titles, object))


def colors_of(labels: np.ndarray) -> list[str]:
    return [color(cluster) for cluster in np.unique(labels[labels >= 0]).tolist()]


def check_annotation(url: str, column: str, overwrite: bool) -> None:
    """Refuse, before any work is done, a column that could not be added or would replace another."""
    if not column or "/" in column or column.startswith((".", "_")) or column == "zarr.json":
        raise ValueError(f"{column!r} cannot be the name of a column of obs.")
    if url.endswith(".zip") or (is_hdf5(url) and "://" in url):
        raise ValueError(f"{public(url)} cannot be changed where it lies. Write the labels to a file of their own.")
    if not is_hdf5(url) and fsspec.url_to_fs(url)[0].isfile(url):
        raise ValueError(f"{public(url)} is not an AnnData, so it has no obs to add to.")
    with opened(url) as root:
        if root.attrs.get("encoding-type") != "anndata":
            raise ValueError(
                f"{public(url)} is not an AnnData written by anndata 0.8 or later, so it has no obs to add to."
            )
        if column == root["obs"].attrs["_index"]:
            raise ValueError(f"{column!r} holds the cells' names. Choose another column.")
        if column in list(root["obs"].attrs["column-order"]) and not overwrite:
            raise FileExistsError(
                f"obs already has a column {column!r}. Choose another, or replace it with --overwrite."
            )


def has_column(url: str, column: str) -> bool:
    with opened(url) as root:
        return column in list(root["obs"].attrs["column-order"])


def annotate_all(urls: Sequence[str], column: str, labels: np.ndarray, names: dict[int, str]) -> None:
    """`labels` are those of each file's cells in turn."""
    ends = np.cumsum([_count_cells(url) for url in urls])
    if ends[-1] != len(labels):
        raise ValueError(f"There are {len(labels):,} labels for {ends[-1]:,} cells. Label them all with `predict`.")
    for url, own in zip(urls, np.split(labels, ends[:-1]), strict=True):
        annotate(url, column, own, names)


def _count_cells(url: str) -> int:
    with opened(url) as root:
        names = root["obs"][root["obs"].attrs["_index"]]
        return int((names if hasattr(names, "dtype") else names["codes" if "codes" in names else "values"]).shape[0])


def annotate(url: str, column: str, labels: np.ndarray, names: dict[int, str]) -> None:
    anndata = imported_anndata()
    values, colors = as_categories(labels, names), np.array(colors_of(labels), object)
    if not is_hdf5(url):
        return _annotate_store(anndata.io.write_elem, url, column, values, colors)
    import h5py

    # An interrupted write can spoil a whole HDF5 file, so a copy is changed and then takes its place.
    with staged(resolved(url)) as draft:
        shutil.copy(url, draft)
        with h5py.File(draft, "r+") as root:
            anndata.io.write_elem(root["obs"], column, values)
            anndata.io.write_elem(root.require_group("uns"), f"{column}_colors", colors)
            order = [*(name for name in root["obs"].attrs["column-order"] if name != column), column]
            root["obs"].attrs["column-order"] = order
        with open(draft, "rb") as file:
            os.fsync(file.fileno())


def _annotate_store(write: Any, url: str, column: str, values: pd.Categorical, colors: np.ndarray) -> None:
    """anndata reads just the columns that `column-order` lists, so one is listed only while it is whole."""
    fs, path = fsspec.url_to_fs(url)
    consolidated = zarr.open_group(url, mode="r").metadata.consolidated_metadata is not None
    root: Any = zarr.open_group(url, mode="r+", use_consolidated=False)
    obs, drafts = root["obs"], [f"{column}.partial", f"{column}_colors.partial"]
    others = [name for name in obs.attrs["column-order"] if name != column]

    def publish(order: list[str]) -> None:
        obs.attrs["column-order"] = order
        if consolidated:
            consolidate(url)

    # Both are written in obs, where nothing unlisted is read. All of uns is.
    for draft, data in zip(drafts, (values, colors), strict=True):
        write(obs, draft, data)
    if len(others) < len(obs.attrs["column-order"]):
        publish(others)
    for draft, place in zip(drafts, (f"obs/{column}", f"uns/{column}_colors"), strict=True):
        if fs.exists(f"{path}/{place}"):
            move(fs, f"{path}/{place}", f"{path}/obs/{draft}.old")
        if place.partition("/")[0] in root:
            move(fs, f"{path}/obs/{draft}", f"{path}/{place}")
        for leftover in (draft, f"{draft}.old"):
            with suppress(FileNotFoundError):
                fs.rm(f"{path}/obs/{leftover}", recursive=True)
    publish([*others, column])
