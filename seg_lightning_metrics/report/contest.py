"""Which model ranks where, and which beats which, by any metric and class of a study."""

from __future__ import annotations

import itertools
from typing import get_args

import numpy as np

from ..errors import InputError, suggestion
from ..metrics import MetricInfo
from .changes import has_formula
from .means import mean_over_classes, weights_of
from .patients import count_patients, patients_of
from .pooled import Models, PooledScores, can_be_paired, estimator_of, why_not_paired
from .ranking import Correction, Method, Ranking, Scores, combine, rank, rank_by, significant, wins
from .selection import Names, find_names

MEAN = "mean"  # stands for the mean over classes
_ALL = slice(None)


class Contest:
    """It keeps what it has resampled, because tables, figures and the page ask for the same."""

    def __init__(self, models: Models) -> None:
        self.models = models
        self.first = models[0][0]
        self.metrics = self.first.metrics
        self.patients = patients_of(self.first.records)
        self._rankings: dict[tuple[str, Method, str, Correction], Ranking] = {}
        self._pooled_p_values: dict[str, np.ndarray] = {}

    def tasks(self, metrics: Names, classes: Names) -> list[tuple[str, str]]:
        """Each metric with each class, once they are known to rank the models."""
        metric_names = find_names(metrics, list(self.metrics), "metric")
        class_names = find_names(classes, [*self.first.classes, MEAN], "class")
        tasks = list(itertools.product(metric_names, class_names))
        for name, class_name in tasks:
            if not self.metrics[name].better:
                raise InputError(
                    f"{name} cannot rank the models, as it is better in neither direction. Choose another metric."
                )
            if not can_be_paired(self.models, name):
                raise InputError(f"{why_not_paired([name])} Choose another metric.")
            if self.metrics[name].overall and class_name != MEAN:
                raise InputError(f"{name} has one value for all classes together. Leave out the class.")
            columns = self._columns(class_name)
            if all(np.isnan(run.values[name][:, columns]).all() for runs in self.models for run in runs):
                raise InputError(f"{name} is not defined for the class {class_name} in any case. Choose another.")
        return tasks

    def ranking(self, metrics: Names, method: Method, classes: Names, correction: Correction) -> tuple[Ranking, int]:
        """With the sign that turns its statistic back from "higher is better"."""
        for option, value, kind in (("method", method, Method), ("correction", correction, Correction)):
            if value not in get_args(kind):
                raise InputError(f"{option}={value!r} is not valid. {suggestion(str(value), get_args(kind))}")
        if correction != "none" and method != "significance":
            raise InputError(f"The method {method!r} makes no tests to correct. Leave out `correction`.")
        tasks = self.tasks(metrics, classes)
        rankings = []
        for name, class_name in tasks:
            key = (name, method, class_name, correction)
            if key not in self._rankings:
                self._rankings[key] = self._rank(name, class_name, method, correction)
            rankings.append(self._rankings[key])
        if len(rankings) > 1:
            return combine(rankings), -1
        better = self.metrics[tasks[0][0]].better
        return rankings[0], {"mean_rank": -1, "significance": 1}.get(method, better)

    def wins(self, metric: str, class_name: str) -> np.ndarray:
        """`[i, j]` is whether model i is significantly better than model j."""
        if not self.metrics[metric].pooled:
            return wins(self.scores(metric, class_name))
        if metric not in self._pooled_p_values:
            scores = PooledScores(self.models, metric)
            self._pooled_p_values[metric] = scores.p_values_of_wins(self.metrics[metric].better)
        column = -1 if class_name == MEAN else self.first.classes.index(class_name)
        return significant(self._pooled_p_values[metric][..., column])

    def scores(self, metric: str, class_name: str) -> Scores:
        if self.metrics[metric].pooled:
            raise InputError(
                f"{metric} is pooled, so it has no values by case. Its scores are in `table`, and the method 'mean' "
                "ranks them."
            )
        better = self.metrics[metric].better
        columns = self._columns(class_name)
        values = [better * np.array([run.values[metric][:, columns] for run in runs], float) for runs in self.models]
        if_absent = better * self._perfect_where_absent(self.metrics[metric], columns)
        return Scores(values, weights_of(self.first.protocol)[columns], self.patients, if_absent)

    def _perfect_where_absent(self, metric: MetricInfo, columns: slice | list[int]) -> np.ndarray:
        """By case and model. A saved report does not say what is perfect for a user's metric, so it never counts."""
        declared = metric.perfect if has_formula(metric) and metric.built_in else None
        perfect = np.nan if declared is None else declared
        weights = weights_of(self.first.protocol) if columns == _ALL and not metric.overall else 1
        by_model = []
        for runs in self.models:
            voxels = np.sum([run.counts.predicted[:, columns] + run.counts.reference[:, columns] for run in runs], 0)
            is_present = (voxels * weights).any(axis=1)  # a class without a weight is not in the mean
            by_model.append(np.where(is_present, np.nan, perfect))
        return np.column_stack(by_model)

    def _rank(self, metric: str, class_name: str, method: Method, correction: Correction) -> Ranking:
        if not (self.metrics[metric].pooled and method == "mean"):
            return rank(self.scores(metric, class_name), method, correction)
        columns = self._columns(class_name)
        weights = weights_of(self.first.protocol)[columns]
        estimators = [estimator_of(runs, metric) for runs in self.models]

        def signed_scores(drawn: np.ndarray) -> np.ndarray:
            by_model = [mean_over_classes(estimator(drawn)[:, columns], weights) for estimator in estimators]
            return self.metrics[metric].better * np.column_stack(by_model)

        return rank_by(signed_scores, count_patients(self.patients, len(self.first.cases)))

    def _columns(self, class_name: str) -> slice | list[int]:
        return _ALL if class_name == MEAN else [self.first.classes.index(class_name)]
