"""Widen intervals for misses that are too rare to show in the sample.

A miss scores far from all other cases, so a few of them decide a mean. A sample of 10 cases usually lacks a miss that
happens once in 20, and no resampling can find it there. So each interval reaches at least as far as the mean would go
if misses were as frequent as an exact binomial limit allows.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import betaincinv

from ..engine.formulas import values_of
from ..engine.records import COUNTS, GEOMETRY
from ..engine.results import Results
from ..engine.tables import CaseTable
from ..inputs.geometry import diagonals
from ..metrics import Metric, MetricInfo
from ..metrics.columns import ratio
from .means import class_means, with_mean_column
from .patients import Patients, sample_sizes

_CONFIDENCE = 0.96  # of the binomial limit. With no miss in n cases, it is near the "rule of three", 3 / n


def one_mask_is_empty(results: Results) -> np.ndarray:
    """By case and class. A spurious class scores as a missed one does, so both count as misses here."""
    return (results.counts.predicted == 0) != (results.counts.reference == 0)


def is_missed(metric: MetricInfo, results: Results) -> np.ndarray:
    """By case and column of the metric's values. For all classes together, a miss is a case without a right voxel."""
    return results.counts.tp.sum(axis=1, keepdims=True) == 0 if metric.overall else one_mask_is_empty(results)


def values_with_counts(metric: Metric, results: Results, **changes: np.ndarray) -> np.ndarray:
    """What a metric of voxel counts would be if some of the counts were others."""
    records = results.records
    counts = CaseTable(records.columns(COUNTS) | changes)
    return values_of(metric, replace(records, tables=records.tables | {COUNTS: counts}), results.protocol)


def scores_of_a_miss(metric: MetricInfo, results: Results) -> np.ndarray | None:
    """By class, the score if every case were missed. None where that is not known, as for a user's metric."""
    if not (isinstance(metric, Metric) and metric.built_in and metric.better):
        return None
    columns = results.values[metric.name].shape[1]
    if metric.statistic.name == COUNTS:
        nothing = np.zeros_like(results.counts.tp)
        values = values_with_counts(metric, results, tp=nothing, predicted=nothing)
        if not (metric.pooled or metric.overall):
            values = np.where(results.counts.reference > 0, values, np.nan)
        return class_means(values)
    if metric.unit == "distance":
        unmatched = results.protocol.get("unmatched_distance") if "unmatched_distance" in metric.options else None
        return np.full(columns, _missing_distance(results) if unmatched is None else float(str(unmatched)))
    if metric.unit == "" and metric.perfect == 1:
        return np.zeros(columns)
    return None


def widened_for_misses(
    limits: np.ndarray,
    scores: np.ndarray,
    miss_scores: np.ndarray,
    missed: np.ndarray,
    weights: np.ndarray,
    patients: Patients,
) -> np.ndarray:
    """`limits` and `scores` have the mean over classes last. `missed` is from 0 to 1 by case and class, or NaN."""
    miss_scores = np.where(np.isnan(scores[:-1]), np.nan, miss_scores)
    missed = with_mean_column(missed, weights)
    missed[:, -1] = np.floor(missed[:, -1] + 1e-9)  # for the mean, a miss is a case that misses all its classes
    sizes = sample_sizes(~np.isnan(missed), patients)
    seen = class_means(missed)
    misses = seen * sizes
    possible = betaincinv(misses + 1, sizes - misses, _CONFIDENCE)

    with np.errstate(invalid="ignore"):  # the missing distance may be infinite
        shifts = ratio(possible - seen, 1 - seen) * (with_mean_column(miss_scores, weights) - scores)
        if len(scores) > 2:  # a rare class may move the mean further than cases that miss all their classes
            own_weights = weights * ~np.isnan(scores[:-1])
            by_class = np.sqrt(np.nansum((shifts[:-1] * own_weights) ** 2)) / own_weights.sum()
            shifts[-1] = np.copysign(np.fmax(abs(shifts[-1]), by_class), shifts[-1])
        reach = scores + shifts
    low, high = limits
    return np.where(~np.isnan(low) & (seen < 1), [np.fmin(low, reach), np.fmax(high, reach)], np.nan)


def _missing_distance(results: Results) -> float:
    given = results.protocol["missing_distance"]
    if isinstance(given, int | float):
        return given
    geometry = results.records.columns(GEOMETRY)
    by_case = diagonals(geometry["shape"], geometry["spacing"])
    # Format 1 has no image sizes. No image has a shorter diagonal than a cube of its volume.
    cubes = np.sqrt(3) * np.cbrt(results.counts.voxels * results.counts.voxel_volume).max(axis=1)
    return float(np.where(np.isnan(by_case), cubes, by_case).mean())
