"""The arguments and options that several commands share."""

from typing import Annotated

from typer import Argument, Option

ModelPath = Annotated[str, Argument(metavar="MODEL", help="A saved model: a path or URL.")]
Input = Annotated[str, Argument(metavar="INPUT", help="Rows by features: a Zarr array or .npy file, by path or URL.")]
Data = Annotated[str | None, Option(help="The model's rows in order of arrival: all that it has numbered, or holds.")]
Key = Annotated[str | None, Option(help="The array within a Zarr group, such as obsm/X_pca.")]
Out = Annotated[str, Option(help="Where the results go. The ending, .zarr or .csv, picks the format.")]
MaybeOut = Annotated[
    str | None, Option(help="Also write these rows' results. The ending, .zarr or .csv, picks the format.")
]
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
