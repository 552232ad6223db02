"""The hot loop: each row's nearest points, by Numba kernels over BLAS tiles."""

from typing import NamedTuple

import numpy as np

from dask_isc.core.compiled import Mapper, frozen, kernel, spans
from dask_isc.core.simd import LANES, keep_smallest, subtract_row

MOST_NEIGHBOURS = 13
# Every tile has this many rows, padded if need be. BLAS then rounds a row alike in any batch.
TILE = 32
# Rows per call: few enough that a second pass over them hits the cache.
SPAN = 32_768
# Rows that are worth waking a thread for.
THREAD_SPAN = 8_192
# Past this squared length, float32 products overflow.
_TOO_LONG = 1e36
# A product's rounding error is about 1e-7 of the row's squared length, and swamps distances far below that length.
_RESOLUTION = 1e-4


class Neighbours(NamedTuple):
    """For each row its nearest points, nearest first, and the squared distances to them.

    The distances are NaN for a row that holds NaN, and infinite for one too long to measure.
    """

    index: np.ndarray  # type: ignore[assignment]
    distance: np.ndarray


class Groups(NamedTuple):
    """Group g pairs `rows[row_bounds[g]:row_bounds[g + 1]]` with the like slice of `members`, around `origins[g]`."""

    rows: np.ndarray
    row_bounds: np.ndarray
    members: np.ndarray
    member_bounds: np.ndarray
    origins: np.ndarray


def nearest(rows: np.ndarray, points: np.ndarray, count: int = 1, mapper: Mapper = map) -> Neighbours:
    """The `count` nearest of all `points` to each of `rows`, both float32."""
    found = allocate(len(rows), count)
    some = points[:: 1 + len(points) // 32]
    origin = np.sort(some, axis=0)[None, len(some) // 2]

    def fill(span: slice) -> None:
        part = Neighbours(found.index[span], found.distance[span])
        scan(rows[span], points, one_group(np.arange(len(part.index)), len(points), origin), part)

    list(mapper(fill, spans(len(rows), THREAD_SPAN)))
    return found


def allocate(n_rows: int, count: int) -> Neighbours:
    if count > MOST_NEIGHBOURS:
        raise ValueError(f"At most {MOST_NEIGHBOURS} neighbours can be searched for, not {count}.")
    return Neighbours(np.empty((n_rows, count), np.int32), np.empty((n_rows, count), np.float32))


def one_group(rows: np.ndarray, n_points: int, origin: np.ndarray) -> Groups:
    return Groups(rows, np.array([0, len(rows)]), np.arange(n_points, dtype=np.int32), np.array([0, n_points]), origin)


def scan(rows: np.ndarray, points: np.ndarray, groups: Groups, out: Neighbours) -> None:
    """Search each group's rows among its members, of which there must be as many as `out` has columns."""
    _scan(frozen(rows), frozen(points), *map(frozen, groups), out.index, out.distance)


@kernel
def bucket(keys: np.ndarray, n_buckets: int) -> tuple[np.ndarray, np.ndarray]:
    """A stable counting sort: the positions of `keys` in key order, and where each key's run starts."""
    bounds = np.zeros(n_buckets + 2, np.int64)
    for position in range(len(keys)):
        bounds[keys[position] + 2] += 1
    for key in range(2, n_buckets + 2):
        bounds[key] += bounds[key - 1]
    order = np.empty(len(keys), np.int64)
    for position in range(len(keys)):
        order[bounds[keys[position] + 1]] = position
        bounds[keys[position] + 1] += 1
    return order, bounds[:-1]


@kernel
def _scan(
    rows: np.ndarray,
    points: np.ndarray,
    order: np.ndarray,
    row_bounds: np.ndarray,
    members: np.ndarray,
    member_bounds: np.ndarray,
    origins: np.ndarray,
    index: np.ndarray,
    distance: np.ndarray,
) -> None:
    width, count = rows.shape[1], index.shape[1]
    # Two more columns fold both squared lengths into the product, which then is the squared distance.
    tile = np.zeros((TILE, width + 2), np.float32)
    spare = np.empty((1, width), np.float32)
    keys = np.empty((MOST_NEIGHBOURS, TILE), np.int32)
    key_floats = keys.view(np.float32)
    positions = np.empty((MOST_NEIGHBOURS, TILE), np.int32)
    for group in range(len(origins)):
        if row_bounds[group] == row_bounds[group + 1]:
            continue
        candidates = members[member_bounds[group] : member_bounds[group + 1]]
        panel = np.empty((len(candidates), width + 2), np.float32)
        for at in range(len(candidates)):
            panel[at, width + 1] = subtract_row(points, candidates[at], origins, group, panel, at)
            panel[at, width] = 1
            for column in range(width):
                panel[at, column] *= np.float32(-2)
        products = np.empty((len(candidates), TILE), np.float32)
        index_mask = 1
        while index_mask < len(candidates) - 1:
            index_mask += index_mask + 1

        for first in range(row_bounds[group], row_bounds[group + 1], TILE):
            filled = min(TILE, row_bounds[group + 1] - first)
            for lane in range(filled):
                tile[lane, width] = subtract_row(rows, order[first + lane], origins, group, tile, lane)
                tile[lane, width + 1] = 1
            np.dot(panel, tile.T, products)
            _select(products, filled, index_mask, keys, count)

            blurred = False
            for lane in range(filled):
                if key_floats[count - 1, lane] < _RESOLUTION * tile[lane, width] < _TOO_LONG:
                    blurred = True
                    for at in range(len(candidates)):
                        products[at, lane] = subtract_row(rows, order[first + lane], points, candidates[at], spare, 0)
            if blurred:
                _select(products, filled, index_mask, keys, count)

            for rank in range(count):
                for lane in range(TILE):
                    positions[rank, lane] = keys[rank, lane] & index_mask
                    keys[rank, lane] = max(keys[rank, lane], 0) & ~index_mask
            for lane in range(filled):
                row, length = order[first + lane], tile[lane, width]
                if length < _TOO_LONG:
                    for rank in range(count):
                        index[row, rank] = candidates[np.uint32(positions[rank, lane])]
                        distance[row, rank] = key_floats[rank, lane]
                else:
                    for rank in range(count):
                        index[row, rank] = candidates[rank]
                        distance[row, rank] = length * np.inf


@kernel
def _select(products: np.ndarray, filled: int, index_mask: int, keys: np.ndarray, count: int) -> None:
    for lane in range(0, filled, LANES):
        if count == 1:
            keep_smallest(products, lane, index_mask, keys, 1)
        elif count <= 9:
            keep_smallest(products, lane, index_mask, keys, 9)
        else:
            keep_smallest(products, lane, index_mask, keys, MOST_NEIGHBOURS)
