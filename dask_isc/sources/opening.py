"""The one place that tests what kind of input it was given. Each kind's reader is imported when it is needed."""

import os
from collections.abc import Sequence
from dataclasses import replace
from glob import has_magic
from typing import Any

import dask
import fsspec
import zarr
from dask.task_spec import Task
from fsspec.utils import infer_compression
from scipy import sparse

from dask_isc.sources.base import Origin, Source
from dask_isc.sources.compressed import from_sparse
from dask_isc.sources.dask_arrays import from_dask
from dask_isc.sources.locations import absolute, public, resolved
from dask_isc.sources.matching import matched, respelled
from dask_isc.sources.memory import from_memory
from dask_isc.sources.npy_files import from_npy
from dask_isc.sources.reading import Reading
from dask_isc.sources.zarr_arrays import from_zarr, holds_cube, open_node, origin_of, pick_array

_KINDS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "delimited"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".tif", ".tiff", ".cog", ".jp2"), "tiff"),
    **dict.fromkeys((".nc", ".nc4", ".cdf"), "netcdf"),
    **dict.fromkeys((".gml", ".graphml", ".edges", ".edgelist"), "network"),
    **{ending: ending for ending in (".npy", ".npz", ".txt", ".h5ad", ".h5", ".mtx")},
}
_RASTERS = ("tiff", "netcdf", "cube")
_PLAIN = Reading()


class Locations(list[str]):
    """Paths, URLs or globs, whatever they look like."""


def open_source(data: Any, reading: Reading = _PLAIN) -> Source:
    """`data` as blocks of rows."""
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        return _open_locations([data], reading)
    first = data[0] if isinstance(data, list | tuple) and len(data) else None
    if (
        isinstance(data, Locations)
        or isinstance(first, os.PathLike)
        or (isinstance(first, str) and _is_location(first))
    ):
        return _open_locations(data, reading)
    if _library(data) == "networkx" or reading.graph:
        from dask_isc.sources.networks import from_network

        return from_network(data, reading)
    if "xarray" in (_library(data), _library(first)):
        from dask_isc.sources.cubes import from_variables, variables_of

        return from_variables(
            [each for part in ([data] if first is None else data) for each in variables_of(part)], reading
        )
    if "anndata" in (_library(data), _library(first)):
        from dask_isc.sources.cells import from_anndata

        return (
            from_anndata(data, reading)
            if first is None
            else _joined([from_anndata(each, reading) for each in data], reading)
        )
    if isinstance(data, zarr.Group | zarr.Array):
        if _zarr_kind(data, reading) != "zarr" and (origin := origin_of(data)):
            return _open_locations([origin.url], reading)
        return _from_node(data, reading)
    if hasattr(data, "columns") or isinstance(first, str) or _holds_texts(data):
        return _from_table(data, reading)
    reading.only("a plain array", "transpose")
    data = data.T if reading.transpose and hasattr(data, "T") else data
    if dask.is_dask_collection(data):
        return from_dask(data)
    return from_sparse(data) if sparse.issparse(data) else from_memory(data)


def _library(data: Any) -> str | None:
    """Which of the optional libraries `data` comes from, found without importing any."""
    homes = {kind.__module__.partition(".")[0] for kind in type(data).__mro__}
    if "anndata" in homes and not hasattr(data, "obs"):  # a view of one of its matrices
        return None
    return next((name for name in ("anndata", "xarray", "networkx") if name in homes), None)


def _is_location(text: str) -> bool:
    """A list of strings is of paths or of texts."""
    return os.path.exists(text) or (_ending(text) in (*_KINDS, ".zarr") and ("/" in text or " " not in text))


def _holds_texts(data: Any) -> bool:
    return hasattr(data, "to_frame") and data.dtype.kind in "OU"


def _from_table(data: Any, reading: Reading) -> Source:
    import pandas as pd

    from dask_isc.sources.tables import from_dask_frame, from_frame

    if not hasattr(data, "columns"):
        data = (data if hasattr(data, "to_frame") else pd.Series(data)).to_frame("text")
        reading = replace(reading, features=("text",))
    if dask.is_dask_collection(data):
        return from_dask_frame(data, reading)
    return from_frame(data.to_pandas() if hasattr(data, "to_pandas") else data, reading)


def _from_node(node: zarr.Group | zarr.Array, reading: Reading) -> Source:
    if isinstance(node, zarr.Group):
        node, reading = pick_array(node, reading.key), replace(reading, key=None)
    reading.only("a single Zarr array", "transpose")
    if reading.transpose:
        import dask.array as da

        return from_dask(da.from_zarr(node).T)
    return from_zarr(node)


def expanded(locations: Sequence[Any]) -> list[str]:
    """In full, with each pattern replaced by what it matches."""
    urls = []
    for url in map(absolute, locations):
        if has_magic(public(url)) and not os.path.exists(url):
            fs, pattern = fsspec.url_to_fs(url)
            if not (found := sorted(fs.glob(pattern))):
                raise FileNotFoundError(f"Nothing matches {public(url)}.")
            urls += [absolute(fs.unstrip_protocol(path)) for path in found]
        elif "://" not in url and not os.path.exists(url):
            raise FileNotFoundError(f"There is no file or folder at {url}.")
        else:
            urls.append(url)
    if len(set(map(resolved, urls))) < len(urls):
        raise ValueError("The input lists a file twice.")
    return urls


