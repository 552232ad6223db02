"""Vector code that Numba's own vectoriser does not find. LLVM lowers it to whatever the processor has."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16
_INTS = ir.VectorType(ir.IntType(32), LANES)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)


def _intrinsic(definition: Any) -> Any:
    """Callers leave out the definition's first argument, which Numba supplies."""
    return intrinsic(prefer_literal=True)(definition)


def _splat(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(_INTS(None), builder.trunc(scalar, _INTS.element), _INTS.element(0))
    return builder.shuffle_vector(first, _INTS(None), _INTS(None))


def _vector_at(builder: Any, array: Any, row: Any, column: Any, kind: ir.VectorType) -> Any:
    offset = builder.add(builder.mul(row, builder.extract_value(array.shape, 1)), column)
    return builder.bitcast(builder.gep(array.data, [offset]), kind.as_pointer())


@_intrinsic
def keep_smallest(_typing: Any, distances: Any, column: Any, index_mask: Any, keys: Any, count: Any) -> Any:
    """For `LANES` columns of float32 `distances`, write the `count` smallest of each, in order, to int32 `keys`.

    A key is the distance's bits with its row number in place of the low ones (`index_mask`). Non-negative floats
    sort as their bits do, so a branch-free min/max network that stays in registers carries both at once.
    """
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        source, target = (context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 3))
        distance_mask = _splat(builder, builder.not_(args[2]))
        best = [cgutils.alloca_once_value(builder, _INTS([2**31 - 1] * LANES)) for _ in range(count.literal_value)]
        with cgutils.for_range(builder, builder.extract_value(source.shape, 0)) as loop:
            bits = builder.load(_vector_at(builder, source, loop.index, args[1], _INTS), align=4)
            key = builder.or_(builder.and_(bits, distance_mask), _splat(builder, loop.index))
            for slot in best:
                held = builder.load(slot)
                smaller = builder.icmp_signed("<", key, held)
                builder.store(builder.select(smaller, key, held), slot)
                key = builder.select(smaller, held, key)
        for rank, slot in enumerate(best):
            builder.store(builder.load(slot), _vector_at(builder, target, args[1].type(rank), args[1], _INTS), align=4)

    return types.void(distances, types.intp, types.intp, keys, count), generate


@_intrinsic
def subtract_row(_typing: Any, rows: Any, row: Any, origins: Any, origin: Any, out: Any, out_row: Any) -> Any:
    """`out[out_row] = rows[row] - origins[origin]` over the columns of float32 `rows`; returns its squared length.

    The last few columns take one masked step, where a compiled loop would spend most of a short row's time.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        arrays = [context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 2, 4)]
        width = builder.extract_value(arrays[0].shape, 1)
        align = _INTS.element(4)

        def call(name: str, returns: Any, *values: Any) -> Any:
            kind = ir.FunctionType(returns, [value.type for value in values])
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)

        squares = cgutils.alloca_once_value(builder, _FLOATS(None))
        with cgutils.for_range_slice(builder, width.type(0), width, width.type(LANES)) as (column, _):
            inside = builder.icmp_signed("<", _INTS(list(range(LANES))), _splat(builder, builder.sub(width, column)))
            left, right, target = (
                _vector_at(builder, array, at, column, _FLOATS) for array, at in zip(arrays, args[1::2], strict=True)
            )
            left, right = (
                call(f"llvm.masked.load.v{LANES}f32.p0", _FLOATS, at, align, inside, _FLOATS(None))
                for at in (left, right)
            )
            difference = builder.fsub(left, right)
            call(f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), difference, target, align, inside)
            builder.store(builder.fadd(builder.load(squares), builder.fmul(difference, difference)), squares)
        total = builder.load(squares)
        for step in (8, 4, 2, 1):
            turned = builder.shuffle_vector(total, total, _INTS([(lane + step) % LANES for lane in range(LANES)]))
            total = builder.fadd(total, turned)
        return builder.extract_element(total, _INTS.element(0))

    return types.float32(rows, types.intp, origins, types.intp, out, types.intp), generate
