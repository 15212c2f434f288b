"""Metrics of probabilities, read from the score histograms. Numba is imported late, as --help reads this file."""

from __future__ import annotations

from functools import cache

import numpy as np

from ..kernels.types import BINS, Histograms, log_odds_of
from .registry import metric, ratio

CALIBRATION_BINS = 15


@cache
def probabilities() -> np.ndarray:
    """Of each bin."""
    return np.exp(-np.logaddexp(0, -log_odds_of(np.arange(BINS))))


def _ranking(histograms: Histograms) -> np.ndarray:
    from ..kernels.cpu.histograms import ranking_sums
    from ..kernels.cpu.runtime import run

    parallel = sum(map(len, histograms)) > 3000 * len(histograms) + 100_000
    return np.array(run(ranking_sums, histograms, parallel)).reshape(-1, 4).T


def calibration(histograms: Histograms) -> np.ndarray:
    """By histogram and equal step of probability: voxels, reference voxels, and sums of p and (p - y)²."""
    from ..kernels.cpu.histograms import calibration_sums

    sums = [calibration_sums(levels, probabilities(), CALIBRATION_BINS) for levels in histograms]
    return np.array(sums).reshape(-1, 4, CALIBRATION_BINS).swapaxes(0, 1)


@metric("histograms", perfect=None)
def auc(histograms: Histograms) -> np.ndarray:
    """The chance that a reference voxel outranks another voxel, ties counting half."""
    positives, negatives, ordered_pairs, _ = _ranking(histograms)
    return ratio(ordered_pairs, positives * negatives)


@metric("histograms", perfect=None)
def ap(histograms: Histograms) -> np.ndarray:
    """Average precision: the mean, over the reference's voxels, of the precision at their score."""
    positives, _, _, precisions = _ranking(histograms)
    return ratio(precisions, positives)


@metric("histograms", perfect=None, better=-1)
def brier(histograms: Histograms) -> np.ndarray:
    """The mean of (probability - outcome)²."""
    voxels, _, _, squared_error = calibration(histograms).sum(axis=2)
    return ratio(squared_error, voxels)


@metric("histograms", perfect=None, better=-1)
def ece(histograms: Histograms) -> np.ndarray:
    """Expected calibration error of the class's probability, over 15 equal steps."""
    voxels, positives, expected, _ = calibration(histograms)
    return ratio(np.abs(expected - positives).sum(axis=1), voxels.sum(axis=1))
