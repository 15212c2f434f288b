"""Averaging: over the cases in which a class is defined, then over the classes that are defined."""

from __future__ import annotations

import math
from operator import mul

import numpy as np

from ..metrics.columns import ratio


def class_means(values: np.ndarray) -> np.ndarray:
    """Of `(cases, classes)`. Summed in sorted order, so that the order of the cases changes no bit."""
    if len(values) == 1:
        return values[0].astype(float)
    ordered = np.sort(np.ascontiguousarray(values.T))
    defined = ordered == ordered
    return ratio(np.where(defined, ordered, 0).sum(axis=1), defined.sum(axis=1))


def mean_over_classes(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Along the last axis. A single column stands for all classes."""
    if scores.shape[-1] == 1:
        return scores[..., 0]
    if scores.ndim == 1 and math.isfinite(total := sum(map(mul, scores.tolist(), weights.tolist()))):
        return np.array(total / sum(weights.tolist()))
    weights = weights * (scores == scores)
    return ratio((np.where(weights > 0, scores, 0) * weights).sum(axis=-1), weights.sum(axis=-1))
