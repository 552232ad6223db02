"""The commands by which users shape and name the clusters. A CLUSTER is an id or a name."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from dask_isc.cli import inputs, options
from dask_isc.cli.output import emit, table

app = typer.Typer()
Cluster = Annotated[str, Argument(metavar="CLUSTER", help="An id or a name.")]
Count = Annotated[int, Option("-k", "--n-clusters", metavar="K", help="How many clusters.")]


@app.command()
@inputs.taking(inputs.later_reading)
def split(
    later_reading: dict[str, Any],
    model: options.ModelPath,
    cluster: Cluster,
    n_clusters: Count = 2,
    data: options.Data = None,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Divide one cluster. With --data (or just that cluster's rows), it first gets representatives of its own."""
    from dask_isc.cli.running import change_model
    from dask_isc.workflows import editing

    def change(fitted: Any, site: Any) -> Any:
        source = inputs.later(fitted, data, later_reading) if data else None
        return editing.split(fitted, cluster, n_clusters, source, site)

    change_model(model, f"split {cluster}", change, as_json, scheduler, workers)


@app.command()
def merge(
    model: options.ModelPath,
    clusters: Annotated[list[str], Argument(metavar="CLUSTER...", help="Two or more ids or names.")],
    as_json: options.Json = False,
) -> None:
    """Join clusters. The largest keeps its id."""
    from dask_isc.cli.running import change_model
    from dask_isc.workflows import editing

    change_model(
        model, f"merge {' '.join(clusters)}", lambda fitted, site: editing.merge(fitted, clusters, site), as_json
    )


@app.command()
def rename(
    model: options.ModelPath,
    cluster: Cluster,
    name: Annotated[str, Argument(metavar="NAME", help="An empty name takes the name away.")],
    as_json: options.Json = False,
) -> None:
    """Name a cluster."""
    from dask_isc.cli.running import change_model
    from dask_isc.workflows import editing

    change_model(model, f"rename {cluster}", lambda fitted, _: editing.rename(fitted, {cluster: name}), as_json)


@app.command()
def recut(model: options.ModelPath, n_clusters: Count, as_json: options.Json = False) -> None:
    """Cut the graph into another number of clusters, without reading the data."""
    from dask_isc.cli.running import change_model
    from dask_isc.workflows import editing

    change_model(model, f"recut to {n_clusters}", lambda fitted, site: editing.recut(fitted, n_clusters, site), as_json)


@app.command()
@inputs.taking(inputs.told)
def guide(told: Any, model: options.ModelPath, as_json: options.Json = False) -> None:
    """Add must-links, cannot-links or known labels for the rows that the model holds."""
    from dask_isc.cli.running import change_model
    from dask_isc.workflows import telling

    if all(each is None for each in told):
        raise typer.BadParameter("Give --must-link, --cannot-link or --known-labels.")
    change_model(model, "guide", lambda fitted, site: telling.tell(fitted, told, None, None, site), as_json)


@app.command()
def linkage(model: options.ModelPath, as_json: options.Json = False) -> None:
    """Print the hierarchy above the clusters as a SciPy linkage matrix. Leaf i is the i-th cluster id."""
    from dask_isc.engine.runner import Engine
    from dask_isc.store.versions import ModelStore
    from dask_isc.workflows import editing, storing
    from dask_isc.workflows.site import Site

    fitted, _ = storing.open_model(ModelStore(model))
    matrix, ids = editing.linkage(fitted, Site(Engine())).tolist(), fitted.clusters.ids.tolist()
    rows = [[int(a), int(b), f"{height:.4f}", int(size)] for a, b, height, size in matrix]
    lines = [f"# leaves: {' '.join(map(str, ids))}", *table(["# a", "b", "height", "leaves"], rows)]
    emit({"cluster_ids": ids, "linkage": matrix}, as_json, lines)
