"""The runs of one model. A run scores each case once, in one report or in several folds. Runs differ in their seed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from os import PathLike

import numpy as np

from ...engine.results import Results
from ...errors import InputError, listed
from ..compatibility import Named
from ..merging import merge
from ..report_data import ReportData
from ..stats.estimates import interval_of
from ..stats.means import count_by_class, model_means
from ..storage import results_of

type OneReport = ReportData | str | PathLike[str]
type ModelReports = OneReport | Sequence[OneReport] | Sequence[Sequence[OneReport]]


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


def summary_columns(runs: Sequence[Results], metric: str, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Columns of a study's summary, by class and then for the mean. One run gives its report's numbers."""
    low, high = interval_of(runs, metric, weights)
    by_run = np.array([model_means([run], metric, weights) for run in runs])
    with np.errstate(invalid="ignore"):  # a distance may be infinite
        seed_std = by_run.std(axis=0, ddof=1) if len(runs) > 1 else np.full(len(low), np.nan)
    return {
        "mean": model_means(runs, metric, weights),
        "ci_low": low,
        "ci_high": high,
        "seeds": np.full(len(low), len(runs)),
        "seed_std": seed_std,
        "missed": np.mean([count_by_class(run.missed) for run in runs], axis=0),
        "spurious": np.mean([count_by_class(run.spurious) for run in runs], axis=0),
    }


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
