"""Label maps as sparse lists of 64-voxel words, and the counts that follow from them."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..types import IGNORED, MAX_LABEL, Array, BadValueError, Members, flatten
from .compiling import helper, kernel
from .layout import Layout, layout_of
from .runtime import on_host, pieces, read_only, run, scratch, threads
from .simd import equal_bits, lowest_bit, popcount

_BYTES_PER_TASK = 1 << 21


class HostLabels(NamedTuple):
    entries: np.ndarray  # rows of (label, word, bits) in raster order; words run on over channels and cases
    found: list[int]
    cases: int
    channels: int
    layout: Layout


class HostMasks(NamedTuple):
    """Mask `case * classes + class` owns the rows `starts[i]:starts[i + 1]`."""

    starts: np.ndarray
    words: np.ndarray  # rows of (word, bits), in rising order
    cases: int
    layout: Layout

    @property
    def classes(self) -> int:
        return (len(self.starts) - 1) // self.cases

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.layout.shape


class HostIgnored(NamedTuple):
    bits: np.ndarray  # the cases' packed volumes, end to end
    counts: np.ndarray  # by case


@helper
def _equal_bits_near_end(values: np.ndarray, start: int, value: float) -> int:
    bits = 0
    for offset in range(len(values) - start):
        bits |= int(values[start + offset] == value) << offset
    return bits


@kernel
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


@kernel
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
    labels = read_only(labels.view(np.uint8) if labels.dtype == np.bool_ else labels)
    ordered, bands = np.empty(labels.shape, labels.dtype), pieces(labels.shape[3], threads())
    for volume in np.ndindex(labels.shape[:2]):
        run(lambda band, at=volume: _copy_in_tiles(labels[at][:, slice(*band)], ordered[at][:, slice(*band)]), bands)  # type: ignore[misc]
    return ordered


def pack_labels(labels: Array, ignore: int | None = None, background: bool = False) -> HostLabels:
    """Check and pack labels in one pass. Label 0 is passed over unless `background` asks for it."""
    cases, channels, depth, height, width = labels.shape
    layout = layout_of(depth, height, width)
    values = read_only(_in_c_order(labels).reshape(-1))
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
    return HostLabels(entries, sorted(_labels_in(entries).tolist()), cases, channels, layout)


def stack(scans: list[HostLabels]) -> HostLabels:
    """One case's single channels as the channels of one scan, so that they need not be in memory at once."""
    layout = scans[0].layout
    entries = [one.entries + np.array([0, channel * layout.size, 0]) for channel, one in enumerate(scans)]
    found = sorted({label for one in scans for label in one.found})
    return HostLabels(np.concatenate(entries), found, 1, len(scans), layout)


def ignored_voxels(packed: HostLabels) -> HostIgnored | None:
    """The voxels that have the ignore label."""
    if IGNORED not in packed.found:
        return None
    _, words, ignored = packed.entries[packed.entries[:, 0] == IGNORED].T
    bits = np.zeros(packed.cases * packed.layout.size, np.int64)
    bits[words] = ignored
    sizes = np.bitwise_count(ignored.view(np.uint64))
    return HostIgnored(bits, np.bincount(words // packed.layout.size, sizes, packed.cases).astype(np.int64))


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


def ignored_bits(ignored: HostIgnored | None) -> np.ndarray:
    return np.empty(0, np.int64) if ignored is None else ignored.bits


def select_masks(
    packed: HostLabels, members: Members, ignored: HostIgnored | None = None, exclusive: bool = False
) -> HostMasks:
    """A mask for each case and class: the union of some labels, or one channel where there are several."""
    sizes = packed.cases, packed.channels, len(members), packed.layout.size
    starts, words = _sort_by_mask(packed.entries, *_classes_by_member(members), ignored_bits(ignored), sizes)
    return HostMasks(starts, words, packed.cases, packed.layout)


def to_host(masks: HostMasks) -> HostMasks:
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


def overlap(pred: HostMasks, reference: HostMasks) -> np.ndarray:
    """The voxels in both, in the prediction and in the reference, as `(3, cases, classes)`."""
    return _overlap(pred.starts, pred.words, reference.starts, reference.words).reshape(3, pred.cases, -1)


@kernel
def _confusion(
    pred_starts: np.ndarray, pred: np.ndarray, ref_starts: np.ndarray, ref: np.ndarray, cases: int, newest: np.ndarray
) -> np.ndarray:
    """The predicted rows of each word form a chain, which every reference row of that word follows.

    `newest[word]` starts the chain. It and the links count rows from 1, so that 0 ends a chain.
    """
    classes = (len(pred_starts) - 1) // cases
    most_cells = 0
    for mask in range(cases * classes):
        voxels = 0
        for row in range(ref_starts[mask], ref_starts[mask + 1]):
            voxels += popcount(ref[row, 1])
            if voxels > classes:
                break
        most_cells += min(voxels, classes + 1) + (pred_starts[mask + 1] > pred_starts[mask])
    cells = np.empty((most_cells, 4), np.int64)
    chain = np.empty((len(pred), 2), np.int64)  # rows of (link, class)
    unmatched = np.empty(classes, np.int64)  # by predicted class: voxels not yet found in a reference mask
    cell_of = np.empty(classes + 1, np.int64)  # by predicted class + 1: its latest cell
    for index in range(classes + 1):
        cell_of[index] = -1
    made = 0
    for case in range(cases):
        first_mask = case * classes
        for predicted in range(classes):
            unmatched[predicted] = 0
            for row in range(pred_starts[first_mask + predicted], pred_starts[first_mask + predicted + 1]):
                chain[row, 0] = newest[pred[row, 0]]
                chain[row, 1] = predicted
                newest[pred[row, 0]] = row + 1
                unmatched[predicted] += popcount(pred[row, 1])
        for referenced in range(classes):
            first_cell = made
            for row in range(ref_starts[first_mask + referenced], ref_starts[first_mask + referenced + 1]):
                bits = ref[row, 1]
                link = newest[ref[row, 0]]
                while bits:
                    predicted = -1
                    shared = bits
                    if link:
                        predicted = chain[link - 1, 1]
                        shared &= pred[link - 1, 1]
                        link = chain[link - 1, 0]
                        unmatched[predicted] -= popcount(shared)
                    if shared:
                        if cell_of[predicted + 1] < first_cell:
                            cell_of[predicted + 1] = made
                            cells[made, 0] = case
                            cells[made, 1] = referenced
                            cells[made, 2] = predicted
                            cells[made, 3] = 0
                            made += 1
                        cells[cell_of[predicted + 1], 3] += popcount(shared)
                        bits ^= shared
        for predicted in range(classes):
            if unmatched[predicted]:
                cells[made, 0] = case
                cells[made, 1] = -1
                cells[made, 2] = predicted
                cells[made, 3] = unmatched[predicted]
                made += 1
        for row in range(pred_starts[first_mask], pred_starts[first_mask + classes]):
            newest[pred[row, 0]] = 0
    return cells[:made]


def confusion(pred: HostMasks, reference: HostMasks) -> np.ndarray:
    """Rows of (case, reference class, predicted class, voxels), for classes that exclude each other."""
    with scratch(pred.layout.size) as newest:
        cells = _confusion(pred.starts, pred.words, reference.starts, reference.words, pred.cases, newest)
    return cells.copy()  # a view would keep the unused rows alive
