"""Bringing an input's columns into a wanted order, by name."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from uuid import uuid4

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef
from scipy import sparse

from dask_isc.features.preparation import listed
from dask_isc.features.space import as_floats
from dask_isc.sources.base import Source


def folded(name: str) -> str:
    return " ".join(name.split()).casefold()


def respelled(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """`names`, each as it is spelled in `wanted` if it differs from just one of those, and only in case or spaces."""
    exact, given, loose = set(wanted), set(names), Counter(map(folded, set(wanted)))
    spelling = {folded(name): name for name in wanted if loose[folded(name)] == 1 and name not in given}
    return [name if name in exact else spelling.get(folded(name), name) for name in names]


def require(names: Sequence[str], wanted: Sequence[str], option: str) -> list[str]:
    """The `names` that the user means by `wanted`."""
    found = respelled(wanted, names)
    if absent := [name for name in found if name not in names]:
        raise ValueError(f"{option} names {listed(absent)}, which the input lacks. It has {listed(names, 30)}.")
    return found


def matched(source: Source, wanted: Sequence[str], lenient: bool = False, absent_value: float = 0.0) -> Source:
    """With the columns `wanted`. If `lenient`, absent ones get `absent_value` and repeated ones are summed."""
    names, wanted = source.nature.features, tuple(wanted)
    if names is None or names == wanted:
        return source
    if sorted(names) == sorted(wanted) and len(set(wanted)) < len(wanted) and not lenient:
        raise ValueError(_mismatch([], [name for name, times in Counter(names).items() if times > 1], wanted, source))
    spelled = respelled(names, wanted)
    times, places = Counter(spelled), {name: at for at, name in reversed(list(enumerate(wanted)))}
    absent, repeated = [name for name in places if not times[name]], [name for name in places if times[name] > 1]
    if len(absent) == len(places) or ((absent or repeated) and (not lenient or source.nature.words)):
        raise ValueError(_mismatch(absent, repeated, wanted, source))
    target = np.array([places.get(name, -1) for name in spelled], np.int32)
    notes = [f"Left out {extra:,} of the input's features."] if (extra := np.count_nonzero(target < 0)) else []
    notes += [f"{len(absent):,} features were absent, and {len(repeated):,} repeated."] if absent or repeated else []
    key = f"isc-columns-{uuid4().hex}"
    nature = replace(source.nature, features=wanted, notes=(*source.nature.notes, *notes))
    source = source.mapping(lambda rows, _: Task(None, _moved, TaskRef(key), rows))
    graph = {**source.graph, key: DataNode(key, (target, wanted, absent_value))}
    return replace(source, n_features=len(wanted), nature=nature, graph=graph)


def _mismatch(absent: list[str], repeated: list[str], wanted: Sequence[str], source: Source) -> str:
    problems = [
        f"{len(names):,} of the model's {len(wanted):,} features are {what} ({listed(names)})"
        for names, what in ((absent, "missing from the input"), (repeated, "duplicated in the input"))
        if names
    ]
    if source.nature.series:
        remedy = "To fit other dates than its own, a model needs a fixed calendar, such as calendar='month'."
    elif len(absent) == len(set(wanted)):
        remedy = f"The input has {listed(source.nature.features or ())}."
    else:
        remedy = "With allow_mismatch (--allow-mismatch), missing genes count as zero and duplicated ones are summed."
    return f"{' and '.join(problems)}. {remedy}"


def _moved(plan: tuple[np.ndarray, tuple[str, ...], float], rows: Any) -> Any:
    target, wanted, absent_value = plan
    used = np.flatnonzero(target >= 0)
    if hasattr(rows, "iloc"):
        return rows.iloc[:, used[np.argsort(target[used])]].set_axis(wanted, axis=1)
    if sparse.issparse(rows):
        kind = np.result_type(rows.dtype, np.float32)
        return rows @ sparse.csr_array((np.ones(len(used), kind), (used, target[used])), (len(target), len(wanted)))
    rows, origin = as_floats(rows), np.full(len(wanted), -1)
    origin[target[used]] = used
    moved = rows.take(origin, axis=-1)
    moved[..., origin < 0] = absent_value
    for column in used[origin[target[used]] != used]:
        moved[..., target[column]] += rows[..., column]
    return moved
