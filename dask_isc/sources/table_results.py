"""Results as a table: the rows' names and carried columns, then what was found."""

from collections.abc import Collection, Iterable
from contextlib import ExitStack
from typing import Any

import fsspec
import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from dask_isc.core.status import Status
from dask_isc.sources.reading import needing
from dask_isc.sources.results import UNWRITTEN, on_disk
from dask_isc.sources.tags import is_named

_FORMULA = r"^(\s*[-=+@]|[\t\r])"
_PLAIN_NUMBER = r"^[-+]?[\d.,]+([eE][-+]?\d+)?$"


def unused_title(title: str, taken: Collection[str] = ()) -> str:
    return f"input_{title}" if title in (*UNWRITTEN, "name", *taken) else title


def as_table(records: np.ndarray, tags: pa.Table | None, names: dict[int, str]) -> pa.Table:
    """There is a `name` column if any cluster has one."""
    columns = {} if tags is None else dict(zip(map(unused_title, tags.schema.names), tags.columns, strict=True))
    columns |= {name: pa.array(records[name].copy(), from_pandas=True) for name in UNWRITTEN}
    columns["status"] = pa.array([status.name.lower() for status in Status]).take(columns["status"])
    if names:
        places = compute.index_in(columns["label"], pa.array(list(names), pa.int32()))
        columns["name"] = pa.array(list(names.values()), pa.string()).take(places)
    return pa.table(columns, metadata=None if tags is None else tags.schema.metadata)


def as_frame(tables: Iterable[pa.Table]) -> Any:
    """One pandas frame, indexed by the rows' names if they have any."""
    table = pa.concat_tables(tables)
    frame = table.to_pandas()
    if not is_named(table):
        return frame
    return frame.set_index(frame.columns[0]).rename_axis(None if frame.columns[0] == "row" else frame.columns[0])


def write_table(url: str, ending: str, tables: Iterable[pa.Table]) -> None:
    if ending == ".h5ad":
        return _write_h5ad(url, as_frame(tables))
    with fsspec.open(url, "wb") as file, ExitStack() as stack:
        for at, table in enumerate(tables):
            if ending != ".parquet":
                _write_text(file, table, "\t" if ending == ".tsv" else ",", header=at == 0)
                continue
            if at == 0:
                from pyarrow import parquet

                writer = stack.enter_context(parquet.ParquetWriter(file, table.schema))
            writer.write_table(table)


def _write_text(file: Any, table: pa.Table, separator: str, header: bool) -> None:
    texts = [at for at, field in enumerate(table.schema) if field.type == pa.string() and field.name != "status"]
    for at in texts:
        table = table.set_column(at, table.schema.names[at], _inert(table.column(at)))
    titles = _inert(pa.array(table.schema.names))
    if header:
        _write_cells(
            file, pa.table([[title] for title in titles.to_pylist()], table.schema.names), separator, range(len(titles))
        )
    _write_cells(file, table, separator, texts)


def _write_cells(file: Any, table: pa.Table, separator: str, texts: Iterable[int]) -> None:
    quoted = any(compute.any(compute.match_substring_regex(table.column(at), '[\t\r\n",;]')).as_py() for at in texts)
    style: Any = "needed" if quoted else "none"
    csv.write_csv(table, file, csv.WriteOptions(include_header=False, delimiter=separator, quoting_style=style))


def _inert(texts: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    risky = compute.and_not(*(compute.match_substring_regex(texts, each) for each in (_FORMULA, _PLAIN_NUMBER)))
    return compute.if_else(risky, compute.binary_join_element_wise("'", texts, ""), texts)


def _write_h5ad(url: str, frame: Any) -> None:
    with needing("single-cell"):
        import anndata

    from dask_isc.sources.annotations import as_categories

    frame = frame.assign(label=as_categories(frame["label"].to_numpy(), {}))
    frame = frame.astype({name: "category" for name in frame if frame[name].dtype.kind == "O"})
    frame.index = frame.index.astype(str).astype(object)
    with on_disk(url) as path:
        anndata.AnnData(obs=frame).write_h5ad(path)
