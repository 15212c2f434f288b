"""The runs of one model. A run scores each case once, in one report or in several folds. Runs differ in their seed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike
from typing import NamedTuple

import numpy as np

from ..engine.records import METADATA, Records, object_array
from ..engine.results import Results
from ..engine.tables import CaseTable
from ..errors import InputError, listed
from .bootstrap import resample
from .changes import take_metrics
from .compatibility import Named
from .data import ReportData
from .intervals import interval_limits, intervals_of
from .means import mean_over_runs, scores_over_runs
from .merging import merge
from .patients import PATIENT, count_patients, patients_of, patients_of_runs
from .pooled import can_be_paired, estimator_of
from .storage import results_of

type OneReport = ReportData | str | PathLike[str]
type ModelReports = OneReport | Sequence[OneReport] | Sequence[Sequence[OneReport]]


class ModelScores(NamedTuple):
    """Of one metric. Each has an entry for each class, and then one for the mean over classes."""

    mean: np.ndarray
    ci_low: np.ndarray
    ci_high: np.ndarray
    seed_std: np.ndarray  # the standard deviation of the runs' scores


def runs_of(model: str, given: ModelReports) -> list[Named]:
    """In a flat list, reports of different cases are folds, and reports of the same cases are seeds."""
    entries = _as_list(given)
    if not entries:
        raise InputError(f"The model {model} has no report. Give it at least one.")
    if all(map(_is_one_report, entries)):
        groups = _group_folds([results_of(entry) for entry in entries])
    else:
        groups = [[results_of(fold) for fold in _as_list(entry)] for entry in entries]

    runs = []
    for number, folds in enumerate(groups, start=1):
        name = model if len(groups) == 1 else f"{model} (run {number})"
        named = [Named(f"fold {place} of {name}", fold) for place, fold in enumerate(folds, start=1)]
        runs.append(Named(name, merge(named)))
    for run in runs[1:]:
        _check_same_cases(model, runs[0].results, run.results)
    return runs


def averaged_by_case(runs: Sequence[Results]) -> Results:
    """The runs must be aligned. Only the values are averaged: the records are those of the first run."""
    values = {name: mean_over_runs(np.array([run.values[name] for run in runs])) for name in runs[0].metrics}
    return replace(runs[0], values=values)


def scores_of(runs: Sequence[Results]) -> dict[str, ModelScores]:
    """By metric. With one run, these are the means and intervals of its report."""
    by_case = [name for name, metric in runs[0].metrics.items() if not metric.pooled]
    together = _one_after_another(runs)
    intervals = intervals_of(take_metrics(together, by_case))

    scores = {}
    for name in runs[0].metrics:
        mean = scores_over_runs(runs, name)
        low, high = intervals[name] if name in by_case else _pooled_limits(runs, together, name)
        by_run = np.array([scores_over_runs([run], name) for run in runs])
        with np.errstate(invalid="ignore"):  # a distance may be infinite
            seed_std = by_run.std(axis=0, ddof=1) if len(runs) > 1 else np.full(len(mean), np.nan)
        scores[name] = ModelScores(mean, low, high, seed_std)
    return scores


def _pooled_limits(runs: Sequence[Results], together: Results, metric: str) -> np.ndarray:
    """Those of the mean over the runs. Without a formula, they are the mean of the stored ones."""
    patients = patients_of(together.records)
    count = count_patients(patients, len(together.cases))
    if len(runs) == 1 or count < 2 or not can_be_paired([runs], metric):
        return np.mean([intervals_of(take_metrics(run, [metric]))[metric] for run in runs], axis=0)
    (resampled,) = resample(count, [estimator_of(runs, metric)])
    return interval_limits(together.metrics[metric], together, resampled, patients)


def _is_one_report(given: object) -> bool:
    return isinstance(given, str) or not isinstance(given, Iterable)


def _as_list(given: object) -> list[object]:
    return list(given) if isinstance(given, Iterable) and not _is_one_report(given) else [given]


def _group_folds(reports: Sequence[Results]) -> list[list[Results]]:
    """Each report joins the first run that has none of its cases yet."""
    groups: list[list[Results]] = []
    for report in reports:
        cases = set(report.cases)
        for group in groups:
            if all(cases.isdisjoint(fold.cases) for fold in group):
                group.append(report)
                break
        else:
            groups.append([report])
    return groups


def _check_same_cases(model: str, first: Results, other: Results) -> None:
    uneven = set(first.cases) ^ set(other.cases)
    if uneven:
        repeated = set(first.cases) & set(other.cases)
        raise InputError(
            f"The reports of {model} are neither folds nor whole seeds. Some cases are scored more often "
            f"({listed(sorted(repeated), 4) or 'none'}) than others ({listed(sorted(uneven), 4)}). Folds must share "
            "no case, and each seed needs all folds. If the cases were only numbered, score them with ids."
        )


def _one_after_another(runs: Sequence[Results]) -> Results:
    """The cases of all runs. So a class that is spurious in one run of three counts a third as much as in all three."""
    first = runs[0]
    if len(runs) == 1:
        return first
    records = Records.concat([replace(run.records, discovered=False, pictures={}) for run in runs])
    patients = patients_of_runs(patients_of(first.records), len(first.cases), len(runs))
    records.tables[METADATA] = CaseTable({PATIENT: object_array(np.asarray(patients).tolist())}, by_class=False)
    values = {}
    for name, metric in first.metrics.items():
        by_run = np.array([run.values[name] for run in runs])
        values[name] = mean_over_runs(by_run) if metric.pooled else np.concatenate(by_run)
    return replace(first, records=records, values=values)
