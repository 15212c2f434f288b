"""Label maps as sparse lists of 64-voxel words, and the counts that follow from them."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..types import IGNORED, MAX_LABEL, Array, BadValueError, Members, flatten
from .layout import Layout, layout_of
from .runtime import helper, kernel, kernel_per_dtype, on_host, pieces, run, threads
from .simd import equal_bits, lowest_bit, popcount

_BYTES_PER_TASK = 1 << 21


class Scan(NamedTuple):
    entries: np.ndarray  # rows of (label, word, bits) in raster order; words run on over channels and cases
    found: list[int]
    cases: int
    channels: int
    layout: Layout


class Masks(NamedTuple):
    """Mask `case * classes + class` owns the rows `starts[i]:starts[i + 1]`."""

    starts: np.ndarray
    words: np.ndarray  # rows of (word, bits), in rising order
    cases: int
    layout: Layout


class Outside(NamedTuple):
    bits: np.ndarray  # the cases' packed volumes, end to end
    voxels: np.ndarray  # by case


@helper
def _equal_bits_near_end(values: np.ndarray, start: int, value: float) -> int:
    bits = 0
    for offset in range(len(values) - start):
        bits |= int(values[start + offset] == value) << offset
    return bits


@kernel_per_dtype
def _pack(
    values: np.ndarray, entries: np.ndarray, rows: tuple, layout: tuple, ignore: float, background: bool
) -> tuple[int, int, float]:
    """Pack rows until `entries` is full. Gives the entries made, the next row, and a bad value or 0."""
    depth, height, width, row_words, plane_words, origin, size = layout
    volume, z, y = rows[0] // (depth * height), rows[0] // height % depth, rows[0] % height
    last_full = len(values) - 64
    made = 0
    for row in range(rows[0], rows[1]):
        if made + width > len(entries):
            return made, row, 0.0
        word = volume * size + origin + z * plane_words + y * row_words
        for x in range(0, width, 64):
            start = row * width + x
            todo = -1 if width - x >= 64 else (1 << width - x) - 1
            if not background:
                todo &= ~(
                    equal_bits(values, start, 0) if start <= last_full else _equal_bits_near_end(values, start, 0)
                )
            while todo:
                value = values[start + lowest_bit(todo)]
                label = int(value) if 0 <= value <= MAX_LABEL else -1
                if value == ignore:
                    label = IGNORED
                elif label < 0 or label != value:
                    return made, row, np.float64(value)
                bits = todo & (
                    equal_bits(values, start, value)
                    if start <= last_full
                    else _equal_bits_near_end(values, start, value)
                )
                entries[made, 0], entries[made, 1], entries[made, 2] = label, word + (x >> 6), bits
                made += 1
                todo ^= bits
        y += 1
        if y == height:
            y, z = 0, z + 1
            if z == depth:
                z, volume = 0, volume + 1
    return made, rows[1], 0.0


@kernel
def _labels_in(entries: np.ndarray) -> np.ndarray:
    seen = np.zeros(IGNORED // 64 + 1, np.int64)
    found = np.empty(min(len(entries), IGNORED + 1), np.int64)
    count = 0
    for entry in range(len(entries)):
        label = entries[entry, 0]
        if not seen[label >> 6] >> (label & 63) & 1:
            seen[label >> 6] |= 1 << (label & 63)
            found[count] = label
            count += 1
    return found[:count]


@kernel_per_dtype
def _copy_in_tiles(source: np.ndarray, target: np.ndarray) -> None:
    """For a source whose first axis is the fast one. NumPy would fetch a cache line for each value."""
    for y in range(source.shape[1]):
        for first in range(0, source.shape[2], 16):
            for z in range(source.shape[0]):
                for x in range(first, min(first + 16, source.shape[2])):
                    target[z, y, x] = source[z, y, x]


def _in_c_order(labels: Array) -> np.ndarray:
    if not isinstance(labels, np.ndarray) or labels.flags.c_contiguous or labels.dtype == np.float16:
        return on_host(labels)
    if labels.shape[2] < 16 or abs(labels.strides[2]) > abs(labels.strides[4]):
        return on_host(labels)
    labels = labels.view(np.uint8) if labels.dtype == np.bool_ else labels
    ordered, bands = np.empty(labels.shape, labels.dtype), pieces(labels.shape[3], threads())
    for volume in np.ndindex(labels.shape[:2]):
        run(lambda band, at=volume: _copy_in_tiles(labels[at][:, slice(*band)], ordered[at][:, slice(*band)]), bands)  # type: ignore[misc]
    return ordered


def scan(labels: Array, ignore: int | None = None, background: bool = False) -> Scan:
    """Check and pack labels in one pass. Label 0 is passed over unless `background` asks for it."""
    cases, channels, depth, height, width = labels.shape
    layout = layout_of(depth, height, width)
    values = _in_c_order(labels).reshape(-1)
    settings = tuple(layout), np.nan if ignore is None else float(ignore), background or ignore == 0

    def pack(rows: tuple[int, int]) -> list[np.ndarray]:
        (row, end), parts = rows, []
        while row < end:
            entries = np.empty((min(4 * (end - row) * layout.row, 1 << 18) + width, 3), np.int64)
            made, row, bad = _pack(values, entries, (row, end), *settings)
            if bad:
                raise BadValueError(row // (channels * depth * height), bad)
            parts.append(entries[:made])
        return parts

    tasks = values.nbytes // _BYTES_PER_TASK
    if tasks > 1:
        parts = [part for some in run(pack, pieces(len(values) // width, min(tasks, 2 * threads()))) for part in some]
    else:
        parts = pack((0, len(values) // width))
    entries = parts[0] if len(parts) == 1 else np.concatenate(parts)
    return Scan(entries, sorted(_labels_in(entries).tolist()), cases, channels, layout)


def stack(scans: list[Scan]) -> Scan:
    """One case's single channels as the channels of one scan, so that they need not be in memory at once."""
    layout = scans[0].layout
    entries = [one.entries + np.array([0, channel * layout.size, 0]) for channel, one in enumerate(scans)]
    found = sorted({label for one in scans for label in one.found})
    return Scan(np.concatenate(entries), found, 1, len(scans), layout)


