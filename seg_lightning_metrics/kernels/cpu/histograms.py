"""Sparse score histograms: reading them off a dense table, and adding them up."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..types import BINS, Histograms
from .reals import bin_of
from .runtime import helper, kernel, pieces, run, scratch, threads
from .simd import equal_bits, lowest_bit

# A table holds the voxels by bin, then the reference's voxels, then a flag for each 64 bins in use.
FLAGS = 2 * BINS
TABLE_WORDS = FLAGS + BINS // 64


@helper
def drain(table: np.ndarray, levels: np.ndarray, made: int) -> int:
    """Append the table's bins to `levels`, and leave it zeroed."""
    for group in range(0, BINS // 64, 64):
        blocks = ~equal_bits(table, FLAGS + group, 0)
        while blocks:
            block = group + lowest_bit(blocks)
            table[FLAGS + block], blocks = 0, blocks & blocks - 1
            bins = ~equal_bits(table, 64 * block, 0)
            while bins:
                used = 64 * block + lowest_bit(bins)
                levels[made, 0], levels[made, 1], levels[made, 2] = used, table[used], table[BINS + used]
                table[used] = table[BINS + used] = 0
                made, bins = made + 1, bins & bins - 1
    return made


@kernel
def _add(table: np.ndarray, starts: np.ndarray, levels: np.ndarray, chosen: np.ndarray) -> None:
    for index in range(len(chosen)):
        for row in range(starts[chosen[index]], starts[chosen[index] + 1]):
            used = levels[row, 0]
            table[used] += levels[row, 1]
            table[BINS + used] += levels[row, 2]
            table[FLAGS + (used >> 6)] = 1


@kernel
def _drained(table: np.ndarray, most: int) -> np.ndarray:
    levels = np.empty((most, 3), np.int64)
    return levels[: drain(table, levels, np.int64(0))]


@kernel
def bins_of(log_odds: np.ndarray) -> np.ndarray:
    bins = np.empty(len(log_odds), np.int64)
    for index in range(len(bins)):
        bins[index] = bin_of(log_odds[index])
    return bins


def join(parts: Sequence[Histograms]) -> Histograms:
    """The histograms of several batches, end to end."""
    if len(parts) == 1:
        return parts[0]
    sizes = np.concatenate([[0], *(np.diff(part.starts) for part in parts)])
    return Histograms(np.cumsum(sizes), np.concatenate([part.levels for part in parts]))


def pool(parts: Sequence[tuple[Histograms, np.ndarray]], classes: int) -> Histograms:
    """Add up, class by class, the given cases of each part."""
    if len(parts) == 1 and len(parts[0][0].starts) == classes + 1 and len(parts[0][1]) == 1:
        return parts[0][0]
    rows = sum(len(part.levels) for part, _ in parts)

    def add_up(some: tuple[int, int]) -> list[np.ndarray]:
        sums = []
        with scratch(TABLE_WORDS) as table:
            for index in range(*some):
                for part, cases in parts:
                    _add(table, part.starts, part.levels, cases * classes + index)
                sums.append(_drained(table, min(rows, BINS)))
        return sums

    sums = [one for some in run(add_up, pieces(classes, threads()), rows > 100_000) for one in some]
    return Histograms(np.cumsum([0, *map(len, sums)]), np.concatenate(sums))


@kernel
def ranking_sums(starts: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Four rows: positives, negatives, the pairs of them in the right order, and the positives' precisions."""
    sums = np.empty((4, len(starts) - 1))
    for index in range(len(starts) - 1):
        above = positives = 0
        pairs = precisions = 0.0
        for row in range(starts[index + 1] - 1, starts[index] - 1, -1):
            voxels, hits = levels[row, 1], levels[row, 2]
            pairs += (voxels - hits) * (positives + hits / 2)
            above, positives = above + voxels, positives + hits
            precisions += hits * (positives / above)
        sums[0, index], sums[1, index], sums[2, index], sums[3, index] = positives, above - positives, pairs, precisions
    return sums


@kernel
def calibration_sums(starts: np.ndarray, levels: np.ndarray, chances: np.ndarray, steps: int) -> np.ndarray:
    """Voxels, positives, summed probability and squared error, by histogram and step of probability."""
    sums = np.zeros((4, len(starts) - 1, steps))
    for index in range(len(starts) - 1):
        for row in range(starts[index], starts[index + 1]):
            chance, voxels, hits = chances[levels[row, 0]], levels[row, 1], levels[row, 2]
            step = min(int(chance * steps), steps - 1)
            sums[0, index, step] += voxels
            sums[1, index, step] += hits
            sums[2, index, step] += voxels * chance
            sums[3, index, step] += hits * (1 - chance) ** 2 + (voxels - hits) * chance**2
    return sums
