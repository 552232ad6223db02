"""All that a model sums over its rows. The sums are integers, so taking rows out again is exact.

The chief one is W, the graph over the representatives: the sum of z zᵀ, z being a row's links scaled to add up to 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import add

import numpy as np
from scipy import sparse

from dask_isc.core.compiled import frozen, kernel
from dask_isc.core.links import Links
from dask_isc.core.status import Status

# What one row of typical weight adds to W. An int64 then holds 5e11 rows.
ROW = 2**24
# The rows of a tally: how many rows have each representative nearest, and its share of their links.
HOMES, DRAWN = 0, 1
DRAWN_PER_ROW = 4096


@dataclass(frozen=True)
class Sums:
    """`upper` is the upper triangle of W, and `tally` (2, m) holds `HOMES` and `DRAWN`, which ignore weights."""

    upper: sparse.csr_array
    tally: np.ndarray

    @staticmethod
    def zero(size: int) -> "Sums":
        return Sums(no_edges(size), np.zeros((2, size), np.int64))

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.upper + other.upper if other.upper.nnz else self.upper, self.tally + other.tally)

    def __sub__(self, other: "Sums") -> "Sums":
        return Sums(self.upper - other.upper, self.tally - other.tally)

    def moved(self, successor: np.ndarray, size: int) -> "Sums":
        """What the same rows would sum to, had each of their links gone to its representative's successor."""
        return Sums(move_upper(self.upper, successor, size), move_counts(self.tally, successor, size))


@lru_cache(maxsize=4)
def no_edges(size: int) -> sparse.csr_array:
    return sparse.csr_array((size, size), dtype=np.int64)


def total(parts: Sequence[Sums]) -> Sums:
    return reduce(add, parts)


def sum_links(links: Links, size: int, n_links: int, unit: float) -> sparse.csr_array:
    """These rows' part of W, from their first `n_links` links, as an upper triangle in int64.

    `unit` is the sample weight that counts as one row.
    It is a function of the stored bytes alone, so parts add up alike in any order and subtract exactly.
    """
    scale = (links.status == Status.MEMBER) * np.sqrt(links.weights() * np.float64(ROW / unit)).astype(np.float32)
    data, indices, indptr = _sum_pairs(frozen(links.targets), frozen(links.strengths), scale, size, n_links)
    return sparse.csr_array((data, indices, indptr), shape=(size, size))


@kernel
def _sum_pairs(
    targets: np.ndarray, strengths: np.ndarray, scale: np.ndarray, size: int, n_links: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """ZᵀZ by Gustavson's method: one row of the result at a time, so that the sums stay in the first-level cache."""
    n_rows = len(targets)
    z = np.empty((n_rows, n_links), np.uint32)
    starts = np.zeros(size + 2, np.int64)
    for row in range(n_rows):
        # Fewer links fade to zero at the first one left out, unless that one ties with them all.
        edge = np.int64(strengths[row, n_links]) if n_links < strengths.shape[1] else 0
        edge, total = min(edge, 254), 0
        for rank in range(n_links):
            total += max(strengths[row, rank] - edge, 0)
            starts[targets[row, rank] + 2] += 1
        step = scale[row] / np.float32(max(total, 1))
        for rank in range(n_links):
            z[row, rank] = np.int32(np.float32(max(strengths[row, rank] - edge, 0)) * step + np.float32(0.5))
    for node in range(2, size + 2):
        starts[node] += starts[node - 1]
    linked_row, linked_z = np.empty(n_rows * n_links, np.uint32), np.empty(n_rows * n_links, np.uint32)
    for row in range(n_rows):
        for rank in range(n_links):
            slot = np.uint32(targets[row, rank] + 1)
            at = np.uint64(starts[slot])
            linked_row[at], linked_z[at] = row, z[row, rank]
            starts[slot] += 1

    room = min(size * (size + 1), n_rows * n_links * (n_links + 1)) // 2
    data, indices, indptr = np.empty(room, np.int64), np.empty(room, np.int32), np.zeros(size + 1, np.int32)
    sums = np.zeros(size, np.uint64)
    filled = 0
    for node in range(size):
        for entry in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
            source, own = linked_row[entry], np.uint64(linked_z[entry])
            for rank in range(n_links):
                sums[targets[source, rank]] += own * np.uint64(z[source, rank])
        # Sums below the diagonal are never read, so they need no clearing.
        if starts[node] < starts[node + 1]:
            for other in range(np.uint64(node), np.uint64(size)):
                if sums[other]:
                    data[filled], indices[filled] = sums[other], other
                    sums[other] = 0
                    filled += 1
        indptr[node + 1] = filled
    return data[:filled].copy(), indices[:filled].copy(), indptr


def move_upper(upper: sparse.csr_array, successor: np.ndarray, size: int) -> sparse.csr_array:
    entries = upper.tocoo()
    a, b = successor[entries.row].astype(np.int32), successor[entries.col].astype(np.int32)
    # An edge that lands on the diagonal brings its mirror image with it.
    data = entries.data * np.where((a == b) & (entries.row != entries.col), 2, 1)
    return sparse.csr_array((data, (np.minimum(a, b), np.maximum(a, b))), shape=(size, size))


def move_counts(counts: np.ndarray, successor: np.ndarray, size: int) -> np.ndarray:
    moved = np.zeros((size, *counts.shape[:-1]), counts.dtype)
    np.add.at(moved, successor, counts.T)
    return np.ascontiguousarray(moved.T)


def tally(links: Links, size: int) -> np.ndarray:
    counts = np.zeros((2, size), np.int64)
    _tally(frozen(links.targets), frozen(links.strengths), links.counted(), counts[HOMES], counts[DRAWN])
    return counts


@kernel
def _tally(
    targets: np.ndarray, strengths: np.ndarray, counted: np.ndarray, homes: np.ndarray, drawn: np.ndarray
) -> None:
    for row in range(len(targets)):
        if counted[row]:
            homes[targets[row, 0]] += 1
            whole = 0
            for rank in range(targets.shape[1]):
                whole += strengths[row, rank]
            step = np.int64(np.float32(DRAWN_PER_ROW * 256) / np.float32(whole))
            for rank in range(targets.shape[1]):
                drawn[targets[row, rank]] += (strengths[row, rank] * step) >> 8