def outside(reference: Scan) -> Outside | None:
    """The voxels that have the ignore label."""
    if IGNORED not in reference.found:
        return None
    _, words, ignored = reference.entries[reference.entries[:, 0] == IGNORED].T
    bits = np.zeros(reference.cases * reference.layout.size, np.int64)
    bits[words] = ignored
    sizes = np.bitwise_count(ignored.view(np.uint64))
    return Outside(bits, np.bincount(words // reference.layout.size, sizes, reference.cases).astype(np.int64))


@lru_cache(64)
def _classes_by_member(members: Members) -> tuple[np.ndarray, np.ndarray]:
    starts, flat = flatten(members)
    classes = np.repeat(np.arange(len(members)), np.diff(starts))
    return np.concatenate([[0], np.cumsum(np.bincount(flat))]), classes[np.argsort(flat, kind="stable")]


@kernel
def _sort_by_mask(
    entries: np.ndarray, firsts: np.ndarray, classes: np.ndarray, ignored: np.ndarray, sizes: tuple
) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort that joins the labels of a region. The first round counts, the second fills."""
    cases, channels, class_count, size = sizes
    ends = np.zeros(cases * class_count + 1, np.int64)
    words = np.empty((0, 2), np.int64)
    for fill in range(2):
        last = np.zeros(len(ends), np.int64)
        case, channel, base = 0, 0, 0
        for entry in range(len(entries)):
            member, word, bits = entries[entry, 0], entries[entry, 1] - base, entries[entry, 2]
            if word >= size:
                volume = entries[entry, 1] // size
                case, channel, base = volume // channels, volume % channels, volume * size
                word = entries[entry, 1] - base
            if channels > 1:
                member = channel
            if len(ignored):
                bits &= ~ignored[case * size + word]
            if member >= len(firsts) - 1 or not bits:
                continue
            for position in range(firsts[member], firsts[member + 1]):
                slot = case * class_count + classes[position] + 1
                if last[slot] != word:
                    last[slot] = word
                    if fill:
                        words[ends[slot], 0], words[ends[slot], 1] = word, bits
                    ends[slot] += 1
                elif fill:
                    words[ends[slot] - 1, 1] |= bits
        if not fill:
            total = 0
            for slot in range(len(ends)):
                ends[slot], total = total, total + ends[slot]
            words = np.empty((total, 2), np.int64)
    return ends, words


def ignored_bits(ignored: Outside | None) -> np.ndarray:
    return np.empty(0, np.int64) if ignored is None else ignored.bits


def select(source: Scan, members: Members, ignored: Outside | None = None, exclusive: bool = False) -> Masks:
    """A mask for each case and class: the union of some labels, or one channel where there are several."""
    sizes = source.cases, source.channels, len(members), source.layout.size
    starts, words = _sort_by_mask(source.entries, *_classes_by_member(members), ignored_bits(ignored), sizes)
    return Masks(starts, words, source.cases, source.layout)


def host_masks(masks: Masks) -> Masks:
    return masks


@kernel
def _overlap(pred_starts: np.ndarray, pred: np.ndarray, ref_starts: np.ndarray, ref: np.ndarray) -> np.ndarray:
    counts = np.empty((3, len(pred_starts) - 1), np.int64)
    for mask in range(len(pred_starts) - 1):
        both = predicted = referenced = 0
        other, end = ref_starts[mask], ref_starts[mask + 1]
        for row in range(other, end):
            referenced += popcount(ref[row, 1])
        for row in range(pred_starts[mask], pred_starts[mask + 1]):
            predicted += popcount(pred[row, 1])
            while other < end and ref[other, 0] < pred[row, 0]:
                other += 1
            if other < end and ref[other, 0] == pred[row, 0]:
                both += popcount(pred[row, 1] & ref[other, 1])
        counts[0, mask], counts[1, mask], counts[2, mask] = both, predicted, referenced
    return counts


def overlap(pred: Masks, reference: Masks) -> np.ndarray:
    """The voxels in both, in the prediction and in the reference, as `(3, cases, classes)`."""
    return _overlap(pred.starts, pred.words, reference.starts, reference.words).reshape(3, pred.cases, -1)


@kernel
def _confuse(
    pred: np.ndarray, ref: np.ndarray, indexes: np.ndarray, ignored: np.ndarray, size: int, table: np.ndarray
) -> None:
    p = r = 0
    while p < len(pred) or r < len(ref):
        word = pred[p, 1] if r == len(ref) or (p < len(pred) and pred[p, 1] < ref[r, 1]) else ref[r, 1]
        case, inside = word // size, ~ignored[word] if len(ignored) else -1
        first, unlabelled = p, inside
        while p < len(pred) and pred[p, 1] == word:
            p += 1
        while r < len(ref) and ref[r, 1] == word:
            label, bits = indexes[1, ref[r, 0]], ref[r, 2] & inside
            unlabelled &= ~bits
            for other in range(first, p):
                table[case, label, indexes[0, pred[other, 0]]] += popcount(bits & pred[other, 2])
                bits &= ~pred[other, 2]
            table[case, label, 0] += popcount(bits)
            r += 1
        for other in range(first, p):
            table[case, 0, indexes[0, pred[other, 0]]] += popcount(unlabelled & pred[other, 2])


def confusion(pred: Scan, reference: Scan, indexes: np.ndarray, side: int, ignored: Outside | None) -> np.ndarray:
    """Voxels by case, `indexes[1]` of the reference's label and `indexes[0]` of the prediction's.

    `[:, 0, 0]` is undefined.
    """
    table = np.zeros((pred.cases, side, side), np.int64)
    _confuse(pred.entries, reference.entries, indexes, ignored_bits(ignored), pred.layout.size, table)
    return table
