"""Metrics of detection, over all cases together. Each predicted object is a candidate with a confidence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...inputs.case_batch import CaseBatch
from ..columns import ratio
from ..declarations import SHARE, Metric
from ..measuring import Arrays, object_rows
from ..registry import metric, statistic
from .matching import MatchIou, describe_matching, levels_of, match
from .object_pair import ObjectPair, ObjectRows, Outcome, describe_objects, for_each_object_pair, is_reference

FROC_RATES = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8)  # false positives for each case
_COUNTS_AT_ONCE = 1 << 22


_DESCRIBE_DETECTION = (
    "A predicted object's confidence is its highest probability. As in PI-CAI, a second candidate that reaches the "
    "least IoU with a lesion is not counted as false."
)


@statistic(
    batched=True,
    rows="object",
    lists_objects=True,
    uses_spacing=False,
    methods=[describe_objects, describe_matching, _DESCRIBE_DETECTION],
)
def candidates(
    batch: CaseBatch, metrics: Sequence[Metric], *, connectivity: int, match_iou: MatchIou, matching: str
) -> Arrays:
    rule = "detection" if matching == "optimal" else matching
    levels = levels_of(match_iou)

    def measure(pair: ObjectPair) -> Arrays:
        rows = pair.rows([match(pair, least_iou, rule) for least_iou in levels])
        highest_iou = np.full(pair.pred.count, -np.inf)
        np.maximum.at(highest_iou, pair.overlaps.pred, pair.iou_of(pair.overlaps))
        status = rows["status"][pair.reference.count :]
        status[(status == Outcome.FALSE) & (highest_iou[:, None] >= levels)] = Outcome.LEFT_OUT
        return rows

    return object_rows(for_each_object_pair(batch, connectivity, measure))


class Confidences(NamedTuple):
    """The log-odds of candidates, or of cases. The `right` ones should rank above the `wrong` ones."""

    right: np.ndarray
    right_cases: np.ndarray
    wrong: np.ndarray
    wrong_cases: np.ndarray
    wanted: np.ndarray  # by case, how many right ones there would be if nothing were missed

    def counts(self, thresholds: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By sample and falling threshold, how many right and how many wrong ones reach the threshold.

        Each row of `weights` is a sample, and says how often each case counts in that sample.
        """
        right = _reaching(thresholds, self.right, self.right_cases, weights)
        return right, _reaching(thresholds, self.wrong, self.wrong_cases, weights)


def _reaching(thresholds: np.ndarray, log_odds: np.ndarray, cases: np.ndarray, weights: np.ndarray) -> np.ndarray:
    from scipy.sparse import csr_array

    steps = np.searchsorted(-thresholds, -log_odds)
    by_step = csr_array((np.ones(len(steps)), (cases, steps)), shape=(weights.shape[1], len(thresholds) + 1))
    return (weights @ by_step)[:, :-1].cumsum(axis=1)


def falling(*log_odds: np.ndarray) -> np.ndarray:
    """The distinct values, from the highest down."""
    return np.unique(np.concatenate(log_odds))[::-1]


def of_candidates(rows: ObjectRows, own: np.ndarray, cases: int, level: int) -> Confidences:
    """The confidences of one class's candidates. `own` are the rows of that class."""
    status = rows.status[own, level]
    right = own[status == Outcome.PARTNER]
    wrong = own[status == Outcome.FALSE]
    lesions = own[is_reference(status)]
    wanted = np.bincount(rows.case[lesions], minlength=cases)
    return Confidences(rows.log_odds[right], rows.case[right], rows.log_odds[wrong], rows.case[wrong], wanted)


