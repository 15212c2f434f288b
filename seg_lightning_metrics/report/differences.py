"""Paired differences between models on the same cases, with their intervals and tests."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import stats

from ..engine.results import Results
from ..errors import listed
from ..metrics import MetricInfo
from .bootstrap import limits_of, mean_estimator, resample, without_empty_intervals
from .means import class_means, mean_over_runs, scores_over_runs, subtract, weights_of, with_mean_column
from .misses import is_missed, scores_of_a_miss, widened_for_misses
from .names import as_unicode
from .patients import Patients, count_patients, mean_by_patient, patients_of, sample_sizes
from .pooled import Models, PooledScores, can_be_paired, cases_in_any_run
from .runs import averaged_by_case

Columns = dict[str, np.ndarray]  # each has an entry for each class, and then one for the mean over classes

_COLUMNS = ["pair", "class", "metric", "difference", "ci_low", "ci_high", "p_value", "n", "p_raw", "false_win"]
_MOST_FOR_EXACT_TEST = 50  # with more values, SciPy uses the normal approximation
_MOST_TO_LIST = 13  # up to here, SciPy's test is exact even with ties
_CELLS_AT_ONCE = 1 << 22


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's step-down correction. NaN stands for no test, and stays."""
    count = np.count_nonzero(~np.isnan(p_values))
    smallest_first = np.argsort(p_values)[:count]
    scaled = p_values[smallest_first] * np.arange(count, 0, -1)
    corrected = np.full(len(p_values), np.nan)
    corrected[smallest_first] = np.minimum(np.maximum.accumulate(scaled), 1)
    return corrected


def paired_table(models: Models, pairs: Sequence[tuple[int, int]]) -> pd.DataFrame:
    """A row for each pair of models, each metric that can be paired, and each class. `pair` is the place in `pairs`."""
    averaged = [averaged_by_case(runs) for runs in models]
    first = averaged[0]
    frames = []
    all_unpaired = 0
    for name, metric in first.metrics.items():
        if not can_be_paired(models, name):
            continue
        classes = ["mean"] if metric.overall else [*map(as_unicode, first.classes), "mean"]
        by_pair = _of_pooled_scores(models, pairs, name) if metric.pooled else _of_cases(averaged, pairs, name)
        scores = [scores_over_runs(runs, name) for runs in models]
        for place, ((a, b), columns) in enumerate(zip(pairs, by_pair, strict=True)):
            columns = _allowing_for_misses(columns, models[a], models[b], name)
            columns["ci_low"], columns["ci_high"] = without_empty_intervals(columns.pop("limits"))
            has_other_sign = np.sign(columns["difference"]) * np.sign(subtract(scores[b], scores[a])) < 0
            unpaired = _count_unpaired(averaged[a], averaged[b], name)
            all_unpaired += unpaired
            columns["opposed"] = has_other_sign & (unpaired > 0)
            rows = {column: values[-len(classes) :] for column, values in columns.items()}
            frames.append(pd.DataFrame({"pair": place, "class": classes, "metric": name, **rows}))
    table = pd.concat(frames) if frames else pd.DataFrame(columns=[*_COLUMNS, "opposed"], dtype=float)
    table = table.sort_values("pair", kind="stable", ignore_index=True)
    table["p_value"] = holm(table["p_raw"].to_numpy())
    opposed = table.loc[table["opposed"].astype(bool), ["metric", "class"]].drop_duplicates()
    table = table[_COLUMNS]
    table.attrs["unpaired"] = all_unpaired
    table.attrs["opposed"] = [f"{name}/{class_name}" for name, class_name in opposed.to_numpy()]
    return table


def on_opposed_rows(table: pd.DataFrame) -> str:
    """For the rows of `paired_table` whose sign is not that of the difference of the models' scores."""
    return (
        f"For {listed(table.attrs['opposed'])}, the paired difference favours the model with the worse score. It "
        "leaves out the values that only one model has, as for its false positives in cases without the class. To pair "
        "those too, score with both_empty='perfect'."
    )


def _count_unpaired(first: Results, second: Results, metric: str) -> int:
    """The values by case that only one of the two defines."""
    if first.metrics[metric].pooled:
        return 0
    return int((np.isnan(first.values[metric]) != np.isnan(second.values[metric])).sum())


