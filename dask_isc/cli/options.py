"""The arguments and options that several commands share."""

from typing import Annotated

from typer import Argument, Option

ModelPath = Annotated[str, Argument(metavar="MODEL", help="A saved model: a path or URL.")]
Input = Annotated[
    list[str],
    Argument(
        metavar="INPUT...",
        help="Arrays, AnnData, 10x output, rasters, tables, text or a network: paths, URLs or globs.",
    ),
]
Append = Annotated[bool, Option("--append", help="Add the maps to a .zarr OUT as further dates.")]
Obs = Annotated[
    str | None, Option(metavar="COLUMN", help="Add the labels to the AnnData INPUT itself, in this column of obs.")
]
_ENDINGS = "The ending picks the format: .zarr, .csv, .tsv, .parquet, .h5ad, .tif or .nc."
Data = Annotated[
    list[str] | None, Option(help="The model's rows in order of arrival: all that it has numbered, or holds.")
]
Out = Annotated[str, Option(help=f"Where the results go. {_ENDINGS}")]
MaybeOut = Annotated[str | None, Option(help=f"Where these rows' results go. {_ENDINGS}")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an output that exists.")]
BatchName = Annotated[str | None, Option("--name", help="The batch's name. By default, a hash of its content.")]
AllowShift = Annotated[
    bool, Option("--allow-shift", help="Accept rows that look like known data in other coordinates.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster. DASK_SCHEDULER_ADDRESS does the same.")
]
Workers = Annotated[int | None, Option(min=1, metavar="N", help="Run on a new local cluster of N worker processes.")]
Metric = Annotated[str, Option(help="euclidean, cosine, correlation, mahalanobis or jaccard.")]
