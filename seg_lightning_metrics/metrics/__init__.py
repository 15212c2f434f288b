"""Every metric, with one file for each family. A statistic is declared beside the formulas that read it."""

from .declarations import Metric, MetricInfo, Statistic
from .objects import detection, instances, lesions, unmatched  # noqa: F401 - to declare their metrics
from .registry import METRICS, STATISTICS, as_loaded, find_metric
from .shapes import boundaries, centres, skeletons, surfaces, topology  # noqa: F401 - to declare their metrics
from .voxels import confusion, counts, probabilities  # noqa: F401 - to declare their metrics

__all__ = ["METRICS", "STATISTICS", "Metric", "MetricInfo", "Statistic", "as_loaded", "find_metric"]
