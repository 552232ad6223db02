"""Rows as the commands take them: numbers and ranges, names, or a file of either."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

_ROWS_HELP = "Row numbers and inclusive ranges, such as 3,17,100-199; or a text or .npy file of them."
RowList = Annotated[str | None, Option(help=_ROWS_HELP)]
RowNames = Annotated[
    str | None, Option(help="Row names, such as barcodes: separated by commas, or one on each line of a text file.")
]


def _row_numbers(text: str) -> Any:
    import numpy as np

    if text.lower().endswith(".npy"):
        return np.load(text)
    if not re.fullmatch(r"[\d\s,-]+", text):
        text = Path(text).read_text(encoding="utf-8-sig")
    runs = []
    for word in text.replace(",", " ").split():
        if not (ends := re.fullmatch(r"(\d{1,18})(?:-(\d{1,18}))?", word)) or int(ends[1]) > int(ends[2] or ends[1]):
            raise ValueError(f"{word!r} is not a row number, or a range such as 100-199.")
        runs.append(range(int(ends[1]), int(ends[2] or ends[1]) + 1))
    return runs


def _listed(runs: Any, n_rows: int) -> Any:
    """One range stays one, and so does one past the end, which is refused before it can fill the memory."""
    if not isinstance(runs, list):
        return runs
    beyond = [run for run in runs if run.stop > n_rows]
    return (beyond or runs)[0] if beyond or len(runs) == 1 else [number for run in runs for number in run]


def chosen_rows(rows: str | None, names: str | None, batch: str | None, n_rows: int) -> Any:
    from dask_isc.workflows.naming import Names

    if (rows is not None and names is not None) or (rows, names, batch) == (None, None, None):
        raise typer.BadParameter("Give either --rows, or --names, --batch or both.")
    if names is not None:
        listed = Path(names).read_text(encoding="utf-8-sig").splitlines() if os.path.isfile(names) else names.split(",")
        return Names(filter(None, map(str.strip, listed)))
    return None if rows is None else _listed(_row_numbers(rows), n_rows)
