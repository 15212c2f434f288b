"""Rankings of models, and how they change when the cases are resampled. The methods follow challengeR."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from scipy import stats

from ...metrics.columns import ratio, weighted_sums
from .estimates import ALPHA
from .means import mean_over_classes, mean_over_runs
from .patients import Patients, count_patients, draws, sum_by_patient
from .side_by_side import ModelValues, by_patient, differences, paired
from .significance import holm

Estimator = Callable[[np.ndarray], np.ndarray]  # from how often each patient was drawn, a row for each resample
Method = Literal["mean", "median", "mean_rank", "significance"]
Correction = Literal["none", "holm"]

RESAMPLES = 1000


class SignedValues(NamedTuple):
    """One metric's values for all models, with the sign that makes higher values better."""

    values: list[np.ndarray]  # by model: (runs, cases, classes)
    weights: np.ndarray  # of the classes
    patients: Patients
    sides: list[ModelValues]  # by model, to compare them within each case

    @property
    def by_case(self) -> np.ndarray:
        """`(cases, models)`: the mean over each case's classes, and then over the runs."""
        return np.column_stack([mean_over_runs(mean_over_classes(runs, self.weights)) for runs in self.values])


class Ranking(NamedTuple):
    statistic: np.ndarray  # by model; higher is better
    ranks: np.ndarray  # by model
    resampled_ranks: np.ndarray  # (resamples, models)


def rank(signed: SignedValues, method: Method, correction: Correction = "none") -> Ranking:
    estimator = _significance(signed, correction) if method == "significance" else _ESTIMATORS[method](signed)
    return rank_by(estimator, signed.patients)


def rank_by(estimator: Estimator, patients: Patients) -> Ranking:
    """The estimator has a column for each model, and higher is better."""
    count = count_patients(patients)
    statistic = estimator(np.ones((1, count)))
    resampled = np.concatenate([estimator(drawn) for drawn in draws(count, RESAMPLES)])
    return Ranking(statistic[0], ranks_of(statistic)[0], ranks_of(resampled))


def combine(tasks: list[Ranking]) -> Ranking:
    """Several metrics or classes count by the mean of their ranks. All tasks were resampled with equal draws."""
    statistic = -np.mean([task.ranks for task in tasks], axis=0)
    resampled = -np.mean([task.resampled_ranks for task in tasks], axis=0)
    return Ranking(statistic, ranks_of(statistic), ranks_of(resampled))


def ranks_of(values: np.ndarray) -> np.ndarray:
    """Along the last axis, 1 for the highest value. Ties take the lowest rank, and an undefined value comes last."""
    values = np.where(np.isnan(values), -np.inf, values)
    own = values[..., :, None]
    others = values[..., None, :]
    # Sums of the same numbers in another order may differ in their last digits. That is still a tie.
    is_higher = (others > own) & ~np.isclose(others, own, rtol=1e-12, atol=0)
    return 1 + is_higher.sum(axis=-1)


def mean_kendall_tau(ranking: Ranking) -> float:
    """Kendall's tau-b between the ranking and each resampled one, averaged. NaN if all models tie."""
    first, second = np.triu_indices(len(ranking.ranks), 1)
    order = np.sign(ranking.ranks[first] - ranking.ranks[second])
    resampled = np.sign(ranking.resampled_ranks[:, first] - ranking.resampled_ranks[:, second])
    taus = ratio(resampled @ order, np.sqrt(np.abs(order).sum() * np.abs(resampled).sum(axis=1)))
    taus = taus[~np.isnan(taus)]
    return float(taus.mean()) if len(taus) else np.nan


def _mean_estimator(values: np.ndarray, patients: Patients) -> Estimator:
    """The mean of each column, over the cases in which it is defined."""
    sums = sum_by_patient(np.where(np.isnan(values), 0.0, values), patients)
    counts = sum_by_patient(~np.isnan(values), patients).astype(float)
    if (counts == counts[:, :1]).all():  # then one column serves all, which halves the work
        counts = counts[:, :1]
    return lambda drawn: ratio(weighted_sums(drawn, sums), drawn @ counts)


