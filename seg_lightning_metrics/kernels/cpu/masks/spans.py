"""Masks as spans, which are neighbouring voxels in one row. The work on them does not grow with the image."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..jit.compiling import inlined, kernel
from ..jit.simd import lowest_bit, popcount
from .bit_layout import BitLayout
from .class_masks import HostMasks
from .single_masks import Mask


class Spans(NamedTuple):
    """Ranges `start:end` of bit positions, in rising order. No two spans of one mask touch."""

    starts: np.ndarray
    ends: np.ndarray

    def where(self, keep: np.ndarray) -> Spans:
        return Spans(self.starts[keep], self.ends[keep])


def joined_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges `start:start + length`, one after another."""
    return np.arange(lengths.sum()) + np.repeat(starts - np.cumsum(lengths) + lengths, lengths)


@kernel
def _spans_of_words(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    most = 0
    for row in range(len(words)):
        most += popcount(words[row, 1] & ~(words[row, 1] << 1))
    starts = np.empty(most, np.int64)
    ends = np.empty(most, np.int64)
    made = 0
    for row in range(len(words)):
        base = 64 * words[row, 0]
        bits = words[row, 1]
        while bits:
            carried = bits + (bits & -bits)  # the carry clears the lowest span, and sets the bit after it
            start = base + lowest_bit(bits)
            if not made or ends[made - 1] != start:  # otherwise the previous word's span goes on
                starts[made] = start
                made += 1
            ends[made - 1] = base + lowest_bit(carried)
            bits &= carried
    return starts[:made], ends[:made]


def spans_of(words: np.ndarray) -> Spans:
    """The spans of one mask's rows of (word, bits)."""
    return Spans(*_spans_of_words(words))


@kernel
def span_overlaps(first: Spans, second: Spans) -> np.ndarray:
    """A column for each pair of spans that overlap: the index in `first`, the index in `second`, the shared voxels."""
    starts, ends = first
    other_starts, other_ends = second
    pairs = np.empty((3, len(starts) + len(other_starts)), np.int64)
    made = 0
    first_candidate = 0
    for span in range(len(starts)):
        while first_candidate < len(other_starts) and other_ends[first_candidate] <= starts[span]:
            first_candidate += 1
        other = first_candidate
        while other < len(other_starts) and other_starts[other] < ends[span]:
            pairs[0, made] = span
            pairs[1, made] = other
            pairs[2, made] = min(ends[span], other_ends[other]) - max(starts[span], other_starts[other])
            made += 1
            other += 1
    return pairs[:, :made]


@inlined
def _root(parents: np.ndarray, span: int) -> int:
    while parents[np.uint64(span)] != span:
        parents[np.uint64(span)] = parents[np.uint64(parents[np.uint64(span)])]
        span = parents[np.uint64(span)]
    return span


@kernel
def _join_touching(parents: np.ndarray, starts: np.ndarray, ends: np.ndarray, shift: int, reach: int) -> None:
    """Move each span by `shift`, lengthen it by `reach`, and join it with the spans that it then overlaps."""
    count = np.uint64(len(starts))
    first_candidate = np.uint64(0)
    for span in range(count):
        start = starts[span] + shift - reach
        end = ends[span] + shift + reach
        while first_candidate < count and ends[first_candidate] <= start:
            first_candidate += np.uint64(1)
        other = first_candidate
        while other < count and starts[other] < end:
            if parents[span] != parents[other]:
                own_root = _root(parents, parents[span])
                other_root = _root(parents, parents[other])
                parents[np.uint64(max(own_root, other_root))] = min(own_root, other_root)
            other += np.uint64(1)
    for index in range(len(parents)):  # then most spans that touch in the next turn already have one parent
        parents[index] = parents[np.uint64(parents[index])]


@kernel
def _number_roots(parents: np.ndarray) -> int:
    """Replace each span's parent by the number of its component. A parent always comes before its spans."""
    count = 0
    for span in range(len(parents)):
        if parents[span] == span:
            parents[span] = count
            count += 1
        else:
            parents[span] = parents[parents[span]]
    return count


def label_spans(spans: Spans, layout: BitLayout, diagonal_axes: int) -> tuple[int, np.ndarray]:
    """The number of components, and the component of each span.

    Two voxels are neighbours if they are one step apart along at most `diagonal_axes` axes, and level along the others.
    """
    parents = np.arange(len(spans.starts))
    # A row has eight neighbouring rows. Links go both ways, so the four later rows are enough.
    later_rows = [(0, 1), (1, 0), (1, -1), (1, 1)] if layout.depth > 1 else [(0, 1)]
    for z, y in later_rows:
        spare_axes = diagonal_axes - abs(z) - abs(y)
        if spare_axes >= 0:
            _join_touching(parents, *spans, 64 * (z * layout.plane + y * layout.row), min(spare_axes, 1))
    return _number_roots(parents), parents


@kernel
def _words_of_spans(
    starts: np.ndarray, ends: np.ndarray, owners: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The `starts` and `words` of `count` masks, from spans that are sorted by mask and then by position."""
    most = 0
    for span in range(len(starts)):
        most += (ends[span] - starts[span]) // 64 + 2
    mask_starts = np.zeros(count + 1, np.int64)
    words = np.empty((most, 2), np.int64)
    made = 0
    for span in range(len(starts)):
        for word in range(starts[span] >> 6, (ends[span] + 63) >> 6):
            first_bit = max(starts[span] - 64 * word, 0)
            end_bit = ends[span] - 64 * word
            is_new_mask = not mask_starts[owners[span] + 1]
            if is_new_mask or words[made - 1, 0] != word:
                words[made, 0] = word
                words[made, 1] = 0
                made += 1
            words[made - 1, 1] |= (-1 << first_bit) & ((1 << end_bit) - 1 if end_bit < 64 else -1)
            mask_starts[owners[span] + 1] = made
    for mask in range(count):  # an empty mask ends where it starts
        mask_starts[mask + 1] = max(mask_starts[mask + 1], mask_starts[mask])
    return mask_starts, words[:made]


def masks_of(spans: Spans, chosen: np.ndarray, owners: np.ndarray, count: int, layout: BitLayout) -> HostMasks:
    """`count` masks of one case, where span `chosen[i]` belongs to mask `owners[i]`."""
    order = np.argsort(owners * len(spans.starts) + chosen, kind="stable")  # quick if they are nearly in order
    chosen = chosen[order]
    starts, words = _words_of_spans(spans.starts[chosen], spans.ends[chosen], owners[order].astype(np.int64), count)
    return HostMasks(starts, words, 1, layout)


def mask_of(spans: Spans, layout: BitLayout) -> Mask:
    _, words = _words_of_spans(*spans, np.zeros_like(spans.starts), 1)
    return Mask(words, layout.shape)
