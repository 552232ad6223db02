"""Fitting a given network, which enters at W."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from dask_isc.core import network
from dask_isc.core.clusters import Clusters
from dask_isc.core.index import Index
from dask_isc.core.linker import Linker
from dask_isc.core.sums import ROW, Sums, tally
from dask_isc.core.watch import KeptRows, Watch
from dask_isc.features.preparation import Preparation
from dask_isc.features.recipe import Recipe
from dask_isc.features.space import Space
from dask_isc.sources.base import Source
from dask_isc.store.ledger import Ledger, Segment
from dask_isc.store.model import Model
from dask_isc.workflows.batches import Arrival
from dask_isc.workflows.cutting import first_cut
from dask_isc.workflows.naming import kept_tags
from dask_isc.workflows.request import Request
from dask_isc.workflows.selecting import wanted_representatives
from dask_isc.workflows.site import Site


def fit_network(source: Source, request: Request, site: Site) -> Model:
    settings, adjacency = request.settings, source.network
    if request.preparation != Preparation() or settings.metric != "euclidean":
        raise ValueError("A network's nodes have no features, so no metric or preparation applies to it.")
    if (settings.method.graph, settings.method.selection) != ("links", "kmeans++"):
        raise ValueError("A network is its own graph, so no other graph or selection applies to it.")
    if any(block.weight is not None for block in source.blocks):
        raise ValueError("sample_weight does not apply to a network. Weigh its edges instead.")
    if adjacency is None or not adjacency.nnz:
        raise ValueError("The network has no edge between two nodes.")
    site.engine.begin("link")
    weights = network.balanced(adjacency)
    most = settings.n_representatives or 2 * wanted_representatives(settings)
    group = network.coarsened(weights, most, settings.rng(13))
    links, size = network.node_links(weights, group), int(group.max()) + 1
    upper = sparse.triu(network.contracted(weights, group) * ROW, format="csr").ceil().astype(np.int64)
    sums = Sums(upper, tally(links, size))

    # The nodes lie nowhere, so pieces with no edge between them are all equally far apart.
    points = np.zeros((size, 1), np.float32)
    index = Index(points, np.ones(size, np.float32), points[:1], np.arange(size, dtype=np.int32), np.array([0, size]))
    linker = Linker(index, links.targets.shape[1], links.targets.shape[1], 1.0)
    n_nodes, segments = len(links), (Segment.of(0, links, 0, site.folder),)
    batches = (Arrival(source, request.name).batch(Ledger(), []),)
    note = f"Read a network of {n_nodes:,} nodes and {adjacency.nnz // 2:,} edges, without their directions."
    model = Model(
        settings,
        replace(request.reading, graph=True),
        Recipe(request.preparation, 0, 0, notes=(note,)),
        Space(np.zeros(1), 1.0),
        linker,
        sums,
        Clusters.none(),
        Ledger(n_nodes, n_nodes, segments, batches, tags=kept_tags(source, 0, site)),
        Watch.begun(sums, n_nodes, provisional=False),
        waiting=KeptRows.none(1),
        kept=None,
        lazy=False,
    )
    site.engine.begin("cut")
    with site.engine.reducer() as mapper:
        return first_cut(model, None, False, mapper)
