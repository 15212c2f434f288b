"""A score with its standard error. Every interval and every t-test comes from one, so the two cannot disagree."""

from __future__ import annotations

import warnings
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from ...metrics.columns import ratio
from .means import class_means, subtract, with_mean_column
from .patients import Patients, sample_sizes, sum_by_patient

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
        """That of the two-sided t-test against 0. It is 1 if every value is 0."""
        without_spread = np.where(self.value == 0, 0, np.inf)
        t = np.where(self.error == 0, without_spread, ratio(np.abs(self.value), self.error))
        return 2 * stdtr(self.freedom, -t)


def estimate_of_mean(values: np.ndarray, weights: np.ndarray, patients: Patients) -> Estimate:
    """For values by case and class, with the jackknife's standard error: each patient is left out in turn.

    For a plain mean, that is exactly SD / √n. It also holds where patients have several cases, or cases lack classes.
    """
    defined = ~np.isnan(values)
    counts = sum_by_patient(defined, patients)
    with np.errstate(invalid="ignore"):  # values may be infinite
        means = class_means(values)
        scores = with_mean_column(means, weights)
        deviations = sum_by_patient(np.where(defined, values - means, 0), patients)
        without_patient = with_mean_column(means - ratio(deviations, counts.sum(axis=0) - counts), weights)
    if (np.isnan(means) & defined.any(axis=0)).any():  # a class has infinite values of both signs
        scores[-1] = np.nan

    takes_part = with_any_class(counts > 0, weights)
    sizes = takes_part.sum(axis=0)
    spread = _variances(np.where(takes_part, without_patient, np.nan))
    return _estimate(scores, (sizes - 1) * spread, sizes)


def estimate_of_resamples(
    scores: np.ndarray, resampled: np.ndarray, counted: np.ndarray, patients: Patients
) -> Estimate:
    """For pooled scores, with the bootstrap's standard error. `counted` says which cases have a part in each score."""
    # A score may rest on still fewer patients, as a recall does on those with a lesion. About exp(-k) of the
    # resamples lack all of k patients, and the score is undefined in them.
    with np.errstate(divide="ignore"):
        needed = np.rint(-np.log(np.isnan(resampled).mean(axis=0)))
    sizes = np.minimum(sample_sizes(counted, patients), needed)
    variances = _variances(resampled) * ratio(sizes, sizes - 1)
    # Two lesions that only one model finds give the same difference in every resample. That proves nothing.
    is_flat = np.sqrt(variances) < 1e-12 * np.abs(scores)
    return _estimate(scores, np.where(is_flat, np.nan, variances), sizes)


def welch_difference(second: Estimate, first: Estimate) -> Estimate:
    """For two independent samples, with Welch and Satterthwaite's degrees of freedom."""
    variance = first.error**2 + second.error**2
    parts = ratio(first.error**4, first.freedom) + ratio(second.error**4, second.freedom)
    freedom = ratio(variance**2, parts, otherwise=1.0)  # without any spread, they do not matter
    return Estimate(subtract(second.value, first.value), np.sqrt(variance), freedom)


def with_any_class(counted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """With a last column for the mean over classes, in which a row counts if it does for any class of that mean."""
    return ~np.isnan(with_mean_column(np.where(counted, 1.0, np.nan), weights))


def _estimate(scores: np.ndarray, variances: np.ndarray, sizes: np.ndarray) -> Estimate:
    is_known = (sizes > 1) & np.isfinite(scores)
    return Estimate(scores, np.sqrt(np.where(is_known, variances, np.nan)), sizes - 1)


def _variances(values: np.ndarray) -> np.ndarray:
    """Of each column. The values are sorted first, so that the order of the cases cannot change a sum."""
    ordered = np.sort(np.ascontiguousarray(values.T))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a class may be infinite, or never defined
        return np.nanvar(ordered - ordered[:, :1], axis=1)  # the shift gives equal values exactly 0
