"""Results to a file or a store."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from dask.task_spec import TaskRef

from dask_isc.engine.graphs import Job
from dask_isc.sources import results, zarr_results
from dask_isc.sources.dask_arrays import graph_of
from dask_isc.sources.grids import Grid, Window
from dask_isc.sources.locations import can_see
from dask_isc.workflows.labelling import Pending
from dask_isc.workflows.layouts import Layout

_CHUNK_ROWS = 2**20


def write_results(pending: Pending, url: str, layout: Layout, names: dict[int, str], ids: np.ndarray) -> None:
    """Write `pending` records to `url`, whose ending picks the format. It appears whole or not at all."""
    ending = results.check_ending(url, layout.grid)
    pending.engine.begin("write")
    with results.staged(url) as draft:
        if ending == ".zarr":
            _write_zarr(pending, draft, layout, names)
        elif layout.grid is not None and ending in results.MAP_ENDINGS:
            from dask_isc.sources import map_results

            write = map_results.write_netcdf if ending == ".nc" else map_results.write_geotiff
            with results.on_disk(draft) as path:
                write(path, layout.grid, _tiles(pending, layout.grid), names, ids)
        else:
            from dask_isc.sources import table_results

            table_results.write_table(draft, ending, tables(pending, layout, names))


def tables(pending: Pending, layout: Layout, names: dict[int, str]) -> Iterator[Any]:
    """The records as Arrow tables, after their tags."""
    from dask_isc.sources.table_results import as_table  # slow to import

    for records, tags in zip(pending.engine.stream(pending.job), layout.tables(pending), strict=True):
        yield as_table(records, tags, names)


def _in_windows(pending: Pending, windows: list[Window], function: Any, shared: Any) -> Job:
    """`function(shared, records, window)` for each, however the blocks fell."""
    records = pending.lazy().rechunk((tuple(window.n_rows for window in windows),))
    items = list(zip(map(TaskRef, records.__dask_keys__()), windows, strict=True))
    return Job("write", function, shared, items, graph_of(records))


def _tiles(pending: Pending, grid: Grid) -> Iterator[tuple[Window, np.ndarray]]:
    """From the top of the map down, as its chunks lie."""
    job = _in_windows(pending, grid.tiles(), _shaped, None)
    items = sorted(job.items, key=lambda item: [span.start for span in item[1].index])
    return pending.engine.stream(replace(job, items=items))


def _shaped(_: None, records: np.ndarray, window: Window) -> tuple[Window, np.ndarray]:
    return window, records.reshape(window.shape)


def _write_zarr(pending: Pending, url: str, layout: Layout, names: dict[int, str]) -> None:
    grid, engine, sizes = layout.grid, pending.engine, pending.sizes
    if grid is None:
        n_rows = int(sum(sizes))
        chunk = max(1, int(min(n_rows, max(sizes) * max(1, _CHUNK_ROWS // max(*sizes, 1)))))
        grid = Grid((layout.dimension,), (n_rows,), (layout.dimension,), None, {})
        windows = list(grid.windows(chunk))
    else:
        windows = grid.tiles()
    target = zarr_results.create(url, grid, windows[0].shape, layout.zarr_format)
    engine.check_shared(url, "Write the output to storage that all workers share.")
    engine.map(_in_windows(pending, windows, zarr_results.write_records, target))
    if layout.tags is not None:
        zarr_results.write_tags(target, layout.tables(pending))
    zarr_results.seal(target, grid, names)


def _dated(url: str, grid: Grid | None) -> Grid:
    dated = grid and grid.dated()
    if dated is None or not url.lower().endswith(".zarr"):
        raise ValueError("Appending needs a .zarr output, and a raster with a date that is not among its features.")
    return dated


def check_appendable(url: str, grid: Grid | None) -> None:
    dated = _dated(url, grid)
    if can_see(url):
        zarr_results.extended(url, dated)


def is_appended(url: str, grid: Grid | None) -> bool:
    return can_see(url) and zarr_results.has_dates(url, _dated(url, grid))


def append_results(pending: Pending, url: str, layout: Layout, names: dict[int, str], ids: np.ndarray) -> None:
    """Add the maps of further dates to a Zarr store, or begin one."""
    grid = _dated(url, layout.grid)
    if not can_see(url):
        return write_results(pending, url, replace(layout, grid=grid), names, ids)
    target = zarr_results.extended(url, grid)
    pending.engine.begin("write")
    pending.engine.check_shared(url, "Write the output to storage that all workers share.")
    pending.engine.map(_in_windows(pending, grid.tiles(), zarr_results.write_records, target))
    zarr_results.publish(target, grid)
