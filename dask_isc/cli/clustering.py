"""`demo`, `fit` and `predict`."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from dask_isc.cli import inputs, options
from dask_isc.cli.output import emit

if TYPE_CHECKING:
    from dask_isc.cli.destinations import Destination
    from dask_isc.cli.running import Run
    from dask_isc.sources.base import Source
    from dask_isc.store.versions import Version
    from dask_isc.workflows.request import Request

app = typer.Typer()


@app.command()
def demo(
    rows: Annotated[int, Option(min=1000, help="How many rows to generate.")] = 1_000_000,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    work_dir: Annotated[Path | None, Option(help="A folder that all workers share, for the temporary files.")] = None,
    as_json: options.Json = False,
) -> None:
    """Cluster generated curves from Zarr to Zarr, and compare with k-means."""
    import zarr
    from sklearn.cluster import KMeans
    from sklearn.metrics import adjusted_rand_score

    from dask_isc.cli.destinations import Destination
    from dask_isc.cli.running import running
    from dask_isc.core.settings import Settings
    from dask_isc.datasets import write_curves
    from dask_isc.sources.opening import open_source
    from dask_isc.workflows.request import Request

    count, compared = 10, min(rows, 200_000)
    with (
        tempfile.TemporaryDirectory(prefix="dask-isc-demo-", dir=work_dir) as folder,
        running(scheduler, workers) as run,
    ):
        data, model, out = (f"{folder}/{name}.zarr" for name in ("curves", "model", "labels"))
        run.progress("generate")
        truth = write_curves(data, rows, n_clusters=count)
        request = Request(Settings(count, "euclidean", None, None, 0))
        _fit(run, open_source(data), request, model, Destination(out, inputs=[data]))
        ari = adjusted_rand_score(truth, zarr.open_array(f"{out}/label", mode="r")[:])
        run.progress("compare")
        kmeans = KMeans(count, random_state=0).fit_predict(zarr.open_array(data, mode="r")[:compared])
        kmeans_ari = adjusted_rand_score(truth[:compared], kmeans)
    facts = {"n_rows": rows, "n_clusters": count, "ari": ari, "kmeans_ari": kmeans_ari, **run.facts(None)}
    lines = [
        f"Clustered {rows:,} rows of {count} tangled curves in 50 dimensions.",
        f"Agreement with the true curves (ARI): {ari:.3f}. k-means, on the first {compared:,} rows: {kmeans_ari:.3f}.",
    ]
    emit(facts, as_json, lines)


@app.command()
@inputs.taking(inputs.reading, inputs.preparation, inputs.method, inputs.told)
def fit(
    reading: Any,
    preparation: Any,
    method: Any,
    told: Any,
    data: options.Input,
    model: Annotated[str, Option(help="Where to save the model. All workers must see this path or URL.")],
    out: options.MaybeOut = None,
    n_clusters: Annotated[
        str, Option("-k", "--n-clusters", metavar="K", help="A number of clusters, or auto.")
    ] = "auto",
    metric: options.Metric = "euclidean",
    min_cluster_size: Annotated[int | None, Option(help="Smaller groups join their nearest cluster.")] = None,
    representatives: Annotated[int | None, Option(help="How many. By default about 2,048.")] = None,
    seed: Annotated[int, Option(help="The same seed gives the same labels.")] = 0,
    name: options.BatchName = None,
    obs: options.Obs = None,
    append: options.Append = False,
    overwrite: options.Overwrite = False,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Cluster the rows of INPUT, and save the model."""
    from dask_isc.cli.destinations import Destination
    from dask_isc.cli.running import running
    from dask_isc.core.settings import Settings
    from dask_isc.sources.opening import Locations
    from dask_isc.workflows.request import Request

    count: Any = int(n_clusters) if n_clusters.isdecimal() else n_clusters
    settings = Settings(count, metric, min_cluster_size, representatives, seed, method=method)
    request = Request(settings, reading, preparation, name)
    source, destination = request.open(Locations(data), told.column), Destination(out, overwrite, append, obs, data)
    destination.check(source.grid, model, transposed=reading.transpose)
    with running(scheduler, workers) as run:
        version = _fit(run, source, request, model, destination, told)
    run.report(model, version, [], as_json, out)


def _fit(
    run: "Run", source: "Source", request: "Request", path: str, destination: "Destination", told: Any = None
) -> "Version":
    from dask_isc.sources.opening import expanded
    from dask_isc.workflows.resuming import fitted
    from dask_isc.workflows.telling import Told

    inputs, overwrite = expanded(destination.inputs), destination.overwrite
    with fitted(source, inputs, request, told or Told(), path, overwrite, run.engine) as (model, version):
        run.write_held(model, model.ledger.ranges(None), destination, source)
    return version


@app.command()
@inputs.taking(inputs.later_reading)
def predict(
    later_reading: dict[str, Any],
    model: options.ModelPath,
    data: options.Input,
    out: options.MaybeOut = None,
    obs: options.Obs = None,
    append: options.Append = False,
    overwrite: options.Overwrite = False,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Label the rows of INPUT. The model does not change."""
    from dask_isc.cli.destinations import Destination
    from dask_isc.cli.running import running
    from dask_isc.store.versions import ModelStore
    from dask_isc.workflows import labelling, layouts, storing
    from dask_isc.workflows.linking import with_sizes

    if out is None and obs is None:
        raise typer.BadParameter("Give --out or --obs.")
    fitted, version = storing.open_model(ModelStore(model))
    source, destination = inputs.later(fitted, data, later_reading), Destination(out, overwrite, append, obs, data)
    destination.check(source.grid, model, transposed=later_reading.get("transpose", fitted.reading.transpose))
    with running(scheduler, workers) as run:
        source = with_sizes(source, run.engine)
        if source.n_rows == 0:
            raise ValueError("The input has no rows.")
        pending = labelling.for_new_rows(fitted, source, labelling.RECORDS, run.engine)
        destination.write(pending, layouts.of_new_rows(source, run.engine), fitted)
    facts = {
        "version": version.number,
        "n_rows": source.n_rows,
        "n_clusters": len(fitted.clusters.ids),
        **run.facts(out),
    }
    emit(facts, as_json, [*source.nature.notes, f"Labelled {source.n_rows:,} rows: {facts['out'] or f'obs[{obs!r}]'}"])
