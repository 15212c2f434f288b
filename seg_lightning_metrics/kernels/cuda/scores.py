"""One pass over the scores for labels and histograms, with no softmax volume."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
import torch
import triton
import triton.language as tl

from .. import types
from ..tables import flatten
from ..types import BadValueError, DecisionRule, Histograms, Members, ValueSummary
from .masks import DeviceIgnored, DeviceMasks
from .runtime import as_numbers, blocks_of, codes_at, launch, layer_of, place

_BINS, _SHIFT, _BASE = (tl.constexpr(value) for value in (types.BINS, types.BIN_SHIFT, types.BIN_BASE))
_FLOOR, _CEILING, _LIMIT = (tl.constexpr(value) for value in (types.BIN_FLOOR, types.BIN_CEILING, types.LOGIT_LIMIT))
_BLOCK = 256
_HISTOGRAMS_AT_ONCE = 128  # at 2 MB each, unless one case has more classes


def _strides(scores: torch.Tensor) -> tuple[tuple[int, ...], bool]:
    """The sizes and strides that the kernels take, and whether one stride steps through all voxels."""
    (depth, height, width), (case, channel, plane, row, column) = scores.shape[2:], scores.stride()
    flat = (height == 1 or row == width * column) and (depth == 1 or plane == height * width * column)
    return (
        depth * height * width,
        *((0, 0, 0, 0) if flat else (height, width, plane, row)),
        column,
        case,
        channel,
    ), flat


@triton.jit
def _spots(
    voxel: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    plane: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    FLAT: tl.constexpr,
) -> tl.tensor:
    """Where in a channel some voxels lie."""
    if FLAT:
        return voxel * column
    else:  # noqa: RET505 - Triton compiles what follows a return
        return voxel // width // height * plane + voxel // width % height * row + voxel % width * column


@triton.jit
def _score(spots: tl.tensor, inside: tl.tensor, channel: tl.tensor, step: tl.tensor) -> tl.tensor:
    values = tl.load(spots + tl.cast(channel, tl.int64) * step, mask=inside, other=0)
    return values.to(tl.float64 if values.dtype == tl.float64 else tl.float32)


@triton.jit(do_not_specialize=["blocks", "channels"])
def _survey(
    scores: tl.tensor,
    found: tl.tensor,
    blocks: tl.tensor,
    channels: tl.tensor,
    voxels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    plane: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    case_step: tl.tensor,
    step: tl.tensor,
    FLAT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Six numbers for each block, of which the largest over all blocks is wanted."""
    case, first = place(blocks, BLOCK)
    voxel = first + tl.arange(0, BLOCK)
    spots, inside = scores + case * case_step + _spots(voxel, height, width, plane, row, column, FLAT), voxel < voxels
    low = _score(spots, inside, 0, step)
    high, total, fractional, broken = low, low, low != tl.floor(low), low != low
    for channel in range(1, channels):
        value = _score(spots, inside, channel, step)
        low, high, total = tl.minimum(low, value), tl.maximum(high, value), total + value
        fractional, broken = fractional | (value != tl.floor(value)), broken | (value != value)
    own = found + 6 * tl.program_id(0).to(tl.int64)
    tl.store(own, tl.max(tl.where(inside, -low, -float("inf")), 0))
    tl.store(own + 1, tl.max(tl.where(inside, high, -float("inf")), 0))
    tl.store(own + 2, tl.max(fractional.to(tl.int32), 0))
    tl.store(own + 3, tl.max(tl.where(inside, -total, -float("inf")), 0))
    tl.store(own + 4, tl.max(tl.where(inside, total, -float("inf")), 0))
    tl.store(own + 5, tl.max(broken.to(tl.int32), 0) * (case + 1))


def summarize_values(channels: torch.Tensor) -> ValueSummary:
    strides, flat = _strides(channels)
    blocks = blocks_of(strides[0], 4 * _BLOCK)
    found = channels.new_empty((len(channels) * blocks, 6), dtype=torch.float64)
    launch(
        _survey,
        len(found),
        as_numbers(channels),
        found,
        blocks,
        channels.shape[1],
        *strides,
        warps=4,
        FLAT=flat,
        BLOCK=4 * _BLOCK,
    )
    low, high, fractional, least_sum, most_sum, broken = found.amax(0).tolist()
    if broken:
        raise BadValueError(int(broken) - 1, math.nan)
    return ValueSummary(-low, high, bool(fractional), -least_sum, most_sum)


@triton.jit
def _finite(value: tl.tensor) -> tl.tensor:
    return tl.maximum(tl.minimum(value, _LIMIT), -_LIMIT)


