"""The log-odds of a class, from logits or probabilities, and their bin."""

from __future__ import annotations

import triton
import triton.language as tl

from .. import types
from .channels import load_scores

BINS = tl.constexpr(types.BINS)
LOGIT_LIMIT = tl.constexpr(types.LOGIT_LIMIT)
_BIN_SHIFT = tl.constexpr(types.BIN_SHIFT)
_BIN_BASE = tl.constexpr(types.BIN_BASE)
_BIN_FLOOR = tl.constexpr(types.BIN_FLOOR)
_BIN_CEILING = tl.constexpr(types.BIN_CEILING)


@triton.jit
def clamp(logit: tl.tensor) -> tl.tensor:
    return tl.maximum(tl.minimum(logit, LOGIT_LIMIT), -LOGIT_LIMIT)


@triton.jit
def add_logit(value: tl.tensor, top: tl.tensor, second: tl.tensor, sums: tl.tensor) -> tl.tuple:
    """Update the top logit, the second best, and the sum of `exp(logit - second)` over all but the top one."""
    loser = tl.minimum(value, top)
    ratio = tl.exp(-tl.abs(loser - second))
    return tl.maximum(value, top), tl.maximum(loser, second), tl.where(loser > second, sums * ratio + 1, sums + ratio)


@triton.jit
def log_sum_exp(top: tl.tensor, second: tl.tensor, sums: tl.tensor) -> tl.tuple:
    """From the results of `add_logit`: the log of the sum of the exponentials, and the log-odds of the top channel."""
    others = tl.log(tl.maximum(sums, 1.0))
    rest = second + others
    top_odds = (top - second) - others  # in this order, huge logits that are equal do not swallow `others`
    return tl.maximum(top, rest) + tl.log(1 + tl.exp(-tl.abs(top - rest))), top_odds


@triton.jit
def _log_sum_exp_of(
    addresses: tl.tensor,
    inside: tl.tensor,
    channel_stride: tl.tensor,
    channel_lists: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    zero: tl.tensor,
) -> tl.tensor:
    """Over the channels `channel_lists[first:end]`."""
    top = zero - 2 * LOGIT_LIMIT
    second = zero - 2 * LOGIT_LIMIT
    sums = zero
    for index in range(first, end):
        value = load_scores(addresses, inside, tl.load(channel_lists + index), channel_stride)
        top, second, sums = add_logit(clamp(value), top, second, sums)
    total, _ = log_sum_exp(top, second, sums)
    return total


@triton.jit
def class_log_odds(
    addresses: tl.tensor,
    inside: tl.tensor,
    channel_stride: tl.tensor,
    channel_lists: tl.tensor,
    index: tl.tensor,
    total: tl.tensor,
    top_odds: tl.tensor,
    SOFTMAX: tl.constexpr,
    LOGITS: tl.constexpr,
) -> tl.tensor:
    """The log-odds of class `index`. For softmax logits, `total` and `top_odds` are `log_sum_exp` of all channels."""
    first = tl.load(channel_lists + 2 * index)  # the class's channels are `channel_lists[first:middle]`
    middle = tl.load(channel_lists + 2 * index + 1)  # the other channels are `channel_lists[middle:end]`
    end = tl.load(channel_lists + 2 * index + 2)
    score = load_scores(addresses, inside, tl.load(channel_lists + first), channel_stride)
    if not LOGITS:
        for member in range(first + 1, middle):
            score += load_scores(addresses, inside, tl.load(channel_lists + member), channel_stride)
        p = tl.where((score > 0) & (score < 1), score, 0.5)
        score = tl.where(score <= 0, -LOGIT_LIMIT, tl.where(score >= 1, LOGIT_LIMIT, tl.log(p / (1 - p))))
    elif SOFTMAX:
        if middle == first + 1:  # 1 - p loses its digits only for the top channel, whose log-odds are known
            log_p = clamp(score) - total
            score = tl.where(log_p > -0.5, top_odds, log_p - tl.log(1 - tl.exp(tl.minimum(log_p, -0.5))))
        else:
            zero = tl.zeros_like(total)
            score = _log_sum_exp_of(addresses, inside, channel_stride, channel_lists, first, middle, zero)
            score -= _log_sum_exp_of(addresses, inside, channel_stride, channel_lists, middle, end, zero)
    return score


@triton.jit
def bin_of(log_odds: tl.tensor) -> tl.tensor:
    """The histogram bin of a score. `types.py` describes the bins."""
    size = tl.minimum(tl.abs(log_odds), _BIN_CEILING).to(tl.float32) + _BIN_FLOOR
    steps = (size.to(tl.int32, bitcast=True) - _BIN_BASE) >> _BIN_SHIFT
    return BINS // 2 + tl.where(log_odds > 0, steps, -steps)
