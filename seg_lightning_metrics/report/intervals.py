"""The 95% interval of each mean of a report."""

from __future__ import annotations

from typing import cast

import numpy as np

from ..engine.formulas import values_of
from ..engine.results import Results
from ..metrics import Metric, MetricInfo
from .bootstrap import (
    Estimator,
    limits_of,
    mean_estimator,
    order_by_content,
    patients_behind,
    resample,
    without_empty_intervals,
)
from .means import class_means, weights_of, with_mean_column
from .misses import is_missed, scores_of_a_miss, widened_for_misses
from .patients import Patients, count_patients, patients_of, sample_sizes, sum_by_patient


def intervals_of(results: Results) -> dict[str, np.ndarray]:
    """By metric: a row of lower and a row of upper limits, for each column of its values and then for their mean."""
    patients = patients_of(results.records)
    count = count_patients(patients, len(results.cases))
    intervals = {name: np.full((2, values.shape[1] + 1), np.nan) for name, values in results.values.items()}
    if count < 2:
        return intervals

    estimators = {}
    for name, metric in results.metrics.items():
        if not metric.pooled:
            estimators[name] = mean_estimator(results.values[name], patients)
        elif can_resample(metric):
            estimators[name] = _pooled_estimator(cast(Metric, metric), results, patients)
    if not estimators:
        return intervals | results.stored_intervals
    for name, resampled in zip(estimators, resample(count, list(estimators.values())), strict=True):
        intervals[name] = interval_limits(results.metrics[name], results, resampled, patients)
    return intervals | results.stored_intervals


def can_resample(metric: MetricInfo) -> bool:
    """A pooled metric needs its formula, and rows of cases to draw. Histograms are kept only as their sum."""
    return not metric.pooled or (isinstance(metric, Metric) and metric.statistic.rows != "pooled")


def _pooled_estimator(metric: Metric, results: Results, patients: Patients) -> Estimator:
    counts = results.counts
    tables = [sum_by_patient(table, patients) for table in (counts.tp, counts.predicted, counts.reference)]
    place_of_patient = np.argsort(order_by_content(*tables))
    place_of_case = place_of_patient if patients is None else place_of_patient[patients]
    return lambda drawn: values_of(metric, results.records, results.protocol, drawn[:, place_of_case])


def interval_limits(metric: MetricInfo, results: Results, resampled: np.ndarray, patients: Patients) -> np.ndarray:
    """One metric's entry in `intervals_of`, from its resampled scores by class."""
    values = results.values[metric.name]
    weights = weights_of(results.protocol)
    scores = with_mean_column(class_means(values), weights)
    resampled = with_mean_column(resampled, weights)
    defined = cases_that_count(metric, results)
    sizes = sample_sizes(np.column_stack([defined, defined.any(axis=1)]), patients)
    if metric.pooled:
        sizes = patients_behind(resampled, sizes)
    limits = limits_of(scores, resampled, weights, sizes)

    miss_scores = scores_of_a_miss(metric, results)
    if miss_scores is not None:
        missed = np.where(defined, is_missed(metric, results), np.nan)
        limits = widened_for_misses(limits, scores, miss_scores, missed, weights, patients)
    return without_empty_intervals(np.clip(limits, *_range_of(metric, values)))


def cases_that_count(metric: MetricInfo, results: Results) -> np.ndarray:
    """By case and column. A pooled score rests on the cases that hold its class."""
    if not metric.pooled:
        return ~np.isnan(results.values[metric.name])
    present = results.counts.predicted + results.counts.reference > 0
    return present.any(axis=1, keepdims=True) if metric.overall else present


def _range_of(metric: MetricInfo, values: np.ndarray) -> tuple[float, float]:
    """A t interval of few cases may reach values that the metric cannot have, such as a Dice above 1."""
    if not (isinstance(metric, Metric) and metric.built_in and metric.better):
        return -np.inf, np.inf
    is_share = metric.unit == "" and (metric.better == 1 or metric.perfect is not None) and not (values > 1).any()
    highest = 1.0 if is_share else np.inf
    lowest = -highest if (values < 0).any() else 0.0
    return lowest, highest
