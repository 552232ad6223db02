"""What travels beside the rows without being clustered: their names, and columns that are carried through.

Tags are Arrow tables. If the rows have names, those are the first column, and the schema's metadata says so.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

_NAMED = {b"named": b"1"}


def make_tags(names: pd.Index | None, carried: Mapping[str, Any]) -> pa.Table:
    if isinstance(names, pd.MultiIndex):
        names = pd.Index(["/".join(map(str, levels)) for levels in names])
    columns = dict(carried) if names is None else {str(names.name or "row"): names, **carried}
    return pa.table(
        {title: _column(values) for title, values in columns.items()}, metadata=None if names is None else _NAMED
    )


def _column(values: Any) -> pa.Array:
    values = pd.Series(values)
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = pd.Series(values.to_numpy())
    if values.dtype.kind in "biuf":
        return pa.array(values)
    return pa.array(values.astype("string")).cast(pa.string())


def with_constant(tags: pa.Table | None, title: str, value: str, n_rows: int) -> pa.Table:
    column = pa.repeat(value, n_rows)
    return (
        pa.table({title: column})
        if tags is None
        else tags
        if title in tags.schema.names
        else tags.append_column(title, column)
    )


def is_named(tags: pa.Table | pa.Schema | None) -> bool:
    return tags is not None and b"named" in (getattr(tags, "schema", tags).metadata or {})


def names_of(tags: pa.Table) -> pd.Index:
    title = tags.schema.names[0]
    return pd.Index(tags.column(0).to_pandas(), name=None if title == "row" else title)


def common_schema(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """One that all of these can be brought to. Where two differ in a column's type, it is text."""
    title = next((schema.names[0] for schema in schemas if is_named(schema)), None)
    kinds: dict[str, pa.DataType] = {} if title is None else {title: None}
    for schema in schemas:
        for name, kind in zip(_titles(schema, title), schema.types, strict=True):
            kinds[name] = kind if kinds.get(name) in (None, kind) else pa.string()
    return pa.schema(kinds, None if title is None else _NAMED)


def described_schema(columns: Sequence[Sequence[str]], named: bool) -> pa.Schema:
    return pa.schema([(name, pa.type_for_alias(kind)) for name, kind in columns], _NAMED if named else None)


def _titles(schema: pa.Schema, title: str | None) -> list[str]:
    return [title, *schema.names[1:]] if title and is_named(schema) else schema.names


def conformed(tags: pa.Table | None, schema: pa.Schema, n_rows: int) -> pa.Table:
    """Columns that `tags` lacks are empty."""
    title = schema.names[0] if is_named(schema) else None
    held = {} if tags is None else dict(zip(_titles(tags.schema, title), tags.columns, strict=True))
    columns = [held[each.name].cast(each.type) if each.name in held else pa.nulls(n_rows, each.type) for each in schema]
    return pa.table(columns, schema)


def joined_tags(parts: Sequence[pa.Table]) -> pa.Table:
    schema = common_schema([part.schema for part in parts])
    return pa.concat_tables(conformed(part, schema, len(part)) for part in parts)


def donors_of(tags: pa.Table | None, batch_key: str) -> np.ndarray:
    titles = {} if tags is None else {name.casefold(): name for name in tags.schema.names}
    if tags is None or batch_key.casefold() not in titles:
        raise ValueError(f"The input has no column {batch_key!r}, which batch_key names as the one with the donors.")
    column = tags[titles[batch_key.casefold()]]
    if column.null_count:
        raise ValueError(f"The column {batch_key!r} has missing values, and batch_key needs a donor for every row.")
    return column.cast(pa.string()).to_numpy()


def to_bytes(tags: pa.Table) -> np.ndarray:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, tags.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(tags)
    return np.frombuffer(sink.getvalue().to_pybytes(), np.uint8)


def from_bytes(data: np.ndarray) -> pa.Table:
    return pa.ipc.open_stream(pa.py_buffer(data)).read_all()


def label_codes(values: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each label's place among the distinct ones, and those as text. -1, a blank or a missing one gets -1."""
    values = (
        values if isinstance(values, pd.Series) else np.asarray(values, object if isinstance(values, list) else None)
    )
    if values.ndim != 1:
        raise ValueError(f"Labels must be one for each row, not of shape {values.shape}.")
    codes, distinct = pd.factorize(values)
    # A column of whole numbers with gaps has become one of floats.
    texts = pd.Index(list(map(str, distinct)), object).str.strip().str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    places, names = pd.factorize(texts.where(~texts.isin(["", "-1"])))
    return np.append(places, -1)[codes], np.array(names, str)
