"""The table of means, spreads, intervals and misses."""

from __future__ import annotations

import warnings

import numpy as np
import pandas as pd

from ..engine.results import Results
from .intervals import intervals_of
from .means import weights_of, with_mean_column
from .names import as_unicode


def summarise(results: Results, means: dict[str, tuple[float, np.ndarray]]) -> pd.DataFrame:
    predicted = results.counts.predicted > 0
    in_reference = results.counts.reference > 0
    missed = (in_reference & ~predicted).sum(axis=0)
    spurious = (predicted & ~in_reference).sum(axis=0)
    names = [*map(as_unicode, results.classes), "mean"]
    intervals = intervals_of(results)
    frames = []
    for name, metric in results.metrics.items():
        mean, scores = means[name]
        std, median, sizes = _spread(results, name)
        low, high = intervals[name]
        rows = slice(-1 if metric.overall else 0, None)  # a metric of all classes together has only the row `mean`
        columns = {
            "class": names[rows],
            "metric": name,
            "mean": [*scores, mean],
            "std": std[rows],
            "median": median[rows],
            "ci_low": low[rows],
            "ci_high": high[rows],
            "n": sizes[rows],
            "missed": [*missed, missed.sum()][rows],
            "spurious": [*spurious, spurious.sum()][rows],
        }
        frames.append(pd.DataFrame(columns, index=range(len(names))[rows]))
    return pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)


def _spread(results: Results, metric: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The standard deviation, the median and the number of cases, for each class and then for the mean."""
    values = with_mean_column(results.values[metric], weights_of(results.protocol))
    if results.metrics[metric].pooled:
        undefined = np.full(values.shape[1], np.nan)
        return undefined, undefined, np.full(values.shape[1], len(results.cases))
    ordered = np.sort(np.ascontiguousarray(values.T))  # so that the order of the cases cannot change a sum
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a class may be defined in one case, or in none
        std = np.nanstd(ordered, axis=1, ddof=1)
        median = np.nanmedian(ordered, axis=1)
    return std, median, (~np.isnan(ordered)).sum(axis=1)
