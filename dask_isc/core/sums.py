"""All that a model sums over its rows. The sums are integers, so taking rows out again is exact."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import add

import numpy as np
from scipy import sparse

from dask_isc.core.compiled import frozen, kernel
from dask_isc.core.links import Links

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
