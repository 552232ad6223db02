"""CSV, TSV and plain text files as tables."""

import io
import re
import warnings
from dataclasses import replace
from itertools import islice

import fsspec
import pandas as pd
from fsspec.utils import infer_compression

from dask_isc.sources.base import Source
from dask_isc.sources.dialects import Dialect, find_dialect, is_number, records_of
from dask_isc.sources.locations import public
from dask_isc.sources.reading import Reading
from dask_isc.sources.tables import HEAD_ROWS, from_dask_frame, from_frame, roles_of, titled

_TOP_LINES = 200
_LARGEST_IN_MEMORY = 2**28


def read_text(url: str, n_lines: int | None = None) -> str:
    with fsspec.open(url, "rt", compression="infer", encoding="utf-8-sig") as file:
        try:
            return file.read() if n_lines is None else "".join(islice(file, n_lines))
        except UnicodeDecodeError as error:
            raise ValueError(f"{public(url)} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None


def from_delimited(url: str, reading: Reading) -> Source:
    top = read_text(url, _TOP_LINES)
    dialect = find_dialect(top, public(url))
    notes = [f"Skipped {n} line(s) above the table."] if (n := dialect.skipped - bool(dialect.titles)) else []
    notes += [] if dialect.titles else ["Took the first row for data: it does not look like a header."]
    fs, path = fsspec.url_to_fs(url)
    large = fs.size(path) > _LARGEST_IN_MEMORY and not infer_compression(url) and not reading.transpose
    text = read_text(url, dialect.skipped + 1 + max(50, HEAD_ROWS * 100 // max(dialect.width, 100)) if large else None)
    if reading.transpose:
        source = from_frame(_parsed(text, dialect, []), reading)
    else:
        head = _parsed(text, dialect, [], HEAD_ROWS)
        roles = roles_of(titled(head), reading, False, dialect.titles is not None)
        verbatim = [*roles.words, *roles.carried, *filter(None, [roles.names])]
        if large:
            import dask.dataframe as dd  # slow to import

            options = dialect.options(verbatim)
            options["dtype"] = {name: options["dtype"].get(name, float) for name in options["names"]}
            source = from_dask_frame(dd.read_csv(url, blocksize=2**25, **options), reading, roles)
        else:
            whole = len(head) < HEAD_ROWS and not verbatim
            source = from_frame(head if whole else _parsed(text, dialect, verbatim), reading, roles)
    return replace(source, nature=replace(source.nature, notes=(*notes, *source.nature.notes)), index=None, frame=None)


def _parsed(text: str, dialect: Dialect, verbatim: list[str], n_rows: int | None = None) -> pd.DataFrame:
    # A spreadsheet's empty row is a line of separators. Made blank, it is skipped, and a row of NaN is not.
    text = re.sub(rf"\n[{re.escape(dialect.separator)} ]+(?=\n|$)", "\n", text)
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        try:
            frame = pd.read_csv(io.StringIO(text), nrows=n_rows, low_memory=False, **dialect.options(verbatim))
        except pd.errors.ParserWarning:
            raise ValueError(f"The first row has more fields than the {dialect.width} of the others.") from None
    unused = [name for name in frame if str(name).startswith("Unnamed: ") and frame[name].isna().all()]
    return frame.drop(columns=unused) if unused else frame


def from_plain_text(url: str, reading: Reading) -> Source:
    """A .txt file is a table if it looks like one, and otherwise has a text on each line."""
    top = read_text(url, _TOP_LINES)
    dialect = find_dialect(top, public(url))
    rows = [row for row in records_of(top, dialect.separator)[dialect.skipped :] if any(row)]
    if not any(all(is_number(row[at]) or not row[at] for row in rows if len(row) > at) for at in range(dialect.width)):
        lines = read_text(url).removesuffix("\n").split("\n")
        return replace(from_frame(pd.DataFrame({"text": lines}), replace(reading, features=("text",))), index=None)
    pairs = dialect.width == 2 and not dialect.titles and all(cell.isdecimal() for row in rows for cell in row)
    if pairs and not reading.later:
        raise ValueError(
            f"{public(url)} holds pairs of whole numbers. If they are a network's edges, add graph=True (--graph). "
            "If they are points, give the file a header or the ending .csv."
        )
    return from_delimited(url, reading)
