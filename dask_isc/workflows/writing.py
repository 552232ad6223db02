"""Results to a file or a store."""

import numpy as np
from dask.task_spec import TaskRef

from dask_isc.engine.graphs import Job
from dask_isc.sources import results
from dask_isc.sources.dask_arrays import graph_of
from dask_isc.workflows.labelling import Pending

_CHUNK_ROWS = 2**20


def write_results(pending: Pending, url: str, dimension: str, zarr_format: int, names: dict[int, str]) -> None:
    """Write `pending` records to `url`, whose ending picks the format. It appears whole or not at all."""
    engine = pending.engine
    engine.begin("write")
    with results.staged(url) as draft:
        if url.lower().endswith(".csv"):
            results.write_csv(draft, engine.stream(pending.job), names)
            return
        # Each task owns one whole chunk of the output, however the blocks fell.
        sizes = pending.sizes
        chunk = int(min(sum(sizes), max(sizes) * max(1, _CHUNK_ROWS // max(*sizes, 1))))
        records = pending.lazy().rechunk(max(1, chunk))
        arrays = results.create_arrays(draft, len(records), chunk, dimension, zarr_format)
        engine.check_shared(draft, "Write the output to storage that all workers share.")
        starts = np.cumsum([0, *records.chunks[0]]).tolist()
        items = list(zip(map(TaskRef, records.__dask_keys__()), starts, strict=False))
        engine.map(Job("write", results.write_records, (draft, arrays), items, graph_of(records)))
        results.seal(draft, zarr_format, {"cluster_names": {str(cluster): name for cluster, name in names.items()}})
