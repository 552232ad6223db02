"""The hot loop: each row's nearest points, by Numba kernels over tiles of rows."""

from typing import NamedTuple

import numpy as np

from dask_isc.core.compiled import Mapper, frozen, kernel, spans
from dask_isc.core.simd import LANES, TILES, aligned, fill_tile, keep_nearest, prefetch, squared_distance

MOST_NEIGHBOURS = 13
_BATCH = TILES * LANES
# Past this many columns, the processor sees by itself what is read next.
_PREFETCHED = 64
# Rows per call: few enough that a second pass over them hits the cache.
SPAN = 32_768
# Rows that are worth waking a thread for, if each is compared with a short list.
THREAD_SPAN, _SHORT_LIST = 8_192, 64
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

    def first(self, count: int) -> "Neighbours":
        return Neighbours(self.index[:, :count], self.distance[:, :count])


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

    list(mapper(fill, spans(len(rows), THREAD_SPAN // min(16, 1 + len(points) // _SHORT_LIST))))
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
    tiles, chosen = _new_tiles(TILES, width), np.empty(LANES, np.int64)
    lengths = tiles[:, -1]
    keys = np.empty((MOST_NEIGHBOURS, _BATCH), np.int32)
    key_floats = keys.view(np.float32)
    positions = np.empty((MOST_NEIGHBOURS, _BATCH), np.int32)
    for group in range(len(origins)):
        stop = row_bounds[group + 1]
        if row_bounds[group] == stop:
            continue
        candidates = members[member_bounds[group] : member_bounds[group + 1]]
        panel = _new_tiles((len(candidates) + LANES - 1) // LANES, width)
        for tile in range(len(panel)):
            for lane in range(LANES):
                chosen[lane] = candidates[min(tile * LANES + lane, len(candidates) - 1)]
            fill_tile(points, chosen, origins, group, panel, tile)
        for spare in range(len(candidates), len(panel) * LANES):
            panel[-1, -1, spare % LANES] = np.inf
        index_mask = LANES - 1
        while index_mask < len(candidates) - 1:
            index_mask += index_mask + 1

        for first in range(row_bounds[group], stop, _BATCH):
            filled = min(_BATCH, stop - first)
            for tile in range(TILES):
                for lane in range(LANES):
                    chosen[lane] = order[np.uint64(min(first + tile * LANES + lane, stop - 1))]
                fill_tile(rows, chosen, origins, group, tiles, tile)
            for ahead in range(first + _BATCH, min(first + 2 * _BATCH, row_bounds[-1])):
                for column in range(0, min(width, _PREFETCHED), LANES):
                    prefetch(rows, order[np.uint64(ahead)], column)
            if count == 1:
                keep_nearest(tiles, panel, width, index_mask, keys, 1)
            elif count <= 9:
                keep_nearest(tiles, panel, width, index_mask, keys, 9)
            else:
                keep_nearest(tiles, panel, width, index_mask, keys, MOST_NEIGHBOURS)

            for lane in range(filled):
                length = lengths[lane // LANES, lane % LANES]
                if key_floats[count - 1, lane] < _RESOLUTION * length and length < _TOO_LONG:
                    _search_exactly(rows, order[first + lane], points, candidates, index_mask, keys[:count, lane])
            for rank in range(count):
                for lane in range(_BATCH):
                    positions[rank, lane] = min(keys[rank, lane] & index_mask, np.int32(len(candidates) - 1))
                    keys[rank, lane] = max(keys[rank, lane], 0) & ~index_mask
            for lane in range(filled):
                row, length = np.uint64(order[np.uint64(first + lane)]), lengths[lane // LANES, lane % LANES]
                if length < _TOO_LONG:
                    for rank in range(count):
                        index[row, rank] = candidates[np.uint32(positions[rank, lane])]
                        distance[row, rank] = key_floats[rank, lane]
                else:
                    for rank in range(count):
                        index[row, rank] = candidates[rank]
                        distance[row, rank] = length * np.inf


@kernel
def _new_tiles(count: int, width: int) -> np.ndarray:
    lines = (width + LANES - 1) // LANES * LANES + 1
    return aligned(count * lines * LANES).reshape((count, lines, LANES))


@kernel
def _search_exactly(
    rows: np.ndarray, row: int, points: np.ndarray, candidates: np.ndarray, index_mask: int, keys: np.ndarray
) -> None:
    for rank in range(len(keys)):
        keys[rank] = 2**31 - 1
    for at in range(len(candidates)):
        key = np.float32(squared_distance(rows, row, points, candidates[at])).view(np.int32) & ~index_mask | at
        if key < keys[-1]:
            for rank in range(len(keys)):
                keys[rank], key = min(keys[rank], key), max(keys[rank], key)
