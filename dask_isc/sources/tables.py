"""pandas and Dask frames: which columns are features, which name the rows, and which are carried through."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from dask.task_spec import Task, TaskRef

from dask_isc.core.compiled import spans
from dask_isc.features.preparation import Nature, listed
from dask_isc.features.words import MOST_CATEGORIES, is_prose
from dask_isc.sources.base import Block, Source, check_matrix
from dask_isc.sources.matching import require, respelled
from dask_isc.sources.memory import from_memory
from dask_isc.sources.reading import Reading
from dask_isc.sources.tags import make_tags

HEAD_ROWS = 5000
# Text is slow to read, so a middling table is cut finely among the threads.
_TEXT_BLOCKS, _TEXT_BLOCK_ROWS = 64, (2**14, 2**17)
_ID = re.compile(r"(?i:^(id|index|idx|row|barcode|name|unnamed: 0|)$|[ _.-](id|number)$)|[a-z](ID|Id)$")
_LABEL = re.compile(r"(?i)^(labels?|class|cluster|target|cell.?type)$")
_DATE = r"\s*\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}\b.*"
_NUMBER_LIKE = r"\s*[<>~(]?\s*[-+−]?[$€£]?[\d.,'\s]*\d([eE][-+]?\d+)?\s*[%)$€£]?\s*"


@dataclass(frozen=True)
class Roles:
    """Of the `features`, `words` hold text. The column `names`, or an `indexed` frame's index, names the rows."""

    features: list[str]
    words: list[str]
    carried: list[str]
    names: str | None
    indexed: bool
    notes: list[str]