def _means(signed: SignedValues) -> Estimator:
    """The means as a report takes them: first over cases, then over classes."""
    estimators = [_mean_estimator(np.concatenate(runs), np.tile(signed.patients, len(runs))) for runs in signed.values]
    return lambda drawn: np.column_stack([mean_over_classes(means(drawn), signed.weights) for means in estimators])


def _medians(signed: SignedValues) -> Estimator:
    by_case = signed.by_case
    return lambda drawn: np.column_stack([_median(values, drawn[:, signed.patients]) for values in by_case.T])


def _median(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each row of `counts`, the median of the values, each repeated as often as its count says."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    if not len(order):
        return np.full(len(counts), np.nan)
    below = counts[:, order].cumsum(axis=1)
    half = below[:, -1:] / 2
    lower = values[order][(below >= half).argmax(axis=1)]
    upper = values[order][(below > half).argmax(axis=1)]
    return np.where(half[:, 0] > 0, (lower + upper) / 2, np.nan)


def _mean_ranks(signed: SignedValues) -> Estimator:
    """Only cases with a value for every model can be ranked. The sign is changed, as a low rank is better."""
    by_case = mean_over_classes(paired(signed.sides), signed.weights).T
    complete = ~np.isnan(by_case).any(axis=1, keepdims=True)
    ranks = np.where(complete, ranks_of(by_case), np.nan)
    return _mean_estimator(-ranks, signed.patients)


def _significance(signed: SignedValues, correction: Correction) -> Estimator:
    """The share of the other models that each model beats, in challengeR's own tests."""
    models = len(signed.values)
    leads = {}
    for first, second in itertools.combinations(range(models), 2):
        by_case = differences(signed.sides[first], signed.sides[second])
        leads[first, second] = by_patient(by_case, signed.weights, signed.patients)
    return lambda drawn: _wins(leads, models, drawn, correction).sum(axis=2) / max(models - 1, 1)


def _wins(
    leads: dict[tuple[int, int], np.ndarray], models: int, drawn: np.ndarray, correction: Correction
) -> np.ndarray:
    """Whether model i beats model j in a one-sided Wilcoxon test, as `(resamples, i, j)`."""
    counts = np.ascontiguousarray(drawn.T)
    excess = np.full((len(drawn), models, models), np.nan)
    deviation = np.full_like(excess, np.nan)
    for (first, second), lead in leads.items():
        own_excess, own_deviation = _signed_ranks(lead, counts)
        excess[:, first, second] = own_excess
        excess[:, second, first] = -own_excess
        deviation[:, first, second] = own_deviation
        deviation[:, second, first] = own_deviation
    p_values = stats.norm.sf(ratio(excess - 0.5, deviation, -np.inf))  # 0.5 is the continuity correction
    if correction == "holm":
        p_values = np.array([holm(one.ravel()) for one in p_values]).reshape(p_values.shape)
    return p_values <= ALPHA


def _signed_ranks(differences: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far Wilcoxon's statistic is above its expected value, and its standard deviation, for each resample.

    `counts` is `(patients, resamples)`. SciPy's test would sort every resample, but one sort serves all resamples.
    """
    used = np.flatnonzero(np.nan_to_num(differences))
    used = used[np.argsort(np.abs(differences[used]))]
    _, starts = np.unique(np.abs(differences[used]), return_index=True)
    tied = counts[used]  # the number of values of each size
    signs = tied * np.sign(differences[used])[:, None]
    if len(starts) < len(used):
        tied = np.add.reduceat(tied, starts)
        signs = np.add.reduceat(signs, starts)
    ranks = tied.cumsum(axis=0) - (tied - 1) / 2
    excess = np.einsum("ij,ij->j", signs, ranks) / 2
    deviation = np.sqrt(np.einsum("ij,ij,ij->j", tied, ranks, ranks)) / 2
    return excess, deviation


_ESTIMATORS: dict[str, Callable[[SignedValues], Estimator]] = {
    "mean": _means,
    "median": _medians,
    "mean_rank": _mean_ranks,
}
