"""How a CSV or TSV file was saved: the separator, the decimal mark and the header, found from its top."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import pandas as pd

from dask_isc.sources.tables import titled

_SEPARATORS = ("\t", ";", "|", ",", " ")
_TOP_CELLS = 200_000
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


def records_of(top: str, separator: str) -> list[list[str]]:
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


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def find_dialect(top: str, name: str) -> Dialect:
    separator, records = ",", records_of(top, ",")
    for each in _SEPARATORS:
        rows = records_of(top, each)
        width, share = _usual_width(rows)
        # Spaces part numbers, but not the words of a sentence.
        numeric = each != " " or sum(map(is_number, next((row for row in rows[::-1] if row), []))) > width / 2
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
    marks = _number_marks({cell for row in body for cell in row if is_number(cell)}, separator, name)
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
    if not row[0] or is_number(row[0]) or width == 1:
        return False
    n_filled, next_filled = sum(map(bool, row)), sum(map(bool, following))
    header_follows = not any(map(is_number, following)) and next_filled > n_filled
    return (header_follows and (len(row) < width or n_filled <= 2)) or (n_filled == 1 and len(row) > 1)


def _is_header(first: list[str], body: list[list[str]]) -> bool:
    numeric = [at for at in range(len(first)) if 2 * sum(is_number(row[at]) for row in body) > len(body)]
    if not numeric or any(not is_number(first[at]) and first[at] not in _MISSING for at in numeric):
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
