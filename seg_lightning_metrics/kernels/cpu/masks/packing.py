"""Checking label maps and packing them into a sparse list of words, in one pass."""

from __future__ import annotations

import zlib
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...types import IGNORED, MAX_LABEL, Array, BadValueError
from ..jit.compiling import inlined, kernel, lean_kernel
from ..jit.memory import on_host, read_only
from ..jit.simd import equal_bits, lowest_bit, prefetch
from ..jit.threads import even_ranges, map_threads, threads
from .bit_layout import BitLayout, count_set_bits, layout_of

_BYTES_PER_TASK = 1 << 21
_BYTES_AHEAD = 2048  # how far ahead memory is asked for labels
_MOST_ENTRIES_AT_ONCE = 1 << 18


class HostLabels(NamedTuple):
    """The `PackedLabels` of this back end. The packed volumes of all cases and channels lie end to end."""

    entries: np.ndarray  # rows of (label, word, bits), with the words rising
    found: list[int]
    cases: int
    channels: int
    layout: BitLayout


class HostIgnored(NamedTuple):
    """The `IgnoredVoxels` of this back end."""

    bits: np.ndarray  # the cases' packed volumes, end to end
    counts: np.ndarray  # by case


@inlined
def _equal_bits_within(values: np.ndarray, start: int, value: float) -> int:
    """`equal_bits` that reads nothing beyond the end of the array."""
    if start + 64 <= len(values):
        return equal_bits(values, start, value)
    bits = 0
    for offset in range(len(values) - start):
        bits |= (values[start + offset] == value) << offset
    return bits


@lean_kernel
def _pack_rows(
    values: np.ndarray,
    entries: np.ndarray,
    first_row: int,
    end_row: int,
    layout: tuple[int, ...],
    ignore: float,
    background: bool,
) -> tuple[int, int, float]:
    """Pack rows until `entries` is full. Returns the entries made, the next row, and a bad value or 0."""
    depth, height, width, row_words, plane_words, origin, size = layout
    volume = first_row // (depth * height)
    z = first_row // height % depth
    y = first_row % height
    zero = values.dtype.type(0)
    ahead = _BYTES_AHEAD // values.itemsize
    made = 0
    for row in range(first_row, end_row):
        if made + width > len(entries):
            return made, row, 0.0
        word = volume * size + origin + z * plane_words + y * row_words
        for x in range(0, width, 64):
            start = row * width + x
            prefetch(values, start + ahead, 64)
            remaining = -1 if width - x >= 64 else (1 << (width - x)) - 1
            if not background:
                remaining &= ~_equal_bits_within(values, start, zero)
            while remaining:  # each turn takes all voxels that have the value of the first one
                value = values[start + lowest_bit(remaining)]
                label = np.int64(value) if 0 <= value <= MAX_LABEL else -1
                if value == ignore:
                    label = IGNORED
                elif label < 0 or label != value:
                    return made, row, np.float64(value)
                bits = remaining & _equal_bits_within(values, start, value)
                entries[made, 0] = label
                entries[made, 1] = word + (x >> 6)
                entries[made, 2] = bits
                made += 1
                remaining ^= bits
        y += 1
        if y == height:
            y = 0
            z += 1
            if z == depth:
                z = 0
                volume += 1
    return made, end_row, 0.0


@kernel
def _labels_in(entries: np.ndarray) -> np.ndarray:
    """The distinct labels, in the order in which they first occur."""
    seen = np.zeros(IGNORED // 64 + 1, np.int64)  # a bit for each label
    found = np.empty(min(len(entries), IGNORED + 1), np.int64)
    count = 0
    for entry in range(len(entries)):
        label = entries[entry, 0]
        if not (seen[label >> 6] >> (label & 63)) & 1:
            seen[label >> 6] |= 1 << (label & 63)
            found[count] = label
            count += 1
    return found[:count]


@lean_kernel
def _copy_in_tiles(source: np.ndarray, target: np.ndarray) -> None:
    """Copy a source whose first axis is the fast one. NumPy would fetch a cache line for each value."""
    for y in range(source.shape[1]):
        for first in range(0, source.shape[2], 16):
            for z in range(source.shape[0]):
                for x in range(first, min(first + 16, source.shape[2])):
                    target[z, y, x] = source[z, y, x]


def _transpose_volume(source: np.ndarray, target: np.ndarray) -> None:
    bands = [np.s_[:, start:end] for start, end in even_ranges(source.shape[1], threads())]
    map_threads(lambda band: _copy_in_tiles(source[band], target[band]), bands)


def _in_c_order(labels: Array) -> np.ndarray:
    if not isinstance(labels, np.ndarray) or labels.flags.c_contiguous or labels.dtype == np.float16:
        return on_host(labels)
    if labels.shape[2] < 16 or abs(labels.strides[2]) > abs(labels.strides[4]):
        return on_host(labels)
    source = read_only(labels.view(np.uint8) if labels.dtype == np.bool_ else labels)
    ordered = np.empty(source.shape, source.dtype)
    for volume in np.ndindex(source.shape[:2]):
        _transpose_volume(source[volume], ordered[volume])
    return ordered


def pack_labels(labels: Array, ignore: int | None = None, background: bool = False) -> HostLabels:
    """Check and pack labels. Label 0 is skipped unless `background` is set."""
    cases, channels, depth, height, width = labels.shape
    layout = layout_of(depth, height, width)
    values = read_only(_in_c_order(labels).reshape(-1))
    ignore_value = np.nan if ignore is None else float(ignore)  # no value equals NaN
    with_zeros = background or ignore == 0

    def pack(rows: tuple[int, int]) -> list[np.ndarray]:
        row, end_row = rows
        parts = []
        while row < end_row:
            expected = 4 * (end_row - row) * layout.row  # few words hold more than four labels
            entries = np.empty((min(expected, _MOST_ENTRIES_AT_ONCE) + width, 3), np.int64)
            # Numba takes a plain tuple faster than a named one.
            made, row, bad_value = _pack_rows(values, entries, row, end_row, tuple(layout), ignore_value, with_zeros)
            if bad_value:
                raise BadValueError(row // (channels * depth * height), bad_value)
            parts.append(entries[:made])
        return parts

    row_count = len(values) // width
    tasks = values.nbytes // _BYTES_PER_TASK
    if tasks > 1:
        ranges = even_ranges(row_count, min(tasks, 2 * threads()))
        parts = [part for task_parts in map_threads(pack, ranges) for part in task_parts]
    else:
        parts = pack((0, row_count))
    entries = parts[0] if len(parts) == 1 else np.concatenate(parts)
    return HostLabels(entries, sorted(_labels_in(entries).tolist()), cases, channels, layout)


def ignored_voxels(packed: HostLabels) -> HostIgnored | None:
    """The voxels that have the ignore label, or None if there are none."""
    if IGNORED not in packed.found:
        return None
    _, words, bits = packed.entries[packed.entries[:, 0] == IGNORED].T
    volumes = np.zeros(packed.cases * packed.layout.size, np.int64)
    volumes[words] = bits
    counts = np.bincount(words // packed.layout.size, count_set_bits(bits), packed.cases)
    return HostIgnored(volumes, counts.astype(np.int64))


def checksums(packed: HostLabels) -> list[int]:
    """A checksum of each case's labels."""
    words_of_a_case = packed.channels * packed.layout.size
    starts = np.searchsorted(packed.entries[:, 1], np.arange(packed.cases + 1) * words_of_a_case)
    return [
        zlib.crc32((packed.entries[start:end] - [0, case * words_of_a_case, 0]).data)
        for case, (start, end) in enumerate(pairwise(starts.tolist()))
    ]
