"""Every metric, with one file for each family. A statistic is declared beside the formulas that read it."""

from . import confusion, counts, lesions, probabilities, skeletons, surfaces  # noqa: F401 - they declare their metrics
from .declarations import Metric, MetricInfo, Statistic
from .registry import METRICS, STATISTICS, find_metric

__all__ = ["METRICS", "STATISTICS", "Metric", "MetricInfo", "Statistic", "find_metric"]
