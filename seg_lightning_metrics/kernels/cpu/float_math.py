"""Functions of floats that LLVM can vectorise: exp, log, and the bin of a score.

For float32, exp and log are short series of float32 precision. For float64 they are those of the C library.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numba import types
from numba.extending import overload
from numpy import float32 as f32

from ..types import BIN_BASE, BIN_CEILING, BIN_FLOOR, BIN_SHIFT, BINS
from .compiling import helper
from .simd import bits_of_float, float_of_bits

Real = float | np.floating

_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "forceinline": True}
_LN2 = math.log(2)
_SQRT_HALF_BITS = int(f32(math.sqrt(0.5)).view(np.int32))


def exp(x: Real) -> Real:
    """For x <= 0."""
    return math.exp(x)


def log(x: Real) -> Real:
    """For x > 0."""
    return math.log(x)


def _exp32(x: Real) -> Real:
    """exp(x) = 2 ** power * exp(r), where r is small enough for a Taylor series."""
    x = x if x > f32(-60) else f32(-60)  # this keeps the result far from subnormal numbers, which are slow
    power = np.floor(x * f32(1 / _LN2) + f32(0.5))
    r = x - power * f32(_LN2)
    series = f32(1 / 6) + r * (f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720)))
    return (f32(1) + r * (f32(1) + r * (f32(0.5) + r * series))) * float_of_bits((np.int32(power) + 127) << 23)


def _log32(x: Real) -> Real:
    """log(x) = power * log(2) + 2 * atanh(s), where s is small enough for a Taylor series."""
    power = np.int32(np.int32(bits_of_float(x) - _SQRT_HALF_BITS) >> 23)
    mantissa = float_of_bits(bits_of_float(x) - (power << 23))
    s = (mantissa - f32(1)) / (mantissa + f32(1))
    square = s * s
    return f32(power) * f32(_LN2) + s * (f32(2) + square * (f32(2 / 3) + square * (f32(2 / 5) + square * f32(2 / 7))))


# These have the same parameters as the functions they return, as Numba demands. Here `x` is a Numba type.
@overload(exp, jit_options=_OPTIONS)
def _choose_exp(x: Real) -> Callable[[Real], Real]:
    return _exp32 if x == types.float32 else exp


@overload(log, jit_options=_OPTIONS)
def _choose_log(x: Real) -> Callable[[Real], Real]:
    return _log32 if x == types.float32 else log


@helper
def bin_of(log_odds: Real) -> np.int32:
    """The histogram bin of a score. `types.py` describes the bins."""
    size = abs(f32(log_odds))
    size = size if size < f32(BIN_CEILING) else f32(BIN_CEILING)
    steps = np.int32(np.int32(bits_of_float(size + f32(BIN_FLOOR)) - BIN_BASE) >> BIN_SHIFT)
    return np.int32(BINS // 2 + steps if log_odds > 0 else BINS // 2 - steps)
