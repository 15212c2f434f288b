"""Sparse score histograms: reading them from a dense table, adding them up, and the sums that metrics need.

A histogram has rows of (bin, voxels, positives), with the bins rising. Positives are the voxels in the reference.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..types import BINS, Histograms
from .compiling import helper, kernel
from .float_math import bin_of
from .runtime import run, scratch
from .simd import equal_bits, lowest_bit, popcount

# A dense table has three parts: the voxels by bin, the positives by bin, and a flag for each block of 64 bins in use.
POSITIVES = BINS
FLAGS = 2 * BINS
TABLE_WORDS = FLAGS + BINS // 64

_ROWS_WORTH_A_THREAD = 100_000


@helper
def take_histogram(table: np.ndarray) -> np.ndarray:
    """The histogram in a dense table. The table is set back to zero."""
    used_blocks = np.empty(BINS // 64, np.int64)
    block_count = 0
    bin_count = 0
    for first_block in range(0, BINS // 64, 64):
        flagged = ~equal_bits(table, FLAGS + first_block, 0)
        while flagged:
            block = first_block + lowest_bit(flagged)
            flagged &= flagged - 1
            table[FLAGS + block] = 0
            used_blocks[block_count] = block
            block_count += 1
            bin_count += popcount(~equal_bits(table, 64 * block, 0))
    histogram = np.empty((bin_count, 3), np.int64)
    made = 0
    for index in range(block_count):
        first_bin = 64 * used_blocks[index]
        used_bins = ~equal_bits(table, first_bin, 0)
        while used_bins:
            used = first_bin + lowest_bit(used_bins)
            used_bins &= used_bins - 1
            histogram[made, 0] = used
            histogram[made, 1] = table[used]
            histogram[made, 2] = table[POSITIVES + used]
            made += 1
            table[used] = 0
            table[POSITIVES + used] = 0
    return histogram


@kernel
def _add_to_table(table: np.ndarray, histogram: np.ndarray) -> None:
    for row in range(len(histogram)):  # unsigned indices need no test for their sign
        table[np.uint64(histogram[row, 0])] += histogram[row, 1]
        table[np.uint64(POSITIVES + histogram[row, 0])] += histogram[row, 2]
        table[np.uint64(FLAGS + (histogram[row, 0] >> 6))] = 1


@kernel
def _take_histogram_from_python(table: np.ndarray) -> np.ndarray:
    return take_histogram(table)


@kernel
def bins_of(log_odds: np.ndarray) -> np.ndarray:
    """The bin of each value."""
    bins = np.empty(len(log_odds), np.int64)
    for index in range(len(bins)):
        bins[index] = bin_of(log_odds[index])
    return bins


def add_histograms(cases: Sequence[Histograms]) -> Histograms:
    """Add up, class by class, the histograms of several cases or slabs."""

    def add_class(histograms: tuple[np.ndarray, ...]) -> np.ndarray:
        with scratch(TABLE_WORDS) as table:
            for histogram in histograms:
                _add_to_table(table, histogram)
            return _take_histogram_from_python(table)

    if len(cases) == 1:
        return cases[0]
    rows = sum(len(histogram) for case in cases for histogram in case)
    return run(add_class, list(zip(*cases, strict=True)), rows > _ROWS_WORTH_A_THREAD)


@kernel
def ranking_sums(histogram: np.ndarray) -> tuple[float, float, float, float]:
    """Positives, negatives, the pairs of them in the right order, and the sum of the positives' precisions.

    A pair within one bin counts as half right.
    """
    voxels_so_far = 0  # from the highest score down
    positives_so_far = 0
    wrong_pairs = 0.0
    precisions = 0.0
    for row in range(len(histogram) - 1, -1, -1):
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
def calibration_sums(histogram: np.ndarray, probabilities: np.ndarray, steps: int) -> np.ndarray:
    """Voxels, positives, summed probability and squared error, for each of `steps` equal ranges of probability.

    `probabilities` holds the probability of each bin.
    """
    sums = np.zeros((4, steps))
    for row in range(len(histogram)):
        probability = probabilities[histogram[row, 0]]
        voxels = histogram[row, 1]
        positives = histogram[row, 2]
        step = min(int(probability * steps), steps - 1)
        sums[0, step] += voxels
        sums[1, step] += positives
        sums[2, step] += voxels * probability
        sums[3, step] += positives * (1 - probability) ** 2 + (voxels - positives) * probability**2
    return sums
