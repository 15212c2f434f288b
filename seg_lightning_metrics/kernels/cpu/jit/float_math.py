"""Functions of lanes: exp, log, and the bin of a score. They are short polynomials, which give float32."""

from __future__ import annotations

import math

from ...types import BIN_BASE, BIN_CEILING, BIN_FLOOR, BIN_SHIFT, BINS
from .compiling import inlined
from .lanes import Lanes, absolute, as_float32, bits_of, floats_of, maximum, minimum, split_exponent, where

_LN2 = math.log(2)
_ROUNDING = 1.5 * 2**23  # adding this to a float32 leaves the nearest whole number in the lowest bits
_LEAST_EXPONENT = -60.0  # this keeps results far from subnormal numbers, which are slow
_LEVEL_DEPTH = 14.0  # at a greater depth, log(2 - exp(-depth)) is log(2)


@inlined
def exp(x: Lanes) -> Lanes:
    """exp(x) for x <= 0, with a relative error of 1e-7. NaN counts as minus infinity.

    exp(x) = 2 ** power * exp(r), where r is small.
    """
    bounded = maximum(as_float32(x), _LEAST_EXPONENT)
    power = bounded * (1 / _LN2) + _ROUNDING
    r = bounded - (power - _ROUNDING) * _LN2
    series = 0.166676364 + r * (0.0418979646 + r * 0.00829031263)
    series = 1 + r * (0.999999707 + r * (0.499991493 + r * series))
    return floats_of(bits_of(series) + (bits_of(power) << 23))


@inlined
def log(x: Lanes) -> Lanes:
    """For x > 0. log(x) = power * log(2) + 2 * atanh(s), where s is small enough for a Taylor series."""
    mantissa, power = split_exponent(x)
    s = (mantissa - 1) / (mantissa + 1)
    square = s * s
    return power * _LN2 + s * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


@inlined
def _steps_from_zero(size: Lanes) -> Lanes:
    return (bits_of(minimum(size, BIN_CEILING) + BIN_FLOOR) - BIN_BASE) >> BIN_SHIFT


@inlined
def bin_below_half(depth: Lanes) -> Lanes:
    """The bin of the probability `exp(-depth) / 2`, for a depth of at least 0.

    Its log-odds are `-depth - log(2 - exp(-depth))`. A fitted ratio stands for that logarithm, and saves a third of the
    whole pass. The relative error of the log-odds is 4e-6, which is a thirtieth of a bin.
    """
    t = minimum(depth, _LEVEL_DEPTH)
    above = 1 + t * (1.34477875 + t * (0.150608886 + t * (0.0493804942 + t * -9.13934475e-5)))
    below = 1 + t * (2.34481461 + t * (1.49411591 + t * (0.289394258 + t * 0.0661712171)))
    return BINS // 2 - _steps_from_zero(depth + t * (above / below))


@inlined
def bin_of(log_odds: Lanes) -> Lanes:
    """The histogram bin of a score. `types.py` describes the bins."""
    steps = _steps_from_zero(absolute(log_odds))
    return BINS // 2 + where(log_odds > 0, steps, 0 - steps)
