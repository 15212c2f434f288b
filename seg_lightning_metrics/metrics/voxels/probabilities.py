"""Metrics of probabilities, read from histograms of the scores. The kernels are imported late, to keep --help fast."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from ...inputs.case_batch import CaseBatch
from ...kernels.types import BINS, Histograms, log_odds_of
from ..columns import Columns, ratio
from ..declarations import SHARE, Metric
from ..registry import metric, statistic

CALIBRATION_STEPS = 15
_LARGEST_LOSS = -math.log(np.finfo(np.float64).eps)  # of a voxel, for `nll`, as in scikit-learn


def histograms_of_masks(counts: Columns) -> Histograms:
    """Probabilities that are all 0 or 1 fill two bins, and the counts tell how full each bin is."""
    from ...kernels.host import bins_of

    rows = np.empty((*counts.tp.shape, 2, 3), np.int64)
    rows[..., 0] = bins_of(np.array([-np.inf, np.inf]))
    rows[..., 0, 1] = counts.voxels - counts.predicted
    rows[..., 0, 2] = counts.reference - counts.tp
    rows[..., 1, 1] = counts.predicted
    rows[..., 1, 2] = counts.tp
    return [two_bins[two_bins[:, 1] > 0] for two_bins in rows.reshape(-1, 2, 3)]


@statistic(
    batched=True,
    rows="pooled",
    uses_spacing=False,
    needs_scores=True,
    methods="Scores of probabilities are voxel-wise, for each class against the rest.",
)
def histograms(batch: CaseBatch, metrics: Sequence[Metric]) -> list[dict[str, np.ndarray]] | None:
    """Rows of (bin, voxels, voxels in the reference). The pass that turned scores into labels has made them."""
    if batch.histograms is None:
        return None
    names = batch.classes.names
    starts = range(0, len(batch.histograms), len(names))
    return [dict(zip(names, batch.histograms[start : start + len(names)], strict=True)) for start in starts]


@cache
def probability_of_bins() -> np.ndarray:
    return np.exp(-np.logaddexp(0, -log_odds_of(np.arange(BINS))))


@cache
def _edges_of_steps() -> np.ndarray:
    """The bin in which each step of calibration starts. A probability on an edge is always in the upper step."""
    from ...kernels.host import bins_of

    edges = np.arange(1, CALIBRATION_STEPS) / CALIBRATION_STEPS
    return bins_of(np.log(edges / (1 - edges)))


@cache
def _loss_of_bins() -> np.ndarray:
    """Two rows: -log(p) for a voxel in the reference, and -log(1 - p) for any other."""
    log_odds = log_odds_of(np.arange(BINS))
    return np.minimum(np.logaddexp(0, [-log_odds, log_odds]), _LARGEST_LOSS)


def _summed_loss(histogram: np.ndarray) -> float:
    bins, voxels, positives = histogram.T
    inside, outside = _loss_of_bins()
    return float((positives * inside[bins] + (voxels - positives) * outside[bins]).sum())


def _ranking(histograms: Histograms) -> np.ndarray:
    """Four rows: positives, negatives, their pairs in the right order, and the positives' summed precision."""
    from ...kernels.host import map_threads, ranking_sums

    worth_threads = sum(map(len, histograms)) > 3000 * len(histograms) + 100_000
    return np.array(map_threads(ranking_sums, histograms, worth_threads)).reshape(-1, 4).T


def calibration(histograms: Histograms) -> np.ndarray:
    """By histogram and step of probability: voxels, reference voxels, and the sums of p and of (p - y)²."""
    from ...kernels.host import calibration_sums

    sums = [calibration_sums(histogram, probability_of_bins(), _edges_of_steps()) for histogram in histograms]
    return np.array(sums).reshape(-1, 4, CALIBRATION_STEPS).swapaxes(0, 1)


@metric(histograms, perfect=None, value_range=SHARE, long_name="the area under the voxels' ROC curve")
def auc(histograms: Histograms) -> np.ndarray:
    """The chance that a reference voxel outranks another voxel, ties counting half."""
    positives, negatives, ordered_pairs, _ = _ranking(histograms)
    return ratio(ordered_pairs, positives * negatives)


@metric(histograms, perfect=None, value_range=SHARE, long_name="the voxels' average precision")
def ap(histograms: Histograms) -> np.ndarray:
    """Average precision: the mean, over the reference's voxels, of the precision at their score."""
    positives, _, _, precisions = _ranking(histograms)
    return ratio(precisions, positives)


@metric(histograms, perfect=None, better=-1, value_range=SHARE, long_name="the Brier score")
def brier(histograms: Histograms) -> np.ndarray:
    """The mean of (probability - outcome)²."""
    voxels, _, _, squared_error = calibration(histograms).sum(axis=2)
    return ratio(squared_error, voxels)


@metric(histograms, perfect=None, better=-1, value_range=(0, _LARGEST_LOSS), long_name="the negative log-likelihood")
def nll(histograms: Histograms) -> np.ndarray:
    """The mean of -log(probability of the true outcome). A probability under 2⁻⁵², such as 0, counts as 2⁻⁵²."""
    losses = np.array([_summed_loss(histogram) for histogram in histograms])
    return ratio(losses, np.array([histogram[:, 1].sum() for histogram in histograms]))


@metric(histograms, perfect=None, better=-1, value_range=SHARE, long_name="the expected calibration error")
def ece(histograms: Histograms) -> np.ndarray:
    """Expected calibration error of the class's probability, over 15 equal steps."""
    voxels, positives, expected, _ = calibration(histograms)
    return ratio(np.abs(expected - positives).sum(axis=1), voxels.sum(axis=1))
