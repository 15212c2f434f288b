"""The table of means, spreads, intervals and misses."""

from __future__ import annotations

import warnings

import numpy as np
import pandas as pd

from ..engine.results import Results
from .misses import count_by_class, missed, spurious
from .safe_names import as_unicode
from .stats.estimates import interval_of
from .stats.means import weights_of, with_mean_column


def summarise(results: Results, means: dict[str, tuple[float, np.ndarray]]) -> pd.DataFrame:
    names = [*map(as_unicode, results.classes), "mean"]
    weights = weights_of(results)
    misses = count_by_class(missed(results))
    false_alarms = count_by_class(spurious(results))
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
        rows = slice(-1 if metric.overall else 0, None)  # a metric of all classes together has only the row `mean`
        table = {"class": names[rows], "metric": name} | {column: cells[rows] for column, cells in columns.items()}
        tables.append(pd.DataFrame(table, index=range(len(names))[rows]))
    return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)


def _spread(values: np.ndarray) -> dict[str, np.ndarray]:
    """Of each column."""
    ordered = np.sort(np.ascontiguousarray(values.T))  # so that the order of the cases cannot change a sum
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a class may be defined in one case, or in none
        return {
            "std": np.nanstd(ordered, axis=1, ddof=1),
            "median": np.nanmedian(ordered, axis=1),
            "q1": _percentile(ordered, 25),
            "q3": _percentile(ordered, 75),
        }


def _percentile(values: np.ndarray, percent: int) -> np.ndarray:
    """Of each row. NumPy's interpolation gives NaN beside an infinite value; the mean of the neighbours is right."""
    interpolated = np.nanpercentile(values, percent, axis=1)
    if not np.isinf(values).any():
        return interpolated
    neighbours = [np.nanpercentile(values, percent, axis=1, method=method) for method in ("lower", "higher")]
    return np.where(np.isnan(interpolated), np.mean(neighbours, axis=0), interpolated)
