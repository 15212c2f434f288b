"""Metrics that weigh each lesion alike, whatever its size."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .registry import metric, ratio


class Lesions(NamedTuple):
    """By case and class, matched as in BraTS 2023."""

    found: np.ndarray
    missed: np.ndarray
    false: np.ndarray
    dice: np.ndarray  # summed over the lesions found
    hd95: np.ndarray  # summed over all three kinds


class Components(NamedTuple):
    """By case and class, matched one to one where their IoU is above 0.5."""

    iou: np.ndarray  # summed over the matches
    total: np.ndarray  # in both masks together


_COUNT = {"unit": "count", "perfect": None}


@metric("lesions", **_COUNT)
def lesion_tp(lesions: Lesions) -> np.ndarray:
    """Reference lesions that the prediction meets."""
    return lesions.found


@metric("lesions", better=-1, **_COUNT)
def lesion_fp(lesions: Lesions) -> np.ndarray:
    """Predicted components that meet no lesion."""
    return lesions.false


@metric("lesions", better=-1, **_COUNT)
def lesion_fn(lesions: Lesions) -> np.ndarray:
    """Reference lesions that the prediction misses."""
    return lesions.missed


@metric("lesions")
def lesion_dice(lesions: Lesions) -> np.ndarray:
    """The mean Dice of the lesions. A miss or a false positive scores 0."""
    return ratio(lesions.dice, lesions.found + lesions.missed + lesions.false)


@metric("lesions", needs="percentile", unit="distance", better=-1, perfect=0.0)
def lesion_hd95(lesions: Lesions) -> np.ndarray:
    """The mean HD95 of the lesions. A miss or a false positive scores the missing distance."""
    return ratio(lesions.hd95, lesions.found + lesions.missed + lesions.false)


@metric("lesions")
def lesion_precision(lesions: Lesions) -> np.ndarray:
    """TP / (TP + FP) of lesions, and 0 where none is predicted."""
    return ratio(lesions.found, lesions.found + lesions.false, 0.0)


@metric("lesions")
def lesion_recall(lesions: Lesions) -> np.ndarray:
    """TP / (TP + FN) of lesions."""
    return ratio(lesions.found, lesions.found + lesions.missed)


@metric("lesions")
def lesion_f1(lesions: Lesions) -> np.ndarray:
    """2 TP / (2 TP + FP + FN) of lesions."""
    return ratio(2 * lesions.found, 2 * lesions.found + lesions.missed + lesions.false)


@metric("components")
def pq(components: Components) -> np.ndarray:
    """Panoptic quality: the summed IoU of matched components over TP + FP / 2 + FN / 2."""
    return ratio(2 * components.iou, components.total)