@triton.jit
def _take_in(value: tl.tensor, top: tl.tensor, second: tl.tensor, sums: tl.tensor) -> tl.tuple:
    """One more logit for the top one, the runner-up, and the sum of exponentials below the top, relative to it."""
    loser = tl.minimum(value, top)
    share = tl.exp(-tl.abs(loser - second))
    return tl.maximum(value, top), tl.maximum(loser, second), tl.where(loser > second, sums * share + 1, sums + share)


@triton.jit
def _log_sum_exp(top: tl.tensor, second: tl.tensor, sums: tl.tensor) -> tl.tuple:
    """The log of the sum of exponentials, and the log-odds of the top one."""
    rest = second + tl.log(tl.maximum(sums, 1.0))
    return tl.maximum(top, rest) + tl.log(1 + tl.exp(-tl.abs(top - rest))), top - rest


@triton.jit
def _log_sum_exp_of(
    spots: tl.tensor,
    inside: tl.tensor,
    step: tl.tensor,
    listed: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    zero: tl.tensor,
) -> tl.tensor:
    top, second, sums = zero - 2 * _LIMIT, zero - 2 * _LIMIT, zero
    for index in range(first, end):
        top, second, sums = _take_in(_finite(_score(spots, inside, tl.load(listed + index), step)), top, second, sums)
    total, _ = _log_sum_exp(top, second, sums)
    return total


@triton.jit
def _log_odds(
    spots: tl.tensor,
    inside: tl.tensor,
    step: tl.tensor,
    lists: tl.tensor,
    index: tl.tensor,
    total: tl.tensor,
    lead: tl.tensor,
    SOFTMAX: tl.constexpr,
    LOGITS: tl.constexpr,
) -> tl.tensor:
    """Of one class. `lists` holds where each class's channels, and then the others, start; then those channels."""
    first, middle, end = tl.load(lists + 2 * index), tl.load(lists + 2 * index + 1), tl.load(lists + 2 * index + 2)
    odds = _score(spots, inside, tl.load(lists + first), step)
    if not LOGITS:
        for member in range(first + 1, middle):
            odds += _score(spots, inside, tl.load(lists + member), step)
        between = tl.where((odds > 0) & (odds < 1), odds, 0.5)
        odds = tl.where(odds <= 0, -_LIMIT, tl.where(odds >= 1, _LIMIT, tl.log(between / (1 - between))))
    elif SOFTMAX:
        if middle == first + 1:  # 1 - p loses its digits only for the top class, whose log-odds are known
            share = _finite(odds) - total
            odds = tl.where(share > -0.5, lead, share - tl.log(1 - tl.exp(tl.minimum(share, -0.5))))
        else:
            zero = tl.zeros_like(total)
            odds = _log_sum_exp_of(spots, inside, step, lists, first, middle, zero)
            odds -= _log_sum_exp_of(spots, inside, step, lists, middle, end, zero)
    return odds


@triton.jit
def _bin_of(odds: tl.tensor) -> tl.tensor:
    size = tl.minimum(tl.abs(odds), _CEILING).to(tl.float32) + _FLOOR
    steps = (size.to(tl.int32, bitcast=True) - _BASE) >> _SHIFT
    return _BINS // 2 + tl.where(odds > 0, steps, -steps)


