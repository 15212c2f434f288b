"""The names of the intervals and tests, for footnotes and for the methods paragraph."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ...engine.results import Results
from ...metrics import MetricInfo
from ..stats.patients import has_patients
from ..stats.pooled import keeps_cases
from .words import joined


def on_means(results: Results) -> str:
    """One sentence on the intervals."""
    metrics = results.metrics.values()
    by_case = [results.values[metric.name] for metric in metrics if not metric.pooled]
    unit = "patients" if has_patients(results.records) else "cases"
    errors = []
    if by_case and unit == "patients":
        errors.append("the jackknife")
    elif any(map(_has_uneven_classes, by_case)):
        errors.append("the jackknife for a mean over classes")
    if any(metric.pooled and (keeps_cases(metric) or metric.name in results.stored_intervals) for metric in metrics):
        errors.append("the bootstrap for a pooled score")
    details = f", with standard errors from {joined(errors)}" if errors else ""
    return f"The 95% intervals are Student's t intervals over {unit}{details}, and are cut to each metric's range."


def on_tests(metrics: Iterable[MetricInfo], test: str) -> str:
    """One sentence on the comparison of models."""
    return (
        f"Models are compared with paired t intervals and {name_of_tests(metrics, test)}, with Holm's "
        "correction within each metric, separately for the mean over classes and for the classes."
    )


def name_of_tests(metrics: Iterable[MetricInfo], test: str) -> str:
    by_case = "paired t-tests" if test == "t" else "Wilcoxon signed-rank tests"
    pooled = [metric.pooled for metric in metrics]
    if not any(pooled):
        return f"two-sided {by_case}"
    if all(pooled):
        return "two-sided paired bootstrap tests"
    return f"two-sided {by_case}, or paired bootstrap tests for pooled metrics"


def _has_uneven_classes(values: np.ndarray) -> bool:
    """Whether cases differ in their classes. With equal classes, the jackknife gives the usual standard error."""
    defined = ~np.isnan(values)
    rows = defined[defined.any(axis=1)]
    return bool((rows != rows[:1]).any())
