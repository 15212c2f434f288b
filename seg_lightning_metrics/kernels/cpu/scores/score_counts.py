"""Counting the scores of a slab into a histogram for each case and class.

A job is one histogram: `case * classes + class`, with the cases of the slab. Each job has its own pass, so that only
one dense histogram has to stay in the CPU's cache.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...lookups import channel_lists
from ...types import BINS, DecisionRule, Histograms, Members
from ..jit.compiling import lean_kernel, step
from ..jit.memory import aligned, scratch
from ..jit.simd import lowest_bit
from ..masks.class_masks import HostMasks
from ..masks.packing import HostIgnored
from .histograms import BLOCKS, take_histogram
from .log_odds import ClassScores, find_bins
from .slabs import CHUNK, SlabValues

_ROWS_AT_ONCE = 1 << 20
_FLAGGED_VOXELS = 1 << 17  # with more voxels, looking at every block of bins is faster than flagging the used blocks


class Counting(NamedTuple):
    """What the slabs of a batch have in common. Item `i` of each of the three lists is `[starts[i]:starts[i + 1]]`."""

    rule: DecisionRule
    channel_starts: np.ndarray  # by class, see `channel_lists`
    channels: np.ndarray
    reference_starts: np.ndarray  # by case and class
    reference_words: np.ndarray  # rows of (word, bits)
    ignored_starts: np.ndarray  # by case
    ignored_words: np.ndarray
    layout: tuple[int, ...]

    @classmethod
    def of(
        cls, rule: DecisionRule, members: Members, channels: int, reference: HostMasks, ignored: HostIgnored | None
    ) -> Counting:
        size = reference.layout.size
        if ignored is None:
            ignored_starts = np.zeros(reference.cases + 1, np.int64)
            ignored_words = reference.words[:0]
        else:
            words = np.flatnonzero(ignored.bits)
            ignored_starts = np.searchsorted(words, size * np.arange(reference.cases + 1))
            ignored_words = np.stack([words % size, ignored.bits[words]], axis=1)
        lists = channel_lists(members, channels)
        layout = tuple(reference.layout)
        return cls(rule, *lists, reference.starts, reference.words, ignored_starts, ignored_words, layout)


@step
def _count_words(
    scores: ClassScores,
    rule: DecisionRule,
    words: np.ndarray,
    layout: tuple[int, ...],
    first_voxel: int,
    voxels: int,
    bins: np.ndarray,
    dense: np.ndarray,
    change: int,
) -> None:
    """Add `change` to the bin of each voxel that is in `words` and in the slab."""
    _, height, width, row_words, plane_words, origin, _ = layout
    first_row = first_voxel // width
    end_row = (first_voxel + voxels) // width
    first_word = first_row // height * plane_words + first_row % height * row_words
    end_word = end_row // height * plane_words + end_row % height * row_words
    for index in range(len(words)):
        word = words[index, 0] - origin
        if first_word <= word < end_word:
            row = word // plane_words * height + word % plane_words // row_words
            x = word % row_words * 64
            find_bins(scores, rule, row * width + x - first_voxel, min(64, width - x), bins, dense[:0])
            bits = words[index, 1]
            while bits:
                dense[bins[np.uint64(lowest_bit(bits))]] += change
                bits &= bits - 1


@lean_kernel
def _count_jobs(
    slab: SlabValues,
    totals: np.ndarray,
    counting: Counting,
    first_job: int,
    bins: np.ndarray,
    dense: np.ndarray,
    flags: np.ndarray,
    rows: np.ndarray,
    ends: np.ndarray,
) -> int:
    """Do a job for each item of `ends`, while `rows` has room. Returns how many were done.

    The histograms lie end to end in `rows`, and `ends` gets where each one ends.
    """
    rule, channel_starts, channels, reference_starts, reference_words, ignored_starts, ignored_words, layout = counting
    values, start, voxels, first_case, first_voxel = slab
    classes = len(channel_starts) // 2
    stride = values.shape[2]
    counts = dense[0]
    made = 0
    for done in range(len(ends)):
        if made + min(voxels, BINS) > len(rows):
            return done
        case = (first_job + done) // classes
        index = (first_job + done) % classes
        scores = ClassScores(
            values,
            case * values.shape[1] * stride + start,
            stride,
            channels[channel_starts[2 * index] : channel_starts[2 * index + 1]],
            channels[channel_starts[2 * index + 1] : channel_starts[2 * index + 2]],
            totals,
            2 * case * voxels,
            (2 * case + 1) * voxels,
        )
        for first in range(0, voxels, CHUNK):
            count = min(CHUNK, voxels - first)
            find_bins(scores, rule, first, count, bins, counts)
            for voxel in range(count if voxels < _FLAGGED_VOXELS else 0):
                flags[np.uint64(bins[voxel] >> 6)] = 1
        for block in range(0 if voxels < _FLAGGED_VOXELS else BLOCKS):
            flags[block] = 1

        mask = (first_case + case) * classes + index
        positives = reference_words[reference_starts[mask] : reference_starts[mask + 1]]
        ignored = ignored_words[ignored_starts[first_case + case] : ignored_starts[first_case + case + 1]]
        _count_words(scores, rule, positives, layout, first_voxel, voxels, bins, dense[1], 1)
        _count_words(scores, rule, ignored, layout, first_voxel, voxels, bins, counts, -1)
        made = take_histogram(dense, flags, rows, made)
        ends[done] = made
    return len(ends)


def count_scores(slab: SlabValues, totals: np.ndarray, counting: Counting, first_job: int, end_job: int) -> Histograms:
    """The histograms of some jobs.

    The histograms are views of a few large arrays, because NumPy allocates large arrays much faster, in huge pages.
    """
    bins = aligned(CHUNK, np.uint32)
    flags = np.zeros(BLOCKS, np.uint8)
    histograms: Histograms = []
    with scratch(BINS) as memory:
        dense = memory.view(np.uint32).reshape(2, BINS)
        while (job := first_job + len(histograms)) < end_job:
            rows = np.empty((min((end_job - job) * min(slab.voxels, BINS), _ROWS_AT_ONCE), 3), np.int64)
            ends = np.empty(end_job - job, np.int64)
            done = _count_jobs(slab, totals, counting, job, bins, dense, flags, rows, ends)
            rows.resize((ends[done - 1], 3), refcheck=False)
            histograms += [rows[start:end] for start, end in pairwise([0, *ends[:done].tolist()])]
    return histograms