def titled(frame: Any) -> Any:
    """The frame with text for column names, so that they can be stored and matched."""
    titles = ["/".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    if repeated := sorted(set(pd.Index(titles)[pd.Index(titles).duplicated()])):
        raise ValueError(f"The table has several columns named {listed(repeated)}. Give each a name of its own.")
    if titles != list(frame.columns):
        frame = frame.copy(deep=False)
        frame.columns = titles
    return frame


def roles_of(head: pd.DataFrame, reading: Reading, indexed: bool, titles: bool = True) -> Roles:
    """From a table's first rows. Without `titles`, its columns were only numbered."""
    columns, notes = list(head.columns), []
    if reading.known is not None and titles:
        known, spelled = set(reading.known), dict(zip(columns, respelled(columns, reading.known), strict=True))
        features = [name for name in columns if spelled[name] in known]
        words = [name for name in features if spelled[name] in reading.words]
        if not features:
            raise ValueError(f"None of the model's features ({listed(reading.known)}) is among {listed(columns)}.")
    else:
        donors = [] if reading.batch_key in (None, "file") else require(columns, [reading.batch_key], "batch_key")
        donors += require(columns, [reading.carry], "known_labels") if reading.carry else []
        left_out = {*donors, *require(columns, reading.exclude or (), "exclude")}
        chosen = require(columns, reading.features, "features") if reading.features else columns
        kinds = {name: _kind(head[name], bool(reading.features)) for name in chosen if name not in left_out}
        # Beside other features, a column of remarks is not what the user wants clustered.
        usable = ("number", "category") if {"number", "category"} & {*kinds.values()} else ()
        features = [name for name in kinds if reading.features or kinds[name] in (usable or ("prose",))]
        words, told = [name for name in features if kinds[name] != "number"], {*features, "row"}
        if unused := [f"{name} ({kind})" for name, kind in kinds.items() if name not in told]:
            notes.append(f"Carried through, and not clustered: {listed(unused, 30)}. Choose otherwise with `features`.")
        if not features:
            raise ValueError(f"The table has no column to cluster. {' '.join(notes)}".strip())
    carried = list(pd.Index(columns).difference(features, sort=False))
    ids = (name for name in carried if _ID.search(name) or (name == columns[0] and head[name].dtype.kind in "OU"))
    names = None if indexed else next((name for name in ids if head[name].is_unique), None)
    return Roles(features, words, [name for name in carried if name != names], names, indexed, notes)


def _kind(values: pd.Series, chosen: bool) -> str:
    name = str(values.name)
    if not chosen and _LABEL.search(name):
        return "a label"
    if not chosen and _ID.search(name) and not (values.dtype.kind == "f" and (values % 1 > 0).any()):
        return "an id"
    if values.dtype.kind in "biufc":
        return "number"
    text = values.dropna().astype(str)
    if values.dtype.kind in "Mm" or (len(text) and text.str.fullmatch(_DATE).all()):
        return "dates"
    if not isinstance(values.dtype, pd.CategoricalDtype) and not text.str.fullmatch(_NUMBER_LIKE).mean() <= 0.5:
        return "number"
    if is_prose(text):
        return "prose"
    return "category" if text.nunique() <= min(MOST_CATEGORIES, max(2, len(text) // 2)) else "an id"


def rows_of(frame: pd.DataFrame, roles: Roles) -> Any:
    """A matrix, or if there are words, a frame of float and string columns."""
    frame = frame if list(frame.columns) == roles.features else frame[roles.features]
    if not roles.words and all(isinstance(kind, np.dtype) and kind.kind in "iufc" for kind in frame.dtypes):
        return frame.to_numpy()
    columns = {name: _text(values) if name in roles.words else _numbers(values) for name, values in frame.items()}
    table = pd.DataFrame(columns, copy=False)
    table.index = pd.RangeIndex(len(table))
    return table if roles.words else table.to_numpy()


def _text(values: pd.Series) -> pd.Series:
    codes, distinct = pd.factorize(values.astype("string"))
    text = pd.Series(distinct)
    text = text.mask(text.str.strip() == "")
    return pd.Series(text.array.take(codes, allow_fill=True), values.index, name=values.name)


def _numbers(values: pd.Series) -> pd.Series:
    if values.dtype.kind not in "biuf":
        text = _text(values).astype(object)
        values = pd.to_numeric(text.where(text.notna(), np.nan), errors="coerce")
        if len(odd := text[values.isna() & text.notna()]):
            raise ValueError(
                f"Column {values.name!r} is numeric, but {len(odd):,} of its values are text that is not a plain "
                f"number, such as {odd.iloc[0]!r}. Correct or empty those, or leave the column out with `exclude`."
            )
    return pd.Series(values.to_numpy(np.float64, na_value=np.nan), values.index, copy=False)


def _tags(frame: pd.DataFrame, roles: Roles) -> Any:
    names = frame.index if roles.indexed else roles.names and pd.Index(frame[roles.names])
    return make_tags(names, {name: frame[name] for name in roles.carried})


def _has_tags(roles: Roles) -> bool:
    return roles.indexed or roles.names is not None or bool(roles.carried)


def _nature(roles: Roles, titles: bool) -> Nature:
    features = tuple(roles.features) if titles or roles.words else None
    return Nature("table", features, tuple(roles.words), notes=tuple(roles.notes))


def _has_titles(frame: Any) -> bool:
    return list(frame.columns) != list(range(len(frame.columns)))


def from_frame(frame: pd.DataFrame, reading: Reading, roles: Roles | None = None) -> Source:
    reading.only("a table", "features", "exclude", "batch_key", "transpose")
    if reading.transpose:
        return from_frame(_transposed(frame), replace(reading, transpose=False))
    titles, frame = _has_titles(frame), titled(frame)
    check_matrix(frame.shape, np.dtype(float))
    indexed = frame.index.name is not None or not frame.index.equals(pd.RangeIndex(len(frame)))
    roles = roles or roles_of(frame.iloc[:HEAD_ROWS], reading, indexed, titles)
    rows = rows_of(frame, roles)
    if roles.words:
        size = int(np.clip(len(rows) // _TEXT_BLOCKS, *_TEXT_BLOCK_ROWS))
        blocks = [Block(rows[span], span.start, span.stop - span.start) for span in spans(len(rows), size)]
        source = Source(blocks, rows.shape[1], np.dtype(float), lazy=False, local=True)
    else:
        source = from_memory(rows)
    if _has_tags(roles):
        source = source.tagged(lambda start, stop: Task(None, _tags, frame.iloc[start:stop], roles))
    return replace(source, nature=_nature(roles, titles), index=frame.index)


def _transposed(frame: pd.DataFrame) -> pd.DataFrame:
    """A first column of text holds the names of what will be the columns."""
    if frame.shape[1] > 1 and frame.dtypes.iloc[0].kind not in "biuf":
        frame = frame.set_index(frame.columns[0])
    for at in np.flatnonzero([kind.kind not in "biuf" for kind in frame.dtypes]):
        frame = frame.assign(**{str(frame.columns[at]): _numbers(frame.iloc[:, at])})
    return frame.T


def from_dask_frame(frame: Any, reading: Reading, roles: Roles | None = None) -> Source:
    reading.only("a Dask frame", "features", "exclude", "batch_key")
    given, titles = frame, _has_titles(frame)
    frame = frame.rename(columns=dict(zip(frame.columns, titled(frame._meta).columns, strict=True)))
    if roles is None:
        indexed = frame._meta.index.name is not None or frame._meta.index.dtype.kind not in "iu"
        plain = all(kind.kind in "biuf" and not _ID.search(name) for name, kind in frame.dtypes.items())
        roles = roles_of(frame._meta if plain else _head(frame), reading, indexed, titles)
    parts = frame.to_delayed()
    blocks = [
        Block(
            Task(None, rows_of, TaskRef(part.key), roles),
            None,
            None,
            tags=Task(None, _tags, TaskRef(part.key), roles) if _has_tags(roles) else None,
        )
        for part in parts
    ]
    graph, nature = dict(parts[0].dask), _nature(roles, titles)
    return Source(blocks, len(roles.features), np.dtype(float), True, False, graph, nature=nature, frame=given)


def _head(frame: Any) -> pd.DataFrame:
    heads = (part.compute() for part in frame.map_partitions(pd.DataFrame.head, HEAD_ROWS).partitions)
    return next((head for head in heads if len(head)), frame._meta)
