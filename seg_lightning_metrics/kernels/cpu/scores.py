"""From scores to labels and histograms, a slab at a time, without storing a softmax."""

from __future__ import annotations

import math

import numpy as np

from ..tables import flatten
from ..types import Array, BadValueError, DecisionRule, Histograms, Members
from .compiling import helper, kernel
from .histograms import FLAGS, POSITIVES, TABLE_WORDS, add_histograms, take_histogram
from .log_odds import bin_class, log_sum_exp
from .masks import HostMasks
from .packing import HostIgnored, ignored_bits
from .ranges import indices
from .runtime import run, scratch, threads
from .simd import lowest_bit
from .slabs import CHUNK, Slab, slabs_of


@helper
def _label_chunk(
    values: np.ndarray, labels: np.ndarray, first: int, count: int, first_label: int, rule: DecisionRule
) -> bool:
    """Write the first of the best channels, or each channel's mask. Returns whether a score is NaN."""
    cut = values.dtype.type(rule.cut)
    best = np.empty(count, values.dtype)
    winner = np.empty(count, labels.dtype)
    has_nan = False
    for channel in range(len(values)):
        row = values[channel, first : first + count]
        if rule.softmax:
            for voxel in range(count):
                better = (row[voxel] > best[voxel]) | (channel == 0)
                best[voxel] = row[voxel] if better else best[voxel]
                winner[voxel] = labels.dtype.type(channel) if better else winner[voxel]
                has_nan |= row[voxel] != row[voxel]
        else:
            output = labels[channel, first_label : first_label + count]
            for voxel in range(count):
                output[voxel] = row[voxel] > cut
                has_nan |= row[voxel] != row[voxel]
    if rule.softmax:
        output = labels[0, first_label : first_label + count]
        for voxel in range(count):
            output[voxel] = winner[voxel]
    return has_nan


@kernel
def _label_slab(
    values: np.ndarray, labels: np.ndarray, start: int, end: int, first_voxel: int, rule: DecisionRule
) -> bool:
    """Label `values[:, start:end]`, which begin at `first_voxel` of the case. Returns whether a score is NaN."""
    has_nan = False
    for at in range(0, end - start, CHUNK):
        has_nan |= _label_chunk(values, labels, start + at, min(CHUNK, end - start - at), first_voxel + at, rule)
    return has_nan


@helper
def _count_word(table: np.ndarray, bins: np.ndarray, start: int, bits: int, change: np.int64) -> None:
    """Add `change` to the bin of each voxel in a word that begins at `bins[start]`."""
    while bits:
        table[bins[start + lowest_bit(bits)]] += change
        bits &= bits - 1


