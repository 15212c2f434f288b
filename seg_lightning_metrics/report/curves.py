"""Curves from the pooled score histograms. A voxel is predicted where its probability is above the threshold."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import pandas as pd

from ..kernels.types import Histograms, log_odds_of
from ..metrics.columns import ratio
from ..metrics.probabilities import calibration, probability_of_bins

_POINTS = 200  # on a ROC or precision-recall curve
_THRESHOLDS = np.linspace(0, 1, 101)


def _class_curves(levels: np.ndarray, calibrated: np.ndarray) -> dict[str, dict[str, np.ndarray]]:
    bins, voxels, hits = levels[::-1].T
    predicted, tp = np.concatenate([[0], voxels.cumsum()]), np.concatenate([[0], hits.cumsum()])
    fp, positives, negatives = predicted - tp, tp[-1], predicted[-1] - tp[-1]
    recall, fpr, precision = tp / max(positives, 1), fp / max(negatives, 1), ratio(tp, predicted, 1.0)
    dice = ratio(2 * tp, predicted + positives)

    def threshold_at(points: np.ndarray) -> np.ndarray:
        """Halfway between the last bin taken and the first left, so that rounding moves no voxel across."""
        odds = (log_odds_of(bins[np.maximum(points - 1, 0)]) + log_odds_of(bins[np.minimum(points, len(bins) - 1)])) / 2
        return np.select([points == 0, points == len(bins)], [1.0, 0.0], np.exp(-np.logaddexp(0, -odds)))

    # Points are spread evenly along the curves, each with the one before it to keep the corners.
    length = recall + fpr + np.concatenate([[0], np.abs(np.diff(precision)).cumsum()]) / 2
    points = np.searchsorted(length, np.linspace(0, length[-1], _POINTS))
    jumps = points[np.diff(length, prepend=0)[points] > length[-1] / _POINTS]
    points = np.unique(np.concatenate([points, jumps - 1, [len(bins)]]))
    even = np.searchsorted(-probability_of_bins()[bins], -_THRESHOLDS)
    used = calibrated[0] > 0
    curves = {
        "reliability": {
            "probability": calibrated[2, used] / calibrated[0, used],
            "frequency": calibrated[1, used] / calibrated[0, used],
            "voxels": calibrated[0, used].astype(np.int64),
        }
    }
    if positives:
        best, threshold = np.array([np.nanargmax(dice)]), threshold_at(points)
        curves["pr"] = {"threshold": threshold, "recall": recall[points], "precision": precision[points]}
        curves["dice_threshold"] = {"threshold": _THRESHOLDS, "dice": dice[even], "tp": tp[even], "fp": fp[even]}
        curves["dice_threshold"] |= {"fn": positives - tp[even], "tn": negatives - fp[even]}
        curves["best_threshold"] = {"threshold": threshold_at(best), "dice": dice[best]}
        if negatives:
            curves["roc"] = {"threshold": threshold, "fpr": fpr[points], "tpr": recall[points]}
    return curves


def curves_of(histograms: Histograms, classes: list[str]) -> dict[str, pd.DataFrame]:
    """One long table for each kind of curve. A class that no reference holds has only a reliability curve."""
    parts: dict[str, dict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    for name, levels, calibrated in zip(classes, histograms, calibration(histograms).swapaxes(0, 1), strict=True):
        for kind, columns in _class_curves(levels, calibrated).items() if len(levels) else ():
            parts[kind]["class"].append(np.full(len(next(iter(columns.values()))), name, object))
            for column, values in columns.items():
                parts[kind][column].append(values)
    return {
        kind: pd.DataFrame({column: np.concatenate(values) for column, values in parts[kind].items()}).astype(
            {"class": str}
        )
        for kind in sorted(parts)
    }
