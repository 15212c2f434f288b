"""Metrics of voxel counts and of volumes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...inputs.case_batch import CaseBatch
from ..columns import Columns, ratio
from ..declarations import ANY_NUMBER, NOT_NEGATIVE, SHARE, Metric, ScoringProtocol
from ..registry import metric, statistic


class Counts(Columns):
    """By case and class. `voxels` and `voxel_volume` are the same for all classes, and have one column."""

    tp: np.ndarray  # voxels in both masks
    predicted: np.ndarray
    reference: np.ndarray
    voxels: np.ndarray  # of the image, without the ignored ones. With a column for each class, 0 is "not annotated"
    voxel_volume: np.ndarray


def one_is_empty(counts: Counts, protocol: ScoringProtocol) -> np.ndarray:
    return (counts.predicted == 0) | (counts.reference == 0)


@statistic(batched=True, poolable=True, uses_spacing=False)
def counts(batch: CaseBatch, metrics: Sequence[Metric]) -> dict[str, np.ndarray]:
    """Every report has the counts, because the rules for empty masks read them."""
    both, predicted, reference = batch.overlap
    return {
        "tp": both,
        "predicted": predicted,
        "reference": reference,
        "voxels": batch.voxels if batch.annotated is None else batch.voxels[:, None] * batch.annotated,
        "voxel_volume": batch.geometry.voxel_volume,
    }


_count_metric = partial(metric, "counts", unit="count", perfect=None, value_range=NOT_NEGATIVE)


@_count_metric(long_name="the number of true positive voxels")
def tp(counts: Counts) -> np.ndarray:
    """Voxels in both masks."""
    return counts.tp


@_count_metric(better=-1, long_name="the number of false positive voxels")
def fp(counts: Counts) -> np.ndarray:
    """Voxels in the prediction alone."""
    return counts.predicted - counts.tp


@_count_metric(better=-1, long_name="the number of false negative voxels")
def fn(counts: Counts) -> np.ndarray:
    """Voxels in the reference alone."""
    return counts.reference - counts.tp


@_count_metric(long_name="the number of true negative voxels")
def tn(counts: Counts) -> np.ndarray:
    """Voxels in neither mask."""
    return counts.voxels - counts.predicted - counts.reference + counts.tp


@metric("counts", value_range=SHARE, long_name="the Dice coefficient")
def dice(counts: Counts, *, smooth: float) -> np.ndarray:
    """2 TP / (2 TP + FP + FN)"""
    return ratio(2 * counts.tp + smooth, counts.predicted + counts.reference + smooth)


@metric("counts", value_range=SHARE, long_name="the intersection over union")
def iou(counts: Counts, *, smooth: float) -> np.ndarray:
    """TP / (TP + FP + FN)"""
    return ratio(counts.tp + smooth, counts.predicted + counts.reference - counts.tp + smooth)


@metric("counts", value_range=SHARE, long_name="the precision")
def precision(counts: Counts) -> np.ndarray:
    """TP / (TP + FP), and 0 for a miss."""
    return ratio(counts.tp, counts.predicted, 0.0)


@metric("counts", "sensitivity", "recall", "tpr", value_range=SHARE, long_name="the sensitivity")
def sensitivity(counts: Counts) -> np.ndarray:
    """TP / (TP + FN)"""
    return ratio(counts.tp, counts.reference)


@metric("counts", value_range=SHARE, long_name="the specificity")
def specificity(counts: Counts) -> np.ndarray:
    """TN / (TN + FP)"""
    return ratio(tn(counts), counts.voxels - counts.reference)


@metric("counts", value_range=SHARE, long_name="the negative predictive value")
def npv(counts: Counts) -> np.ndarray:
    """TN / (TN + FN), and 0 where the prediction fills the image."""
    return ratio(tn(counts), counts.voxels - counts.predicted, 0.0)


@metric("counts", better=-1, value_range=SHARE, long_name="the false positive rate")
def fpr(counts: Counts) -> np.ndarray:
    """FP / (TN + FP)"""
    return ratio(fp(counts), counts.voxels - counts.reference)


@metric("counts", better=-1, value_range=SHARE, long_name="the false negative rate")
def fnr(counts: Counts) -> np.ndarray:
    """FN / (TP + FN)"""
    return ratio(fn(counts), counts.reference)


@metric("counts", value_range=SHARE, long_name="the accuracy")
def accuracy(counts: Counts) -> np.ndarray:
    """(TP + TN) / voxels"""
    return ratio(counts.tp + tn(counts), counts.voxels)


@metric("counts", value_range=SHARE, long_name="the balanced accuracy")
def balanced_accuracy(counts: Counts) -> np.ndarray:
    """The mean of sensitivity and specificity."""
    return (sensitivity(counts) + specificity(counts)) / 2


@metric("counts", "f<beta>", value_range=SHARE, long_name="the F{number} score")
def f_score(beta: float, counts: Counts) -> np.ndarray:
    """(1 + β²) TP / ((1 + β²) TP + β² FN + FP)"""
    return ratio((1 + beta**2) * counts.tp, beta**2 * counts.reference + counts.predicted)


def _determinant(counts: Counts) -> np.ndarray:
    return counts.tp * tn(counts).astype(float) - fp(counts) * fn(counts).astype(float)


@metric("counts", value_range=(-1, 1), long_name="Matthews' correlation coefficient")
def mcc(counts: Counts) -> np.ndarray:
    """Matthews' correlation coefficient, and 0 where a mask is empty or full."""
    spread = (
        counts.predicted.astype(float)
        * counts.reference
        * (counts.voxels - counts.predicted)
        * (counts.voxels - counts.reference)
    )
    return ratio(_determinant(counts), np.sqrt(spread), 0.0)


