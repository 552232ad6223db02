"""The groups of options that say how to read and prepare an input."""

import csv
import inspect
import os
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from typer import Option

Command = Callable[..., None]
LABELS_FILE = "a .npy, GeoTIFF or text file with a label for each row, and -1 or nothing where it is unknown."
Key = Annotated[str | None, Option(help="The matrix or variable within the input, such as obsm/X_pca.")]
Mask = Annotated[str | None, Option(help="A cloud or scene-class variable, as in cloud or SCL=3,8,9.")]
Transpose = Annotated[
    bool | None, Option(help="Cluster the columns: the cells of a genes-by-cells table, or an AnnData's genes.")
]


def _names(help: str) -> Any:
    return Option(metavar="NAMES", help=f"{help} Separate them by commas, or repeat the option.")


def reading(
    key: Key = None,
    features: Annotated[list[str] | None, _names("The columns or genes to use; for a cube, dimensions.")] = None,
    exclude: Annotated[list[str] | None, _names("Columns, genes or bands to leave out.")] = None,
    mask: Mask = None,
    batch_key: Annotated[str | None, Option(help="Correct for the donors in this column, or by 'file'.")] = None,
    transpose: Transpose = None,
    graph: Annotated[bool, Option("--graph", help="The input is a list of edges or a sparse adjacency.")] = False,
) -> Any:
    from dask_isc.sources.reading import Reading

    chosen, left_out = (tuple(name for row in csv.reader(each or ()) for name in row) for each in (features, exclude))
    return Reading(key, chosen, left_out, mask, batch_key, bool(transpose), graph)


def later_reading(
    key: Key = None,
    mask: Mask = None,
    transpose: Transpose = None,
    allow_mismatch: Annotated[bool, Option("--allow-mismatch", help="Accept missing or duplicated genes.")] = False,
) -> dict[str, Any]:
    """What is not given is as it was at the fit."""
    given = {"key": key, "mask": mask, "transpose": transpose, "allow_mismatch": allow_mismatch or None}
    return {name: None if value == "" else value for name, value in given.items() if value is not None}


def later(model: Any, data: list[str], options: dict[str, Any]) -> Any:
    """The source for a fitted `model`."""
    from dask_isc.sources.opening import Locations
    from dask_isc.workflows.preparing import later_source

    return later_source(model, Locations(data), **options)


def preparation(
    counts: Annotated[
        bool | None, Option(help="Whether the values are raw counts. By default it is found out.")
    ] = None,
    genes: Annotated[int, Option(help="How many variable genes to keep of raw counts.")] = 2000,
    arcsinh: Annotated[float | None, Option(metavar="COFACTOR", help="Take arcsinh(x / COFACTOR).")] = None,
    impute: Annotated[str | None, Option(help="mean, median, frequent, neighbours or iterative.")] = None,
    outliers: Annotated[str | None, Option(help="Leave out those found by zscore, iqr, forest or density.")] = None,
    duplicates: Annotated[str, Option(help="keep, or count them once.")] = "keep",
    scale: Annotated[str, Option(help="auto, none, zscore, minmax or max.")] = "auto",
    select: Annotated[int | None, Option(help="Keep this many columns of the highest variance.")] = None,
    reduce: Annotated[str, Option(help="auto, none, pca or random.")] = "auto",
    components: Annotated[int | None, Option(help="How many to reduce to. By default 50, or 30 for counts.")] = None,
    categorical_weight: Annotated[float, Option(help="What categorical columns count for, against numeric.")] = 1.0,
    calendar: Annotated[str | None, Option(metavar="month|DAYS", help="Composite the dates onto a calendar.")] = None,
    spatial: Annotated[int | None, Option(metavar="WIDTH", help="Use each pixel's neighbourhood. Try 9.")] = None,
    texture: Annotated[bool, Option("--texture", help="Add how much that neighbourhood varies.")] = False,
) -> Any:
    from dask_isc.features.preparation import Preparation

    period: Any = int(calendar) if calendar and calendar.isdecimal() else calendar
    return Preparation(
        counts="auto" if counts is None else counts,
        n_genes=genes,
        arcsinh=arcsinh,
        impute=impute,
        outliers=outliers,
        duplicates=duplicates,
        scale=None if scale == "none" else scale,
        select=select,
        reduce=None if reduce == "none" else reduce,
        n_components=components,
        categorical_weight=categorical_weight,
        calendar=period,
        spatial=spatial,
        texture=texture,
    )


def method(
    affinity: Annotated[str, Option(help="The graph: links, neighbours, threshold or gaussian.")] = "links",
    weighted: Annotated[bool, Option(help="Whether a neighbours or threshold graph has weights.")] = True,
    neighbours: Annotated[int, Option(help="How many, for --affinity neighbours.")] = 10,
    threshold: Annotated[float, Option(help="The least similarity, for --affinity threshold.")] = 0.1,
    min_degree: Annotated[int, Option(help="The fewest edges at a node, for --affinity threshold.")] = 1,
    sigma: Annotated[float | None, Option(help="The Gaussian similarity's width. By default from the data.")] = None,
    laplacian: Annotated[str, Option(help="symmetric, random-walk or unnormalised.")] = "symmetric",
    final: Annotated[str, Option(help="merge, kmeans or hierarchical.")] = "merge",
    selection: Annotated[str, Option(help="kmeans++ or farthest.")] = "kmeans++",
    labelling: Annotated[str, Option(help="vote or nearest.")] = "vote",
) -> Any:
    from dask_isc.core.method import Method

    return Method(affinity, weighted, neighbours, threshold, min_degree, sigma, laplacian, final, selection, labelling)


def told(
    must_link: Annotated[str | None, Option(metavar="FILE", help="Two row numbers on each line.")] = None,
    cannot_link: Annotated[str | None, Option(metavar="FILE", help="The same, for rows to keep apart.")] = None,
    known_labels: Annotated[
        str | None, Option(metavar="COLUMN|FILE", help=f"A column of INPUT; or {LABELS_FILE}")
    ] = None,
) -> Any:
    from dask_isc.workflows.telling import Told

    if not (must_link or cannot_link or known_labels):
        return Told()
    from dask_isc.sources.label_files import read_labels, read_pairs  # slow to import

    labels = read_labels(known_labels) if known_labels and os.path.isfile(known_labels) else known_labels
    return Told(must_link and read_pairs(must_link), cannot_link and read_pairs(cannot_link), labels)


def taking(*groups: Callable[..., Any]) -> Callable[[Command], Command]:
    """Give a command each group's parameters as options. It gets what the group returns, under the group's name."""

    def decorate(command: Command) -> Command:
        options = {group: inspect.signature(group).parameters for group in groups}
        names = [group.__name__ for group in groups]
        every = [each for each in inspect.signature(command).parameters.values() if each.name not in names]
        every += [each for own in options.values() for each in own.values()]

        @wraps(command)
        def with_groups(**given: Any) -> None:
            made = {group.__name__: group(**{name: given.pop(name) for name in own}) for group, own in options.items()}
            command(**given, **made)

        signature = inspect.Signature([each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in every])
        vars(with_groups)["__signature__"] = signature
        with_groups.__annotations__ = {each.name: each.annotation for each in every}
        return with_groups

    return decorate
