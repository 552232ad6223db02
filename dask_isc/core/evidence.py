"""Clear evidence for a split or a merge: a valley that has opened or filled since the clusters were last settled.

Both halves matter. A user may ask for more or fewer clusters than the data has valleys, and that is no reason to
change them; and more rows alone, with the valleys as they were, are none either. Graphs here are W itself, in rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dask_isc.core.graph import between
from dask_isc.core.spectrum import lowest_eigenpairs

# The flow across a border, as a share of the girth of the thinner side. The gap between the two
# thresholds keeps clusters from splitting and merging by turns.
_OPEN = 0.03
_FILLED = 0.1
_CLEAR_FACTOR = 4


class Evidence(NamedTuple):
    """A new `group` for every representative, and why."""

    group: np.ndarray
    reason: str


class Sweep(NamedTuple):
    """`nodes` in the order of an eigenvector, and at each place between two: the flow across and the rows each side."""

    nodes: np.ndarray
    flow: np.ndarray
    left: np.ndarray
    right: np.ndarray


def sweeps(graph: sparse.csr_array, nodes: np.ndarray, rng: np.random.Generator) -> Iterator[Sweep]:
    """Along the slowest few eigenvectors of the graph among `nodes`."""
    inner = graph[nodes][:, nodes]
    linked = np.flatnonzero(inner.sum(axis=1) > 0)
    if len(linked) < 2:
        return
    nodes, inner = nodes[linked], inner[linked][:, linked]
    rows, edges = inner.sum(axis=1), inner.tocoo()
    for vector in lowest_eigenpairs(inner, min(len(nodes), 4), rng).vectors.T:
        # The constant one orders nothing.
        if abs(vector @ np.sqrt(rows / rows.sum())) < 1 - 1e-4:
            order = np.argsort(vector / np.sqrt(rows), kind="stable")
            rank = np.argsort(order)
            forward = np.sign(rank[edges.col] - rank[edges.row])
            flow = np.cumsum(np.bincount(rank[edges.row], edges.data * forward, len(nodes)))[:-1]
            left = np.cumsum(rows[order])[:-1]
            yield Sweep(nodes[order], np.maximum(flow, 0), left, np.maximum(rows.sum() - left, 1e-12))


def weakest_border(
    graph: sparse.csr_array, nodes: np.ndarray, fewest_rows: float, rng: np.random.Generator
) -> tuple[np.ndarray, float] | None:
    """The lowest normalised cut of `nodes` that leaves `fewest_rows` on both sides: one side, and the flow across."""
    best, border = np.inf, None
    for order, flow, left, right in sweeps(graph, nodes, rng):
        cost = np.where(np.minimum(left, right) >= fewest_rows, flow / left + flow / right, np.inf)
        if cost.min() < best:
            at = int(cost.argmin())
            best, border = cost[at], (order[: at + 1], float(flow[at]))
    return border


def girth(graph: sparse.csr_array, nodes: np.ndarray, rng: np.random.Generator) -> float:
    """The flow across the thickest part of `nodes`, lengthwise; or all their rows, if they are too few to have one."""
    lengthwise = next(sweeps(graph, nodes, rng), None)
    return float(graph[nodes][:, nodes].sum() if lengthwise is None else np.quantile(lengthwise.flow, 0.75))


def find_split(
    graph: sparse.csr_array,
    settled: sparse.csr_array,
    group: np.ndarray,
    cluster: int,
    fewest_rows: float,
    rng: np.random.Generator,
) -> Evidence | None:
    members = np.flatnonzero(group == cluster)
    if (border := weakest_border(graph, members, fewest_rows, rng)) is None:
        return None
    side = np.where(group == cluster, 0, 2)
    side[border[0]] = 1
    now, then = between(graph, side, 3), between(settled, side, 3)
    rows_now, rows_then = now[:2].sum(axis=1), then[:2].sum(axis=1)
    if rows_then.min() < min(fewest_rows, rows_now.min() / _CLEAR_FACTOR):
        reason = "a distinct group within it has grown"
    elif _CLEAR_FACTOR * now[0, 1] * rows_then.min() < then[0, 1] * rows_now.min():
        reason = "the rows between its two parts have thinned out"
    else:
        return None
    if border[1] > _OPEN * min(girth(graph, np.flatnonzero(side == half), rng) for half in (0, 1)):
        return None
    return Evidence(np.where(side == 1, group.max() + 1, group), reason)


def find_merge(
    graph: sparse.csr_array,
    settled: sparse.csr_array,
    group: np.ndarray,
    free: np.ndarray,
    fewest_rows: float,
    rng: np.random.Generator,
) -> Evidence | None:
    """`group` runs from 0, and `free` says which of them may be merged."""
    now, then = between(graph, group, len(free)), between(settled, group, len(free))
    rows, rows_then = now.sum(axis=1), np.maximum(then.sum(axis=1), 1e-9)
    flow = now * np.outer(free, free) * (1 - np.eye(len(free)))

    dwindled = (rows < np.minimum(fewest_rows, rows_then / _CLEAR_FACTOR)) & (flow.max(axis=1) > _FILLED * rows)
    if dwindled.any():
        small = dwindled.argmax()
        return Evidence(np.where(group == small, flow[small].argmax(), group), "few rows were left, beside another")

    growth = rows / rows_then
    expected = then * np.maximum.outer(growth, growth)
    # A border that had no flow may have just missed a row's worth by chance, and that has grown with the rest.
    filled = np.triu(flow > _CLEAR_FACTOR * expected + np.maximum(1, np.minimum.outer(growth, growth)))
    for a, b in sorted(np.argwhere(filled).tolist(), key=lambda pair: -flow[pair[0], pair[1]]):
        thinner = min(girth(graph, np.flatnonzero(group == side), rng) for side in (a, b))
        # A border that was always somewhat open must fill further than a true gap, as debris alone can do that much.
        if flow[a, b] > _FILLED * thinner + np.sqrt(expected[a, b] * thinner):
            return Evidence(np.where(group == b, a, group), "rows have filled the gap between them")
    return None


def resettled(settled: sparse.csr_array, upper: sparse.csr_array, changed: np.ndarray) -> sparse.csr_array:
    """The upper triangle `settled`, with the edges of the `changed` representatives as they now are in `upper`."""
    same = sparse.diags_array(~changed, dtype=np.int64)
    kept, current = same @ settled @ same, same @ upper @ same
    growth = current.sum(dtype=np.float64) / max(kept.sum(dtype=np.float64), 1)
    return ((kept * growth).astype(np.int64) + upper - current).tocsr()
