"""The log-odds of a class, from logits or probabilities, as a histogram's bin."""

from __future__ import annotations

import numpy as np

from ..types import LOGIT_LIMIT
from .compiling import helper
from .reals import bin_of, exp, log


@helper
def _finite(value: float, limit: float) -> float:
    return max(min(value, limit), -limit)


@helper
def _softmax_parts(values: np.ndarray, channels: np.ndarray, first: int, top: np.ndarray, rest: np.ndarray) -> None:
    """Over the given channels: the top logit, and the log of the sum of the exponentials of the others."""
    real, count = values.dtype.type, len(top)
    limit, sums = real(LOGIT_LIMIT), np.zeros(count, values.dtype)
    for voxel in range(count):
        top[voxel] = rest[voxel] = real(-2) * limit
    for index in range(len(channels)):
        row = values[channels[index], first : first + count]
        for voxel in range(count):  # `rest` is the runner-up so far, and `sums` is relative to it
            value = _finite(row[voxel], limit)
            loser, second = min(value, top[voxel]), rest[voxel]
            share = exp(-abs(loser - second))
            sums[voxel] = sums[voxel] * share + real(1) if loser > second else sums[voxel] + share
            top[voxel], rest[voxel] = max(value, top[voxel]), max(loser, second)
    for voxel in range(count):
        rest[voxel] += log(sums[voxel])


@helper
def log_sum_exp(values: np.ndarray, channels: np.ndarray, first: int, total: np.ndarray, lead: np.ndarray) -> None:
    """Over the given channels: the log of the sum of exponentials, and the log-odds of the top one."""
    _softmax_parts(values, channels, first, total, lead)
    one = values.dtype.type(1)
    for voxel in range(len(total)):
        top, rest = total[voxel], lead[voxel]
        total[voxel], lead[voxel] = max(top, rest) + log(one + exp(-abs(top - rest))), top - rest


@helper
def bin_class(values: np.ndarray, own: np.ndarray, first: int, rule: tuple, parts: tuple, bins: np.ndarray) -> None:
    """The bin of one class's score at each voxel of a chunk. `own` lists its channels."""
    (softmax, logits, _), (total, lead) = rule, parts
    real, count = values.dtype.type, len(bins)
    row, one, limit = values[own[0], first : first + count], real(1), real(LOGIT_LIMIT)
    if not logits:
        sums = np.zeros(count, values.dtype)
        for index in range(len(own)):
            row = values[own[index], first : first + count]
            for voxel in range(count):
                sums[voxel] += row[voxel]
        for voxel in range(count):
            chance = sums[voxel]
            bins[voxel] = bin_of(-limit if chance <= 0 else limit if chance >= 1 else log(chance / (one - chance)))
    elif not softmax:
        for voxel in range(count):
            bins[voxel] = bin_of(row[voxel])
    elif len(own) == 1:
        rests = np.empty(count, values.dtype)  # three short loops overlap in the CPU better than one long one
        for voxel in range(count):
            rests[voxel] = one - exp(min(_finite(row[voxel], limit) - total[voxel], real(-0.5)))
        for voxel in range(count):
            rests[voxel] = log(rests[voxel])
        for voxel in range(count):  # 1 - p loses its digits only for the top class, whose log-odds are known
            share = _finite(row[voxel], limit) - total[voxel]
            bins[voxel] = bin_of(lead[voxel] if share > real(-0.5) else share - rests[voxel])
    else:
        others_of, made = np.empty(len(values), np.int64), 0
        for channel in range(len(values)):
            others_of[made], member = channel, False
            for index in range(len(own)):
                member |= own[index] == channel
            made += not member
        work = np.empty((3, count), values.dtype)
        log_sum_exp(values, own, first, work[0], work[2])
        log_sum_exp(values, others_of[:made], first, work[1], work[2])
        for voxel in range(count):
            bins[voxel] = bin_of(work[0, voxel] - work[1, voxel])
