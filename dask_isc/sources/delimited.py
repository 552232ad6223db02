"""CSV and TSV files as people save them: the separator, the decimal mark and the header are found from the top."""

import csv
import io
import re
import warnings
from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import Any

import fsspec
import pandas as pd
from fsspec.utils import infer_compression

from dask_isc.sources.base import Source
from dask_isc.sources.locations import public
from dask_isc.sources.reading import Reading
from dask_isc.sources.tables import HEAD_ROWS, from_dask_frame, from_frame, roles_of, titled

_SEPARATORS = ("\t", ";", "|", ",", " ")
_TOP_LINES = 200
_TOP_CELLS = 200_000
_LARGEST_IN_MEMORY = 2**28
_NUMBER = re.compile(r"(?i)[-+]?([\d.,]*\d\.?(e[-+]?\d+)?|nan|inf)")
_MISSING = ["", "NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "NULL", "null", "None", "#N/A", "<NA>"]


@dataclass(frozen=True)
class Dialect:
    """The rows begin after `skipped` records. `titles` is None if there is no header."""

    separator: str
    skipped: int
    titles: list[str] | None
    width: int
    decimal: str
    thousands: str | None

    def options(self, verbatim: list[str]) -> dict[str, Any]:
        """For pandas' and Dask's read_csv. Columns that are `verbatim` stay text, so that an id keeps its zeros."""
        names: list[Any] = self.titles or list(range(self.width))
        return {
            "sep": r"\s+" if self.separator == " " else self.separator,
            "header": None,
            "names": names,
            "index_col": False,
            "skiprows": self.skipped,
            "skipinitialspace": True,
            "decimal": self.decimal,
            "thousands": self.thousands,
            "dtype": {name: object for name in names if str(name) in verbatim},
            "keep_default_na": False,
            "na_values": _MISSING,
        }


def read_text(url: str, n_lines: int | None = None) -> str:
    with fsspec.open(url, "rt", compression="infer", encoding="utf-8-sig") as file:
        try:
            return file.read() if n_lines is None else "".join(islice(file, n_lines))
        except UnicodeDecodeError as error:
            raise ValueError(f"{public(url)} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None


def _records(top: str, separator: str) -> list[list[str]]:
    if separator == " ":
        return [line.split() for line in top.split("\n")]
    try:
        rows = csv.reader(io.StringIO(top), delimiter=separator, skipinitialspace=True)
        return [[cell.strip() for cell in row] for row in rows]
    except csv.Error:  # a cell of absurd length: this is not the separator
        return []


def _usual_width(records: list[list[str]]) -> tuple[int, float]:
    """The most common count of cells in a record, the latest if several are, and the share of records with it."""
    widths = [len(row) for row in reversed(records) if any(row)]
    width, times = Counter(widths).most_common(1)[0] if widths else (0, 0)
    return width, times / max(len(widths), 1)


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def find_dialect(top: str, name: str) -> Dialect:
    separator, records = ",", _records(top, ",")
    for each in _SEPARATORS:
        rows = _records(top, each)
        width, share = _usual_width(rows)
        # Spaces part numbers, but not the words of a sentence.
        numeric = each != " " or sum(map(_is_number, next((row for row in rows[::-1] if row), []))) > width / 2
        if width > 1 and share >= 0.5 and numeric:
            separator, records = each, rows
            break
    width = _usual_width(records)[0]
    filled = [at for at, row in enumerate(records) if any(row) and not row[0].startswith("# ")]
    if not filled:
        raise ValueError(f"{name} is empty.")
    start = next(
        (at for at, after in pairwise(filled) if not _is_title(records[at], records[after], width)), filled[-1]
    )
    first = records[start]
    body = [records[at] for at in filled if at > start and len(records[at]) == width][: 2 + _TOP_CELLS // width]
    marks = _number_marks({cell for row in body for cell in row if _is_number(cell)}, separator, name)
    if len(first) == width and not _is_header(first, body):
        return Dialect(separator, start, None, width, *marks)
    # R writes no title over the row names.
    titles = ["", *first] if len(first) == width - 1 else first
    titles = [title or ("row" if at == 0 else f"Unnamed: {at}") for at, title in enumerate(titles)]
    titled(pd.DataFrame(columns=titles))
    return Dialect(separator, start + 1, titles, width, *marks)


def _is_title(row: list[str], following: list[str], width: int) -> bool:
    """Whether `row` is a remark above the table."""
    if len(row) not in (width, width - 1):
        return True
    if not row[0] or _is_number(row[0]) or width == 1:
        return False
    n_filled, next_filled = sum(map(bool, row)), sum(map(bool, following))
    header_follows = not any(map(_is_number, following)) and next_filled > n_filled
    return (header_follows and (len(row) < width or n_filled <= 2)) or (n_filled == 1 and len(row) > 1)


def _is_header(first: list[str], body: list[list[str]]) -> bool:
    numeric = [at for at in range(len(first)) if 2 * sum(_is_number(row[at]) for row in body) > len(body)]
    if not numeric or any(not _is_number(first[at]) and first[at] not in _MISSING for at in numeric):
        return True

    def rises(row: list[str]) -> bool:
        cells = [row[at].replace(",", ".") for at in numeric]
        return bool(pd.to_numeric(pd.Series(cells), errors="coerce").diff().iloc[1:].gt(0).all())

    # Titles may be numbers too: a count of the columns, years, or wavelengths.
    cells = [first[at] for at in numeric if first[at]]
    counted = len(cells) > 1 and cells == list(map(str, range(len(cells))))
    whole = all(cell.isdecimal() for cell in cells)
    odd = whole and not all(row[at].lstrip("-").isdecimal() for row in body for at in numeric if row[at])
    rising = len(numeric) >= (3 if odd else 8) and rises(first) and not any(map(rises, body[:10]))
    return (counted and (odd or not first[0])) or rising


def _number_marks(numbers: set[str], separator: str, name: str) -> tuple[str, str | None]:
    """The decimal mark and the thousands mark."""

    def witness(pattern: str) -> str | None:
        return min((cell for cell in numbers if re.fullmatch(pattern, cell.lstrip("+-"))), default=None)

    if not (comma := witness(r".*,.*")):
        return ".", None
    sure = (
        r"(\d{{1,3}}({1}\d{{3}})+{0}\d+|(0?|\d{{4,}}){0}\d+|\d+{0}(\d{{1,2}}|\d{{4,}}))([eE].*)?|\d+({1}\d{{3}}){{2,}}"
    )
    by_comma, by_point = witness(sure.format(",", r"\.")), witness(sure.format(r"\.", ","))
    if by_comma and by_point:
        raise ValueError(f"{name} mixes decimal marks, as in {by_comma!r} and {by_point!r}. Use one of them.")
    if not by_comma and not by_point and separator != ";":
        raise ValueError(f"In {name}, {comma!r} may have a decimal comma or a thousands mark. Save it without either.")
    if by_point:
        return ".", ","
    return ",", "." if witness(r"\d{1,3}(\.\d{3})+(,\d+)?") else None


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
    rows = [row for row in _records(top, dialect.separator)[dialect.skipped :] if any(row)]
    if not any(all(_is_number(row[at]) or not row[at] for row in rows if len(row) > at) for at in range(dialect.width)):
        lines = read_text(url).removesuffix("\n").split("\n")
        return replace(from_frame(pd.DataFrame({"text": lines}), replace(reading, features=("text",))), index=None)
    pairs = dialect.width == 2 and not dialect.titles and all(cell.isdecimal() for row in rows for cell in row)
    if pairs and not reading.later:
        raise ValueError(
            f"{public(url)} holds pairs of whole numbers. If they are a network's edges, add graph=True (--graph). "
            "If they are points, give the file a header or the ending .csv."
        )
    return from_delimited(url, reading)
