"""Which metrics and classes the figures show, when there is no room for all."""

from __future__ import annotations

import numpy as np

from ..data import ReportData

MOST_METRICS = 4
MOST_CLASSES = 130  # in the spread and the confusion matrix


def shown_metrics(report: ReportData) -> list[str]:
    """Metrics that have a value for each case and class. Counts and volumes come last."""
    metrics = [metric for metric in report.results.metrics.values() if not metric.pooled and not metric.overall]
    metrics.sort(key=lambda metric: metric.unit in ("count", "volume"))
    return [metric.name for metric in metrics[:MOST_METRICS]]


def worst_classes_first(report: ReportData) -> list[str]:
    """The classes that some mask holds, from the lowest Dice up. Those that no reference holds come last."""
    counts = report.results.counts
    sizes = (counts.predicted + counts.reference).sum(axis=0)
    overlap = counts.tp.sum(axis=0) / np.maximum(sizes, 1)
    only_predicted = ~counts.reference.any(axis=0)
    classes = report.classes
    return [classes[index] for index in np.lexsort([overlap, only_predicted]) if sizes[index]]
