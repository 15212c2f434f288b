"""The table of means, spreads, intervals and misses."""

from __future__ import annotations

import warnings

import numpy as np
import pandas as pd

from ..engine.results import Results, with_empty_rules
from ..metrics import find_metric
from .intervals import bounds, canonical_order, resample, resampled_means
from .means import mean_over_classes


def _resampled(results: Results) -> dict[str, np.ndarray]:
    """Each metric's class scores on the same resamples. Pooled histograms keep no cases to draw from."""
    metrics = [find_metric(name) for name in results.values]
    plain = [results.values[metric.name] for metric in metrics if not metric.pooled]
    counts = results.counts
    order = canonical_order(counts.reference, *plain, counts.predicted, counts.tp)
    counts = counts.take(order)
    means = {one.name: resampled_means(results.values[one.name][order]) for one in metrics if not one.pooled}
    pooled = [metric for metric in metrics if metric.pooled and metric.statistic == "counts"]
    if not (means or pooled) or len(order) < 2:
        return {}

    def statistic(drawn: np.ndarray) -> np.ndarray:
        sums = counts.pool(drawn) if pooled else counts
        scores = [with_empty_rules(one, one.formula(sums), sums, results.protocol["both_empty"]) for one in pooled]
        return np.hstack([*(mean(drawn) for mean in means.values()), *scores])

    names = [*means, *(metric.name for metric in pooled)]
    ends = np.cumsum([results.values[name].shape[1] for name in names])
    return dict(zip(names, np.split(resample(len(order), statistic), ends[:-1], axis=1), strict=True))


def summarise(results: Results, means: dict[str, tuple[float, np.ndarray]], weights: np.ndarray) -> pd.DataFrame:
    predicted, referenced = results.counts.predicted > 0, results.counts.reference > 0
    missed, spurious = (referenced & ~predicted).sum(axis=0), (predicted & ~referenced).sum(axis=0)
    resampled, frames = _resampled(results), []
    for name, values in results.values.items():
        metric, (mean, scores) = find_metric(name), means[name]
        if metric.pooled:
            values = np.full((len(results.cases), values.shape[1]), np.nan)
        by_case = np.sort(np.column_stack([values, mean_over_classes(values, weights)]), axis=0)
        sizes = np.full(by_case.shape[1], len(by_case)) if metric.pooled else (by_case == by_case).sum(axis=0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # a class may be defined in one case, or in none
            std, median = np.nanstd(by_case, axis=0, ddof=1), np.nanmedian(by_case, axis=0)
        low, high = bounds(resampled[name], weights, sizes) if name in resampled else np.full((2, len(sizes)), np.nan)
        rows = slice(-1 if metric.overall else 0, None)
        columns = {
            "class": [*results.classes, "mean"][rows],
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
        frames.append(pd.DataFrame(columns, index=range(len(results.classes) + 1)[rows]))
    return pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)
