"""The table of means, spreads, intervals and misses."""

from __future__ import annotations

import warnings

import numpy as np
import pandas as pd

from ..engine.results import Results
from .stats.estimates import interval_of
from .stats.means import count_by_class, row_names, sorted_columns, weights_of, with_mean_column


def summarise(results: Results, means: dict[str, tuple[float, np.ndarray]]) -> pd.DataFrame:
    weights = weights_of(results)
    misses = count_by_class(results.missed)
    false_alarms = count_by_class(results.spurious)
    tables = []
    for name, metric in results.metrics.items():
        mean, by_class = means[name]
        values = with_mean_column(results.values[name], weights)
        sizes = (~np.isnan(values)).sum(axis=0)
        if metric.pooled:
            values = np.full(values.shape, np.nan)
            sizes[:] = len(results.cases)
        low, high = interval_of([results], name, weights)
        columns = {
            "mean": np.append(by_class, mean),
            **_spread(values),
            "ci_low": low,
            "ci_high": high,
            "n": sizes,
            "missed": misses,
            "spurious": false_alarms,
        }
        classes = row_names(results, name)
        rows = {column: cells[-len(classes) :] for column, cells in columns.items()}
        places = range(len(results.classes) + 1)[-len(classes) :]
        tables.append(pd.DataFrame({"class": classes, "metric": name, **rows}, index=places))
    return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)


def _spread(values: np.ndarray) -> dict[str, np.ndarray]:
    """The standard deviation, the median and the quartiles of each column."""
    ordered = sorted_columns(values)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a class may have one value, or none
        return {
            "std": np.nanstd(ordered, axis=1, ddof=1),
            "median": np.nanmedian(ordered, axis=1),
            "q1": _percentile(ordered, 25),
            "q3": _percentile(ordered, 75),
        }


def _percentile(values: np.ndarray, percent: int) -> np.ndarray:
    """The percentile of each row. Beside an infinite value, NumPy gives NaN, so the neighbours' mean is taken."""
    interpolated = np.nanpercentile(values, percent, axis=1)
    if not np.isinf(values).any():
        return interpolated
    neighbours = [np.nanpercentile(values, percent, axis=1, method=method) for method in ("lower", "higher")]
    return np.where(np.isnan(interpolated), np.mean(neighbours, axis=0), interpolated)