@triton.jit(do_not_specialize=["blocks", "channels", "classes"])
def _decide(
    scores: tl.tensor,
    labels: tl.tensor,
    broken_cases: tl.tensor,
    cut: tl.tensor,
    table: tl.tensor,
    lists: tl.tensor,
    truth: tl.tensor,
    hidden: tl.tensor,
    blocks: tl.tensor,
    channels: tl.tensor,
    classes: tl.tensor,
    voxels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    plane: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    case_step: tl.tensor,
    step: tl.tensor,
    SOFTMAX: tl.constexpr,
    LOGITS: tl.constexpr,
    EXCLUSIVE: tl.constexpr,
    FLAT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    case, first = place(blocks, BLOCK)
    voxel = first + tl.arange(0, BLOCK)
    spots, inside = scores + case * case_step + _spots(voxel, height, width, plane, row, column, FLAT), voxel < voxels
    zero = tl.zeros([BLOCK], tl.float64 if scores.dtype.element_ty == tl.float64 else tl.float32)
    best, winner, broken = zero - float("inf"), tl.zeros([BLOCK], tl.int32), zero != zero
    top, second, sums = zero - 2 * _LIMIT, zero - 2 * _LIMIT, zero
    for channel in range(channels):
        value = _score(spots, inside, channel, step)
        broken |= value != value
        if SOFTMAX:
            winner, best = tl.where(value > best, channel, winner), tl.maximum(value, best)
            if LOGITS and table is not None:
                top, second, sums = _take_in(_finite(value), top, second, sums)
        else:
            above = value > tl.load(cut).to(value.dtype)
            tl.store(labels + (case * channels + channel) * voxels + voxel, above.to(tl.uint8), mask=inside)
    if SOFTMAX:
        tl.store(labels + case * voxels + voxel, winner.to(labels.dtype.element_ty), mask=inside)
    if tl.max(broken.to(tl.int32), 0) > 0:
        tl.store(broken_cases + case, 1)
    elif table is not None:  # the second read of the block comes from the cache
        total, lead = _log_sum_exp(top, second, sums)
        counted = inside
        if hidden is not None:
            counted &= tl.load(hidden + case * voxels + voxel, mask=inside, other=0) == 0
        for index in range(classes):
            start, shift, bits = layer_of(
                truth, case if EXCLUSIVE else case * classes + index, classes, voxels, EXCLUSIVE
            )
            positive = codes_at(start, shift, bits, voxel, inside) == (index + 1 if EXCLUSIVE else 1)
            keys = 2 * _bin_of(_log_odds(spots, inside, step, lists, index, total, lead, SOFTMAX, LOGITS)) + positive
            own = table + (case * classes + index) * 2 * _BINS
            # A saturated or constant background piles up in the block's lowest bin, which gets one addition.
            lowest = tl.min(tl.where(counted, keys, 2 * _BINS - 1), 0)
            tl.atomic_add(own + lowest, tl.sum((counted & (keys == lowest)).to(tl.int32), 0), sem="relaxed")
            tl.atomic_add(own + keys, tl.full([BLOCK], 1, tl.int32), mask=counted & (keys != lowest), sem="relaxed")


@lru_cache(64)
def _constants(members: Members, channels: int, cut: float, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    others = [tuple(sorted(set(range(channels)) - set(own))) if len(own) > 1 else () for own in members]
    starts, listed = flatten(tuple(group for both in zip(members, others, strict=True) for group in both))
    lists = torch.tensor([*(starts + len(starts)), *listed], dtype=torch.int32, device=device)
    return torch.tensor([cut], dtype=torch.float64, device=device), lists


def _sparse(table: torch.Tensor) -> Histograms:
    """From `(histograms, BINS)` words, each with the negatives in its low half and the positives in its high."""
    used = table.view(-1).nonzero()[:, 0]
    words = table.view(-1)[used]
    positives = words >> 32 & 0xFFFFFFFF
    levels = torch.stack([used % types.BINS, positives + (words & 0xFFFFFFFF), positives], dim=1)
    starts = torch.searchsorted(used, torch.arange(1, len(table), device=table.device) * types.BINS)
    return np.split(levels.cpu().numpy(), starts.tolist())


def apply_rule(
    scores: torch.Tensor,
    rule: DecisionRule,
    members: Members = (),
    reference: DeviceMasks | None = None,
    ignored: DeviceIgnored | None = None,
) -> tuple[torch.Tensor, Histograms | None]:
    """Labels (softmax) or a mask per channel and, given the reference, a histogram per case and class."""
    (cases, channels, *shape), (strides, flat) = scores.shape, _strides(scores)
    dtype = torch.int32 if rule.softmax and channels > 256 else torch.uint8
    labels = scores.new_empty((cases, 1 if rule.softmax else channels, *shape), dtype=dtype)
    broken, blocks = scores.new_zeros(cases, dtype=torch.int32), blocks_of(strides[0], _BLOCK)
    cut, lists = _constants(members, channels, rule.cut, scores.device)
    step, histograms = max(1, _HISTOGRAMS_AT_ONCE // len(members)) if reference else cases, []
    for first in range(0, cases, step):
        some, count = slice(first, first + step), min(step, cases - first)
        table = reference and scores.new_zeros((count * len(members), 2 * types.BINS), dtype=torch.int32)
        pointers = (
            labels[some],
            broken[some],
            cut,
            table,
            lists,
            reference and reference.volume[some],
            ignored and ignored.volume[some],
        )
        kinds = {
            "SOFTMAX": rule.softmax,
            "LOGITS": rule.logits,
            "EXCLUSIVE": bool(reference and reference.exclusive),
            "FLAT": flat,
        }
        launch(
            _decide,
            count * blocks,
            as_numbers(scores[some]),
            *pointers,
            blocks,
            channels,
            len(members),
            *strides,
            **kinds,
            BLOCK=_BLOCK,
        )
        if table is not None:
            histograms += _sparse(table.view(torch.int64))
    if len(bad := np.flatnonzero(broken.cpu().numpy())):
        raise BadValueError(int(bad[0]), math.nan)
    return labels, histograms or None