@metric("counts", value_range=(-1, 1), long_name="Cohen's kappa")
def kappa(counts: Counts) -> np.ndarray:
    """Cohen's kappa of the class against the rest."""
    voxels = counts.voxels.astype(float)
    return ratio(
        2 * _determinant(counts),
        counts.predicted * (voxels - counts.reference) + counts.reference * (voxels - counts.predicted),
    )


@metric("counts", overall=True, value_range=SHARE, long_name="the generalised Dice score")
def generalized_dice(counts: Counts) -> np.ndarray:
    """Dice over all classes, each weighted by 1 / its reference size². An absent class gets the largest weight."""
    weights = ratio(1.0, counts.reference.astype(float) ** 2, 0.0)
    largest = weights.max(axis=1, keepdims=True)
    weights = np.where(counts.reference > 0, weights, np.where(largest > 0, largest, 1.0))
    both = (weights * counts.tp).sum(axis=1, keepdims=True)
    either = (weights * (counts.predicted + counts.reference)).sum(axis=1, keepdims=True)
    return ratio(2 * both, either)


def _of_all_classes(counts: Counts) -> Counts:
    names = ("tp", "predicted", "reference")
    return Counts({name: getattr(counts, name).sum(axis=1, keepdims=True) for name in names})


@metric("counts", overall=True, pooled=True, value_range=SHARE, long_name="the micro-averaged Dice coefficient")
def dice_micro(counts: Counts, *, smooth: float) -> np.ndarray:
    """Dice of the counts of all cases and classes together."""
    return dice(_of_all_classes(counts), smooth=smooth)


@metric("counts", overall=True, pooled=True, value_range=SHARE, long_name="the micro-averaged IoU")
def iou_micro(counts: Counts, *, smooth: float) -> np.ndarray:
    """IoU of the counts of all cases and classes together."""
    return iou(_of_all_classes(counts), smooth=smooth)


@metric("counts", perfect=None, unit="volume", better=0, value_range=NOT_NEGATIVE, long_name="the reference volume")
def reference_volume(counts: Counts) -> np.ndarray:
    """The volume of the reference."""
    return counts.reference * counts.voxel_volume


@metric("counts", perfect=None, unit="volume", better=0, value_range=NOT_NEGATIVE, long_name="the predicted volume")
def predicted_volume(counts: Counts) -> np.ndarray:
    """The volume of the prediction."""
    return counts.predicted * counts.voxel_volume


@metric("counts", perfect=0.0, unit="volume", better=0, value_range=ANY_NUMBER, long_name="the signed volume error")
def volume_error(counts: Counts) -> np.ndarray:
    """Predicted minus reference volume."""
    return (counts.predicted - counts.reference) * counts.voxel_volume


@metric("counts", unit="volume", better=-1, value_range=NOT_NEGATIVE, long_name="the absolute volume error")
def absolute_volume_error(counts: Counts) -> np.ndarray:
    """The size of the volume error."""
    return np.abs(volume_error(counts))


@metric("counts", perfect=0.0, better=0, value_range=(-1, np.inf), long_name="the relative volume error")
def relative_volume_error(counts: Counts) -> np.ndarray:
    """The volume error as a share of the reference volume."""
    return ratio(counts.predicted - counts.reference, counts.reference)


@statistic(batched=True, poolable=True)
def volumes(batch: CaseBatch, metrics: Sequence[Metric]) -> dict[str, np.ndarray]:
    """In mm³, so that a finely sampled scan weighs no more than a coarse one. `total` is both masks' volumes."""
    both, predicted, reference = batch.overlap * batch.geometry.voxel_volume[:, None]
    return {"overlap": both, "total": predicted + reference}


def _describe_aggregation(protocol: ScoringProtocol) -> str:
    amounts = "physical volumes" if protocol["unit"] == "mm" else "voxels"
    return f"Aggregated Dice is computed once for each class, from the {amounts} of all cases together."


@metric(
    volumes, pooled=True, methods=_describe_aggregation, value_range=SHARE, long_name="the aggregated Dice coefficient"
)
def dice_aggregated(volumes: Columns) -> np.ndarray:
    """Twice the overlap of all cases, over the volume of all their masks."""
    return ratio(2 * volumes.overlap, volumes.total)
