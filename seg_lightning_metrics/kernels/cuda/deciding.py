"""From scores to labels and histograms in one pass, without storing a softmax."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
import torch
import triton
import triton.language as tl

from .. import lookups, types
from ..types import BadValueError, DecisionRule, Histograms, Members
from .channels import load_scores, stride_arguments, voxel_offsets
from .class_masks import DeviceIgnored, DeviceMasks, find_layer, load_codes
from .launching import as_numbers, blocks_of, launch, own_block
from .log_odds import BINS, LOGIT_LIMIT, add_logit, bin_of, clamp, class_log_odds, log_sum_exp

_BLOCK = 256
_HISTOGRAMS_AT_ONCE = 128  # at 2 MB each, unless one case has more classes


@triton.jit(do_not_specialize=["blocks", "channels", "classes"])
def _label_and_count(
    scores: tl.tensor,
    labels: tl.tensor,
    has_nan: tl.tensor,
    cut: tl.tensor,
    dense: tl.tensor,
    channel_lists: tl.tensor,
    reference: tl.tensor,
    ignored: tl.tensor,
    blocks: tl.tensor,
    channels: tl.tensor,
    classes: tl.tensor,
    voxels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    z_stride: tl.tensor,
    y_stride: tl.tensor,
    x_stride: tl.tensor,
    case_stride: tl.tensor,
    channel_stride: tl.tensor,
    SOFTMAX: tl.constexpr,
    LOGITS: tl.constexpr,
    EXCLUSIVE: tl.constexpr,
    FLAT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Write one block's labels. If `dense` is given, add to its negatives and positives by case, class and bin."""
    case, first = own_block(blocks, BLOCK)
    voxel = first + tl.arange(0, BLOCK)
    addresses = scores + case * case_stride + voxel_offsets(voxel, height, width, z_stride, y_stride, x_stride, FLAT)
    inside = voxel < voxels
    zero = tl.zeros([BLOCK], tl.float64 if scores.dtype.element_ty == tl.float64 else tl.float32)
    best = zero - float("inf")
    winner = tl.zeros([BLOCK], tl.int32)
    is_nan = zero != zero
    top = zero - 2 * LOGIT_LIMIT
    second = zero - 2 * LOGIT_LIMIT
    sums = zero
    for channel in range(channels):
        value = load_scores(addresses, inside, channel, channel_stride)
        is_nan |= value != value
        if SOFTMAX:
            winner = tl.where(value > best, channel, winner)
            best = tl.maximum(value, best)
            if LOGITS and dense is not None:
                top, second, sums = add_logit(clamp(value), top, second, sums)
        else:
            above = value > tl.load(cut).to(value.dtype)
            tl.store(labels + (case * channels + channel) * voxels + voxel, above.to(tl.uint8), mask=inside)
    if SOFTMAX:
        tl.store(labels + case * voxels + voxel, winner.to(labels.dtype.element_ty), mask=inside)

    if tl.max(is_nan.to(tl.int32), 0) > 0:
        tl.store(has_nan + case, 1)
    elif dense is not None:  # this reads the block again, but from the GPU's cache
        total, top_odds = log_sum_exp(top, second, sums)
        counted = inside
        if ignored is not None:
            counted &= tl.load(ignored + case * voxels + voxel, mask=inside, other=0) == 0
        for index in range(classes):
            layer = case if EXCLUSIVE else case * classes + index
            start, shift, bits = find_layer(reference, layer, classes, voxels, EXCLUSIVE)
            positive = load_codes(start, shift, bits, voxel, inside) == (index + 1 if EXCLUSIVE else 1)
            log_odds = class_log_odds(
                addresses, inside, channel_stride, channel_lists, index, total, top_odds, SOFTMAX, LOGITS
            )
            keys = 2 * bin_of(log_odds) + positive
            counts = dense + (case * classes + index) * 2 * BINS
            # A saturated or constant background falls in the block's lowest bin, so that bin gets a single addition.
            lowest = tl.min(tl.where(counted, keys, 2 * BINS - 1), 0)
            tl.atomic_add(counts + lowest, tl.sum((counted & (keys == lowest)).to(tl.int32), 0), sem="relaxed")
            tl.atomic_add(counts + keys, tl.full([BLOCK], 1, tl.int32), mask=counted & (keys != lowest), sem="relaxed")


@lru_cache(64)
def _constants(members: Members, channels: int, cut: float, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """The kernel's `cut` and `channel_lists`. `channel_lists` holds the start of each list, then the lists."""
    starts, listed = lookups.channel_lists(members, channels)
    channel_lists = torch.tensor([*(starts + len(starts)), *listed], dtype=torch.int32, device=device)
    return torch.tensor([cut], dtype=torch.float64, device=device), channel_lists


def _sparse_histograms(dense: torch.Tensor) -> Histograms:
    """The bins in use, from int32 counts of `(histograms, 2 * BINS)`."""
    pairs = dense.view(torch.int64).view(-1)  # the negatives are in the low half, and the positives in the high half
    used = pairs.nonzero()[:, 0]
    counts = pairs[used]
    positives = (counts >> 32) & 0xFFFFFFFF
    rows = torch.stack([used % types.BINS, positives + (counts & 0xFFFFFFFF), positives], dim=1)
    starts = torch.searchsorted(used, torch.arange(1, len(dense), device=dense.device) * types.BINS)
    return np.split(rows.cpu().numpy(), starts.tolist())


def apply_rule(
    scores: torch.Tensor,
    rule: DecisionRule,
    members: Members = (),
    reference: DeviceMasks | None = None,
    ignored: DeviceIgnored | None = None,
) -> tuple[torch.Tensor, Histograms | None]:
    """Labels (with softmax) or a mask for each channel. With a reference, also a histogram for each case and class."""
    cases, channels, *shape = scores.shape
    classes = len(members)
    blocks = blocks_of(math.prod(shape), _BLOCK)
    dtype = torch.int32 if rule.softmax and channels > 256 else torch.uint8
    labels = scores.new_empty((cases, 1 if rule.softmax else channels, *shape), dtype=dtype)
    has_nan = scores.new_zeros(cases, dtype=torch.int32)
    cut, channel_lists = _constants(members, channels, rule.cut, scores.device)
    cases_at_once = cases if reference is None else max(1, _HISTOGRAMS_AT_ONCE // classes)
    histograms = []
    for first in range(0, cases, cases_at_once):
        group = slice(first, first + cases_at_once)
        count = min(cases_at_once, cases - first)
        dense = None if reference is None else scores.new_zeros((count * classes, 2 * types.BINS), dtype=torch.int32)
        launch(
            _label_and_count,
            programs=count * blocks,
            scores=as_numbers(scores[group]),
            labels=labels[group],
            has_nan=has_nan[group],
            cut=cut,
            dense=dense,
            channel_lists=channel_lists,
            reference=None if reference is None else reference.codes[group],
            ignored=None if ignored is None else ignored.volume[group],
            blocks=blocks,
            channels=channels,
            classes=classes,
            **stride_arguments(scores),
            SOFTMAX=rule.softmax,
            LOGITS=rule.logits,
            EXCLUSIVE=reference is not None and reference.exclusive,
            BLOCK=_BLOCK,
        )
        if dense is not None:
            histograms += _sparse_histograms(dense)
    cases_with_nan = np.flatnonzero(has_nan.cpu().numpy())
    if len(cases_with_nan):
        raise BadValueError(int(cases_with_nan[0]), math.nan)
    return labels, histograms or None
