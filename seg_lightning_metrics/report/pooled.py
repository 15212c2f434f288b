"""Compare models by a pooled metric. It has no values by case, so the models are scored on the same resamples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from scipy.special import stdtr

from ..engine.formulas import values_of
from ..engine.results import Results
from ..errors import InputError, listed
from ..metrics import Metric
from .bootstrap import Estimator, patients_behind, resample, t_statistics
from .intervals import can_resample, cases_that_count
from .means import mean_over_runs, scores_over_runs, subtract, weights_of, with_mean_column
from .patients import count_patients, patients_of, sample_sizes

Models = Sequence[Sequence[Results]]  # the aligned runs of each model


class PooledDifference(NamedTuple):
    """One model minus another, by class and then for the mean over classes."""

    scores: np.ndarray
    resampled: np.ndarray  # (resamples, scores)
    weights: np.ndarray  # of the classes
    cases: np.ndarray  # the number that hold the class, in a reference or a prediction
    sizes: np.ndarray  # the number of patients on whom the scores rest

    @property
    def p_above_zero(self) -> np.ndarray:
        """The one-sided p-value: the difference over the bootstrap's standard deviation, against Student's t.

        An infinite difference has no standard deviation, and takes the share of the resamples that are not above 0.
        Between equal models, one still wins in all of n patients once in 2ⁿ studies. So p is never smaller than that.
        """
        t = t_statistics(self.scores, self.resampled, self.weights, self.sizes)
        share = (1 + (self.resampled <= 0).sum(axis=0)) / (1 + len(self.resampled))
        p_values = np.where(np.isnan(t), share, stdtr(self.sizes - 1, -t))
        return np.where((self.sizes > 1) & ~np.isnan(self.scores), np.maximum(p_values, 0.5**self.sizes), np.nan)

    @property
    def false_win(self) -> np.ndarray:
        """The same in the direction in which the scores differ."""
        signs = np.where(self.scores < 0, -1, 1)
        return self._replace(scores=signs * self.scores, resampled=signs * self.resampled).p_above_zero


def can_be_paired(models: Models, metric: str) -> bool:
    """Whether it has values by case, or can be computed again for other cases."""
    return all(can_resample(run.metrics[metric]) for runs in models for run in runs)


def require_pairs(models: Models, named: bool) -> None:
    """Metrics that cannot be paired are left out of a comparison, unless the user has `named` them or none remains."""
    metrics = models[0][0].metrics
    unpaired = [name for name in metrics if not can_be_paired(models, name)]
    if unpaired and (named or len(unpaired) == len(metrics)):
        raise InputError(f"{why_not_paired(unpaired)} Compare other metrics. The table of a study still shows these.")


def why_not_paired(metrics: Sequence[str]) -> str:
    return (
        f"These pooled metrics have no values by case to pair: {listed(metrics)}. Those of probabilities keep only a "
        "sum over the cases, and a saved report does not hold a user's formula."
    )


def cases_in_any_run(runs: Sequence[Results], metric: str) -> np.ndarray:
    """By case and column, whether the case counts for the metric."""
    return np.logical_or.reduce([cases_that_count(run.metrics[metric], run) for run in runs])


def estimator_of(runs: Sequence[Results], metric: str) -> Estimator:
    """By class, the mean over the runs. Aligned results have one order of patients, so all models draw the same."""
    patients = patients_of(runs[0].records)

    def scores(drawn: np.ndarray) -> np.ndarray:
        counts = drawn if patients is None else drawn[:, patients]
        by_run = [values_of(cast(Metric, run.metrics[metric]), run.records, run.protocol, counts) for run in runs]
        return mean_over_runs(np.array(by_run, float))

    return scores


class PooledScores:
    """One pooled metric of all models, for the cases and for resamples of them."""

    def __init__(self, models: Models, metric: str) -> None:
        first = models[0][0]
        self.weights = weights_of(first.protocol)
        self.patients = patients_of(first.records)
        count = count_patients(self.patients, len(first.cases))
        resampled = resample(count, [estimator_of(runs, metric) for runs in models])
        # Each model has its own mean, which may count a class that is absent from the others.
        self.scores = [scores_over_runs(runs, metric) for runs in models]
        self.resampled = [with_mean_column(own, self.weights) for own in resampled]
        self.counted = [cases_in_any_run(runs, metric) for runs in models]

    def difference(self, second: int, first: int) -> PooledDifference:
        counted = self.counted[first] | self.counted[second]
        counted = np.column_stack([counted, counted.any(axis=1)])
        scores = subtract(self.scores[second], self.scores[first])
        resampled = subtract(self.resampled[second], self.resampled[first])
        sizes = patients_behind(resampled, sample_sizes(counted, self.patients))
        return PooledDifference(scores, resampled, self.weights, counted.sum(axis=0), sizes)

    def p_values_of_wins(self, better: int) -> np.ndarray:
        """`[i, j, column]` is the p-value of model i being better than model j. `better` is 1 if higher is better."""
        models = len(self.scores)
        p_values = np.full((models, models, len(self.scores[0])), np.nan)
        for one, other in np.ndindex(models, models):
            if one != other:
                higher, lower = (one, other) if better > 0 else (other, one)
                p_values[one, other] = self.difference(higher, lower).p_above_zero
        return p_values
