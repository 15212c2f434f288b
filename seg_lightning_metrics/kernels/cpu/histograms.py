"""Sparse score histograms: reading them off a dense table, and adding them up."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..types import BINS, Histograms
from .compiling import helper, kernel
from .reals import bin_of
from .runtime import run, scratch
from .simd import equal_bits, lowest_bit, popcount

# A table holds the voxels by bin, then the reference's voxels, then a flag for each 64 bins in use.
FLAGS = 2 * BINS
TABLE_WORDS = FLAGS + BINS // 64


@helper
def drain(table: np.ndarray) -> np.ndarray:
    """The table's histogram. The table is left zeroed."""
    blocks, count, most = np.empty(BINS // 64, np.int64), 0, 0
    for group in range(0, BINS // 64, 64):
        flagged = ~equal_bits(table, FLAGS + group, 0)
        while flagged:
            block = group + lowest_bit(flagged)
            table[FLAGS + block], blocks[count], flagged = 0, block, flagged & flagged - 1
            count, most = count + 1, most + popcount(~equal_bits(table, 64 * block, 0))
    levels, made = np.empty((most, 3), np.int64), 0
    for index in range(count):
        bins = ~equal_bits(table, 64 * blocks[index], 0)
        while bins:
            used = 64 * blocks[index] + lowest_bit(bins)
            levels[made, 0], levels[made, 1], levels[made, 2] = used, table[used], table[BINS + used]
            table[used] = table[BINS + used] = 0
            made, bins = made + 1, bins & bins - 1
    return levels


@kernel
def _add(table: np.ndarray, levels: np.ndarray) -> None:
    for row in range(len(levels)):
        used = np.uint64(levels[row, 0])
        table[used] += levels[row, 1]
        table[np.uint64(BINS + levels[row, 0])] += levels[row, 2]
        table[np.uint64(FLAGS + (levels[row, 0] >> 6))] = 1


@kernel
def _drained(table: np.ndarray) -> np.ndarray:
    return drain(table)


@kernel
def bins_of(log_odds: np.ndarray) -> np.ndarray:
    bins = np.empty(len(log_odds), np.int64)
    for index in range(len(bins)):
        bins[index] = bin_of(log_odds[index])
    return bins


def add_histograms(cases: Sequence[Histograms]) -> Histograms:
    """Add up, class by class, the histograms of several cases or slabs."""

    def add_up(own: tuple[np.ndarray, ...]) -> np.ndarray:
        with scratch(TABLE_WORDS) as table:
            for levels in own:
                _add(table, levels)
            return _drained(table)

    if len(cases) == 1:
        return cases[0]
    return run(add_up, list(zip(*cases, strict=True)), sum(len(levels) for case in cases for levels in case) > 100_000)


@kernel
def ranking_sums(levels: np.ndarray) -> tuple[float, float, float, float]:
    """Positives, negatives, the pairs of them in the right order, and the sum of the positives' precisions."""
    above = positives = 0
    pairs = precisions = 0.0
    for row in range(len(levels) - 1, -1, -1):
        voxels, hits = levels[row, 1], levels[row, 2]
        above += voxels
        if hits:  # most bins hold none
            pairs += hits * (above - positives - hits - (voxels - hits) / 2)
            positives += hits
            precisions += hits * (positives / above)
    negatives = float(above - positives)
    return float(positives), negatives, positives * negatives - pairs, precisions


@kernel
def calibration_sums(levels: np.ndarray, chances: np.ndarray, steps: int) -> np.ndarray:
    """Voxels, positives, summed probability and squared error, by step of probability."""
    sums = np.zeros((4, steps))
    for row in range(len(levels)):
        chance, voxels, hits = chances[levels[row, 0]], levels[row, 1], levels[row, 2]
        step = min(int(chance * steps), steps - 1)
        sums[0, step] += voxels
        sums[1, step] += hits
        sums[2, step] += voxels * chance
        sums[3, step] += hits * (1 - chance) ** 2 + (voxels - hits) * chance**2
    return sums
