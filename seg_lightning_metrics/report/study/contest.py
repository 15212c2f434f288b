"""Which model ranks where, by any metric and class of a study."""

from __future__ import annotations

import itertools
from typing import get_args

import numpy as np

from ...errors import InputError, suggestion
from ..selection import Names, find_names
from ..stats.means import MEAN, mean_over_classes, mean_over_runs
from ..stats.patients import patients_of
from ..stats.pooled import Models, can_be_tested, values_by_run, why_not_tested
from ..stats.ranking import Correction, Method, Ranking, SignedValues, combine, rank, rank_by
from ..stats.side_by_side import ModelValues, model_values

_ALL = slice(None)


class Contest:
    """Each ranking is kept, because tables, figures and the page all ask for it and resampling is slow."""

    def __init__(self, models: Models, weights: np.ndarray) -> None:
        self.models = models
        self.weights = weights
        self.first = models[0][0]
        self.metrics = self.first.metrics
        self.patients = patients_of(self.first.records)
        self._rankings: dict[tuple[str, Method, str, Correction], Ranking] = {}

    def tasks(self, metrics: Names, classes: Names) -> list[tuple[str, str]]:
        """Each metric with each class, after checking that each can rank the models."""
        metric_names = find_names(metrics, list(self.metrics), "metric")
        class_names = find_names(classes, [*self.first.classes, MEAN], "class")
        tasks = list(itertools.product(metric_names, class_names))
        for name, class_name in tasks:
            if not self.metrics[name].better:
                raise InputError(
                    f"{name} cannot rank the models, as it is better in neither direction. Choose another metric."
                )
            if not can_be_tested(self.models, name):
                raise InputError(f"{why_not_tested([name])} Choose another metric.")
            if self.metrics[name].overall and class_name != MEAN:
                raise InputError(f"{name} has one value for all classes together. Leave out the class.")
            columns = self._columns(class_name)
            if all(np.isnan(run.values[name][:, columns]).all() for runs in self.models for run in runs):
                raise InputError(f"{name} is not defined for the class {class_name} in any case. Choose another.")
        return tasks

    def ranking(self, metrics: Names, method: Method, classes: Names, correction: Correction) -> tuple[Ranking, int]:
        """The ranking, and the sign that turns its statistic back from "higher is better"."""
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

    def signed_values(self, metric: str, class_name: str) -> SignedValues:
        if self.metrics[metric].pooled:
            raise InputError(
                f"{metric} is pooled, so it has no values by case. Its scores are in `table`, and the method 'mean' "
                "ranks them."
            )
        better = self.metrics[metric].better
        columns = self._columns(class_name)
        values = [better * values_by_run(runs, metric)[..., columns] for runs in self.models]
        sides = [
            ModelValues(*(better * part[:, columns] for part in model_values(runs, metric))) for runs in self.models
        ]
        return SignedValues(values, self.weights[columns], self.patients, sides)

    def _rank(self, metric: str, class_name: str, method: Method, correction: Correction) -> Ranking:
        if not (self.metrics[metric].pooled and method == "mean"):
            return rank(self.signed_values(metric, class_name), method, correction)
        columns = self._columns(class_name)

        def signed_means(drawn: np.ndarray) -> np.ndarray:
            by_run = [values_by_run(runs, metric, drawn[:, self.patients]) for runs in self.models]
            by_model = [mean_over_classes(mean_over_runs(own)[:, columns], self.weights[columns]) for own in by_run]
            return self.metrics[metric].better * np.column_stack(by_model)

        return rank_by(signed_means, self.patients)

    def _columns(self, class_name: str) -> slice | list[int]:
        return _ALL if class_name == MEAN else [self.first.classes.index(class_name)]
