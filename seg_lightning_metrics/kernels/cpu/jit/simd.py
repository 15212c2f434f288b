"""Machine operations that Numba does not offer. LLVM maps them to whatever vectors the CPU has.

Numba calls an intrinsic with the types of its arguments. The intrinsic returns its signature, and a function that
emits its LLVM instructions.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .memory import CACHE_LINE

if TYPE_CHECKING:
    from numba.core.base import BaseContext
    from numba.core.typing import Context, Signature

LANES = 32  # queries that are searched together
LEAF = 16  # points in a leaf of the search tree
SQUARE = 8  # the side of a square that is transposed at once

type Values = Sequence[ir.Value]
type Definition = tuple[Signature, Callable[[BaseContext, ir.IRBuilder, Signature, Values], ir.Value]]

_I32 = ir.IntType(32)
_I64 = ir.IntType(64)
_BYTES = ir.IntType(8).as_pointer()
_TILE_ROW = ir.VectorType(ir.DoubleType(), LANES)


def address_of(
    context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, array: ir.Value, offset: ir.Value
) -> ir.Value:
    """The address of an array's item at a flat offset."""
    return builder.gep(cgutils.create_struct_proxy(array_type)(context, builder, array).data, [offset])


def load_vector(builder: ir.IRBuilder, address: ir.Value, vector: ir.VectorType) -> ir.Value:
    return builder.load(builder.bitcast(address, vector.as_pointer()), align=1, typ=vector)


def repeat(builder: ir.IRBuilder, value: ir.Value, count: int) -> ir.Value:
    """A vector of `count` copies of a value."""
    vector = ir.VectorType(value.type, count)
    first = builder.insert_element(ir.Constant(vector, ir.Undefined), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_I32, count), None))


@intrinsic
def popcount(typing: Context, word: types.Type) -> Definition:
    """The number of bits that are set."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def lowest_bit(typing: Context, word: types.Type) -> Definition:
    """The index of the lowest bit that is set, or 64 if there is none."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.cttz(args[0], cgutils.false_bit)


@intrinsic
def window(typing: Context, words: types.Array, word: types.Type, shift: types.Type) -> Definition:
    """The 64 bits that start `shift` bits, of any sign or size, after the start of `words[word]`."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        array, index, bits = args
        offset = builder.add(index, builder.ashr(bits, _I64(6)))
        address = address_of(context, builder, words, array, offset)
        high = builder.load(builder.gep(address, [_I64(1)]))
        low = builder.load(address)
        shift_pair = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_I64, [_I64] * 3), "llvm.fshr.i64")
        return builder.call(shift_pair, [high, low, bits])

    return types.int64(words, types.int64, types.int64), emit


@intrinsic
def equal_bits(typing: Context, values: types.Array, start: types.Type, value: types.Type) -> Definition:
    """A bit for each of `values[start:start + 64]` that equals `value`."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        array, offset, wanted = args
        address = address_of(context, builder, values, array, offset)
        loaded = load_vector(builder, address, ir.VectorType(wanted.type, 64))
        compare = builder.fcmp_ordered if isinstance(values.dtype, types.Float) else builder.icmp_unsigned
        return builder.bitcast(compare("==", loaded, repeat(builder, wanted, 64)), _I64)

    return types.int64(values, types.int64, values.dtype), emit


