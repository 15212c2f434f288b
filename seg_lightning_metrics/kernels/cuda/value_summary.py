"""The range of some channels' values and sums, which tells whether they are labels, probabilities or logits."""

from __future__ import annotations

import math

import torch
import triton
import triton.language as tl

from ..types import BadValueError, ValueSummary
from .channels import load_scores, stride_arguments, voxel_offsets
from .launching import as_numbers, blocks_of, launch, own_block

_BLOCK = 1024


@triton.jit(do_not_specialize=["blocks", "channels"])
def _summarize_block(
    scores: tl.tensor,
    summaries: tl.tensor,
    blocks: tl.tensor,
    channels: tl.tensor,
    voxels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    z_stride: tl.tensor,
    y_stride: tl.tensor,
    x_stride: tl.tensor,
    case_stride: tl.tensor,
    channel_stride: tl.tensor,
    FLAT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Write the fields of a `ValueSummary`, and then `case + 1` if there is a NaN, or else 0.

    The minima are negated, so that one maximum over all blocks gives every result.
    """
    case, first = own_block(blocks, BLOCK)
    voxel = first + tl.arange(0, BLOCK)
    addresses = scores + case * case_stride + voxel_offsets(voxel, height, width, z_stride, y_stride, x_stride, FLAT)
    inside = voxel < voxels
    low = load_scores(addresses, inside, 0, channel_stride)
    high = low
    total = low
    fractional = low != tl.floor(low)
    is_nan = low != low
    for channel in range(1, channels):
        value = load_scores(addresses, inside, channel, channel_stride)
        low = tl.minimum(low, value)
        high = tl.maximum(high, value)
        total += value
        fractional |= value != tl.floor(value)
        is_nan |= value != value
    row = summaries + 6 * tl.program_id(0).to(tl.int64)
    tl.store(row, tl.max(tl.where(inside, -low, -float("inf")), 0))
    tl.store(row + 1, tl.max(tl.where(inside, high, -float("inf")), 0))
    tl.store(row + 2, tl.max(fractional.to(tl.int32), 0))
    tl.store(row + 3, tl.max(tl.where(inside, -total, -float("inf")), 0))
    tl.store(row + 4, tl.max(tl.where(inside, total, -float("inf")), 0))
    tl.store(row + 5, tl.max(is_nan.to(tl.int32), 0) * (case + 1))


def summarize_values(channels: torch.Tensor) -> ValueSummary:
    """The range of the values and of their sums over channels. Raises `BadValueError` for NaN."""
    cases, channel_count, *shape = channels.shape
    blocks = blocks_of(math.prod(shape), _BLOCK)
    summaries = channels.new_empty((cases * blocks, 6), dtype=torch.float64)
    launch(
        _summarize_block,
        programs=cases * blocks,
        warps=4,
        scores=as_numbers(channels),
        summaries=summaries,
        blocks=blocks,
        channels=channel_count,
        **stride_arguments(channels),
        BLOCK=_BLOCK,
    )
    negated_low, high, fractional, negated_least_sum, most_sum, case_with_nan = summaries.amax(0).tolist()
    if case_with_nan:
        raise BadValueError(int(case_with_nan) - 1, math.nan)
    return ValueSummary(-negated_low, high, bool(fractional), -negated_least_sum, most_sum)
