"""The range of some channels' values and sums, which tells whether they are labels, probabilities or logits."""

from __future__ import annotations

import math

import numpy as np

from ...types import Array, BadValueError, ValueSummary
from ..jit.compiling import inlined, lean_kernel
from ..jit.lanes import WIDTH, Lanes, any_fraction, any_nan, float_dtype, load, maximum, minimum, store
from ..jit.memory import aligned
from ..jit.simd import prefetch
from ..jit.threads import map_threads
from .slabs import CHUNK, Slab, SlabValues, is_worth_threads, read_slab, slabs_of

# Offsets into `state`. It has lanes for the least and the greatest value and sum, two lanes from which `_padded`
# takes its own, and then the sums of a chunk.
_LOWS = 0
_LEAST_SUMS = WIDTH
_HIGHS = 2 * WIDTH
_MOST_SUMS = 3 * WIDTH
_ZEROS = 4 * WIDTH
_NANS = 5 * WIDTH
_SUMS = 6 * WIDTH


@inlined
def _padded(lanes: Lanes, count: int, state: np.ndarray) -> Lanes:
    """Put NaN into the lanes from `count` on, so that `minimum` and `maximum` skip these lanes."""
    return lanes + load(state, _NANS - count, WIDTH) if count < WIDTH else lanes


@lean_kernel
def _summarize_slab(slab: SlabValues, state: np.ndarray) -> tuple[int, bool]:
    """Update `state`. Returns the first case that has a NaN, or -1, and whether any value is not a whole number."""
    cases, channels, stride = slab.values.shape
    fractional = False
    lows = load(state, _LOWS, WIDTH)
    highs = load(state, _HIGHS, WIDTH)
    least_sums = load(state, _LEAST_SUMS, WIDTH)
    most_sums = load(state, _MOST_SUMS, WIDTH)
    for case in range(cases):
        for chunk in range(0, slab.voxels, CHUNK):
            count = min(CHUNK, slab.voxels - chunk)
            for channel in range(channels):
                row = (case * channels + channel) * stride + slab.start + chunk
                for at in range(0, count, WIDTH):
                    prefetch(slab.values, row + at + CHUNK, WIDTH)
                    value = load(slab.values, row + at, count - at)
                    if any_nan(value):
                        return slab.first_case + case, fractional
                    fractional |= any_fraction(value)
                    value = _padded(value, count - at, state)
                    lows = minimum(value, lows)
                    highs = maximum(value, highs)
                    store(state, _SUMS + at, WIDTH, value + load(state, _SUMS + at, WIDTH) if channel else value)
            for at in range(0, count, WIDTH):
                sums = load(state, _SUMS + at, WIDTH)
                least_sums = minimum(sums, least_sums)
                most_sums = maximum(sums, most_sums)
    store(state, _LOWS, WIDTH, lows)
    store(state, _HIGHS, WIDTH, highs)
    store(state, _LEAST_SUMS, WIDTH, least_sums)
    store(state, _MOST_SUMS, WIDTH, most_sums)
    return -1, fractional


def summarize_values(channels: Array) -> ValueSummary:
    """The range of the values and of their sums over channels. Raises `BadValueError` for NaN."""

    def summarize(slab: Slab) -> ValueSummary:
        values = read_slab(channels, slab)
        state = aligned(_SUMS + CHUNK, float_dtype(values.values))
        state[:_HIGHS] = np.inf
        state[_HIGHS:_ZEROS] = -np.inf
        state[_ZEROS:_NANS] = 0
        state[_NANS:_SUMS] = np.nan
        case_with_nan, fractional = _summarize_slab(values, state)
        if case_with_nan >= 0:
            raise BadValueError(case_with_nan, math.nan)
        lows, least_sums, highs, most_sums = state[:_ZEROS].reshape(4, WIDTH).tolist()
        return ValueSummary(min(lows), max(highs), fractional, min(least_sums), max(most_sums))

    summaries = map_threads(summarize, slabs_of(channels), is_worth_threads(channels))
    lows, highs, fractional, least_sums, most_sums = zip(*summaries, strict=True)
    return ValueSummary(min(lows), max(highs), any(fractional), min(least_sums), max(most_sums))