def _ending(url: str) -> str:
    name = public(url).lower()
    return os.path.splitext(os.path.splitext(name)[0] if infer_compression(name) else name)[1]


def _kind(url: str, reading: Reading) -> str:
    if reading.graph or _ending(url) in _KINDS:
        return "network" if reading.graph else _KINDS[_ending(url)]
    fs, path = fsspec.url_to_fs(url)
    if _ending(url) != ".zarr" and any(fs.exists(f"{path}/{name}") for name in ("matrix.mtx", "matrix.mtx.gz")):
        return ".mtx"
    return _zarr_kind(open_node(url), reading)


def _zarr_kind(node: zarr.Group | zarr.Array, reading: Reading) -> str:
    if isinstance(node, zarr.Group) and (node.attrs.get("encoding-type") == "anndata" or _is_old_anndata(node)):
        return ".h5ad"
    return "cube" if holds_cube(node, reading.key, bool(reading.features or reading.mask)) else "zarr"


def _is_old_anndata(group: zarr.Group) -> bool:
    try:
        return "obs" in group and "var" in group
    except ValueError:  # they are there, as record arrays that Zarr itself cannot read
        return True


def _open_locations(locations: Sequence[Any], reading: Reading) -> Source:
    urls = expanded(locations)
    kinds = [_kind(url, reading) for url in urls]
    if not any(kind in _RASTERS for kind in kinds):
        sources = [_open_file(url, kind, reading) for url, kind in zip(urls, kinds, strict=True)]
        if len(sources) > 1 or reading.batch_key == "file":
            sources = [_naming_its_file(source, url) for source, url in zip(sources, urls, strict=True)]
        return _joined(sources, reading)
    if not all(kind in _RASTERS for kind in kinds):
        raise ValueError("Some of the inputs are rasters and some are not. Give one kind at a time.")
    from dask_isc.sources.cubes import from_variables
    from dask_isc.sources.raster_files import open_variables

    first, *more = (public(resolved(url)) for url in urls)
    source = from_variables(open_variables(urls, kinds), reading)
    return replace(
        source, origin=Origin(first, reading.key, tuple(more)), local=source.local or first.startswith("memory://")
    )


def _open_file(url: str, kind: str, reading: Reading) -> Source:
    if kind == ".mtx" and _ending(url) == ".mtx":
        url = url.rpartition("/")[0]
    if kind == "zarr":
        return _from_node(open_node(url), reading)
    if kind == ".npy":
        reading.only("a .npy file", "transpose")
        source = from_npy(url, reading.transpose)
    elif kind == ".npz":
        reading.only("a sparse matrix", "transpose")
        with fsspec.open(url, "rb") as file:
            source = open_source(sparse.load_npz(file), reading)
    elif kind == "network":
        from dask_isc.sources.networks import from_network_file

        source = from_network_file(url, _ending(url), reading)
    elif kind == "parquet":
        import dask.dataframe as dd

        frame = dd.read_parquet(url)
        source = replace(_from_table(frame.compute() if reading.transpose else frame, reading), index=None, frame=None)
    elif kind in ("delimited", ".txt"):
        from dask_isc.sources import delimited

        source = (delimited.from_plain_text if kind == ".txt" else delimited.from_delimited)(url, reading)
    else:
        from dask_isc.sources import cell_files, cell_ranger

        read = {
            ".h5ad": cell_files.from_anndata_store,
            ".h5": cell_ranger.from_10x_h5,
            ".mtx": cell_ranger.from_10x_folder,
        }
        source = read[kind](url, reading)
    return replace(source, origin=Origin(public(resolved(url)), reading.key))


def _naming_its_file(source: Source, url: str) -> Source:
    """Barcodes repeat from one donor's file to the next."""
    name = public(resolved(url))
    blocks = [
        replace(
            block, tags=Task(None, _with_file, block.tags, name, block.rows if block.n_rows is None else block.n_rows)
        )
        for block in source.blocks
    ]
    return replace(source, blocks=blocks)


def _with_file(tags: Any, name: str, rows: Any) -> Any:
    from dask_isc.sources.tags import with_constant

    return with_constant(tags, "file", name, rows if isinstance(rows, int) else rows.shape[0])


def _joined(sources: list[Source], reading: Reading) -> Source:
    """The rows of each in turn. At a fit, cells are described by the genes that all of them have."""
    if len(sources) == 1:
        return sources[0]
    if any(source.network is not None for source in sources):
        raise ValueError("Give one network at a time.")
    first = sources[0]
    if not reading.later and first.nature.features is not None:
        wanted = first.nature.features
        if first.nature.kind == "cells":
            common = set(wanted).intersection(*(respelled(each.nature.features or wanted, wanted) for each in sources))
            wanted = tuple(name for name in wanted if name in common)
            if not wanted:
                raise ValueError("The inputs have no gene name in common. Name the genes alike in all of them.")
        sources = [matched(source, wanted) for source in sources]
    if not reading.later and len(widths := {source.n_features for source in sources}) > 1:
        raise ValueError(f"The inputs have different numbers of features: {', '.join(map(str, sorted(widths)))}.")
    return Source.of_parts(sources)
