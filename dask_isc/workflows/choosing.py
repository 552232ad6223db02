"""Every criterion for the number of clusters, from one fitted model."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from dask_isc.core.criteria import criteria, favourites
from dask_isc.core.limits import MOST_CLUSTERS
from dask_isc.core.settings import whole
from dask_isc.core.spectrum import lowest_eigenpairs
from dask_isc.core.sums import HOMES
from dask_isc.engine.runner import Engine
from dask_isc.store.model import Model
from dask_isc.workflows.cutting import cut_graph, graph_of
from dask_isc.workflows.linking import summed
from dask_isc.workflows.preparing import require_features


def choose_k(model: Model, counts: Iterable[int], engine: Engine) -> Any:
    """Each count is judged by the cut that `recut` would give."""
    import pandas as pd

    require_features(model)
    graph, points = graph_of(summed(model, engine)), model.linker.index.points
    ks = np.unique([whole("Each count", count, 1, min(MOST_CLUSTERS, len(graph) - 1)) for count in counts])
    if len(ks) < 2:
        raise ValueError("Give two or more counts to choose among.")
    settings, places = (
        replace(model.settings, min_cluster_size=None),
        points[graph.nodes] / np.float64(model.space.scale),
    )

    rows = model.sums.tally[HOMES][graph.nodes] + 1e-9

    def judged(count: int) -> dict[str, float]:
        group = cut_graph(graph, points, settings.asking(count), points, map).group
        return criteria(places, rows, group, eigenvalues, settings.rng(14))

    with engine.reducer() as mapper:
        eigenvalues = lowest_eigenpairs(graph.edges, int(ks[-1]) + 1, settings.rng(4), tolerance=1e-5).values
        table = pd.DataFrame(mapper(judged, ks.tolist()), pd.Index(ks, name="k"))
    table.attrs["best"] = favourites(ks, {name: values.to_numpy() for name, values in table.items()})
    return table
