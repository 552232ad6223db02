"""The first pass: each block's local densities and candidate representatives, and how two surveys merge."""

from dataclasses import dataclass, fields

import numpy as np

from dask_isc.core.nearest import nearest

_PIVOTS = 32
SUSPECT_SHARE = 0.005
_EXTREME = 100
MOST_SUSPECTS = 4096
_COMPANIONS = 4
_LARGEST_VALUE = 1e15


@dataclass(frozen=True)
class Candidates:
    """Rows that may become representatives, in the input's own units, in order of `priority`.

    A suspect is far from its block's pivots. It is `dense` if other suspects lie within `reach` (squared) of it:
    then it is part of a small group, and otherwise it may be a lone outlier. Other rows have infinite reach.
    """

    rows: np.ndarray
    priority: np.ndarray
    weight: np.ndarray
    reach: np.ndarray
    dense: np.ndarray

    def __len__(self) -> int:
        return len(self.priority)

    def take(self, at: np.ndarray | slice) -> "Candidates":
        return Candidates(*(getattr(self, field.name)[at] for field in fields(self)))

    @staticmethod
    def joined(parts: list["Candidates"]) -> "Candidates":
        names = [field.name for field in fields(Candidates)]
        return Candidates(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    @staticmethod
    def first(parts: list["Candidates"], count: int, bar: float = np.inf) -> "Candidates":
        """The `count` candidates of lowest priority under `bar`. No order of merging changes the result."""
        every = np.concatenate([part.priority for part in parts])
        bar = min(bar, np.partition(every, count)[count]) if len(every) > count else bar
        joined = Candidates.joined([part.take(slice(np.searchsorted(part.priority, bar))) for part in parts])
        return joined.take(np.argsort(joined.priority, kind="stable"))


@dataclass(frozen=True)
class Survey:
    """What the reducer needs to know of some rows. Its size does not depend on how many they are.

    `sample` holds every usable row whose priority is under `bar`, which makes it uniform.
    """

    n_rows: int
    n_usable: int
    total_weight: float
    bar: float
    sample: Candidates
    suspects: Candidates


def merge_surveys(parts: list[Survey], sample_size: int) -> Survey:
    bar = min(part.bar for part in parts)
    return Survey(
        sum(part.n_rows for part in parts),
        sum(part.n_usable for part in parts),
        sum(part.total_weight for part in parts),
        bar,
        Candidates.first([part.sample for part in parts], sample_size, bar),
        Candidates.first([part.suspects for part in parts], MOST_SUSPECTS),
    )


def lowest(values: np.ndarray, count: int) -> np.ndarray:
    """The positions of the `count` lowest finite values, lowest first."""
    # A cheap guess at the bar spares a partition of the whole block.
    stride = max(1, count // 64)
    glimpse = values[::stride]
    rank = 2 * count // stride + 8
    bar = np.partition(glimpse, rank)[rank] if rank < len(glimpse) else np.inf
    at = np.flatnonzero(values < bar)
    if len(at) < count:
        at = np.flatnonzero(values < np.inf)
    return at[np.argsort(values[at])[:count]]


def measurable(points: np.ndarray) -> np.ndarray:
    """Whether each point is close enough for squared distances to it to fit in float32."""
    if max(points.max(initial=0), -points.min(initial=0)) < _LARGEST_VALUE:
        return np.ones(len(points), bool)
    return np.abs(points).max(axis=1) < _LARGEST_VALUE


def local_scales(points: np.ndarray, probes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's squared distance to its nearest pivot, and the median such distance among that pivot's rows.

    `probes` are positions of random rows: the first few become the pivots, and the rest measure the medians.
    """
    probes = probes[measurable(points[probes])]
    pivots = points[probes[:_PIVOTS]] if len(probes) else np.zeros((1, points.shape[1]), np.float32)
    found = nearest(points, pivots)
    cell, distance = found.index[:, 0], found.distance[:, 0]
    # A pivot and its copies lie at zero, which says nothing of the spread around them.
    probes = probes[_PIVOTS:][distance[probes[_PIVOTS:]] > 0]
    if len(probes) == 0:
        return distance, np.ones(len(points), np.float32)
    probes = probes[np.lexsort((distance[probes], cell[probes]))]
    counts = np.bincount(cell[probes], minlength=len(pivots))
    middles = distance[probes[np.minimum(np.cumsum(counts) - (counts + 1) // 2, len(probes) - 1)]]
    return distance, np.where(counts >= 3, middles, np.median(distance[probes]))[cell]


def find_suspects(distance: np.ndarray, typical: np.ndarray, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the rows that are farthest out for their cell, and the reach of each."""
    with np.errstate(over="ignore"):
        closeness = np.where(usable & (distance > 0), -distance / typical, np.inf)
    # Outliers often come in a run, which may fill more of one block than the usual share.
    extreme = min(int(np.count_nonzero(closeness < -_EXTREME)), MOST_SUSPECTS)
    suspects = lowest(closeness, max(extreme, int(np.ceil(SUSPECT_SHARE * np.count_nonzero(usable)))))
    return suspects, np.minimum(distance[suspects] / 3, 4 * typical[suspects]).astype(np.float64)


def are_dense(suspects: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Whether each suspect has enough other suspects within its reach to be part of a group."""
    dense = np.zeros(len(suspects), bool)
    near = measurable(suspects)
    if np.count_nonzero(near) > _COMPANIONS:
        dense[near] = nearest(suspects[near], suspects[near], _COMPANIONS + 1).distance[:, -1] <= reach[near]
    return dense
