"""Differences between groups of cases, such as sites. The groups are independent samples, so the tests are Welch's."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Hashable

import numpy as np
import pandas as pd

from ..engine.results import Results
from ..errors import InputError, listed
from .case_metadata import split
from .changes import take_metrics
from .compatibility import Named, chosen_metrics
from .selection import Names, select
from .stats.estimates import estimate_of, welch_difference
from .stats.means import weights_of
from .stats.patients import shared_patients
from .stats.pooled import cases_behind, keeps_cases, require_tests
from .stats.significance import COLUMNS, corrected, rows_of

_CALLER_LEVEL = 3  # for a warning


def compare_groups(results: Results, column: str, metrics: Names | None, classes: Names | None) -> pd.DataFrame:
    results = select(results, None, classes, chosen_metrics([Named("this report", results)], metrics))
    require_tests([[results]], named=metrics is not None)
    results = take_metrics(results, [name for name, metric in results.metrics.items() if keeps_cases(metric)])
    groups = split(results, column)
    unknown = groups.pop(None, None)
    _check_groups(groups, column)
    if unknown:
        warnings.warn(f"Left out, as they have no {column}: {listed(unknown.cases)}.", stacklevel=_CALLER_LEVEL)

    weights = weights_of(results)
    estimates = {}
    sizes = {}
    for (group, part), metric in itertools.product(groups.items(), results.metrics):
        estimates[group, metric] = estimate_of([part], metric, weights)
        sizes[group, metric] = cases_behind([part], metric, weights).sum(axis=0)

    tables = []
    for (a, b), metric in itertools.product(itertools.combinations(groups, 2), results.metrics):
        difference = welch_difference(estimates[b, metric], estimates[a, metric])
        rows = rows_of(results, metric, difference, n=sizes[a, metric] + sizes[b, metric])
        tables.append(rows.assign(group_a=[a] * len(rows), group_b=[b] * len(rows)))
    table = corrected(tables)[["group_a", "group_b", *COLUMNS]]

    lacking = table.loc[np.isnan(table["difference"]) & (table["n"] > 0) & (table["class"] != "mean"), "class"]
    if len(lacking):
        warnings.warn(
            f"Not every group has a score for the classes {listed(lacking.unique())}, so the groups' means are over "
            "different classes. To compare like with like, name the other classes in `classes`.",
            stacklevel=_CALLER_LEVEL,
        )
    return table


def _check_groups(groups: dict[Hashable, Results], column: str) -> None:
    if len(groups) < 2:
        raise InputError(f"A comparison needs two groups, but {column!r} has {listed(groups) or 'no value'} only.")
    shared = shared_patients(groups.values())
    if shared:
        raise InputError(
            f"The patients {listed(shared)} have cases in more than one group of {column!r}, but Welch's test needs "
            "independent groups. Use `select` to keep each patient's cases in one group."
        )
