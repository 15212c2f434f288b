"""Which metrics and classes come first, where there is no room for all."""

from __future__ import annotations

import numpy as np

from ...metrics import MetricInfo
from ..report_data import ReportData

MOST_METRICS = 4  # side by side in one figure


def metrics_in_order(report: ReportData) -> list[MetricInfo]:
    """All metrics, with the counts and volumes last."""
    return sorted(report.results.metrics.values(), key=lambda metric: metric.unit in ("count", "volume"))


def leading_metric(report: ReportData) -> MetricInfo | None:
    """The first metric by which one class can be called weaker than another."""
    return next((metric for metric in metrics_in_order(report) if metric.better and not metric.overall), None)


def worst_classes_first(report: ReportData) -> list[str]:
    """The classes that some mask holds, from the lowest mean Dice up. Classes in no reference come last."""
    counts = report.results.counts
    sizes = counts.predicted + counts.reference
    cases = np.count_nonzero(sizes, axis=0)
    means = (2 * counts.tp / np.maximum(sizes, 1)).sum(axis=0) / np.maximum(cases, 1)
    only_predicted = ~counts.reference.any(axis=0)
    classes = report.classes
    return [classes[index] for index in np.lexsort([means, only_predicted]) if cases[index]]
