"""Metrics of voxel counts."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .registry import metric, ratio


class Counts(NamedTuple):
    """By case and class. The fields after the first three have a single column."""

    tp: np.ndarray
    predicted: np.ndarray
    reference: np.ndarray
    voxels: np.ndarray  # that are not ignored
    agreeing: np.ndarray  # voxels with the same class in both, the background included
    voxel_volume: np.ndarray
    smooth: float = 0.0

    def take(self, rows: np.ndarray) -> Counts:
        return self._replace(**{name: getattr(self, name)[rows] for name in self._fields[:-1]})

    def pool(self, weights: np.ndarray) -> Counts:
        """A weighted sum over the cases for each row of `weights`. Sums of whole numbers stay exact."""
        return self._replace(**{name: weights @ getattr(self, name) for name in self._fields[:-1]})


_COUNT = {"unit": "count", "perfect": None}
_VOLUME = {"unit": "volume", "better": 0}


@metric("counts", **_COUNT)
def tp(c: Counts) -> np.ndarray:
    """Voxels in both masks."""
    return c.tp


@metric("counts", better=-1, **_COUNT)
def fp(c: Counts) -> np.ndarray:
    """Voxels in the prediction alone."""
    return c.predicted - c.tp


@metric("counts", better=-1, **_COUNT)
def fn(c: Counts) -> np.ndarray:
    """Voxels in the reference alone."""
    return c.reference - c.tp


@metric("counts", **_COUNT)
def tn(c: Counts) -> np.ndarray:
    """Voxels in neither mask."""
    return c.voxels - c.predicted - c.reference + c.tp


@metric("counts")
def dice(c: Counts) -> np.ndarray:
    """2 TP / (2 TP + FP + FN)"""
    return ratio(2 * c.tp + c.smooth, c.predicted + c.reference + c.smooth)


@metric("counts")
def iou(c: Counts) -> np.ndarray:
    """TP / (TP + FP + FN)"""
    return ratio(c.tp + c.smooth, c.predicted + c.reference - c.tp + c.smooth)


@metric("counts")
def precision(c: Counts) -> np.ndarray:
    """TP / (TP + FP), and 0 for a miss."""
    return ratio(c.tp, c.predicted, 0.0)


@metric("counts", "sensitivity", "recall", "tpr")
def sensitivity(c: Counts) -> np.ndarray:
    """TP / (TP + FN)"""
    return ratio(c.tp, c.reference)


@metric("counts")
def specificity(c: Counts) -> np.ndarray:
    """TN / (TN + FP)"""
    return ratio(tn(c), c.voxels - c.reference)


@metric("counts", better=-1, perfect=0.0)
def fpr(c: Counts) -> np.ndarray:
    """FP / (TN + FP)"""
    return ratio(fp(c), c.voxels - c.reference)


@metric("counts", better=-1, perfect=0.0)
def fnr(c: Counts) -> np.ndarray:
    """FN / (TP + FN)"""
    return ratio(fn(c), c.reference)


@metric("counts")
def accuracy(c: Counts) -> np.ndarray:
    """(TP + TN) / voxels"""
    return ratio(c.tp + tn(c), c.voxels)


@metric("counts")
def balanced_accuracy(c: Counts) -> np.ndarray:
    """The mean of sensitivity and specificity."""
    return (sensitivity(c) + specificity(c)) / 2


@metric("counts", "f<beta>")
def f_score(beta: float, c: Counts) -> np.ndarray:
    """(1 + β²) TP / ((1 + β²) TP + β² FN + FP)"""
    return ratio((1 + beta**2) * c.tp, beta**2 * c.reference + c.predicted)


def _determinant(c: Counts) -> np.ndarray:
    return c.tp * tn(c).astype(float) - fp(c) * fn(c).astype(float)


@metric("counts")
def mcc(c: Counts) -> np.ndarray:
    """Matthews' correlation coefficient, and 0 where a mask is empty or full."""
    spread = c.predicted.astype(float) * c.reference * (c.voxels - c.predicted) * (c.voxels - c.reference)
    return ratio(_determinant(c), np.sqrt(spread), 0.0)


@metric("counts")
def kappa(c: Counts) -> np.ndarray:
    """Cohen's kappa of the class against the rest."""
    voxels = c.voxels.astype(float)
    return ratio(2 * _determinant(c), c.predicted * (voxels - c.reference) + c.reference * (voxels - c.predicted))


@metric("counts", overall=True, perfect=None, needs="confusion")
def pixel_accuracy(c: Counts) -> np.ndarray:
    """The share of voxels with the right class, the background included."""
    return ratio(c.agreeing, c.voxels)


@metric("counts", overall=True, perfect=None, needs="confusion", unit="count", better=-1)
def confusion_matrix(c: Counts) -> np.ndarray:
    """Asks for `Report.confusion`. As a number, it is the voxels off the matrix's diagonal."""
    return c.voxels - c.agreeing


@metric("counts", overall=True)
def generalized_dice(c: Counts) -> np.ndarray:
    """Dice over all classes, each weighted by 1 / its reference size². An absent class gets the largest weight."""
    weights = ratio(1.0, c.reference.astype(float) ** 2, 0.0)
    largest = weights.max(axis=1, keepdims=True)
    weights = np.where(c.reference > 0, weights, np.where(largest > 0, largest, 1.0))
    both, either = ((weights * size).sum(axis=1, keepdims=True) for size in (c.tp, c.predicted + c.reference))
    return ratio(2 * both, either)


@metric("counts", perfect=None, **_VOLUME)
def reference_volume(c: Counts) -> np.ndarray:
    """The volume of the reference."""
    return c.reference * c.voxel_volume


@metric("counts", perfect=None, **_VOLUME)
def predicted_volume(c: Counts) -> np.ndarray:
    """The volume of the prediction."""
    return c.predicted * c.voxel_volume


@metric("counts", perfect=0.0, **_VOLUME)
def volume_error(c: Counts) -> np.ndarray:
    """Predicted minus reference volume."""
    return (c.predicted - c.reference) * c.voxel_volume


@metric("counts", perfect=0.0, unit="volume", better=-1)
def absolute_volume_error(c: Counts) -> np.ndarray:
    """The size of the volume error."""
    return np.abs(volume_error(c))


@metric("counts", perfect=0.0, better=0)
def relative_volume_error(c: Counts) -> np.ndarray:
    """The volume error as a share of the reference volume."""
    return ratio(c.predicted - c.reference, c.reference)
