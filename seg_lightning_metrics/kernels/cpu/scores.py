"""From scores to labels and histograms, a slab at a time, with no softmax volume."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..types import BINS, Array, BadValueError, DecisionRule, Histograms, Members, ValueSummary, flatten
from .compiling import helper, kernel
from .histograms import FLAGS, TABLE_WORDS, add_histograms, drain
from .masks import HostIgnored, HostMasks, ignored_bits
from .odds import bin_class, log_sum_exp
from .runtime import on_host, pieces, read_only, run, scratch, threads
from .simd import lowest_bit

_CHUNK = 2048  # voxels whose running values stay in the first-level cache
_SLAB = 1 << 20  # voxels in one task
_COPIED_SLAB = 1 << 23  # values in one task, where they must be converted first
_VALUES_WORTH_A_THREAD = 1 << 17


class _Slab(NamedTuple):
    """Some rows of one case. A 3D case is cut between planes."""

    case: int
    first_row: int
    end_row: int

    def read(self, scores: Array) -> tuple[np.ndarray, int, int]:
        """`(channels, voxels)` values, and the slab's range in them. Only odd input is copied."""
        channels, depth, height, width = scores.shape[1:]
        case = scores[self.case]
        if isinstance(case, np.ndarray) and case.flags.c_contiguous and case.dtype != np.float16:
            return read_only(on_host(case).reshape(channels, -1)), self.first_row * width, self.end_row * width
        if depth > 1:
            case = case[:, self.first_row // height : self.end_row // height]
        else:
            case = case[:, :, self.first_row : self.end_row]
        return read_only(on_host(case).reshape(channels, -1)), 0, (self.end_row - self.first_row) * width


def _slabs(scores: Array) -> tuple[list[list[_Slab]], bool]:
    """Each case's slabs, and whether they are worth threads."""
    cases, channels, depth, height, width = scores.shape
    voxels = depth * height * width
    parallel = cases * channels * voxels > _VALUES_WORTH_A_THREAD
    direct = isinstance(scores, np.ndarray) and scores[0].flags.c_contiguous and scores.dtype != np.float16
    count = math.ceil(voxels / (_SLAB if direct else min(_SLAB, _COPIED_SLAB // channels)))
    if parallel and cases < threads():
        count = math.ceil(count / threads()) * threads()
    rows, ranges = (height, pieces(depth, count)) if depth > 1 else (1, pieces(height, count))
    return [[_Slab(case, first * rows, end * rows) for first, end in ranges] for case in range(cases)], parallel


@kernel
def _survey(values: np.ndarray, sums: np.ndarray, start: int, end: int) -> tuple[float, float, bool, float, float]:
    lows, highs = np.empty(_CHUNK, sums.dtype), np.empty(_CHUNK, sums.dtype)
    for voxel in range(min(_CHUNK, end - start)):
        lows[voxel], highs[voxel] = np.inf, -np.inf
    least, most = lows.copy(), highs.copy()
    fractional = broken = False
    for first in range(start, end, _CHUNK):
        count = min(_CHUNK, end - first)
        for voxel in range(count):
            sums[voxel] = 0
        for channel in range(len(values)):
            row = values[channel, first : first + count]
            for voxel in range(count):
                value = sums.dtype.type(row[voxel])
                lows[voxel], highs[voxel] = min(lows[voxel], value), max(highs[voxel], value)
                sums[voxel] += value
                fractional |= value != np.floor(value)
                broken |= value != value
        for voxel in range(count):
            least[voxel], most[voxel] = min(least[voxel], sums[voxel]), max(most[voxel], sums[voxel])
    low, high, least_sum, most_sum = np.inf, -np.inf, np.inf, -np.inf
    for voxel in range(min(_CHUNK, end - start)):
        low, high = min(low, lows[voxel]), max(high, highs[voxel])
        least_sum, most_sum = min(least_sum, least[voxel]), max(most_sum, most[voxel])
    return np.nan if broken else low, high, fractional, least_sum, most_sum


def summarize_values(channels: Array) -> ValueSummary:
    def look(slab: _Slab) -> tuple[float, float, bool, float, float]:
        values, start, end = slab.read(channels)
        found = _survey(values, np.empty(_CHUNK, np.promote_types(values.dtype, np.float32)), start, end)
        if math.isnan(found[0]):
            raise BadValueError(slab.case, math.nan)
        return found

    slabs, parallel = _slabs(channels)
    low, high, fractional, least, most = zip(*run(look, [s for case in slabs for s in case], parallel), strict=True)
    return ValueSummary(min(low), max(high), any(fractional), min(least), max(most))


@helper
def _label_chunk(values: np.ndarray, labels: np.ndarray, first: int, count: int, place: int, rule: tuple) -> bool:
    """Write the first best channel, or each channel's mask. Gives whether a score is NaN."""
    softmax, limit, broken = rule[0], values.dtype.type(rule[2]), False
    best, winner = np.empty(count, values.dtype), np.empty(count, labels.dtype)
    for channel in range(len(values)):
        row = values[channel, first : first + count]
        if softmax:
            for voxel in range(count):
                better = (row[voxel] > best[voxel]) | (channel == 0)
                best[voxel] = row[voxel] if better else best[voxel]
                winner[voxel] = labels.dtype.type(channel) if better else winner[voxel]
                broken |= row[voxel] != row[voxel]
        else:
            mask = labels[channel, place : place + count]
            for voxel in range(count):
                mask[voxel] = row[voxel] > limit
                broken |= row[voxel] != row[voxel]
    if softmax:
        mask = labels[0, place : place + count]
        for voxel in range(count):
            mask[voxel] = winner[voxel]
    return broken


@kernel
def _label(values: np.ndarray, labels: np.ndarray, span: tuple, rule: tuple) -> bool:
    (start, end, place), broken = span, False
    for at in range(0, end - start, _CHUNK):
        broken |= _label_chunk(values, labels, start + at, min(_CHUNK, end - start - at), place + at, rule)
    return broken


@helper
def _tally(table: np.ndarray, bins: np.ndarray, start: int, bits: int, change: np.int64) -> None:
    while bits:
        table[bins[start + lowest_bit(bits)]] += change
        bits &= bits - 1


@kernel
def _label_and_count(
    values: np.ndarray, labels: np.ndarray, span: tuple, rule: tuple, members: tuple, truth: tuple, table: np.ndarray
) -> tuple[bool, Histograms]:
    """One sweep for the labels and the softmax's sums, then one for each class, so that a single table stays hot."""
    (start, end, place), (firsts, channels), (truth_starts, words, ignored, layout) = span, members, truth
    _, height, width, row_words, plane, origin, _ = layout
    count, every, broken = end - start, np.arange(len(values)), False
    total, lead, bins = np.empty(count, values.dtype), np.empty(count, values.dtype), np.empty(count, np.uint32)
    for at in range(0, count, _CHUNK):
        broken |= _label_chunk(values, labels, start + at, min(_CHUNK, count - at), place + at, rule)
        if rule[0] and rule[1]:
            log_sum_exp(values, every, start + at, total[at : at + _CHUNK], lead[at : at + _CHUNK])
    first_row, end_row = place // width, (place + count) // width
    first_word = origin + first_row // height * plane + first_row % height * row_words
    end_word = origin + end_row // height * plane + end_row % height * row_words
    histograms, positives = [], table[BINS:]
    for index in range(0 if broken else len(firsts) - 1):
        own = channels[firsts[index] : firsts[index + 1]]
        for at in range(0, count, _CHUNK):
            chunk = bins[at : at + _CHUNK]
            bin_class(values, own, start + at, rule, (total[at : at + _CHUNK], lead[at : at + _CHUNK]), chunk)
            for voxel in range(len(chunk)):
                used = chunk[voxel]
                table[used] += 1
                table[np.uint64(FLAGS + (used >> 6))] = 1
        for entry in range(truth_starts[index], truth_starts[index + 1]):
            if first_word <= words[entry, 0] < end_word:
                word = words[entry, 0] - origin
                row = word // plane * height + word % plane // row_words
                _tally(positives, bins, row * width + word % row_words * 64 - place, words[entry, 1], np.int64(1))
        for row in range(first_row, end_row if len(ignored) else first_row):
            word = origin + row // height * plane + row % height * row_words
            for x in range(0, width, 64):
                _tally(table, bins, row * width + x - place, ignored[word + (x >> 6)], np.int64(-1))
        histograms.append(drain(table))
    return broken, histograms


def _waves(slabs: list[list[_Slab]]) -> Iterator[list[_Slab]]:
    """The slabs a few at a time, so that a large case's histograms are added up as they come."""
    flat = [slab for case in slabs for slab in case]
    size = len(flat) if len(slabs[0]) == 1 else 4 * threads()
    return (flat[first : first + size] for first in range(0, len(flat), size))


def apply_rule(
    scores: Array,
    rule: DecisionRule,
    members: Members = (),
    reference: HostMasks | None = None,
    ignored: HostIgnored | None = None,
) -> tuple[np.ndarray, Histograms | None]:
    """Labels (softmax) or a mask per channel and, given the reference, a histogram per case and class."""
    cases, channels, *shape = scores.shape
    dtype = np.uint16 if rule.softmax and channels > 256 else np.uint8
    labels = np.empty((cases, 1 if rule.softmax else channels, math.prod(shape)), dtype)
    flat_members, classes = flatten(members), len(members)

    def work(slab: _Slab) -> Histograms:
        values, start, end = slab.read(scores)
        arguments = values, labels[slab.case], (start, end, slab.first_row * shape[2]), tuple(rule)
        if reference is None:
            broken = _label(*arguments)
            histograms: Histograms = []
        else:
            size, own = reference.layout.size, reference.starts[slab.case * classes : (slab.case + 1) * classes + 1]
            hidden = ignored_bits(ignored)[slab.case * size : (slab.case + 1) * size]
            with scratch(TABLE_WORDS) as table:
                truth = own, reference.words, hidden, tuple(reference.layout)
                broken, histograms = _label_and_count(*arguments, flat_members, truth, table)
        if broken:
            raise BadValueError(slab.case, math.nan)
        return histograms

    slabs, parallel = _slabs(scores)
    by_case: list[list[Histograms]] = [[] for _ in range(cases)]
    for wave in _waves(slabs):
        for slab, found in zip(wave, run(work, wave, parallel), strict=True):
            by_case[slab.case].append(found)
        for case in {slab.case for slab in wave}:
            by_case[case] = [add_histograms(by_case[case])]
    return labels.reshape(cases, -1, *shape), [levels for (own,) in by_case for levels in own] or None