def of_cases(rows: ObjectRows, own: np.ndarray, cases: int, level: int) -> Confidences:
    """A case has the confidence of its best candidate. A case that holds a lesion should rank high."""
    highest = np.full(cases, -np.inf)
    np.fmax.at(highest, rows.case[own], rows.log_odds[own])
    has_lesion = of_candidates(rows, own, cases, level).wanted > 0
    positive = np.flatnonzero(has_lesion)
    negative = np.flatnonzero(~has_lesion)
    return Confidences(highest[positive], positive, highest[negative], negative, has_lesion.astype(int))


def _by_sample_and_class(
    rows: ObjectRows,
    confidences_of: Callable[[ObjectRows, np.ndarray, int, int], Confidences],
    formula: Callable[[Confidences, np.ndarray], np.ndarray],
) -> np.ndarray:
    """The formula's values, averaged over the levels of `match_iou`."""
    rows_by_class = rows.by_class()
    weights = rows.case_weights()
    samples, cases = weights.shape
    values = np.empty((samples, len(rows_by_class), rows.status.shape[1]))
    for class_index, level in np.ndindex(*values.shape[1:]):
        confidences = confidences_of(rows, rows_by_class[class_index], cases, level)
        step = max(1, _COUNTS_AT_ONCE // (len(confidences.right) + 1))
        for first in range(0, samples, step):
            values[first : first + step, class_index, level] = formula(confidences, weights[first : first + step])
    return values.mean(axis=-1)


def _average_precision(confidences: Confidences, weights: np.ndarray) -> np.ndarray:
    right, wrong = confidences.counts(falling(confidences.right), weights)
    gains = np.diff(right, prepend=0)
    return ratio((gains * ratio(right, right + wrong, 0.0)).sum(axis=1), weights @ confidences.wanted)


def _mean_sensitivity(confidences: Confidences, weights: np.ndarray) -> np.ndarray:
    right, wrong = confidences.counts(falling(confidences.right), weights)
    cases = weights.sum(axis=1, keepdims=True)
    found = [np.max(right, axis=1, where=wrong <= rate * cases, initial=0) for rate in FROC_RATES]
    return ratio(np.mean(found, axis=0), weights @ confidences.wanted)


def _area_under_roc(confidences: Confidences, weights: np.ndarray) -> np.ndarray:
    thresholds = falling(confidences.right)
    right, wrong_above_or_tied = confidences.counts(thresholds, weights)
    is_tied = np.isin(confidences.wrong, thresholds)
    ties = np.diff(
        _reaching(thresholds, confidences.wrong[is_tied], confidences.wrong_cases[is_tied], weights), prepend=0
    )
    wrong_pairs = (np.diff(right, prepend=0) * (wrong_above_or_tied - ties / 2)).sum(axis=1)
    positives = weights @ confidences.wanted
    return 1 - ratio(wrong_pairs, positives * (weights.sum(axis=1) - positives))


_detection_metric = partial(metric, candidates, pooled=True, needs=["log_odds"], value_range=SHARE)


@_detection_metric(long_name="the lesions' average precision")
def lesion_ap(rows: ObjectRows) -> np.ndarray:
    """Average precision of the candidates, without interpolation. Missed lesions count in the recall."""
    return _by_sample_and_class(rows, of_candidates, _average_precision)


@_detection_metric(long_name="the FROC score")
def froc(rows: ObjectRows) -> np.ndarray:
    """The mean share of lesions that are found at 1/8, 1/4, 1/2, 1, 2, 4 and 8 false positives a case."""
    return _by_sample_and_class(rows, of_candidates, _mean_sensitivity)


@_detection_metric(long_name="the area under the cases' ROC curve")
def case_auc(rows: ObjectRows) -> np.ndarray:
    """The chance that a case with a lesion has a higher confidence than one without, ties counting half."""
    return _by_sample_and_class(rows, of_cases, _area_under_roc)


@_detection_metric(long_name="PI-CAI's detection score")
def detection_score(rows: ObjectRows) -> np.ndarray:
    """The mean of `lesion_ap` and `case_auc`, by which PI-CAI ranks."""
    return (lesion_ap(rows) + case_auc(rows)) / 2
