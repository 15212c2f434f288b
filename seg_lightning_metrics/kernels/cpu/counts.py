"""Counting the voxels that masks share."""

from __future__ import annotations

import numpy as np

from .compiling import kernel
from .masks import HostMasks
from .runtime import scratch
from .simd import popcount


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
