"""A vector type for kernels: WIDTH numbers that are worked on together. LLVM maps them to the CPU's vectors.

Lanes have the arithmetic and the comparisons of a NumPy array. A plain number takes the lanes' dtype. Numba's
own loops are vectorised too, but they take several times as long to compile, and keep fewer values in registers.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .simd import Definition, Values, address_of, load_vector, repeat

if TYPE_CHECKING:
    from numba.core.base import BaseContext
    from numba.core.typing import Context, Signature

WIDTH = 16

type Lanes = np.ndarray  # in annotations. Lanes exist only inside kernels

# Numba has no types for half precision, so such floats are passed as whole numbers that have the same bits.
FLOAT16 = np.dtype(np.int16)
BFLOAT16 = np.dtype(np.uint16)

_I32 = ir.IntType(32)
_I64 = ir.IntType(64)


class LanesType(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        super().__init__(f"lanes of {dtype}")
        self.dtype = dtype


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: models.DataModelManager, lanes: LanesType) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), WIDTH))


_MASK = LanesType(types.boolean)
_FLOATS = LanesType(types.float32)
_INTEGERS = LanesType(types.int32)


@cache
def reads_float16() -> bool:
    """Whether the CPU converts float16. If not, LLVM would call a function that this process may lack."""
    triple = binding.get_process_triple()
    if not triple.startswith("x86_64"):
        return triple.startswith(("aarch64", "arm64"))
    chosen = config.CPU_FEATURES  # by NUMBA_CPU_FEATURES or NUMBA_CPU_NAME
    return "+f16c" in (binding.get_host_cpu_features().flatten() if chosen is None else chosen)


def _lanes_among(*operands: types.Type) -> LanesType | None:
    """The type of the operands that are lanes, if they have one."""
    found = {operand for operand in operands if isinstance(operand, LanesType)}
    return found.pop() if len(found) == 1 else None


def _lanes_of(*operands: types.Type) -> LanesType:
    lanes = _lanes_among(*operands)
    assert lanes is not None, "the operands must have one type of lanes"
    return lanes


def _as_lanes(context: BaseContext, builder: ir.IRBuilder, given: Values, own_types: tuple[types.Type, ...]) -> Values:
    lanes = _lanes_of(*own_types)
    return [
        value if own == lanes else repeat(builder, context.cast(builder, value, own, lanes.dtype), WIDTH)
        for value, own in zip(given, own_types, strict=True)
    ]


def _define_operator(function: Callable[..., object], for_floats: str, for_integers: str) -> None:
    """The last two arguments are the names of LLVM's instructions, or the symbol of a comparison."""
    compares = not (for_floats or for_integers).isalpha()

    @type_callable(function)
    def result_type(typing: Context) -> Callable[[types.Type, types.Type], types.Type | None]:
        def of_operands(first: types.Type, second: types.Type) -> types.Type | None:
            lanes = _lanes_among(first, second)
            return _MASK if lanes and compares else lanes

        return of_operands

    @lower_builtin(function, LanesType, LanesType)
    @lower_builtin(function, LanesType, types.Number)
    @lower_builtin(function, types.Number, LanesType)
    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        first, second = _as_lanes(context, builder, args, signature.args)
        if isinstance(first.type.element, ir.IntType):
            return getattr(builder, for_integers)(first, second)
        if compares:
            return builder.fcmp_ordered(for_floats, first, second)
        return getattr(builder, for_floats)(first, second, flags=["contract"])


_define_operator(operator.add, "fadd", "add")
_define_operator(operator.sub, "fsub", "sub")
_define_operator(operator.mul, "fmul", "mul")
_define_operator(operator.truediv, "fdiv", "")
_define_operator(operator.lshift, "", "shl")
_define_operator(operator.rshift, "", "ashr")
_define_operator(operator.gt, ">", "")