def _of_cases(models: Sequence[Results], pairs: Sequence[tuple[int, int]], metric: str) -> Iterator[Columns]:
    first = models[0]
    patients = patients_of(first.records)
    count = count_patients(patients, len(first.cases))
    step = max(1, _CELLS_AT_ONCE // (max(len(first.cases), 2000) * (first.values[metric].shape[1] + 1)))
    for start in range(0, len(pairs), step):  # several pairs at a time share the bootstrap's draws
        some = [subtract(models[b].values[metric], models[a].values[metric]) for a, b in pairs[start : start + step]]
        all_resampled = resample(count, [mean_estimator(differences, patients) for differences in some])
        for differences, resampled in zip(some, all_resampled, strict=True):
            yield _columns(differences, resampled, weights_of(first.protocol), patients)


def _of_pooled_scores(models: Models, pairs: Sequence[tuple[int, int]], metric: str) -> Iterator[Columns]:
    scores = PooledScores(models, metric)
    for a, b in pairs:
        difference = scores.difference(b, a)
        with np.errstate(invalid="ignore"):  # a distance may be infinite
            limits = limits_of(difference.scores, difference.resampled, difference.weights, difference.sizes)
        false_win = difference.false_win
        yield {
            "difference": difference.scores,
            "limits": limits,
            "n": difference.cases,
            "p_raw": np.minimum(2 * false_win, 1),
            "false_win": false_win,
        }


def _columns(differences: np.ndarray, resampled: np.ndarray, weights: np.ndarray, patients: Patients) -> Columns:
    with np.errstate(invalid="ignore"):  # there may be infinite differences of both signs
        scores = with_mean_column(class_means(differences), weights)
        by_case = with_mean_column(differences, weights)
        defined = ~np.isnan(by_case)
        if (np.isnan(scores) & defined.any(axis=0)).any():  # a class has infinite differences of both signs
            scores[-1] = np.nan
        limits = limits_of(scores, with_mean_column(resampled, weights), weights, sample_sizes(defined, patients))
    by_patient = mean_by_patient(by_case, patients)
    return {
        "difference": scores,
        "limits": limits,
        "n": defined.sum(axis=0),
        "p_raw": _wilcoxon(by_patient),
        "false_win": _false_win(by_patient, scores),
    }


def _allowing_for_misses(columns: Columns, first: Sequence[Results], second: Sequence[Results], name: str) -> Columns:
    """One miss by either model outweighs many ordinary differences, and a small sample may show none."""
    example = first[0]
    metric = example.metrics[name]
    scores_if_missed = scores_of_a_miss(metric, example)
    if scores_if_missed is None:
        return columns
    counted = [cases_in_any_run(runs, name) for runs in (first, second)]
    paired = np.any(counted, axis=0) if metric.pooled else np.all(counted, axis=0)
    patients = patients_of(example.records)
    weights = weights_of(example.protocol)
    limits = columns["limits"]
    for sign, missing, finding in ((1, second, first), (-1, first, second)):
        only_one_missed = _share_missed(metric, missing) * (1 - _share_missed(metric, finding))
        missed = np.where(paired, only_one_missed, np.nan)
        found_scores = class_means(mean_over_runs(np.array([run.values[name] for run in finding])))
        miss_scores = sign * subtract(scores_if_missed, found_scores)
        limits = widened_for_misses(limits, columns["difference"], miss_scores, missed, weights, patients)
    return columns | {"limits": limits}


def _share_missed(metric: MetricInfo, runs: Sequence[Results]) -> np.ndarray:
    return np.mean([is_missed(metric, run) for run in runs], axis=0)


def _wilcoxon(differences: np.ndarray) -> np.ndarray:
    """The two-sided p-value of each column, as SciPy gives it for the column's defined values."""
    defined = ~np.isnan(differences)
    sizes = defined.sum(axis=0)
    differences = np.nan_to_num(differences)  # the test drops zeros, so an undefined value may stand as 0
    p_values = np.where(sizes > 0, 1.0, np.nan)
    differ = differences.any(axis=0)
    large = differ & (sizes > _MOST_FOR_EXACT_TEST)
    if large.any():
        p_values[large] = stats.wilcoxon(differences.T[large], axis=1).pvalue
    for column in np.flatnonzero(differ & ~large):
        values = differences[defined[:, column], column]
        p_values[column] = _all_signs_test(values) if len(values) <= _MOST_TO_LIST else stats.wilcoxon(values).pvalue
    return p_values


def _all_signs_test(differences: np.ndarray) -> float:
    """Wilcoxon's exact test, from every choice of signs. SciPy gives the same, but takes a second if there are ties."""
    differences = differences[differences != 0]
    ranks = stats.rankdata(np.abs(differences))
    sums = np.zeros(1)
    for rank in ranks:
        sums = np.concatenate([sums + rank, sums - rank])
    return float(np.mean(np.abs(sums) >= abs(ranks @ np.sign(differences))))


def _false_win(differences: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The chance that the true difference has the other sign than `scores`, from Student's t distribution."""
    sizes = (~np.isnan(differences)).sum(axis=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a column may be constant, infinite or undefined
        lead = np.nanmean(differences, axis=0) * np.sign(scores)
        t = np.sqrt(sizes) * lead / np.nanstd(differences, axis=0, ddof=1)
    return stats.t.cdf(-np.where(lead == 0, 0, t), sizes - 1)
