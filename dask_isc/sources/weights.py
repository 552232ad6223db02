"""Sample weights, cut to match a source's blocks."""

import math
from dataclasses import replace
from typing import Any

import dask
import dask.array as da
import numpy as np
import zarr
from dask.task_spec import TaskRef

from dask_isc.sources.base import Source
from dask_isc.sources.dask_arrays import graph_of

_HEAVIEST = 1e30


def with_weights(source: Source, weights: Any, name: str = "sample_weight") -> Source:
    """Give each block its rows' weights. The sizes of the blocks must be known."""
    if isinstance(weights, zarr.Array):
        weights = da.from_zarr(weights)
    elif hasattr(weights, "to_dask_array"):
        weights = weights.to_dask_array(lengths=True)
    elif not dask.is_dask_collection(weights):
        weights = np.asarray(weights, np.float64)
        weights = np.broadcast_to(weights, source.n_rows or 0) if weights.ndim == 0 else weights
    if math.isnan(weights.shape[0]):
        raise ValueError(f"The length of {name} is unknown. Call compute_chunk_sizes() on it first.")
    if weights.shape != (source.n_rows,):
        raise ValueError(f"{name} has shape {weights.shape}, but there are {source.n_rows:,} rows.")

    sizes = tuple(block.n_rows or 0 for block in source.blocks)
    parts: list[Any]
    if isinstance(weights, np.ndarray):
        parts, graph = np.split(weights, np.cumsum(sizes)[:-1]), source.graph
    else:
        weights = da.asarray(weights).rechunk((sizes,))
        parts, graph = list(map(TaskRef, weights.__dask_keys__())), {**source.graph, **graph_of(weights)}
    blocks = [replace(block, weight=part) for block, part in zip(source.blocks, parts, strict=True)]
    return replace(source, blocks=blocks, graph=graph)


def checked_weights(weight: np.ndarray | None) -> np.ndarray | None:
    """One block's weights as float32."""
    if weight is None:
        return None
    fit = (weight >= 0) & (weight <= _HEAVIEST)
    if not fit.all():
        raise ValueError(f"sample_weight must lie between 0 and {_HEAVIEST:g}, but it holds {weight[~fit][0]}.")
    return weight.astype(np.float32)
