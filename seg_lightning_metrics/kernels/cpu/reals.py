"""exp and log that LLVM can vectorise, to float32 precision. Float64 keeps the library's."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload
from numpy import float32 as f32

from ..types import BIN_BASE, BIN_CEILING, BIN_FLOOR, BIN_SHIFT, BINS
from .compiling import helper
from .simd import bits_float, float_bits

_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "forceinline": True}
_LN2 = math.log(2)
_SQRT_HALF_BITS = int(f32(math.sqrt(0.5)).view(np.int32))


def exp(x: Any) -> Any:
    """For x <= 0."""
    return math.exp(x)


def log(x: Any) -> Any:
    """For x > 0."""
    return math.log(x)


def _exp32(x: Any) -> Any:
    x = x if x > f32(-60) else f32(-60)  # well clear of subnormal numbers, which are slow
    power = np.floor(x * f32(1 / _LN2) + f32(0.5))
    r = x - power * f32(_LN2)
    series = f32(1 / 6) + r * (f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720)))
    return (f32(1) + r * (f32(1) + r * (f32(0.5) + r * series))) * bits_float(np.int32(power) + 127 << 23)


def _log32(x: Any) -> Any:
    power = np.int32(np.int32(float_bits(x) - _SQRT_HALF_BITS) >> 23)
    mantissa = bits_float(float_bits(x) - (power << 23))
    s = (mantissa - f32(1)) / (mantissa + f32(1))
    q = s * s
    return f32(power) * f32(_LN2) + s * (f32(2) + q * (f32(2 / 3) + q * (f32(2 / 5) + q * f32(2 / 7))))


@overload(exp, jit_options=_OPTIONS)
def _compiled_exp(x: Any) -> Any:
    return _exp32 if x == types.float32 else exp


@overload(log, jit_options=_OPTIONS)
def _compiled_log(x: Any) -> Any:
    return _log32 if x == types.float32 else log


@helper
def bin_of(log_odds: float) -> int:
    size = abs(f32(log_odds))
    size = size if size < f32(BIN_CEILING) else f32(BIN_CEILING)
    steps = np.int32(np.int32(float_bits(size + f32(BIN_FLOOR)) - BIN_BASE) >> BIN_SHIFT)
    return np.int32(BINS // 2 + steps if log_odds > 0 else BINS // 2 - steps)  # type: ignore[return-value]
