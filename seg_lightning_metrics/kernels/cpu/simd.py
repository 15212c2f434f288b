"""Machine operations that Numba has no words for. LLVM maps them to whatever vectors the CPU has."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 32  # queries searched together
LEAF = 16  # points in a leaf of the search tree

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_REALS = ir.VectorType(ir.DoubleType(), LANES)


def _address(context: Any, builder: Any, signature: Any, args: Any, which: int, offset: Any) -> Any:
    array = context.make_array(signature.args[which])(context, builder, args[which])
    return builder.gep(array.data, [offset])


def _load(builder: Any, address: Any, vector: Any) -> Any:
    return builder.load(builder.bitcast(address, vector.as_pointer()), align=1, typ=vector)


def _spread(builder: Any, value: Any, count: int) -> Any:
    vector = ir.VectorType(value.type, count)
    first = builder.insert_element(ir.Constant(vector, ir.Undefined), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_I32, count), None))


@intrinsic
def popcount(typing: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def lowest_bit(typing: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return types.int64(types.int64), emit


@intrinsic
def window(typing: Any, words: Any, word: Any, shift: Any) -> Any:
    """The 64 bits that start `shift` bits, of any sign or size, after the start of `words[word]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        offset = builder.add(args[1], builder.ashr(args[2], _I64(6)))
        low = _address(context, builder, signature, args, 0, offset)
        funnel = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_I64, [_I64] * 3), "llvm.fshr.i64")
        return builder.call(funnel, [builder.load(builder.gep(low, [_I64(1)])), builder.load(low), args[2]])

    return types.int64(words, types.int64, types.int64), emit


@intrinsic
def equal_bits(typing: Any, array: Any, start: Any, value: Any) -> Any:
    """A bit for each of `array[start:start + 64]` that equals `value`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, 0, args[1])
        values = _load(builder, address, ir.VectorType(args[2].type, 64))
        compare = builder.fcmp_ordered if isinstance(array.dtype, types.Float) else builder.icmp_unsigned
        return builder.bitcast(compare("==", values, _spread(builder, args[2], 64)), _I64)

    return types.int64(array, types.int64, array.dtype), emit


@intrinsic
def float_bits(typing: Any, value: Any) -> Any:
    return types.int32(types.float32), lambda context, builder, signature, args: builder.bitcast(args[0], _I32)


@intrinsic
def bits_float(typing: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], ir.FloatType())

    return types.float32(types.int32), emit


class _Tile:
    """Emits arithmetic on a tile, a `(4, LANES)` array of z, y, x and the best squared distance."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        self.builder = builder
        self.rows = [_address(context, builder, signature, args, 0, _I64(row * LANES)) for row in range(4)]
        *self.axes, self.best = (_load(builder, row, _REALS) for row in self.rows)
        self.operands = _address(context, builder, signature, args, 1, args[2])

    def operand(self, index: int) -> Any:
        return _spread(self.builder, self.builder.load(self.builder.gep(self.operands, [_I64(index)])), LANES)

    def pick(self, order: str, first: Any, second: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(order, first, second), first, second)

    def squared_distance(self, point: list[Any]) -> Any:
        z, y, x = (self.builder.fsub(axis, other) for axis, other in zip(self.axes, point, strict=True))
        total = self.builder.fmul(z, z)
        for gap in (y, x):
            total = self.builder.fadd(total, self.builder.fmul(gap, gap, flags=["contract"]), flags=["contract"])
        return total


@intrinsic
def box_may_improve(typing: Any, tile: Any, boxes: Any, start: Any) -> Any:
    """Whether the box at a flat offset (three lows, three highs) is nearer to a query than its best."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = _Tile(context, builder, signature, args)
        nearest = [
            lanes.pick(">", lanes.pick("<", values, lanes.operand(3 + axis)), lanes.operand(axis))
            for axis, values in enumerate(lanes.axes)
        ]
        nearer = builder.fcmp_ordered("<", lanes.squared_distance(nearest), lanes.best)
        return builder.icmp_unsigned("!=", builder.bitcast(nearer, ir.IntType(LANES)), ir.IntType(LANES)(0))

    return types.boolean(tile, boxes, types.int64), emit


@intrinsic
def visit_leaf(typing: Any, tile: Any, points: Any, start: Any) -> Any:
    """Lower each query's best by the LEAF points at a flat offset."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = _Tile(context, builder, signature, args)
        best = lanes.best
        for point in range(LEAF):
            distance = lanes.squared_distance([lanes.operand(3 * point + axis) for axis in range(3)])
            best = lanes.pick("<", distance, best)
        builder.store(best, builder.bitcast(lanes.rows[3], _REALS.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(tile, points, types.int64), emit