@kernel
def _label_and_count_slab(
    values: np.ndarray,
    labels: np.ndarray,
    start: int,
    end: int,
    first_voxel: int,
    rule: DecisionRule,
    class_starts: np.ndarray,
    class_channels: np.ndarray,
    ref_starts: np.ndarray,
    ref_words: np.ndarray,
    ignored: np.ndarray,
    layout: tuple[int, ...],
    table: np.ndarray,
) -> tuple[bool, Histograms]:
    """As `_label_slab`, and also a histogram for each class.

    One pass finds the labels and the softmax's sums. Then each class has its own pass, so that only one dense table
    has to stay in the CPU's cache.
    """
    _, height, width, row_words, plane_words, origin, _ = layout
    count = end - start
    all_channels = indices(len(values))
    total = np.empty(count, values.dtype)
    top_odds = np.empty(count, values.dtype)
    has_nan = False
    for at in range(0, count, CHUNK):
        has_nan |= _label_chunk(values, labels, start + at, min(CHUNK, count - at), first_voxel + at, rule)
        if rule.softmax and rule.logits:
            log_sum_exp(values, all_channels, start + at, total[at : at + CHUNK], top_odds[at : at + CHUNK])

    first_row = first_voxel // width
    end_row = (first_voxel + count) // width
    first_word = origin + first_row // height * plane_words + first_row % height * row_words
    end_word = origin + end_row // height * plane_words + end_row % height * row_words
    bins = np.empty(count, np.uint32)
    positives = table[POSITIVES:]
    histograms = []
    for index in range(0 if has_nan else len(class_starts) - 1):
        channels = class_channels[class_starts[index] : class_starts[index + 1]]
        for at in range(0, count, CHUNK):  # count every voxel
            chunk = bins[at : at + CHUNK]
            bin_class(values, channels, start + at, rule, total[at : at + CHUNK], top_odds[at : at + CHUNK], chunk)
            for voxel in range(len(chunk)):
                used = chunk[voxel]
                table[used] += 1
                table[np.uint64(FLAGS + (used >> 6))] = 1
        for entry in range(ref_starts[index], ref_starts[index + 1]):  # count the reference's voxels
            if first_word <= ref_words[entry, 0] < end_word:
                word = ref_words[entry, 0] - origin
                row = word // plane_words * height + word % plane_words // row_words
                x = word % row_words * 64
                _count_word(positives, bins, row * width + x - first_voxel, ref_words[entry, 1], np.int64(1))
        for row in range(first_row, end_row if len(ignored) else first_row):  # take the ignored voxels out again
            word = origin + row // height * plane_words + row % height * row_words
            for x in range(0, width, 64):
                _count_word(table, bins, row * width + x - first_voxel, ignored[word + (x >> 6)], np.int64(-1))
        histograms.append(take_histogram(table))
    return has_nan, histograms


def apply_rule(
    scores: Array,
    rule: DecisionRule,
    members: Members = (),
    reference: HostMasks | None = None,
    ignored: HostIgnored | None = None,
) -> tuple[np.ndarray, Histograms | None]:
    """Labels (with softmax) or a mask for each channel. With a reference, also a histogram for each case and class."""
    cases, channels, depth, height, width = scores.shape
    dtype = np.uint16 if rule.softmax and channels > 256 else np.uint8
    labels = np.empty((cases, 1 if rule.softmax else channels, depth * height * width), dtype)
    classes = len(members)
    class_starts, class_channels = flatten(members)

    def work(slab: Slab) -> Histograms:
        values, start, end = slab.read(scores)
        first_voxel = slab.first_row * width
        histograms: Histograms = []
        if reference is None:
            has_nan = _label_slab(values, labels[slab.case], start, end, first_voxel, rule)
        else:
            size = reference.layout.size
            with scratch(TABLE_WORDS) as table:
                has_nan, histograms = _label_and_count_slab(
                    values=values,
                    labels=labels[slab.case],
                    start=start,
                    end=end,
                    first_voxel=first_voxel,
                    rule=rule,
                    class_starts=class_starts,
                    class_channels=class_channels,
                    ref_starts=reference.starts[slab.case * classes : (slab.case + 1) * classes + 1],
                    ref_words=reference.words,
                    ignored=ignored_bits(ignored)[slab.case * size : (slab.case + 1) * size],
                    layout=tuple(reference.layout),
                    table=table,
                )
        if has_nan:
            raise BadValueError(slab.case, math.nan)
        return histograms

    slabs, parallel = slabs_of(scores)
    # A large case's histograms are added up after every few slabs, so that they are never all in memory.
    slabs_at_once = cases if len(slabs) == cases else 4 * threads()
    by_case: list[list[Histograms]] = [[] for _ in range(cases)]
    for first in range(0, len(slabs), slabs_at_once):
        group = slabs[first : first + slabs_at_once]
        for slab, histograms in zip(group, run(work, group, parallel), strict=True):
            by_case[slab.case].append(histograms)
        for case in {slab.case for slab in group}:
            by_case[case] = [add_histograms(by_case[case])]
    all_histograms = [histogram for (case_total,) in by_case for histogram in case_total]
    return labels.reshape(cases, -1, depth, height, width), all_histograms or None
