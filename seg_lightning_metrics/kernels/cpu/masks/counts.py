"""Counting the voxels that masks share."""

from __future__ import annotations

import math

import numpy as np

from ..jit.compiling import kernel, lean_helper, lean_kernel
from ..jit.memory import scratch
from ..jit.simd import lowest_bit, popcount
from .class_masks import HostMasks


@kernel
def _overlap(pred_starts: np.ndarray, pred: np.ndarray, ref_starts: np.ndarray, ref: np.ndarray) -> np.ndarray:
    """Each mask's words rise, so one walk along both sides finds the words that they share."""
    counts = np.empty((3, len(pred_starts) - 1), np.int64)
    for mask in range(len(pred_starts) - 1):
        both = 0
        predicted = 0
        referenced = 0
        ref_row = ref_starts[mask]
        ref_end = ref_starts[mask + 1]
        for row in range(ref_row, ref_end):
            referenced += popcount(ref[row, 1])
        for row in range(pred_starts[mask], pred_starts[mask + 1]):
            predicted += popcount(pred[row, 1])
            while ref_row < ref_end and ref[ref_row, 0] < pred[row, 0]:
                ref_row += 1
            if ref_row < ref_end and ref[ref_row, 0] == pred[row, 0]:
                both += popcount(pred[row, 1] & ref[ref_row, 1])
        counts[0, mask] = both
        counts[1, mask] = predicted
        counts[2, mask] = referenced
    return counts


def overlap(pred: HostMasks, reference: HostMasks) -> np.ndarray:
    """The voxels in both masks, in the prediction and in the reference, as `(3, cases, classes)`."""
    return _overlap(pred.starts, pred.words, reference.starts, reference.words).reshape(3, pred.cases, -1)


@lean_helper
def _add_cell(cells: np.ndarray, made: int, case: int, referenced: int, predicted: int, voxels: int) -> int:
    """Append a cell unless it is empty, and return the new number of cells."""
    if not voxels or made == len(cells):  # only classes that overlap could fill `cells`
        return made
    cells[made, 0] = case
    cells[made, 1] = referenced
    cells[made, 2] = predicted
    cells[made, 3] = voxels
    return made + 1


@lean_helper
def _draw_class(words: np.ndarray, code: int, slots: np.ndarray, digits: np.ndarray, used: int) -> int:
    """Write a class's code into the `digits` of its voxels. Returns how many slots are in use afterwards."""
    for row in range(len(words)):
        word = np.uint64(words[row, 0])  # an unsigned index needs no test for its sign
        if not slots[word]:
            used += 1
            slots[word] = used
            for digit in range(digits.shape[1]):
                digits[used, digit] = 0
        slot = np.uint64(slots[word])
        ones = code
        while ones:
            digits[slot, lowest_bit(ones)] |= words[row, 1]
            ones &= ones - 1
    return used


@lean_helper
def _count_codes(words: np.ndarray, slots: np.ndarray, digits: np.ndarray, shared: np.ndarray, met: np.ndarray) -> int:
    """Count a mask's voxels by their code into `shared`. The codes are listed in `met`, and their number returned."""
    met_count = 0
    for row in range(len(words)):
        slot = np.uint64(slots[np.uint64(words[row, 0])])
        remaining = words[row, 1]
        while remaining:  # each turn takes all voxels that have the code of the first one
            first = lowest_bit(remaining)
            code = 0
            alike = remaining
            for digit in range(digits.shape[1]):
                value = (digits[slot, digit] >> first) & 1
                code |= value << digit
                alike &= digits[slot, digit] ^ (value - 1)
            met[met_count] = code
            met_count += shared[code] == 0
            shared[code] += popcount(alike)
            remaining ^= alike
    return met_count


@lean_kernel
def _confusion(
    pred_starts: np.ndarray,
    pred: np.ndarray,
    ref_starts: np.ndarray,
    ref: np.ndarray,
    classes: int,
    slots: np.ndarray,
    digits: np.ndarray,
    unmatched: np.ndarray,
    shared: np.ndarray,
    met: np.ndarray,
    cells: np.ndarray,
) -> int:
    """Fill `cells`, and return the number of cells. The five arrays from `slots` to `met` are scratch memory.

    A voxel's code is its predicted class plus 1, or 0. `digits[slots[word]]` has a word for each binary digit of the
    codes, so the work does not grow with the number of classes that meet in one word. Slot 0 has only the code 0.

    By code, `unmatched` counts the voxels that are in no reference mask so far.
    """
    made = 0
    for case in range((len(pred_starts) - 1) // classes):
        first_mask = case * classes
        used = 0
        for predicted in range(classes):
            words = pred[pred_starts[first_mask + predicted] : pred_starts[first_mask + predicted + 1]]
            used = _draw_class(words, predicted + 1, slots, digits, used)
            unmatched[predicted + 1] = 0
            for row in range(len(words)):
                unmatched[predicted + 1] += popcount(words[row, 1])
        for referenced in range(classes):
            words = ref[ref_starts[first_mask + referenced] : ref_starts[first_mask + referenced + 1]]
            for index in range(_count_codes(words, slots, digits, shared, met)):
                code = met[index]
                made = _add_cell(cells, made, case, referenced, code - 1, shared[code])
                unmatched[code] -= shared[code]
                shared[code] = 0
        for predicted in range(classes):
            made = _add_cell(cells, made, case, -1, predicted, unmatched[predicted + 1])
        for row in range(pred_starts[first_mask], pred_starts[first_mask + classes]):
            slots[np.uint64(pred[row, 0])] = 0
    return made


def confusion(pred: HostMasks, reference: HostMasks) -> np.ndarray:
    """Rows of (case, reference class, predicted class, voxels), for classes that exclude each other."""
    classes = pred.classes
    # A cell needs a voxel of its own. The rows that are not used are never written, so they take no real memory.
    most_pairs = min(pred.cases * classes**2, 64 * len(reference.words), pred.cases * math.prod(pred.shape))
    cells = np.empty((most_pairs + 2 * pred.cases * classes, 4), np.int64)
    digits = np.empty((min(len(pred.words), pred.layout.size) + 1, classes.bit_length()), np.int64)
    digits[0] = 0
    by_code = np.zeros((3, classes + 2), np.int64)  # `met` is written one place ahead
    with scratch(pred.layout.size) as slots:
        made = _confusion(
            pred_starts=pred.starts,
            pred=pred.words,
            ref_starts=reference.starts,
            ref=reference.words,
            classes=classes,
            slots=slots,
            digits=digits,
            unmatched=by_code[0],
            shared=by_code[1],
            met=by_code[2],
            cells=cells,
        )
    return cells[:made].copy()
