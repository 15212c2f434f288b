"""Counting the voxels that masks share."""

from __future__ import annotations

import math

import numpy as np

from .arrays import empty
from .compiling import Whole, kernel, lean_helper, lean_kernel
from .masks import HostMasks
from .runtime import scratch
from .simd import popcount


@kernel
def _overlap(pred_starts: np.ndarray, pred: np.ndarray, ref_starts: np.ndarray, ref: np.ndarray) -> np.ndarray:
    """Each mask's words rise, so one walk along both sides finds the words that they share."""
    counts = empty((3, len(pred_starts) - 1), np.int64)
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
    """The voxels in both, in the prediction and in the reference, as `(3, cases, classes)`."""
    return _overlap(pred.starts, pred.words, reference.starts, reference.words).reshape(3, pred.cases, -1)


@lean_helper
def _add_cell(cells: np.ndarray, made: Whole, case: int, referenced: Whole, predicted: Whole, voxels: Whole) -> Whole:
    """Append a cell unless it is empty, and return the new number of cells."""
    if not voxels or made == len(cells):  # only classes that overlap could fill the table
        return made
    cells[made, 0] = case
    cells[made, 1] = referenced
    cells[made, 2] = predicted
    cells[made, 3] = voxels
    return made + 1


@lean_kernel
def _confusion(
    pred_starts: np.ndarray,
    pred: np.ndarray,
    ref_starts: np.ndarray,
    ref: np.ndarray,
    classes: int,
    newest: np.ndarray,
    chain: np.ndarray,
    unmatched: np.ndarray,
    shared: np.ndarray,
    met: np.ndarray,
    cells: np.ndarray,
) -> Whole:
    """Fill `cells`, and return how many of its rows are used. The five arrays before it are scratch memory.

    The predicted rows of one word form a chain, which each reference row of that word follows. `newest[word]` is the
    first link, and `chain[link]` is (next link, class, bits). Link 0 ends a chain.

    By predicted class, `unmatched` counts the voxels that are in no reference mask so far, and `shared` those in the
    current reference mask. `met` lists the classes for which `shared` is not 0.
    """
    made: Whole = np.int64(0)
    for case in range((len(pred_starts) - 1) // classes):
        first_mask = case * classes
        for predicted in range(classes):
            voxels = 0
            for row in range(pred_starts[first_mask + predicted], pred_starts[first_mask + predicted + 1]):
                word = np.uint64(pred[row, 0])  # an unsigned index needs no test for its sign
                chain[row + 1, 0] = newest[word]
                chain[row + 1, 1] = predicted
                chain[row + 1, 2] = pred[row, 1]
                newest[word] = row + 1
                voxels += popcount(pred[row, 1])
            unmatched[predicted] = voxels
        for referenced in range(classes):
            met_count = 0
            missed = np.int64(0)
            for row in range(ref_starts[first_mask + referenced], ref_starts[first_mask + referenced + 1]):
                bits = ref[row, 1]
                missed += popcount(bits)
                link = np.uint64(newest[np.uint64(ref[row, 0])])
                while link:
                    other = np.uint64(chain[link, 1])
                    voxels = popcount(bits & chain[link, 2])
                    if not shared[other] and voxels:
                        met[met_count] = other
                        met_count += 1
                    shared[other] += voxels
                    link = np.uint64(chain[link, 0])
            for index in range(met_count):
                predicted = met[index]
                voxels = shared[predicted]
                made = _add_cell(cells, made, case, referenced, predicted, voxels)
                missed -= voxels
                unmatched[predicted] -= voxels
                shared[predicted] = 0
            made = _add_cell(cells, made, case, referenced, np.int64(-1), missed)
        for predicted in range(classes):
            made = _add_cell(cells, made, case, np.int64(-1), predicted, unmatched[predicted])
        for row in range(pred_starts[first_mask], pred_starts[first_mask + classes]):
            newest[np.uint64(pred[row, 0])] = 0
    return made


def confusion(pred: HostMasks, reference: HostMasks) -> np.ndarray:
    """Rows of (case, reference class, predicted class, voxels), for classes that exclude each other."""
    classes = pred.classes
    # A cell needs a voxel of its own. The rows that are not used are never written, so they take no real memory.
    most_pairs = min(pred.cases * classes**2, 64 * len(reference.words), pred.cases * math.prod(pred.shape))
    cells = np.empty((most_pairs + 2 * pred.cases * classes, 4), np.int64)
    chain = np.empty((len(pred.words) + 1, 3), np.int64)
    by_class = np.zeros((3, classes), np.int64)
    with scratch(pred.layout.size) as newest:
        made = _confusion(
            pred_starts=pred.starts,
            pred=pred.words,
            ref_starts=reference.starts,
            ref=reference.words,
            classes=classes,
            newest=newest,
            chain=chain,
            unmatched=by_class[0],
            shared=by_class[1],
            met=by_class[2],
            cells=cells,
        )
    return cells[:made].copy()
