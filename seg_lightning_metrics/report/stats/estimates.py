"""A mean with its standard error. Every interval and t-test comes from an `Estimate`, so the two cannot disagree."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from ...engine.results import Results
from ...metrics.columns import ratio
from .means import class_means, mean_over_runs, model_means, sorted_columns, subtract, with_any_class, with_mean_column
from .patients import Patients, draws_of_cases, patients_of, sample_sizes, sum_by_patient
from .pooled import can_be_tested, cases_behind, values_by_run

ALPHA = 0.05


class Estimate(NamedTuple):
    """Each part has an entry for each class, and then one for the mean over classes."""

    value: np.ndarray
    error: np.ndarray  # the standard error. NaN for one patient, and for infinite values
    freedom: np.ndarray  # the degrees of freedom

    @property
    def interval(self) -> np.ndarray:
        """Student's t interval: a row of lower and a row of upper limits."""
        margin = stdtrit(self.freedom, 1 - ALPHA / 2) * self.error
        return np.array([self.value - margin, self.value + margin])

    @property
    def p_value(self) -> np.ndarray:
        """The p-value of the two-sided t-test against 0. If every value is 0, the p-value is 1."""
        without_spread = np.where(self.value == 0, 0, np.inf)
        t = np.where(self.error == 0, without_spread, ratio(np.abs(self.value), self.error))
        return 2 * stdtr(self.freedom, -t)


def interval_of(runs: Sequence[Results], metric: str, weights: np.ndarray) -> np.ndarray:
    """A row of lower and a row of upper limits, for each class and then for their mean, cut to the metric's range."""
    first = runs[0]
    if len(runs) == 1 and metric in first.stored_intervals:
        return first.stored_intervals[metric]
    if not first.cases or not can_be_tested([runs], metric):
        return np.full((2, first.values[metric].shape[1] + 1), np.nan)
    estimate = estimate_of(runs, metric, weights)
    lowest, highest = first.metrics[metric].value_range
    # An interval holds its mean even if the range was declared too narrow.
    return np.clip(estimate.interval, np.fmin(lowest, estimate.value), np.fmax(highest, estimate.value))


def estimate_of(runs: Sequence[Results], metric: str, weights: np.ndarray) -> Estimate:
    """Several runs of the same cases count as repeated measurements."""
    first = runs[0]
    patients = patients_of(first.records)
    if not first.metrics[metric].pooled:
        values = np.concatenate(values_by_run(runs, metric))
        return estimate_of_mean(values, weights, np.tile(patients, len(runs)))

    resamples = draws_of_cases(_numbered_by_content(runs, patients))
    by_class = np.concatenate([mean_over_runs(values_by_run(runs, metric, drawn)) for drawn in resamples])
    means = model_means(runs, metric, weights)
    counted = cases_behind(runs, metric, weights)
    return estimate_of_resamples(means, with_mean_column(by_class, weights), counted, patients)


def estimate_of_mean(values: np.ndarray, weights: np.ndarray, patients: Patients) -> Estimate:
    """The mean of values by case and class, with the jackknife's standard error: each patient is left out in turn.

    For a plain mean, that is exactly SD / √n. The jackknife also allows several cases a patient, and absent classes.
    """
    defined = ~np.isnan(values)
    counts = sum_by_patient(defined, patients)
    with np.errstate(invalid="ignore"):  # values may be infinite
        by_class = class_means(values)
        means = with_mean_column(by_class, weights)
        deviations = sum_by_patient(np.where(defined, values - by_class, 0), patients)
        without_patient = with_mean_column(by_class - ratio(deviations, counts.sum(axis=0) - counts), weights)
    if (np.isnan(by_class) & defined.any(axis=0)).any():  # a class has infinite values of both signs
        means[-1] = np.nan

    takes_part = with_any_class(counts > 0, weights)
    sizes = takes_part.sum(axis=0)
    spread = _variances(np.where(takes_part, without_patient, np.nan))
    return _estimate(means, (sizes - 1) * spread, sizes)


def estimate_of_resamples(
    means: np.ndarray, resampled: np.ndarray, counted: np.ndarray, patients: Patients
) -> Estimate:
    """Pooled values with the bootstrap's standard error. `counted` says which cases have a part in each value."""
    # A value may rest on still fewer patients: a recall rests on those with a lesion. About exp(-k) of the
    # resamples lack all of k patients, and have no value.
    with np.errstate(divide="ignore"):
        needed = np.rint(-np.log(np.isnan(resampled).mean(axis=0)))
    sizes = np.minimum(sample_sizes(counted, patients), needed)
    variances = _variances(resampled) * ratio(sizes, sizes - 1)
    # Two lesions that only one model finds give the same difference in every resample. That proves nothing.
    is_flat = np.sqrt(variances) < 1e-12 * np.abs(means)
    return _estimate(means, np.where(is_flat, np.nan, variances), sizes)


def welch_difference(second: Estimate, first: Estimate) -> Estimate:
    """The difference of two independent samples, with Welch and Satterthwaite's degrees of freedom."""
    variance = first.error**2 + second.error**2
    parts = ratio(first.error**4, first.freedom) + ratio(second.error**4, second.freedom)
    freedom = ratio(variance**2, parts, otherwise=1.0)  # without any spread, the freedom does not matter
    return Estimate(subtract(second.value, first.value), np.sqrt(variance), freedom)


def _estimate(means: np.ndarray, variances: np.ndarray, sizes: np.ndarray) -> Estimate:
    is_known = (sizes > 1) & np.isfinite(means)
    return Estimate(means, np.sqrt(np.where(is_known, variances, np.nan)), sizes - 1)


def _variances(values: np.ndarray) -> np.ndarray:
    """The variance of each column."""
    ordered = sorted_columns(values)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a class may be infinite, or undefined
        return np.nanvar(ordered - ordered[:, :1], axis=1)  # the shift gives equal values exactly 0


def _numbered_by_content(runs: Sequence[Results], patients: Patients) -> np.ndarray:
    """Each case's patient, numbered by the voxel counts alone. So resamples do not depend on ranks or batches."""
    counts = np.sum([(run.counts.tp, run.counts.predicted, run.counts.reference) for run in runs], axis=0)
    factors = np.sqrt(np.arange(2, 2 + len(runs[0].classes)))
    keys = [(sum_by_patient(table, patients) * factors).sum(axis=1) for table in counts]
    return np.argsort(np.lexsort(keys))[patients]
