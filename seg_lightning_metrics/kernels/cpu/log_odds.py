"""The log-odds of a class, from logits or probabilities, as a histogram's bin.

`values` is `(channels, voxels)`. Each function works on the chunk that starts at voxel `first` and is as long as its
output. Constants are cast to the dtype of `values`, so that float32 arithmetic stays in float32.
"""

from __future__ import annotations

import numpy as np

from ..types import LOGIT_LIMIT, DecisionRule
from .compiling import helper
from .float_math import bin_of, exp, log


@helper
def _clamp(value: float, limit: float) -> float:
    return max(min(value, limit), -limit)


@helper
def _top_and_rest(values: np.ndarray, channels: np.ndarray, first: int, top: np.ndarray, rest: np.ndarray) -> None:
    """Over the given channels, write the top logit, and the log of the sum of the exponentials of the others."""
    real = values.dtype.type
    count = len(top)
    limit = real(LOGIT_LIMIT)
    sums = np.zeros(count, values.dtype)
    for voxel in range(count):
        top[voxel] = real(-2) * limit
        rest[voxel] = real(-2) * limit
    for index in range(len(channels)):
        row = values[channels[index], first : first + count]
        for voxel in range(count):  # until the end, `rest` is the second best logit, and `sums` is relative to it
            value = _clamp(row[voxel], limit)
            best = top[voxel]
            second = rest[voxel]
            loser = min(value, best)
            ratio = exp(-abs(loser - second))
            sums[voxel] = sums[voxel] * ratio + real(1) if loser > second else sums[voxel] + ratio
            top[voxel] = max(value, best)
            rest[voxel] = max(loser, second)
    for voxel in range(count):
        rest[voxel] += log(sums[voxel])


@helper
def log_sum_exp(values: np.ndarray, channels: np.ndarray, first: int, total: np.ndarray, top_odds: np.ndarray) -> None:
    """Over the given channels, write the log of the sum of the exponentials, and the log-odds of the top channel."""
    _top_and_rest(values, channels, first, total, top_odds)
    one = values.dtype.type(1)
    for voxel in range(len(total)):
        top = total[voxel]
        rest = top_odds[voxel]
        total[voxel] = max(top, rest) + log(one + exp(-abs(top - rest)))
        top_odds[voxel] = top - rest


@helper
def bin_class(
    values: np.ndarray,
    channels: np.ndarray,
    first: int,
    rule: DecisionRule,
    total: np.ndarray,
    top_odds: np.ndarray,
    bins: np.ndarray,
) -> None:
    """Write the bins of the class that has the given channels.

    For softmax logits, `total` and `top_odds` are from `log_sum_exp` over all channels. Otherwise they are not read.
    """
    real = values.dtype.type
    count = len(bins)
    one = real(1)
    limit = real(LOGIT_LIMIT)
    row = values[channels[0], first : first + count]
    if not rule.logits:
        sums = np.zeros(count, values.dtype)
        for index in range(len(channels)):
            row = values[channels[index], first : first + count]
            for voxel in range(count):
                sums[voxel] += row[voxel]
        for voxel in range(count):
            p = sums[voxel]
            bins[voxel] = bin_of(-limit if p <= 0 else limit if p >= 1 else log(p / (one - p)))
    elif not rule.softmax:
        for voxel in range(count):
            bins[voxel] = bin_of(row[voxel])
    elif len(channels) == 1:
        # The log-odds are log(p) - log(1 - p). The CPU runs three short loops faster than one long loop.
        complement = np.empty(count, values.dtype)
        for voxel in range(count):
            complement[voxel] = one - exp(min(_clamp(row[voxel], limit) - total[voxel], real(-0.5)))
        for voxel in range(count):
            complement[voxel] = log(complement[voxel])
        for voxel in range(count):  # 1 - p loses its digits only for the top channel, whose log-odds are known
            log_p = _clamp(row[voxel], limit) - total[voxel]
            bins[voxel] = bin_of(top_odds[voxel] if log_p > real(-0.5) else log_p - complement[voxel])
    else:
        other_channels = np.empty(len(values), np.int64)
        made = 0
        for channel in range(len(values)):
            is_member = False
            for index in range(len(channels)):
                is_member |= channels[index] == channel
            other_channels[made] = channel
            made += not is_member
        work = np.empty((3, count), values.dtype)
        inside = work[0]
        outside = work[1]
        unused = work[2]
        log_sum_exp(values, channels, first, inside, unused)
        log_sum_exp(values, other_channels[:made], first, outside, unused)
        for voxel in range(count):
            bins[voxel] = bin_of(inside[voxel] - outside[voxel])
