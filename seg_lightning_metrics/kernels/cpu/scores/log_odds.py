"""The log-odds of a class, from logits or probabilities, as a histogram's bin."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...types import LOGIT_LIMIT, DecisionRule
from ..jit.compiling import inlined, lean_helper
from ..jit.float_math import bin_below_half, bin_of, log
from ..jit.lanes import WIDTH, Lanes, all_of, as_float32, load, maximum, minimum, store, where, with_dtype_of
from ..jit.simd import prefetch
from .softmax import LOWEST, clamp, share_of, softmax_totals

_AHEAD = 512  # how many voxels ahead memory is asked for scores
_LAG = 4 * WIDTH  # the counting of bins stays this many voxels behind


class ClassScores(NamedTuple):
    """Where the scores of one class in one case of a slab are. Offsets are flat, and point to the first voxel."""

    values: np.ndarray
    offset: int  # of channel 0
    stride: int  # from one channel to the next
    channels: np.ndarray  # the class's channels
    others: np.ndarray  # the other channels. They are not read if `totals` is enough
    totals: np.ndarray  # as `label_best_channel` writes them, or empty
    total_offset: int
    top_odds_offset: int


@lean_helper
def _log_sum(values: np.ndarray, offset: int, stride: int, channels: np.ndarray, count: int) -> Lanes:
    """The log of the sum of the exponentials of some channels, less log(2). No channels give about LOWEST."""
    zeros = load(values, offset, 0)
    top = zeros - np.inf
    second = zeros + LOWEST
    for index in range(len(channels)):
        value = load(values, offset + channels[index] * stride, count)
        second = maximum(minimum(value, top), second)
        top = maximum(value, top)
    rest = zeros - 1
    for index in range(len(channels)):
        rest = rest + share_of(load(values, offset + channels[index] * stride, count), second)
    total, _ = softmax_totals(top, second, rest)
    return clamp(total)


@inlined
def _log_odds_of_probabilities(p: Lanes) -> Lanes:
    inside = where(as_float32(1 - p) > 0, log(p / (1 - p)), LOGIT_LIMIT)
    return as_float32(where(p > 0, with_dtype_of(p, inside), -LOGIT_LIMIT))


@inlined
def _count_earlier_bins(bins: np.ndarray, at: int, counts: np.ndarray) -> None:
    """Count the lanes that were written a little before `at`. Meanwhile the CPU works out the next lanes."""
    if len(counts) and at >= _LAG:
        for lane in range(WIDTH):
            counts[bins[np.uint64(at - _LAG + lane)]] += 1


@lean_helper
def find_bins(
    scores: ClassScores, rule: DecisionRule, first: int, count: int, bins: np.ndarray, counts: np.ndarray
) -> None:
    """Write the bins of `count` voxels of a slab, and count them in `counts`, if `counts` is not empty.

    `bins` must have room for whole lanes.
    """
    values, offset, stride, channels, others, totals, total_offset, top_odds_offset = scores
    row = offset + channels[0] * stride + first
    if len(totals) and len(channels) == 1:
        for at in range(0, count, WIDTH):
            prefetch(values, row + at + _AHEAD, WIDTH)
            prefetch(totals, total_offset + first + at + _AHEAD, WIDTH)
            logit = load(values, row + at, count - at)
            depth = as_float32(load(totals, total_offset + first + at, count - at) - logit)
            found = bin_below_half(depth)
            if not all_of(depth > 0):  # only the top channel can reach one half, or be as infinite as the total
                top_odds = as_float32(load(totals, top_odds_offset + first + at, count - at))
                found = where(depth > 0, found, bin_of(top_odds))
            store(bins, at, WIDTH, found)
            _count_earlier_bins(bins, at, counts)
    else:
        for at in range(0, count, WIDTH):
            score = load(values, row + at, count - at)
            if not rule.logits:
                for index in range(1, len(channels)):
                    score = score + load(values, offset + channels[index] * stride + first + at, count - at)
                log_odds = _log_odds_of_probabilities(score)
            elif not rule.softmax:
                log_odds = as_float32(score)
            elif len(channels) == len(others) == 1:
                other = load(values, offset + others[0] * stride + first + at, count - at)
                log_odds = as_float32(clamp(score) - clamp(other))
            else:
                inside = _log_sum(values, offset + first + at, stride, channels, count - at)
                outside = _log_sum(values, offset + first + at, stride, others, count - at)
                log_odds = as_float32(inside - outside)
            store(bins, at, WIDTH, bin_of(log_odds))
            _count_earlier_bins(bins, at, counts)
    if len(counts):
        written = (count + WIDTH - 1) // WIDTH * WIDTH
        for voxel in range(max(0, written - _LAG), count):
            counts[bins[np.uint64(voxel)]] += 1
