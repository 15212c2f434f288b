"""Curves from the pooled score histograms. A voxel is predicted where its probability is above the threshold."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import pandas as pd

from ..kernels.types import Histograms, log_odds_of
from ..metrics.columns import ratio
from ..metrics.voxels.probabilities import calibration, probability_of_bins

Curve = dict[str, np.ndarray]  # the columns of one curve

_POINTS = 200  # on a ROC or precision-recall curve
_LOWEST_RATE = 1e-8  # of false positives that a figure shows
_THRESHOLDS = np.linspace(0, 1, 101)


def curves_of(histograms: Histograms, classes: list[str]) -> dict[str, pd.DataFrame]:
    """One long table for each kind of curve. A class that no reference holds has only a reliability curve."""
    by_kind: dict[str, dict[str, Curve]] = defaultdict(dict)
    calibration_by_class = calibration(histograms).swapaxes(0, 1)
    for name, histogram, sums in zip(classes, histograms, calibration_by_class, strict=True):
        if not len(histogram):
            continue
        by_kind["reliability"][name] = _reliability(sums)
        for kind, curve in _threshold_curves(histogram).items():
            by_kind[kind][name] = curve
    return {kind: long_table(by_kind[kind]) for kind in sorted(by_kind)}


def long_table(by_class: dict[str, Curve]) -> pd.DataFrame:
    curves = list(by_class.values())
    column_names = list(curves[0])
    lengths = [len(curve[column_names[0]]) for curve in curves]
    classes = pd.Index(list(by_class), dtype=str).repeat(lengths)
    columns = {name: np.concatenate([curve[name] for curve in curves]) for name in column_names}
    return pd.DataFrame({"class": classes, **columns})


def _reliability(sums: np.ndarray) -> Curve:
    voxels, positives, probabilities, _ = sums[:, sums[0] > 0]
    return {"probability": probabilities / voxels, "frequency": positives / voxels, "voxels": voxels.astype(np.int64)}


def _threshold_curves(histogram: np.ndarray) -> dict[str, Curve]:
    """Point i of each array below stands for the prediction that takes the i highest bins."""
    bins, voxels, in_reference = histogram[::-1].T
    predicted = np.concatenate([[0], voxels.cumsum()])
    tp = np.concatenate([[0], in_reference.cumsum()])
    fp = predicted - tp
    positives = tp[-1]
    negatives = fp[-1]
    if not positives:
        return {}
    recall = tp / positives
    fpr = fp / max(negatives, 1)
    precision = ratio(tp, predicted, 1.0)
    dice = ratio(2 * tp, predicted + positives)

    shown = _points_to_show(recall, fpr, precision)
    thresholds = _thresholds_at(shown, bins)
    regular = np.searchsorted(-probability_of_bins()[bins], -_THRESHOLDS)
    best = np.array([np.nanargmax(dice)])
    curves = {
        "pr": {"threshold": thresholds, "recall": recall[shown], "precision": precision[shown]},
        "dice_threshold": {
            "threshold": _THRESHOLDS,
            "dice": dice[regular],
            "tp": tp[regular],
            "fp": fp[regular],
            "fn": positives - tp[regular],
            "tn": negatives - fp[regular],
        },
        "best_threshold": {"threshold": _thresholds_at(best, bins), "dice": dice[best]},
    }
    if negatives:
        curves["roc"] = {"threshold": thresholds, "fpr": fpr[shown], "tpr": recall[shown]}
    return curves


def _points_to_show(recall: np.ndarray, fpr: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Points at even steps along the curves. The point before a jump is added, to keep the corner."""
    precision_moved = np.concatenate([[0], np.abs(np.diff(precision)).cumsum()])
    decades = np.log10(np.maximum(fpr, _LOWEST_RATE) / _LOWEST_RATE)  # the ROC is drawn on a logarithmic axis
    length = recall + fpr / 2 + decades / -np.log10(_LOWEST_RATE) + precision_moved / 2
    points = np.searchsorted(length, np.linspace(0, length[-1], _POINTS))
    steps = np.diff(length, prepend=0)[points]
    jumps = points[steps > length[-1] / _POINTS]
    return np.unique(np.concatenate([points, jumps - 1, [len(length) - 1]]))


def _thresholds_at(points: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """Halfway between the last bin that is taken and the next one, so that rounding moves no voxel across."""
    last_taken = bins[np.maximum(points - 1, 0)]
    first_left = bins[np.minimum(points, len(bins) - 1)]
    log_odds = (log_odds_of(last_taken) + log_odds_of(first_left)) / 2
    probabilities = np.exp(-np.logaddexp(0, -log_odds))
    return np.select([points == 0, points == len(bins)], [1.0, 0.0], probabilities)
