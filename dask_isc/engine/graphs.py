"""The task graphs. A job is one function, called with one shared value and each item's arguments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.task_spec import DataNode, GraphNode, List, Task, TaskRef

from dask_isc.engine.threads import one_blas_thread

_FIRST_FAN_IN = 8
# Partial results wait for their fellows at every level, so a narrow tree keeps memory flat.
_FAN_IN = 3


@dataclass(frozen=True)
class Job:
    """`function(shared, *item)` for every item. An argument may be a task, and may refer to `graph`."""

    name: str
    function: Callable[..., Any]
    shared: Any
    items: Sequence[tuple[Any, ...]]
    graph: Mapping[Any, Any] = field(default_factory=dict)

    def is_one_plain_call(self) -> bool:
        return len(self.items) == 1 and not any(isinstance(value, GraphNode | TaskRef) for value in self.items[0])

    def tasks(self, trailing: tuple[int, ...] = ()) -> tuple[dict[Any, Any], list[Any]]:
        """The graph, and the key of each item's result."""
        token = uuid4().hex
        # One node that all tasks depend on. Unlike scattered data, it can be sent again when a worker dies.
        shared = f"isc-shared-{token}"
        graph = {**self.graph, shared: DataNode(shared, self.shared)}
        keys = [(f"isc-{self.name}-{token}", at, *trailing) for at in range(len(self.items))]
        for key, item in zip(keys, self.items, strict=True):
            graph[key] = Task(key, call, self.function, TaskRef(shared), *item)
        return graph, keys

    def lazy(self, chunks: tuple[tuple[float, ...], ...], dtype: Any) -> da.Array:
        """The results as the row chunks of a Dask array."""
        graph, keys = self.tasks((0,) * (len(chunks) - 1))
        return da.Array(graph, keys[0][0], chunks, meta=np.empty((0,) * len(chunks), dtype))


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    with one_blas_thread():
        return function(*arguments)


def reduce_tree(
    graph: dict[Any, Any], keys: list[Any], name: str, combine: Callable[[list[Any]], Any], most_each: float
) -> list[Any]:
    """Add tasks that combine pairs a few at a time, until one more level would have a root stand for over `most_each`.

    Each root gives the first members combined, and a list of the second ones.
    """
    name, level, each = f"isc-{name}-{uuid4().hex}", 0, 1
    while level == 0 or (len(keys) > 1 and each * _FAN_IN <= most_each):
        fan_in = _FAN_IN if level else int(min(_FIRST_FAN_IN, max(1, most_each)))
        groups = [keys[at : at + fan_in] for at in range(0, len(keys), fan_in)]
        keys = [(name, level, at) for at in range(len(groups))]
        for key, group in zip(keys, groups, strict=True):
            graph[key] = Task(key, joined, combine, List(*map(TaskRef, group)), level > 0)
        level, each = level + 1, each * fan_in
    return keys


def joined(combine: Callable[[list[Any]], Any], pairs: list[Any], listed: bool = True) -> tuple[Any, list[Any]]:
    totals, notes = zip(*pairs, strict=True)
    return combine(list(totals)) if len(totals) > 1 else totals[0], list(chain(*notes) if listed else notes)
