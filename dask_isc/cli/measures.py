"""The commands that measure, and change nothing."""

from dataclasses import asdict
from typing import Annotated, Any

import typer
from typer import Option

from dask_isc.cli import inputs, options
from dask_isc.cli.output import emit, table

app = typer.Typer()


@app.command()
@inputs.taking(inputs.reading, inputs.preparation)
def tendency(
    reading: Any,
    preparation: Any,
    data: options.Input,
    metric: options.Metric = "euclidean",
    seed: Annotated[int, Option(help="Picks the sample.")] = 0,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Say whether INPUT has anything to cluster."""
    from dask_isc.cli.running import running
    from dask_isc.core.settings import Settings
    from dask_isc.sources.opening import Locations
    from dask_isc.workflows.assessing import assess
    from dask_isc.workflows.request import Request

    request = Request(Settings("auto", metric, None, None, seed), reading, preparation)
    source = request.open(Locations(data))
    with running(scheduler, workers) as run:
        found = assess(source, request, run.engine)
    rows: list[list[Any]] = [
        ["MDCG-CTI, guarded", f"{found.mdcg:.2f}", "significant above 0.5"],
        ["MDCG-CTI, as in the paper", f"{found.mdcg_paper:.2f}", "the same, but one outlier can raise it"],
        ["Hopkins", f"{found.hopkins:.2f}", "0.5 if uniform; high for one blob too"],
        ["T-square", f"{found.t_square:.2f}", "the same"],
        ["SpecVAT", found.specvat.n_clusters, "blocks in its image"],
    ]
    specvat = {"n_clusters": found.specvat.n_clusters, "goodness": found.specvat.goodness}
    lines = [*found.preparation, found.sentence, *table(["other index", "value", "reading"], rows)]
    emit({**vars(found), "specvat": specvat}, as_json, lines)


@app.command()
def choose_k(
    model: options.ModelPath,
    least: Annotated[int, Option(help="The lowest count to try.")] = 2,
    most: Annotated[int, Option(help="The highest.")] = 20,
    as_json: options.Json = False,
) -> None:
    """Print every criterion for each number of clusters, without reading the data."""
    from dask_isc.engine.runner import Engine
    from dask_isc.store.versions import ModelStore
    from dask_isc.workflows import choosing, storing

    found = choosing.choose_k(storing.open_model(ModelStore(model))[0], range(least, most + 1), Engine())
    best, rows = found.attrs["best"], [[k, *(f"{value:.4g}" for value in row)] for k, *row in found.itertuples()]
    lines = [*table(["k", *found], rows), "Best by " + ", ".join(f"{name}: {k}" for name, k in best.items())]
    emit({"criteria": found.reset_index().to_dict("records"), "best": best}, as_json, lines)


@app.command()
@inputs.taking(inputs.later_reading)
def score(
    later_reading: dict[str, Any],
    model: options.ModelPath,
    data: options.Input,
    truth: Annotated[str | None, Option(metavar="FILE", help=f"To compare with: {inputs.LABELS_FILE}")] = None,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Score the model's labels for INPUT."""
    from dask_isc.cli.running import running
    from dask_isc.sources.label_files import read_labels
    from dask_isc.store.versions import ModelStore
    from dask_isc.workflows import scoring, storing

    fitted, _ = storing.open_model(ModelStore(model))
    source, true = inputs.later(fitted, data, later_reading), None if truth is None else read_labels(truth)
    with running(scheduler, workers) as run:
        found = scoring.of_model(fitted, source, true, run.engine)
    lines = [f"{name}: {value:.4g}" for name, value in asdict(found).items() if isinstance(value, float)]
    lines += [f"{found.n_scored:,} of {found.n_rows:,} rows have a cluster."]
    emit(asdict(found), as_json, lines + ["The silhouette is that of a sample."] * found.sampled)


@app.command()
def report(
    model: options.ModelPath,
    out: Annotated[str, Option(help="The HTML file to write.")],
    title: Annotated[str, Option(help="The page's heading.")] = "Clusters",
    overwrite: options.Overwrite = False,
    scheduler: options.Scheduler = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Write one self-contained page about the model."""
    from dask_isc.cli.running import running
    from dask_isc.report.page import write_report
    from dask_isc.sources.locations import absolute
    from dask_isc.sources.results import check_output
    from dask_isc.store.versions import ModelStore
    from dask_isc.workflows import storing

    check_output(absolute(out), overwrite, [absolute(model)])
    fitted, _ = storing.open_model(ModelStore(model))
    with running(scheduler, workers) as run:
        write_report(fitted, out, title, overwrite, run.engine)
    emit(run.facts(out), as_json, [f"Report: {run.facts(out)['out']}"])
