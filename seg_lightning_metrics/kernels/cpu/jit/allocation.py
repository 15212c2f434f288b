"""New arrays inside kernels. Numba compiles NumPy's functions anew for each dtype and rank, which these avoid."""

from __future__ import annotations

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from .compiling import helper
from .simd import Definition, Values

_ALIGNMENT = 32


def _new_array(shape: types.Type, dtype: types.NumberClass, cleared: bool) -> Definition:
    rank = len(shape) if isinstance(shape, types.BaseTuple) else 1
    array_type = types.Array(dtype.dtype, rank, "C")

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        lengths = cgutils.unpack_tuple(builder, args[0]) if rank > 1 else [args[0]]
        itemsize = context.get_constant(types.intp, np.dtype(dtype.dtype.name).itemsize)
        strides: list[ir.Value] = []
        size = itemsize
        for length in reversed(lengths):
            strides.insert(0, size)
            size = builder.mul(size, length)
        memory = context.nrt.meminfo_alloc_aligned(builder, size, _ALIGNMENT)
        data = context.nrt.meminfo_data(builder, memory)
        if cleared:
            cgutils.memset(builder, data, size, 0)
        array = context.make_array(array_type)(context, builder)
        items = builder.bitcast(data, array.data.type)
        context.populate_array(array, data=items, shape=lengths, strides=strides, itemsize=itemsize, meminfo=memory)
        return array._getvalue()

    return array_type(types.UniTuple(types.intp, rank) if rank > 1 else types.intp, dtype), emit


@intrinsic
def empty(typing: Context, shape: types.Type, dtype: types.NumberClass) -> Definition:
    return _new_array(shape, dtype, cleared=False)


@intrinsic
def zeros(typing: Context, shape: types.Type, dtype: types.NumberClass) -> Definition:
    return _new_array(shape, dtype, cleared=True)


@helper
def indices(count: int) -> np.ndarray:
    """The numbers from 0 to `count - 1`."""
    numbers = empty(count, np.int64)
    for index in range(count):
        numbers[index] = index
    return numbers
