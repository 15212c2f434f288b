"""Averaging: first over the cases in which a class is defined, then over the classes that are defined."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import mul
from typing import cast

import numpy as np

from ...engine.records import COUNTS
from ...engine.results import Results
from ...metrics.columns import ratio
from ...metrics.declarations import ScoringProtocol
from ..safe_names import as_unicode

MEAN = "mean"  # in place of the name of a class: the mean over classes


def class_means(values: np.ndarray) -> np.ndarray:
    """The mean of each column."""
    if len(values) == 1:
        return values[0].astype(float)
    ordered = sorted_columns(values)
    defined = ~np.isnan(ordered)
    return ratio(np.where(defined, ordered, 0).sum(axis=1), defined.sum(axis=1))


def mean_over_classes(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean along the last axis. A single column already stands for all classes."""
    if values.shape[-1] == 1:
        return values[..., 0]
    if values.ndim == 1:  # for a few numbers, Python is faster than NumPy
        total = sum(map(mul, values.tolist(), weights.tolist()))
        if math.isfinite(total):
            return np.array(total / sum(weights.tolist()))
    weights = weights * ~np.isnan(values)
    weighted = np.where(weights > 0, values, 0) * weights
    return ratio(weighted.sum(axis=-1), weights.sum(axis=-1))


def mean_over_runs(values: np.ndarray) -> np.ndarray:
    """The mean along the first axis, over the runs in which a value is defined."""
    if len(values) == 1:
        return values[0]
    defined = ~np.isnan(values)
    return ratio(np.where(defined, values, 0).sum(axis=0), defined.sum(axis=0))


def subtract(second: np.ndarray, first: np.ndarray) -> np.ndarray:
    """`second - first`, but 0 for two infinite distances, and for two sums that differ only in their rounding."""
    differ = ~np.isclose(second, first, rtol=1e-12, atol=0)
    return np.subtract(second, first, out=np.zeros(first.shape), where=differ)


def with_mean_column(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The values by class, followed along the last axis by their mean over classes."""
    return np.concatenate([values, mean_over_classes(values, weights)[..., None]], axis=-1)


def model_means(runs: Sequence[Results], metric: str, weights: np.ndarray) -> np.ndarray:
    """A model's mean for each class, over the cases of all its runs, and then the mean over classes."""
    by_class = class_means(np.concatenate([run.values[metric] for run in runs]))
    return with_mean_column(by_class, weights)


def given_weights(protocol: ScoringProtocol) -> np.ndarray:
    """The weight that the option `class_weights` gives each class."""
    return np.array(list(cast(dict[str, float], protocol["class_weights"]).values()))


def weights_of(*reports: Results) -> np.ndarray:
    """Each class's weight in the mean over classes. Reports that are compared share the weights.

    A class that is in no mask has no Dice, but its counts are 0. Such a class gets no weight, and lowers no mean.
    """
    protocol = reports[0].protocol
    given = given_weights(protocol)
    if protocol["both_empty"] == "perfect" or all(one.counts_absent_classes for one in reports):
        return given
    overlaps = reports[0].records.columns(COUNTS)["tp"]
    if overlaps.size and np.count_nonzero(overlaps) == overlaps.size:  # a quick answer, for the calls on one small case
        return given
    occurs = np.zeros(len(given), bool)
    for one in reports:
        counts = one.records.columns(COUNTS)
        occurs |= (counts["predicted"] + counts["reference"]).any(axis=0)
    weights = given * occurs
    return weights if weights.any() else given


def with_any_class(counted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`counted` with a last column for the mean over classes, which is true where any weighted class is counted."""
    return ~np.isnan(with_mean_column(np.where(counted, 1.0, np.nan), weights))


def count_by_class(chosen: np.ndarray) -> np.ndarray:
    """The number of chosen cases for each class, and then the total, which goes with the mean over classes."""
    return np.append(chosen.sum(axis=0), chosen.sum())


def row_names(results: Results, metric: str) -> list[str]:
    """Each class, and then their mean. A metric of all classes together has only the mean."""
    return [MEAN] if results.metrics[metric].overall else [*map(as_unicode, results.classes), MEAN]


def sorted_columns(values: np.ndarray) -> np.ndarray:
    """Each column as a sorted row, so that the order of the cases cannot change a sum in its last bit."""
    return np.sort(np.ascontiguousarray(values.T))
