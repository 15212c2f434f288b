"""The table of means, spreads, intervals and misses."""

from __future__ import annotations

import warnings

import numpy as np
import pandas as pd

from ..engine.formulas import values_of
from ..engine.results import Results
from ..metrics import Metric
from .intervals import bounds, canonical_order, resample, resampled_means
from .means import mean_over_classes


def _resampled(results: Results) -> dict[str, np.ndarray]:
    """Each metric's class scores on the same resamples of the cases."""
    by_case = {name: results.values[name] for name, metric in results.metrics.items() if not metric.pooled}
    # A pooled table keeps no cases to draw from, and a loaded report has no formula of a user's metric.
    pooled = [
        metric
        for metric in results.metrics.values()
        if metric.pooled and isinstance(metric, Metric) and metric.statistic.rows != "pooled"
    ]
    if not (by_case or pooled) or len(results.cases) < 2:
        return {}
    counts = results.counts
    order = canonical_order(counts.reference, *by_case.values(), counts.predicted, counts.tp)
    means = [resampled_means(values[order]) for values in by_case.values()]
    records = results.records.take(order) if pooled else results.records

    def scores(drawn: np.ndarray) -> np.ndarray:
        pooled_scores = [values_of(metric, records, results.protocol, drawn) for metric in pooled]
        return np.hstack([*(mean(drawn) for mean in means), *pooled_scores])

    names = [*by_case, *(metric.name for metric in pooled)]
    ends = np.cumsum([results.values[name].shape[1] for name in names])
    return dict(zip(names, np.split(resample(len(order), scores), ends[:-1], axis=1), strict=True))


def summarise(results: Results, means: dict[str, tuple[float, np.ndarray]], weights: np.ndarray) -> pd.DataFrame:
    predicted, referenced = results.counts.predicted > 0, results.counts.reference > 0
    missed, spurious = (referenced & ~predicted).sum(axis=0), (predicted & ~referenced).sum(axis=0)
    resampled, frames = _resampled(results), []
    for name, values in results.values.items():
        metric, (mean, scores) = results.metrics[name], means[name]
        if metric.pooled:
            values = np.full((len(results.cases), values.shape[1]), np.nan)
        by_case = np.sort(np.column_stack([values, mean_over_classes(values, weights)]), axis=0)
        sizes = np.full(by_case.shape[1], len(by_case)) if metric.pooled else (by_case == by_case).sum(axis=0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # a class may be defined in one case, or in none
            std, median = np.nanstd(by_case, axis=0, ddof=1), np.nanmedian(by_case, axis=0)
        computed = bounds(resampled[name], weights, sizes) if name in resampled else np.full((2, len(sizes)), np.nan)
        rows = slice(-1 if metric.overall else 0, None)
        intervals = results.stored_intervals.get(name, computed[:, rows])
        columns = {
            "class": [*results.classes, "mean"][rows],
            "metric": name,
            "mean": [*scores, mean],
            "std": std[rows],
            "median": median[rows],
            "ci_low": intervals[0],
            "ci_high": intervals[1],
            "n": sizes[rows],
            "missed": [*missed, missed.sum()][rows],
            "spurious": [*spurious, spurious.sum()][rows],
        }
        frames.append(pd.DataFrame(columns, index=range(len(results.classes) + 1)[rows]))
    return pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)
