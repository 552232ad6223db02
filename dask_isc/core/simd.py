"""Vector code that Numba's own vectoriser does not find. LLVM lowers it to whatever the processor has.

A tile holds `LANES` rows turned on their side: its line j has their j-th values, and a last line their squared lengths.
Every sum runs over the columns in order, so a distance depends on neither the batch nor the width of the registers.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from dask_isc.core.compiled import kernel

LANES = 16
# `keep_nearest` takes this many tiles of rows at once.
TILES = 2
# `gather_products` takes this many columns at once.
STRIP = 3 * LANES
_INTS = ir.VectorType(ir.IntType(32), LANES)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_ALIGN = _INTS.element(4)


def _intrinsic(definition: Any) -> Any:
    """Callers leave out the definition's first argument, which Numba supplies."""
    return intrinsic(prefer_literal=True)(definition)


class _Code:
    """The few vector instructions that are needed, on the arguments of one intrinsic."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        self.builder = builder
        self.args = [
            context.make_array(kind)(context, builder, arg) if isinstance(kind, types.Array) else arg
            for kind, arg in zip(signature.args, args, strict=True)
        ]

    def size(self, array: Any, axis: int) -> Any:
        return self.builder.extract_value(array.shape, axis)

    def address(self, array: Any, *index: Any) -> Any:
        offset = cgutils.intp_t(0)
        for axis, at in enumerate(index):
            at = cgutils.intp_t(at) if isinstance(at, int) else at
            offset = self.builder.add(self.builder.mul(offset, self.size(array, axis)), at)
        return self.builder.gep(array.data, [offset])

    def plus(self, value: Any, number: int) -> Any:
        return self.builder.add(value, value.type(number))

    def load(self, address: Any) -> Any:
        return self.builder.load(self.builder.bitcast(address, _FLOATS.as_pointer()), align=4)

    def store(self, vector: Any, address: Any) -> None:
        self.builder.store(vector, self.builder.bitcast(address, vector.type.as_pointer()), align=4)

    def load_some(self, address: Any, inside: Any) -> Any:
        pointer = self.builder.bitcast(address, _FLOATS.as_pointer())
        return self.call(f"llvm.masked.load.v{LANES}f32.p0", _FLOATS, pointer, _ALIGN, inside, _FLOATS(None))

    def multiply_add(self, left: Any, right: Any, total: Any) -> Any:
        return self.call(f"llvm.fmuladd.v{LANES}f32", _FLOATS, left, right, total)

    def call(self, name: str, returns: Any, *values: Any) -> Any:
        kind = ir.FunctionType(returns, [value.type for value in values])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), values)

    def splat(self, scalar: Any) -> Any:
        kind = _FLOATS if scalar.type == _FLOATS.element else _INTS
        scalar = scalar if kind is _FLOATS else self.builder.trunc(scalar, _INTS.element)
        first = self.builder.insert_element(kind(None), scalar, _INTS.element(0))
        return self.builder.shuffle_vector(first, kind(None), _INTS(None))

    def shuffle(self, left: Any, right: Any, lanes: list[int]) -> Any:
        return self.builder.shuffle_vector(left, right, _INTS(lanes))

    def total(self) -> Any:
        return cgutils.alloca_once_value(self.builder, _FLOATS(None))

    def add_product(self, total: Any, left: Any, right: Any) -> None:
        self.builder.store(self.multiply_add(left, right, self.builder.load(total)), total)

    @contextmanager
    def columns(self, width: Any) -> Iterator[tuple[Any, Any]]:
        """A loop over every `LANES`-th column, with the mask of the lanes that lie inside the row."""
        with cgutils.for_range_slice(self.builder, width.type(0), width, width.type(LANES)) as (column, _):
            left = self.splat(self.builder.sub(width, column))
            yield column, self.builder.icmp_signed("<", _INTS(list(range(LANES))), left)


@_intrinsic
def fill_tile(_typing: Any, rows: Any, chosen: Any, origins: Any, origin: Any, tiles: Any, tile: Any) -> Any:
    """Make `tiles[tile]` of `rows[chosen] - origins[origin]`. It needs lines up to a multiple of `LANES`, and one."""

    def generate(*call: Any) -> None:
        code = _Code(*call)
        builder, (rows, chosen, origins, origin, tiles, tile) = code.builder, code.args
        numbers = [builder.load(code.address(chosen, lane)) for lane in range(LANES)]
        squares, half = code.total(), LANES // 2
        with code.columns(code.size(rows, 1)) as (column, inside):
            centre = code.load_some(code.address(origins, origin, column), inside)
            lines = [builder.fsub(code.load_some(code.address(rows, at, column), inside), centre) for at in numbers]
            # Four perfect shuffles transpose 16 x 16.
            for _ in range(half.bit_length()):
                lines = [
                    code.shuffle(top, bottom, [start + lane // 2 + LANES * (lane % 2) for lane in range(LANES)])
                    for top, bottom in zip(lines[:half], lines[half:], strict=True)
                    for start in (0, half)
                ]
            for step, line in enumerate(lines):
                code.store(line, code.address(tiles, tile, code.plus(column, step), 0))
                code.add_product(squares, line, line)
        code.store(builder.load(squares), code.address(tiles, tile, code.plus(code.size(tiles, 1), -1), 0))

    return types.void(rows, chosen, origins, types.intp, tiles, types.intp), generate


@_intrinsic
def keep_nearest(_typing: Any, tiles: Any, panel: Any, width: Any, index_mask: Any, keys: Any, count: Any) -> Any:
    """For each row in `tiles`, write the keys of its `count` nearest in the tiles of `panel` to a column of `keys`.

    A key is the squared distance's bits with the point's number in place of the low ones (`index_mask`). Non-negative
    floats sort as their bits do, so a branch-free min/max network carries both at once. The products never leave the
    registers, which with AVX-512 is twice as fast as a BLAS call followed by the same network.
    """
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, *call: Any) -> None:
        code = _Code(context, *call)
        builder, (tiles, panel, width, index_mask, keys, _) = code.builder, code.args
        roomy = "+avx512f" in context.codegen().magic_tuple()[2]
        n_tiles, n_points = (TILES, 8) if roomy else (1, 4)
        last_line, distance_mask = code.plus(code.size(tiles, 1), -1), code.splat(builder.not_(index_mask))

        def search(own: list[Any]) -> None:
            best = [[cgutils.alloca_once_value(builder, _INTS([2**31 - 1] * LANES)) for _ in ranks] for _ in own]
            stop = builder.mul(code.size(panel, 0), width.type(LANES))
            with cgutils.for_range_slice(builder, stop.type(0), stop, stop.type(n_points)) as (first, _):
                block, lane = builder.udiv(first, stop.type(LANES)), builder.urem(first, stop.type(LANES))
                dots = [[code.total() for _ in own] for _ in range(n_points)]

                def values(line: Any) -> list[Any]:
                    addresses = (code.address(panel, block, line, code.plus(lane, step)) for step in range(n_points))
                    return [code.splat(builder.load(address)) for address in addresses]

                with cgutils.for_range(builder, width) as loop:
                    lines = [code.load(code.address(tiles, tile, loop.index, 0)) for tile in own]
                    for value, totals in zip(values(loop.index), dots, strict=True):
                        for line, total in zip(lines, totals, strict=True):
                            code.add_product(total, line, value)
                for at, tile in enumerate(own):
                    lengths = code.load(code.address(tiles, tile, last_line, 0))
                    for step, length in enumerate(values(last_line)):
                        both = builder.fadd(lengths, length)
                        squared = code.multiply_add(builder.load(dots[step][at]), _FLOATS([-2.0] * LANES), both)
                        bits = builder.and_(builder.bitcast(squared, _INTS), distance_mask)
                        _insert(builder, builder.or_(bits, code.splat(code.plus(first, step))), best[at])
            for tile, slots in zip(own, best, strict=True):
                for rank, slot in enumerate(slots):
                    code.store(builder.load(slot), code.address(keys, rank, builder.mul(tile, tile.type(LANES))))

        ranks = range(count.literal_value)
        with cgutils.for_range_slice(builder, width.type(0), code.size(tiles, 0), width.type(n_tiles)) as (tile, _):
            search([code.plus(tile, step) for step in range(n_tiles)])

    return types.void(tiles, panel, types.intp, types.intp, keys, count), generate


def _insert(builder: Any, key: Any, slots: list[Any]) -> None:
    for slot in slots:
        held = builder.load(slot)
        smaller = builder.icmp_signed("<", key, held)
        builder.store(builder.select(smaller, key, held), slot)
        key = builder.select(smaller, held, key)


@_intrinsic
def squared_distance(_typing: Any, rows: Any, row: Any, points: Any, point: Any) -> Any:
    """Between `rows[row]` and `points[point]`, from their differences, so that no digits cancel."""

    def generate(*call: Any) -> Any:
        code = _Code(*call)
        builder, (rows, row, points, point), squares = code.builder, code.args, code.total()
        with code.columns(code.size(rows, 1)) as (column, inside):
            ends = (code.load_some(code.address(*end, column), inside) for end in ((rows, row), (points, point)))
            difference = builder.fsub(*ends)
            code.add_product(squares, difference, difference)
        total = builder.load(squares)
        for step in (8, 4, 2, 1):
            total = builder.fadd(total, code.shuffle(total, total, [(lane + step) % LANES for lane in range(LANES)]))
        return builder.extract_element(total, _INTS.element(0))

    return types.float32(rows, types.intp, points, types.intp), generate


@_intrinsic
def prefetch(_typing: Any, rows: Any, row: Any, column: Any) -> Any:
    """Start bringing `rows[row, column]` into the cache, without waiting for it."""

    def generate(*call: Any) -> None:
        code, word = _Code(*call), _INTS.element
        code.call("llvm.prefetch.p0", ir.VoidType(), code.address(*code.args), word(0), word(3), word(1))

    return types.void(rows, types.intp, types.intp), generate


@_intrinsic
def gather_products(_typing: Any, indices: Any, values: Any, strip: Any, out: Any, row: Any) -> Any:
    """`out[row] = values @ strip[indices] - out[row]`, for float32 arrays of `STRIP` columns."""

    def generate(*call: Any) -> None:
        code = _Code(*call)
        builder, (indices, values, strip, out, row) = code.builder, code.args
        totals = {column: code.total() for column in range(0, STRIP, LANES)}
        with cgutils.for_range(builder, code.size(indices, 0)) as loop:
            other = builder.zext(builder.load(code.address(indices, loop.index)), cgutils.intp_t)
            value = code.splat(builder.load(code.address(values, loop.index)))
            for column, total in totals.items():
                code.add_product(total, value, code.load(code.address(strip, other, column)))
        for column, total in totals.items():
            target = code.address(out, row, column)
            code.store(builder.fsub(builder.load(total), code.load(target)), target)

    return types.void(indices, values, strip, out, types.intp), generate


@kernel
def aligned(size: int) -> np.ndarray:
    """Room for `size` float32 values that begins where a cache line does; otherwise every load would touch two."""
    room = np.empty(size + LANES, np.float32)
    skipped = -np.int64(room.ctypes.data) // 4 % LANES
    return room[skipped : skipped + size]
