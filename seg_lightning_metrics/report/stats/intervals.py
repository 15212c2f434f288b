"""The 95% interval of a model's score."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...engine.results import Results
from .bootstrap import draws_of_cases
from .estimates import Estimate, estimate_of_mean, estimate_of_resamples
from .means import mean_over_runs, scores_over_runs, with_mean_column
from .patients import Patients, patients_of, sum_by_patient
from .pooled import can_be_tested, cases_behind, values_by_run


def interval_of(runs: Sequence[Results], metric: str, weights: np.ndarray) -> np.ndarray:
    """A row of lower and a row of upper limits, for each class and then for their mean, cut to the metric's range."""
    first = runs[0]
    if len(runs) == 1 and metric in first.stored_intervals:
        return first.stored_intervals[metric]
    if not first.cases or not can_be_tested([runs], metric):
        return np.full((2, first.values[metric].shape[1] + 1), np.nan)
    estimate = estimate_of(runs, metric, weights)
    lowest, highest = first.metrics[metric].value_range
    # An interval holds its score even if the range was declared too narrow.
    return np.clip(estimate.interval, np.fmin(lowest, estimate.value), np.fmax(highest, estimate.value))


def estimate_of(runs: Sequence[Results], metric: str, weights: np.ndarray) -> Estimate:
    """Several runs of the same cases count as repeated measurements of them."""
    first = runs[0]
    patients = patients_of(first.records)
    if not first.metrics[metric].pooled:
        values = np.concatenate(values_by_run(runs, metric))
        return estimate_of_mean(values, weights, np.tile(patients, len(runs)))

    resamples = draws_of_cases(_numbered_by_content(runs, patients))
    by_class = np.concatenate([mean_over_runs(values_by_run(runs, metric, drawn)) for drawn in resamples])
    scores = scores_over_runs(runs, metric, weights)
    counted = cases_behind(runs, metric, weights)
    return estimate_of_resamples(scores, with_mean_column(by_class, weights), counted, patients)


def _numbered_by_content(runs: Sequence[Results], patients: Patients) -> np.ndarray:
    """Each case's patient, numbered by the voxel counts alone. So resamples do not depend on ranks or batches."""
    counts = np.sum([(run.counts.tp, run.counts.predicted, run.counts.reference) for run in runs], axis=0)
    factors = np.sqrt(np.arange(2, 2 + len(runs[0].classes)))
    keys = [(sum_by_patient(table, patients) * factors).sum(axis=1) for table in counts]
    return np.argsort(np.lexsort(keys))[patients]