@intrinsic(prefer_literal=True)
def prefetch(typing: Context, array: types.Array, offset: types.Type, count: types.IntegerLiteral) -> Definition:
    """Ask memory for a constant number of items from a flat offset on, which may lie outside the array."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        address = builder.bitcast(address_of(context, builder, array, args[0], args[1]), _BYTES)
        function_type = ir.FunctionType(ir.VoidType(), [_BYTES, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for line in range(0, count.literal_value * array.dtype.bitwidth // 8, CACHE_LINE):
            builder.call(function, [builder.gep(address, [_I64(line)]), _I32(0), _I32(3), _I32(1)])  # data, to be read
        return context.get_dummy_value()

    return types.none(array, types.int64, count), emit


@intrinsic
def transpose_square(
    typing: Context,
    source: types.Array,
    source_start: types.Type,
    source_stride: types.Type,
    target: types.Array,
    target_start: types.Type,
    target_stride: types.Type,
) -> Definition:
    """Copy SQUARE rows of SQUARE items, which begin at flat offsets, with rows and columns exchanged."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        def rows_in(array_type: types.Array, array: ir.Value, start: ir.Value, stride: ir.Value) -> Values:
            first = address_of(context, builder, array_type, array, start)
            return [builder.gep(first, [builder.mul(stride, _I64(row))]) for row in range(SQUARE)]

        vector = ir.VectorType(context.get_data_type(source.dtype), SQUARE)
        places = ir.VectorType(_I32, SQUARE)
        rows = [load_vector(builder, address, vector) for address in rows_in(source, *args[:3])]
        for bit in (1, 2, 4):  # each turn exchanges one bit of the row's index with that of the column's
            lower = places([SQUARE + column - bit if column & bit else column for column in range(SQUARE)])
            upper = places([SQUARE + column if column & bit else column + bit for column in range(SQUARE)])
            rows = [
                builder.shuffle_vector(rows[row & ~bit], rows[row | bit], upper if row & bit else lower)
                for row in range(SQUARE)
            ]
        for row, address in zip(rows, rows_in(target, *args[3:]), strict=True):
            builder.store(row, builder.bitcast(address, vector.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(source, types.int64, types.int64, target, types.int64, types.int64), emit


class _Tile:
    """Emits arithmetic for an intrinsic whose arguments are a tile, an array of operands, and an offset into it.

    A tile is a `(4, LANES)` array of the queries' z, y, x and best squared distance.
    """

    def __init__(self, context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> None:
        tile_type, operands_type, _ = signature.args
        tile, operands, offset = args
        rows = [address_of(context, builder, tile_type, tile, _I64(row * LANES)) for row in range(4)]
        self.builder = builder
        self.coordinates = [load_vector(builder, row, _TILE_ROW) for row in rows[:3]]
        self.best_address = rows[3]
        self.best = load_vector(builder, self.best_address, _TILE_ROW)
        self.operands = address_of(context, builder, operands_type, operands, offset)

    def operand(self, index: int) -> ir.Value:
        """One operand, in every lane."""
        return repeat(self.builder, self.builder.load(self.builder.gep(self.operands, [_I64(index)])), LANES)

    def minimum(self, first: ir.Value, second: ir.Value) -> ir.Value:
        return self.builder.select(self.builder.fcmp_ordered("<", first, second), first, second)

    def maximum(self, first: ir.Value, second: ir.Value) -> ir.Value:
        return self.builder.select(self.builder.fcmp_ordered(">", first, second), first, second)

    def squared_distance(self, point: Values) -> ir.Value:
        z, y, x = (self.builder.fsub(own, other) for own, other in zip(self.coordinates, point, strict=True))
        total = self.builder.fmul(z, z)
        for gap in (y, x):
            total = self.builder.fadd(total, self.builder.fmul(gap, gap, flags=["contract"]), flags=["contract"])
        return total


@intrinsic
def box_may_improve(typing: Context, tile: types.Array, boxes: types.Array, start: types.Type) -> Definition:
    """Whether the box at a flat offset (three lows, three highs) is nearer to any query than that query's best."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        lanes = _Tile(context, builder, signature, args)
        nearest_in_box = [
            lanes.maximum(lanes.minimum(coordinate, lanes.operand(3 + axis)), lanes.operand(axis))
            for axis, coordinate in enumerate(lanes.coordinates)
        ]
        nearer = builder.fcmp_ordered("<", lanes.squared_distance(nearest_in_box), lanes.best)
        return builder.icmp_unsigned("!=", builder.bitcast(nearer, ir.IntType(LANES)), ir.IntType(LANES)(0))

    return types.boolean(tile, boxes, types.int64), emit


@intrinsic
def visit_leaf(typing: Context, tile: types.Array, points: types.Array, start: types.Type) -> Definition:
    """Update each query's best squared distance with the LEAF points at a flat offset."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        lanes = _Tile(context, builder, signature, args)
        best = lanes.best
        for point in range(LEAF):
            distance = lanes.squared_distance([lanes.operand(3 * point + axis) for axis in range(3)])
            best = lanes.minimum(distance, best)
        builder.store(best, builder.bitcast(lanes.best_address, _TILE_ROW.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(tile, points, types.int64), emit
