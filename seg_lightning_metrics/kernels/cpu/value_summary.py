"""The range of some channels' values and sums, which tells whether they are labels, probabilities or logits."""

from __future__ import annotations

import math

import numpy as np

from ..types import Array, BadValueError, ValueSummary
from .compiling import kernel
from .runtime import run
from .slabs import CHUNK, Slab, slabs_of


@kernel
def _summarize_slab(
    values: np.ndarray, sums: np.ndarray, start: int, end: int
) -> tuple[float, float, bool, float, float]:
    """The fields of a `ValueSummary`, with NaN as `low` if a value is NaN. `sums` is scratch memory for one chunk.

    The extremes are kept for each position in a chunk until the end, because LLVM can vectorise that.
    """
    lows = np.empty(CHUNK, sums.dtype)
    highs = np.empty(CHUNK, sums.dtype)
    least_sums = np.empty(CHUNK, sums.dtype)
    most_sums = np.empty(CHUNK, sums.dtype)
    for voxel in range(min(CHUNK, end - start)):
        lows[voxel] = np.inf
        highs[voxel] = -np.inf
        least_sums[voxel] = np.inf
        most_sums[voxel] = -np.inf
    fractional = False
    has_nan = False
    for first in range(start, end, CHUNK):
        count = min(CHUNK, end - first)
        for voxel in range(count):
            sums[voxel] = 0
        for channel in range(len(values)):
            row = values[channel, first : first + count]
            for voxel in range(count):
                value = sums.dtype.type(row[voxel])
                lowest = min(lows[voxel], value)  # both loads come before the stores, which is much faster
                highest = max(highs[voxel], value)
                lows[voxel] = lowest
                highs[voxel] = highest
                sums[voxel] += value
                fractional |= value != np.floor(value)
                has_nan |= value != value
        for voxel in range(count):
            lowest = min(least_sums[voxel], sums[voxel])
            highest = max(most_sums[voxel], sums[voxel])
            least_sums[voxel] = lowest
            most_sums[voxel] = highest
    low = np.inf
    high = -np.inf
    least_sum = np.inf
    most_sum = -np.inf
    for voxel in range(min(CHUNK, end - start)):
        low = min(low, lows[voxel])
        high = max(high, highs[voxel])
        least_sum = min(least_sum, least_sums[voxel])
        most_sum = max(most_sum, most_sums[voxel])
    return np.nan if has_nan else low, high, fractional, least_sum, most_sum


def summarize_values(channels: Array) -> ValueSummary:
    """The range of the values and of their sums over channels. Raises `BadValueError` for NaN."""

    def summarize(slab: Slab) -> ValueSummary:
        values, start, end = slab.read(channels)
        sums = np.empty(CHUNK, np.promote_types(values.dtype, np.float32))
        summary = ValueSummary(*_summarize_slab(values, sums, start, end))
        if math.isnan(summary.low):
            raise BadValueError(slab.case, math.nan)
        return summary

    slabs, parallel = slabs_of(channels)
    lows, highs, fractional, least_sums, most_sums = zip(*run(summarize, slabs, parallel), strict=True)
    return ValueSummary(min(lows), max(highs), any(fractional), min(least_sums), max(most_sums))
