"""A pooled metric has no values by case. To measure its spread, the metric is computed for resamples of the cases."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np

from ...engine.formulas import values_of
from ...engine.results import Results
from ...errors import InputError, listed
from ...metrics import Metric, MetricInfo
from .means import with_any_class

Models = Sequence[Sequence[Results]]  # the aligned runs of each model


def keeps_cases(metric: MetricInfo) -> bool:
    """Whether the cases can be resampled. A pooled metric needs its formula, and a statistic with rows by case."""
    return not metric.pooled or (isinstance(metric, Metric) and metric.statistic.rows != "pooled")


def can_be_tested(models: Models, metric: str) -> bool:
    return all(keeps_cases(run.metrics[metric]) for runs in models for run in runs)


def require_tests(models: Models, named: bool) -> None:
    """Metrics that cannot be tested are left out of a comparison, unless the user has `named` them or none remains."""
    metrics = models[0][0].metrics
    untested = [name for name in metrics if not can_be_tested(models, name)]
    if untested and (named or len(untested) == len(metrics)):
        raise InputError(f"{why_not_tested(untested)} Compare other metrics. The table of a study still shows these.")


def why_not_tested(metrics: Sequence[str]) -> str:
    return (
        f"These pooled metrics have no values by case to pair: {listed(metrics)}. Those of probabilities keep only a "
        "sum over the cases, and a saved report does not hold a user's formula."
    )


def values_by_run(runs: Sequence[Results], metric: str, drawn: np.ndarray | None = None) -> np.ndarray:
    """`(runs, cases, classes)`. For a pooled metric, `drawn` gives a row for each resample in place of the cases."""
    if drawn is None:
        return np.array([run.values[metric] for run in runs], float)
    by_run = [values_of(cast(Metric, run.metrics[metric]), run.records, run.protocol, drawn) for run in runs]
    return np.array(by_run, float)


def cases_behind(runs: Sequence[Results], metric: str, weights: np.ndarray) -> np.ndarray:
    """By case, for each class and then for their mean: whether the case has a part in any run's mean."""
    if not runs[0].metrics[metric].pooled:
        return with_any_class(~np.isnan(values_by_run(runs, metric)).all(axis=0), weights)
    present = np.any([run.in_any_mask for run in runs], axis=0)
    if runs[0].metrics[metric].overall:
        present = present.any(axis=1, keepdims=True)
    return with_any_class(present, weights)
