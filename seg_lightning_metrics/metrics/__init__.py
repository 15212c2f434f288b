"""Every metric, one file to a family. To add one, declare a function with `@metric` in its family's file."""

from . import counts, lesions, scores, skeletons, surfaces  # noqa: F401 - they register their metrics
from .registry import METRICS, Metric, find_metric

__all__ = ["METRICS", "Metric", "find_metric"]