def _converted(builder: ir.IRBuilder, lanes: ir.Value, source: types.Type, target: ir.Type) -> ir.Value:
    """Lanes of the dtype `source`, as floats of the type `target`."""
    vector = ir.VectorType(target, WIDTH)
    if isinstance(source, types.Integer):
        return builder.sitofp(lanes, vector) if source.signed else builder.uitofp(lanes, vector)
    if lanes.type == vector:
        return lanes
    return builder.fpext(lanes, vector) if source == types.float32 else builder.fptrunc(lanes, vector)


def _float_type(dtype: types.Type) -> types.Type:
    """The smallest float that holds every value of a dtype that is in use."""
    return types.float32 if dtype == types.float32 or dtype.bitwidth <= 16 else types.float64


def float_dtype(values: np.ndarray) -> np.dtype:
    """The dtype of the lanes that `load` gives."""
    return np.promote_types(values.dtype, np.float32)


class _Place:
    """Emits the access to `count` items of an array. Fewer than WIDTH items pass through a copy."""

    def __init__(self, context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> None:
        array_type = signature.args[0]
        array, offset, self.count = args[:3]
        self.builder = builder
        self.vector = ir.VectorType(context.get_data_type(array_type.dtype), WIDTH)
        self.in_array = address_of(context, builder, array_type, array, offset)
        self.copy = builder.bitcast(cgutils.alloca_once(builder, self.vector), self.in_array.type)
        self.is_short = builder.icmp_signed("<", self.count, _I64(WIDTH))
        self.address = builder.select(self.is_short, self.copy, self.in_array)
        self.itemsize = array_type.dtype.bitwidth // 8

    def load(self) -> ir.Value:
        with self.builder.if_then(self.is_short, likely=False):
            cgutils.memset(self.builder, self.copy, _I64(WIDTH * self.itemsize), 0)
            cgutils.raw_memcpy(self.builder, self.copy, self.in_array, self.count, self.itemsize)
        return load_vector(self.builder, self.address, self.vector)

    def store(self, lanes: ir.Value) -> None:
        self.builder.store(lanes, self.builder.bitcast(self.address, self.vector.as_pointer()), align=1)
        with self.builder.if_then(self.is_short, likely=False):
            cgutils.raw_memcpy(self.builder, self.in_array, self.copy, self.count, self.itemsize)


@intrinsic
def load(typing: Context, array: types.Array, offset: types.Type, count: types.Type) -> Definition:
    """The items from a flat offset on, as floats. At most `count` are read, and the other lanes are 0."""
    result = LanesType(_float_type(array.dtype))

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        items = _Place(context, builder, signature, args).load()
        floats = context.get_value_type(result)
        if array.dtype == types.int16:
            return builder.fpext(builder.bitcast(items, ir.VectorType(ir.HalfType(), WIDTH)), floats)
        if array.dtype == types.uint16:  # a bfloat16 is the upper half of a float32
            words = builder.zext(items, ir.VectorType(_I32, WIDTH))
            return builder.bitcast(builder.shl(words, repeat(builder, _I32(16), WIDTH)), floats)
        return _converted(builder, items, array.dtype, floats.element)

    return result(array, types.int64, types.int64), emit


@intrinsic
def store(typing: Context, array: types.Array, offset: types.Type, count: types.Type, lanes: LanesType) -> Definition:
    """Write at most `count` lanes from a flat offset on, in the array's dtype."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        place = _Place(context, builder, signature, args)
        items = args[3]
        if isinstance(array.dtype, types.Float):
            items = _converted(builder, items, lanes.dtype, place.vector.element)
        elif isinstance(lanes.dtype, types.Float):
            items = builder.trunc(builder.fptosi(items, ir.VectorType(_I32, WIDTH)), place.vector)
        elif lanes == _MASK:
            items = builder.zext(items, place.vector)
        place.store(items)
        return context.get_dummy_value()

    return types.none(array, types.int64, types.int64, lanes), emit


@intrinsic
def where(typing: Context, mask: LanesType, chosen: types.Type, other: types.Type) -> Definition:
    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        return builder.select(args[0], *_as_lanes(context, builder, args[1:], signature.args[1:]))

    return _lanes_of(chosen, other)(mask, chosen, other), emit


def _extreme(comparison: str, first: types.Type, second: types.Type) -> Definition:
    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        operands = _as_lanes(context, builder, args, signature.args)
        return builder.select(builder.fcmp_ordered(comparison, *operands), *operands)

    return _lanes_of(first, second)(first, second), emit


@intrinsic
def minimum(typing: Context, first: types.Type, second: types.Type) -> Definition:
    """Gives `second` if either operand is NaN."""
    return _extreme("<", first, second)


@intrinsic
def maximum(typing: Context, first: types.Type, second: types.Type) -> Definition:
    """Gives `second` if either operand is NaN."""
    return _extreme(">", first, second)


def _call_llvm(builder: ir.IRBuilder, name: str, lanes: ir.Value) -> ir.Value:
    full_name = f"llvm.{name}.v{WIDTH}{lanes.type.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(lanes.type, [lanes.type]), full_name)
    return builder.call(function, [lanes])


@intrinsic
def absolute(typing: Context, lanes: LanesType) -> Definition:
    return lanes(lanes), lambda context, builder, signature, args: _call_llvm(builder, "fabs", args[0])


def _any_lane(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    return builder.icmp_unsigned("!=", builder.bitcast(mask, ir.IntType(WIDTH)), ir.IntType(WIDTH)(0))


@intrinsic
def all_of(typing: Context, mask: LanesType) -> Definition:
    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        return builder.not_(_any_lane(builder, builder.not_(args[0])))

    return types.boolean(_MASK), emit


@intrinsic
def any_nan(typing: Context, lanes: LanesType) -> Definition:
    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        return _any_lane(builder, builder.fcmp_unordered("uno", args[0], args[0]))

    return types.boolean(lanes), emit


@intrinsic
def any_fraction(typing: Context, lanes: LanesType) -> Definition:
    """Whether any lane is not a whole number."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        return _any_lane(builder, builder.fcmp_ordered("!=", args[0], _call_llvm(builder, "floor", args[0])))

    return types.boolean(lanes), emit


@intrinsic
def as_float32(typing: Context, lanes: LanesType) -> Definition:
    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        return _converted(builder, args[0], lanes.dtype, ir.FloatType())

    return _FLOATS(lanes), emit


@intrinsic
def with_dtype_of(typing: Context, example: LanesType, lanes: LanesType) -> Definition:
    """The lanes, converted to the float dtype of the example."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        return _converted(builder, args[1], lanes.dtype, args[0].type.element)

    return example(example, lanes), emit


def _reinterpret(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
    return builder.bitcast(args[0], context.get_value_type(signature.return_type))


@intrinsic
def bits_of(typing: Context, floats: LanesType) -> Definition:
    """The bit patterns of float32 lanes."""
    return _INTEGERS(_FLOATS), _reinterpret


@intrinsic
def floats_of(typing: Context, bits: LanesType) -> Definition:
    """The float32 lanes that have these bit patterns."""
    return _FLOATS(_INTEGERS), _reinterpret


@intrinsic
def split_exponent(typing: Context, lanes: LanesType) -> Definition:
    """`mantissa` and `power` in float32, with `lanes = mantissa * 2 ** power` and the mantissa from √½ to √2."""
    dtype = np.dtype(lanes.dtype.name)
    result = types.UniTuple(_FLOATS, 2)

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        whole = ir.IntType(lanes.dtype.bitwidth)
        shift = repeat(builder, whole(np.finfo(dtype).nmant), WIDTH)
        least_mantissa = repeat(builder, whole(int(np.sqrt(0.5, dtype=dtype).view(f"i{dtype.itemsize}"))), WIDTH)
        bits = builder.bitcast(args[0], shift.type)
        power = builder.ashr(builder.sub(bits, least_mantissa), shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(power, shift)), args[0].type)
        parts = [
            _converted(builder, mantissa, lanes.dtype, ir.FloatType()),
            _converted(builder, builder.trunc(power, ir.VectorType(_I32, WIDTH)), types.int32, ir.FloatType()),
        ]
        return context.make_tuple(builder, result, parts)

    return result(lanes), emit
