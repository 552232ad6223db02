"""AnnData in .h5ad and Zarr. The matrices are read a block of cells at a time."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import fsspec
import numpy as np
import pandas as pd
from dask.task_spec import Task
from dask.utils import format_bytes
from scipy import sparse

from dask_isc.features.preparation import Nature
from dask_isc.sources import cells
from dask_isc.sources.base import Block, Source, check_matrix, chunk_runs
from dask_isc.sources.compressed import check_ends, from_sparse, read_rows, row_ranges
from dask_isc.sources.locations import public
from dask_isc.sources.memory import from_memory
from dask_isc.sources.reading import Reading, needing
from dask_isc.sources.tags import make_tags
from dask_isc.sources.zarr_arrays import open_node

_EXTRA = "single-cell"
_MOST_CONVERTED_BYTES = 2**31
_NONE = np.array([None])


def is_hdf5(url: str) -> bool:
    return public(url).lower().endswith((".h5ad", ".h5"))


@contextmanager
def opened(url: str) -> Iterator[Any]:
    """The root group. Each task opens it anew, so that a worker which cannot see it fails and reads no zeros."""
    if not is_hdf5(url):
        yield open_node(url)
        return
    with needing(_EXTRA):
        import h5py
    if "://" not in url:
        with h5py.File(url, "r") as root:
            yield root
    else:
        with fsspec.open(url, "rb") as file, h5py.File(file, "r") as root:
            yield root


def imported_anndata() -> Any:
    with needing(_EXTRA):
        import anndata
    return anndata


def from_anndata_store(url: str, reading: Reading) -> Source:
    reading.only("an AnnData", *cells.OPTIONS)
    anndata = imported_anndata()
    with opened(url) as root:
        if root.attrs.get("encoding-type") != "anndata":
            return replace(cells.from_anndata(_read_old(url, root), reading), index=None)
        present = [path for path in ("X", "raw/X") if path in root and root[path].attrs.get("encoding-type") != "null"]
        present += [f"{group}/{name}" for group in ("layers", "obsm") if group in root for name in root[group]]
        path = cells.matrix_key(present, reading.key)
        var = None if path.startswith("obsm/") else root["raw/var" if path == "raw/X" else "var"]
        genes = None if var is None else column_values(var[var.attrs["_index"]], slice(None))
        donors = cells.carried_columns(list(root["obs"].attrs["column-order"]), reading)
        is_frame = root[path].attrs.get("encoding-type") == "dataframe"
        source = from_memory(anndata.io.read_elem(root[path]).to_numpy()) if is_frame else stored_matrix(url, path)
    if reading.transpose:
        return replace(cells.genes_as_rows(source, genes, reading), index=None)
    source = source.tagged(lambda start, stop: Task(None, _obs, url, donors, start, stop))
    return cells.with_genes(source, genes, reading)


def _read_old(url: str, root: Any) -> Any:
    """Files from before anndata 0.8 have several layouts, which only its own reader knows. They are read whole."""
    anndata = imported_anndata()
    try:
        with warnings.catch_warnings(action="ignore"):
            return anndata.read_h5ad(url) if is_hdf5(url) else anndata.read_zarr(root)
    except Exception as error:
        raise ValueError(f"anndata cannot read {public(url)}: {str(error).splitlines()[0]}") from error


def stored_matrix(url: str, path: str, by_cell: tuple[int, int] | None = None) -> Source:
    """`by_cell` is the shape of a sparse matrix that has no attributes to say that its cells are the major axis."""
    with opened(url) as root:
        node = root[path]
        if hasattr(node, "dtype"):
            shape, dtype, stored_values, read = node.shape, node.dtype, None, _dense_rows
            check_matrix(shape, dtype)
            ranges = chunk_runs(shape, node.chunks[0] if node.chunks else 1)
        else:
            shape = by_cell or tuple(map(int, node.attrs["shape"]))
            dtype, n_values, read = node["data"].dtype, node["data"].shape[0], _sparse_rows
            check_matrix(shape, dtype)
            check_ends(np.asarray(node["indptr"][-1:], np.int64), n_values, whole=True)
            if node.attrs.get("encoding-type") == "csc_matrix":
                return _converted(node, shape, url)
            stored_values, ranges = n_values / max(shape[0], 1), row_ranges(shape[0], n_values)
    blocks = [Block(Task(None, read, url, path, shape[1], a, b), a, b - a) for a, b in ranges]
    return Source(
        blocks, shape[1], dtype, True, url.startswith("memory://"), nature=Nature(stored_values=stored_values)
    )


def _converted(node: Any, shape: tuple[int, ...], url: str) -> Source:
    if (n_bytes := 8 * node["data"].shape[0]) > _MOST_CONVERTED_BYTES:
        raise ValueError(
            f"The matrix in {public(url)} is stored gene by gene (CSC), so no block of cells can be read without "
            f"reading all its {format_bytes(n_bytes)}. Write it again by cell: adata.X = adata.X.tocsr()."
        )
    return from_sparse(read_rows(node["data"], node["indices"], node["indptr"], shape[0], 0, shape[1]).T)


def _dense_rows(url: str, path: str, width: int, start: int, stop: int) -> Any:
    with opened(url) as root:
        return np.asarray(root[path][start:stop])


def _sparse_rows(url: str, path: str, width: int, start: int, stop: int) -> sparse.csr_array:
    with opened(url) as root:
        return read_rows(root[path]["data"], root[path]["indices"], root[path]["indptr"], width, start, stop)


def column_values(element: Any, span: slice) -> np.ndarray:
    """Part of a column of obs or var. anndata itself can only read the whole."""
    if hasattr(element, "dtype"):
        return np.asarray(
            element.asstr()[span] if hasattr(element, "asstr") and element.dtype.kind in "OS" else element[span]
        )
    if "codes" in element:
        return np.append(column_values(element["categories"], slice(None)).astype(object), _NONE)[
            element["codes"][span]
        ]
    return np.where(element["mask"][span], _NONE, column_values(element["values"], span).astype(object))


def _obs(url: str, columns: list[str], start: int, stop: int) -> Any:
    with opened(url) as root:
        obs, span = root["obs"], slice(start, stop)
        title = obs.attrs["_index"]
        names = pd.Index(column_values(obs[title], span).astype(object), name="cell" if title == "_index" else title)
        return make_tags(names, {name: column_values(obs[name], span) for name in columns})
