"""From scores to labels. The pass also finds each voxel's softmax total, so that no softmax is stored.

Both kernels work on the voxels `first` to `end` of each case of a slab. `labels` is `(cases, channels, voxels)`, for
the whole batch. They return the first case that has a NaN, or -1.
"""

from __future__ import annotations

import numpy as np

from ..jit.compiling import inlined, lean_helper, lean_kernel
from ..jit.lanes import WIDTH, Lanes, any_nan, load, maximum, minimum, store, where
from ..jit.simd import prefetch
from .slabs import CHUNK, SlabValues
from .softmax import LOWEST, share_of, softmax_totals

_GROUP = 8  # channels that are read side by side. The caches could not hold the rows of many more
_AHEAD = 256  # how many voxels ahead memory is asked for scores

# What is known of some lanes after the earlier groups, as offsets into their part of `state`.
_TOP = 0
_WINNER = WIDTH
_SECOND = 2 * WIDTH
_REST = 3 * WIDTH
STATE_SIZE = 4 * CHUNK


@inlined
def _earlier_rest(state: np.ndarray, kept: int, second: Lanes) -> Lanes:
    """The shares of all channels of the earlier groups, given the second highest logit so far."""
    rescaling = share_of(load(state, kept + _SECOND, WIDTH), second)
    return rescaling * load(state, kept + _REST, WIDTH) + share_of(load(state, kept + _TOP, WIDTH), second)


@lean_helper
def _label_chunk(
    slab: SlabValues, case: int, first: int, end: int, labels: np.ndarray, totals: np.ndarray, state: np.ndarray
) -> bool:
    """Label one chunk of a case. Returns whether the scores are free of NaN."""
    values = slab.values
    _, channels, stride = values.shape
    first_value = case * channels * stride + slab.start
    first_label = (slab.first_case + case) * labels.shape[2] + slab.first_voxel
    first_total = 2 * case * slab.voxels
    zeros = load(state, 0, 0)
    for group in range(0, channels, _GROUP):
        group_end = min(group + _GROUP, channels)
        to_next_rows = _GROUP * stride - CHUNK if group_end < channels else -group * stride
        for at in range(first, end, WIDTH):
            kept = 4 * (at - first)
            ahead = _AHEAD if at + _AHEAD < end else _AHEAD + to_next_rows

            # First, find the two highest scores.
            top = load(state, kept + _TOP, WIDTH) if group else zeros - np.inf
            winner = load(state, kept + _WINNER, WIDTH) if group else zeros
            second = load(state, kept + _SECOND, WIDTH) if group else zeros + LOWEST
            squares = zeros  # their sum is NaN only if a score is
            for channel in range(group, group_end):
                offset = first_value + channel * stride + at
                if not len(totals):  # otherwise the softmax loop prefetches, as it has more work to hide the wait
                    prefetch(values, offset + ahead, WIDTH)
                value = load(values, offset, end - at)
                squares = squares + value * value
                winner = where(value > top, channel, winner)
                second = maximum(minimum(value, top), second)
                top = maximum(value, top)
            if any_nan(squares):
                return False

            # Second, add up the softmax.
            rest = zeros - 1
            if len(totals):
                if group:
                    rest = rest + _earlier_rest(state, kept, second)
                for channel in range(group, group_end):
                    offset = first_value + channel * stride + at
                    prefetch(values, offset + ahead, WIDTH)
                    rest = rest + share_of(load(values, offset, end - at), second)

            # Last, keep the state for the next group, or write the results.
            if group_end < channels:
                store(state, kept + _TOP, WIDTH, top)
                store(state, kept + _WINNER, WIDTH, winner)
                store(state, kept + _SECOND, WIDTH, second)
                store(state, kept + _REST, WIDTH, rest)
                continue
            store(labels, first_label + at, end - at, winner)
            if len(totals):
                rest = where(top > LOWEST, rest, channels - 1)  # where all channels are masked out, they are equal
                total, top_odds = softmax_totals(top, second, rest)
                store(totals, first_total + at, end - at, total)
                store(totals, first_total + slab.voxels + at, end - at, top_odds)
    return True


@lean_kernel
def label_best_channel(
    slab: SlabValues, first: int, end: int, labels: np.ndarray, totals: np.ndarray, state: np.ndarray
) -> int:
    """Write the first of the best channels. `state` is scratch memory.

    If `totals` is not empty, `totals` gets both results of `softmax_totals`, as `(cases, 2, voxels)` of the slab.
    """
    for case in range(len(slab.values)):
        for chunk in range(first, end, CHUNK):
            if not _label_chunk(slab, case, chunk, min(chunk + CHUNK, end), labels, totals, state):
                return slab.first_case + case
    return -1


@lean_kernel
def label_each_channel(slab: SlabValues, first: int, end: int, labels: np.ndarray, cut: float) -> int:
    """Write a mask for each channel, of the scores above `cut`."""
    cases, channels, stride = slab.values.shape
    for row in range(cases * channels):
        first_value = row * stride + slab.start
        first_label = (slab.first_case * channels + row) * labels.shape[2] + slab.first_voxel
        for at in range(first, end, WIDTH):
            value = load(slab.values, first_value + at, end - at)
            if any_nan(value):
                return slab.first_case + row // channels
            store(labels, first_label + at, end - at, value > cut)
    return -1
