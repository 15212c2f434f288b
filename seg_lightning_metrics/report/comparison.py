"""Whether one model beats another on the same cases."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..errors import InputError, listed
from .intervals import bounds, canonical_order, resample, resampled_means
from .means import class_means, mean_over_classes
from .report import Report

if TYPE_CHECKING:
    import pandas as pd

_OF_THE_MODEL = {"threshold", "preset"}  # a preset's effects are in the other entries


def _rows_of_b(a: Report, b: Report) -> list[int]:
    """For each case of a, its row in b, once the two are known to be comparable."""
    for name in sorted(a.protocol.keys() & b.protocol.keys() - _OF_THE_MODEL):
        first, second = a.protocol[name], b.protocol[name]
        if first != second:
            raise InputError(
                f"The reports differ in {name}: {first} against {second}. Score both with the same options."
            )
    rows = {case: row for row, case in enumerate(b.results.cases)}
    ours = set(a.results.cases)
    if ours != rows.keys():
        only = [listed(sorted(cases)) or "none" for cases in (ours - rows.keys(), rows.keys() - ours)]
        raise InputError(
            f"The reports differ in cases. Only in a: {only[0]}. Only in b: {only[1]}. Score the same cases."
        )
    return [rows[case] for case in a.results.cases]


def _p_value(differences: np.ndarray) -> float:
    from scipy.stats import wilcoxon

    differences = differences[differences == differences]
    if not differences.any():
        return 1.0 if len(differences) else np.nan
    return float(wilcoxon(np.nan_to_num(differences)).pvalue)


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's step-down correction. NaN is no test, and stays."""
    tests = np.argsort(p_values)[: np.count_nonzero(p_values == p_values)]
    corrected = np.full(len(p_values), np.nan)
    corrected[tests] = np.minimum(np.maximum.accumulate(p_values[tests] * np.arange(len(tests), 0, -1)), 1)
    return corrected


def compare(a: Report, b: Report) -> pd.DataFrame:
    """Compare two models on the same cases, which are paired by their ids.

    Args:
        a: The report of the first model.
        b: That of the second. It must have the same cases, references and protocol.

    Returns:
        A row for each class and metric, and for the class `mean`: the mean `difference` (b - a) over the `n` cases
        where both are defined, its 95% bootstrap interval, and a Wilcoxon signed-rank `p_value`, Holm-corrected
        over all rows. `attrs["unpaired"]` counts the values that only one report defines.

    Raises:
        InputError: If the reports cannot be compared. The message names the difference.

    Example:
        >>> from seg_lightning_metrics import evaluate
        >>> target = [[[1, 1, 1]], [[1, 1, 1]]]
        >>> a = evaluate([[[1, 0, 0]], [[0, 0, 1]]], target, metrics=["dice"])
        >>> b = evaluate(target, target, metrics=["dice"])
        >>> compare(a, b)["difference"].tolist()
        [0.5, 0.5]
    """
    import pandas as pd

    rows = _rows_of_b(a, b)
    theirs = np.ix_(rows, [b.classes.index(name) for name in a.classes])
    if len(unlike := np.flatnonzero((a.results.counts.reference != b.results.counts.reference[theirs]).any(axis=1))):
        raise InputError(
            f"The reports have different references for the cases {listed(a.results.cases[row] for row in unlike)}. "
            "Score both models against the same labels, on the same grid."
        )
    metrics = [metric for metric in a.results.metrics.values() if metric.name in b.metrics and not metric.pooled]
    if not metrics or not rows:
        raise InputError(
            f"The reports share no score by case: a has {listed(a.metrics)}, and b has {listed(b.metrics)}."
        )
    frames, unpaired = [], 0
    for metric in metrics:
        first, second = a.results.values[metric.name], b.results.values[metric.name][rows if metric.overall else theirs]
        unpaired += int(((first == first) != (second == second)).sum())
        differences = np.subtract(second, first, out=np.zeros(first.shape), where=first != second)  # inf - inf is 0
        differences = differences[canonical_order(a.results.counts.reference, differences)]
        by_case = np.column_stack([differences, mean_over_classes(differences, a.weights)])
        sizes, scores = (by_case == by_case).sum(axis=0), class_means(differences)
        low, high = bounds(resample(len(rows), resampled_means(differences)), a.weights, sizes)
        columns = {
            "class": ["mean", "mean"] if metric.overall else [*a.classes, "mean"],
            "metric": metric.name,
            "difference": [*scores, float(mean_over_classes(scores, a.weights))],
            "ci_low": low,
            "ci_high": high,
            "p_value": [_p_value(column) for column in by_case.T],
            "n": sizes,
        }
        frames.append(pd.DataFrame(columns).iloc[int(metric.overall) :])
    table = pd.concat(frames, ignore_index=True)
    table["p_value"] = holm(table["p_value"].to_numpy())
    table.attrs["unpaired"] = unpaired
    return table
