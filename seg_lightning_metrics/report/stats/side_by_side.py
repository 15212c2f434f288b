"""The values of several models side by side. A class that is rightly absent beats a spurious one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...engine.formulas import perfect_where_absent
from ...engine.results import Results
from .means import mean_over_classes, mean_over_runs, subtract
from .patients import Patients, mean_by_patient
from .pooled import values_by_run


class ModelValues(NamedTuple):
    """One model's values, averaged over its runs. The rows are cases, or resamples of a pooled metric."""

    values: np.ndarray
    or_perfect: np.ndarray  # `values`, but with the perfect value where a class is rightly absent


def model_values(runs: Sequence[Results], metric: str, drawn: np.ndarray | None = None) -> ModelValues:
    values = values_by_run(runs, metric, drawn)
    or_perfect = [
        perfect_where_absent(run.metrics[metric], own, run.records, drawn)
        for run, own in zip(runs, values, strict=True)
    ]
    return ModelValues(mean_over_runs(values), mean_over_runs(np.array(or_perfect)))


def paired(models: Sequence[ModelValues]) -> np.ndarray:
    """Each model's values. A rightly absent class counts as perfect only where another model has a value."""
    has_value = np.any([~np.isnan(model.values) for model in models], axis=0)
    return np.where(has_value, [model.or_perfect for model in models], np.nan)


def differences(second: ModelValues, first: ModelValues) -> np.ndarray:
    second_values, first_values = paired([second, first])
    return subtract(second_values, first_values)


def by_patient(values: np.ndarray, weights: np.ndarray, patients: Patients) -> np.ndarray:
    """One value for each patient, as a signed-rank test needs: the mean over each case's classes, then over cases."""
    with np.errstate(invalid="ignore"):  # there may be infinite differences of both signs
        by_case = mean_over_classes(values, weights)
    return mean_by_patient(by_case[:, None], patients)[:, 0]
