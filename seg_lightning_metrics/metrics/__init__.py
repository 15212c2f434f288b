"""Every metric, with one file for each family. A statistic is declared beside the formulas that read it."""

from . import (  # noqa: F401 - they declare their metrics
    aggregated_jaccard,
    boundaries,
    centres,
    components,
    confusion,
    counts,
    detection,
    instances,
    lesions,
    probabilities,
    skeletons,
    surfaces,
    topology,
    volumes,
)
from .declarations import Metric, MetricInfo, Statistic
from .registry import METRICS, STATISTICS, as_loaded, find_metric

__all__ = ["METRICS", "STATISTICS", "Metric", "MetricInfo", "Statistic", "as_loaded", "find_metric"]
