"""Results in memory or in Dask, in the kind of the input that they are for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dask
import numpy as np

from dask_isc.engine.runner import Engine
from dask_isc.sources.base import Source
from dask_isc.store.ledger import Ledger
from dask_isc.store.model import Model
from dask_isc.workflows import labelling
from dask_isc.workflows.donors import with_donors_mapped
from dask_isc.workflows.labelling import Pending, Result
from dask_isc.workflows.layouts import of_held_rows
from dask_isc.workflows.preparing import later_source
from dask_isc.workflows.writing import tables


def delivered(pending: Pending, lazy: bool) -> Any:
    return pending.lazy() if lazy else pending.computed()


def in_kind(source: Source, result: Result, values: Any) -> Any:
    """A map for a raster, a Series for rows with an index, and a Dask array's own row chunks for that."""
    if source.grid is not None:
        return source.grid.as_map(values, result.name, result.column)
    if source.index is not None and isinstance(values, np.ndarray) and values.ndim == 1:
        import pandas as pd

        return pd.Series(values, source.index, name=result.name)
    keeps_chunks = source.chunks and all(size > 0 for size in source.chunks) and not isinstance(values, np.ndarray)
    return values.rechunk({0: source.chunks}) if keeps_chunks else values


def wants_series(source: Source, result: Result) -> bool:
    return source.frame is not None and result.width is None


def of_new_rows(model: Model, source: Source, result: Result, engine: Engine) -> Any:
    """For a `source` as `later_source` gives it."""
    if not wants_series(source, result):
        return in_kind(source, result, delivered(labelling.for_new_rows(model, source, result, engine), source.lazy))
    # Only a Series that is mapped from the frame itself assigns back row for row, whatever the index is like.
    _, model = with_donors_mapped(source, model, engine)
    shared = dask.delayed(replace(model, ledger=Ledger(), kept=None, unsummed=()), traverse=False)
    return source.frame.map_partitions(_of_partition, shared, result, meta=(result.name, result.dtype))


def _of_partition(frame: Any, model: Model, result: Result) -> Any:
    return of_new_rows(model, later_source(model, frame), result, Engine(n_threads=1))


def of_rows_held(model: Model, ranges: Sequence[range], engine: Engine) -> Any:
    """All that is known of these rows: an xarray Dataset if they fill a grid, and otherwise a pandas frame."""
    pending = labelling.for_held_rows(model, labelling.RECORDS, engine, ranges)
    layout = of_held_rows(model, ranges, pending)
    if layout.grid is None:
        from dask_isc.sources.table_results import as_frame

        return as_frame(tables(pending, layout, model.clusters.names))
    import xarray as xr

    records = delivered(pending, model.lazy)
    maps = {name: layout.grid.as_map(records[name], name) for name in records.dtype.names}
    return xr.Dataset(maps, attrs={"cluster_names": dict(model.clusters.names)})
