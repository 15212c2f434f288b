"""Paired differences between models on the same cases, with their intervals and tests."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import get_args

import numpy as np
import pandas as pd

from ...errors import InputError, listed, suggestion
from .estimates import Estimate, estimate_of_mean, estimate_of_resamples
from .means import mean_over_classes, model_means, subtract, weights_of, with_any_class
from .patients import draws_of_cases, mean_by_patient, patients_of
from .pooled import Models, can_be_tested, cases_behind
from .side_by_side import ModelValues, by_patient, differences, model_values
from .significance import COLUMNS, Test, corrected, rows_of, signed_rank_test

# One pair of models: the difference, columns of the table, and the number of values without a partner.
type _Compared = tuple[Estimate, dict[str, np.ndarray], int]

_ALL_COLUMNS = ["a", "b", *COLUMNS, "false_win", "direction"]


class Differences:
    """The one set of tests behind `compare`, and behind a study's marks, map, figure and text."""

    def __init__(self, models: Models, test: Test) -> None:
        if test not in get_args(Test):
            raise InputError(f"test={test!r} is not valid. {suggestion(str(test), get_args(Test))}")
        self.models = models
        self.test = test
        self.first = models[0][0]
        self.weights = weights_of(*itertools.chain(*models))
        self.patients = patients_of(self.first.records)
        self.pairs = list(itertools.combinations(range(len(models)), 2))

    def table(self) -> pd.DataFrame:
        """A row for each pair of models, each metric that can be tested, and each class. `a` and `b` index models."""
        tables = []
        all_unpaired = 0
        for name, metric in self.first.metrics.items():
            if not can_be_tested(self.models, name):
                continue
            means = [model_means(runs, name, self.weights) for runs in self.models]
            by_pair = self._of_pooled_values(name) if metric.pooled else self._of_cases(name)
            for (a, b), (difference, columns, unpaired) in zip(self.pairs, by_pair, strict=True):
                all_unpaired += unpaired
                is_opposed = np.sign(difference.value) * np.sign(subtract(means[b], means[a])) < 0
                columns |= {"false_win": difference.p_value / 2, "opposed": is_opposed}
                tables.append(rows_of(self.first, name, difference, **columns).assign(a=a, b=b))
        table = corrected(tables) if tables else pd.DataFrame(columns=[*_ALL_COLUMNS, "opposed"], dtype=float)
        opposed = table.loc[table["opposed"].astype(bool), ["metric", "class"]].drop_duplicates()
        table = table[_ALL_COLUMNS].sort_values(["a", "b"], kind="stable", ignore_index=True)
        table.attrs["unpaired"] = all_unpaired
        table.attrs["opposed"] = [f"{name}/{class_name}" for name, class_name in opposed.to_numpy()]
        return table

    def _of_cases(self, metric: str) -> Iterator[_Compared]:
        by_model = [model_values(runs, metric) for runs in self.models]
        for a, b in self.pairs:
            by_case = differences(by_model[b], by_model[a])
            difference = estimate_of_mean(by_case, self.weights, self.patients)
            columns = {}
            if self.test == "wilcoxon":
                by_class = mean_by_patient(by_case, self.patients).T
                of_mean = by_patient(by_case, self.weights, self.patients)
                columns["p_raw"], columns["direction"] = signed_rank_test([*by_class, of_mean])
            is_paired = ~np.isnan(by_case)
            has_value = ~np.isnan(by_model[a].values) | ~np.isnan(by_model[b].values)
            columns["n"] = with_any_class(is_paired, self.weights).sum(axis=0)
            yield difference, columns, int((has_value & ~is_paired).sum())

    def _of_pooled_values(self, metric: str) -> Iterator[_Compared]:
        """Aligned reports have one order of cases, so all models get equal resamples."""
        by_model = []
        for runs in self.models:
            resampled = [model_values(runs, metric, drawn) for drawn in draws_of_cases(self.patients)]
            by_model.append(ModelValues(*np.concatenate([model_values(runs, metric), *resampled], axis=1)))
        for a, b in self.pairs:
            # Each model's own mean over classes already counts a spurious class against it.
            means = [mean_over_classes(by_model[model].values, self.weights) for model in (b, a)]
            rows = np.column_stack([differences(by_model[b], by_model[a]), subtract(*means)])
            counted = cases_behind([*self.models[a], *self.models[b]], metric, self.weights)
            difference = estimate_of_resamples(rows[0], rows[1:], counted, self.patients)
            yield difference, {"n": counted.sum(axis=0)}, 0


def on_opposed_rows(table: pd.DataFrame) -> str:
    """A warning on the rows whose paired difference has another sign than the difference of the models' means."""
    return (
        f"For {listed(table.attrs['opposed'])}, the paired difference favours the model with the worse mean. The two "
        "means are over different cases, as when only one model has a spurious class. The difference is over the same "
        "cases."
    )
