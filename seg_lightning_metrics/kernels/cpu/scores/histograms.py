"""Sparse score histograms: making them from dense ones, adding them up, and the sums that metrics need.

A histogram has rows of (bin, voxels, positives), with the bins rising. Positives are the voxels in the reference.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...types import BINS, Histograms
from ..jit.compiling import kernel, lean_kernel
from ..jit.float_math import bin_of
from ..jit.lanes import WIDTH, as_float32, load, store
from ..jit.memory import scratch
from ..jit.simd import equal_bits, lowest_bit, prefetch
from ..jit.threads import map_threads

# A dense histogram is `(2, BINS)`: the voxels and the positives. It comes with a flag for each block of 64 bins, which
# must be set if the block is in use.
BLOCKS = BINS // 64

_ROWS_WORTH_A_THREAD = 100_000
_ROWS_AHEAD = 64  # how far ahead memory is asked for rows


@lean_kernel
def take_histogram(dense: np.ndarray, flags: np.ndarray, rows: np.ndarray, first_row: int) -> int:
    """Write a dense histogram into `rows`, and return where it ends. `dense` and `flags` are set back to zero."""
    row = np.uint64(first_row)  # unsigned indices need no test for their sign
    for first_block in range(0, BLOCKS, 64):
        flagged = ~equal_bits(flags, first_block, 0)
        while flagged:
            block = first_block + lowest_bit(flagged)
            flagged &= flagged - 1
            flags[block] = 0
            used_bins = ~equal_bits(dense, 64 * block, 0)
            while used_bins:
                used = np.uint64(64 * block + lowest_bit(used_bins))
                used_bins &= used_bins - 1
                rows[row, 0] = used
                rows[row, 1] = dense[0, used]
                rows[row, 2] = dense[1, used]
                row += np.uint64(1)
                dense[0, used] = 0
                dense[1, used] = 0
    return int(np.int64(row))


@lean_kernel
def _add_to_dense(dense: np.ndarray, flags: np.ndarray, histogram: np.ndarray) -> None:
    for row in range(len(histogram)):
        prefetch(histogram, 3 * (row + _ROWS_AHEAD), 1)
        used = np.uint64(histogram[row, 0])
        dense[0, used] += histogram[row, 1]
        if histogram[row, 2]:  # most bins hold no positives
            dense[1, used] += histogram[row, 2]
        flags[used >> np.uint64(6)] = 1


@kernel
def bins_of(log_odds: np.ndarray) -> np.ndarray:
    """The bin of each value."""
    count = len(log_odds)
    bins = np.empty(count, np.int32)
    for at in range(0, count, WIDTH):
        store(bins, at, count - at, bin_of(as_float32(load(log_odds, at, count - at))))
    return bins


def add_histograms(cases: Sequence[Histograms]) -> Histograms:
    """Add up, class by class, the histograms of several cases or slabs."""

    def add_class(histograms: tuple[np.ndarray, ...]) -> np.ndarray:
        flags = np.zeros(BLOCKS, np.uint8)
        with scratch(2 * BINS) as memory:
            dense = memory.reshape(2, BINS)
            for histogram in histograms:
                _add_to_dense(dense, flags, histogram)
            rows = np.empty((64 * np.count_nonzero(flags), 3), np.int64)
            rows.resize((take_histogram(dense, flags, rows, 0), 3), refcheck=False)
            return rows

    if len(cases) == 1:
        return cases[0]
    rows = sum(len(histogram) for case in cases for histogram in case)
    return map_threads(add_class, list(zip(*cases, strict=True)), rows > _ROWS_WORTH_A_THREAD)


@lean_kernel
def ranking_sums(histogram: np.ndarray) -> tuple[float, float, float, float]:
    """Positives, negatives, the pairs of them in the right order, and the sum of the positives' precisions.

    A pair within one bin counts as half right.
    """
    voxels_so_far = 0  # from the highest score down
    positives_so_far = 0
    wrong_pairs = 0.0
    precisions = 0.0
    for row in range(len(histogram) - 1, -1, -1):
        prefetch(histogram, 3 * (row - _ROWS_AHEAD), 1)
        voxels = histogram[row, 1]
        positives = histogram[row, 2]
        voxels_so_far += voxels
        if positives:  # most bins hold none
            positives_so_far += positives
            wrong_pairs += positives * (voxels_so_far - positives_so_far - (voxels - positives) / 2)
            precisions += positives * (positives_so_far / voxels_so_far)
    negatives = float(voxels_so_far - positives_so_far)
    return float(positives_so_far), negatives, positives_so_far * negatives - wrong_pairs, precisions


@kernel
def calibration_sums(histogram: np.ndarray, probabilities: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Voxels, positives, summed probability and squared error, for each range of probability.

    `probabilities` holds the probability of each bin, and `edges` the first bin of each range but the lowest.
    """
    sums = np.zeros((4, len(edges) + 1))
    step = 0
    for row in range(len(histogram)):
        probability = probabilities[histogram[row, 0]]
        voxels = histogram[row, 1]
        positives = histogram[row, 2]
        while step < len(edges) and histogram[row, 0] >= edges[step]:
            step += 1
        sums[0, step] += voxels
        sums[1, step] += positives
        sums[2, step] += voxels * probability
        sums[3, step] += positives * (1 - probability) ** 2 + (voxels - positives) * probability**2
    return sums
