"""The numbers of a study. Its tables, figures and page are made from these numbers alone."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from ...engine.results import Results
from ...errors import InputError, listed
from ...options.postprocess import Checked, methods_sentence
from ..case_metadata import MetadataTable, join, read_table
from ..compatibility import Named, check_options
from ..report_data import ReportData
from ..safe_names import as_unicode
from ..stats.differences import Differences
from ..stats.estimates import ALPHA
from ..stats.means import MEAN, row_names
from ..stats.patients import PATIENT
from ..stats.pooled import can_be_tested
from ..stats.ranking import Correction, Method, mean_kendall_tau, ranks_of
from ..stats.significance import COLUMNS, Test
from .alignment import align
from .contest import Contest
from .runs import ModelReports, runs_of, summary_columns


class StudyData:
    """Each part is computed when it is first read."""

    def __init__(
        self,
        models: Mapping[str, ModelReports],
        *,
        metrics: str | Iterable[str] | None = None,
        classes: str | int | Iterable[str | int] | None = None,
        metadata: MetadataTable | None = None,
        test: Test = "t",
    ) -> None:
        if not isinstance(models, Mapping) or not models:
            raise InputError('A study takes the models by name. Write Study({"unet": report, "swin": [fold0, fold1]}).')
        given = {as_unicode(str(model)): runs_of(str(model), reports) for model, reports in models.items()}
        named = [run for runs in given.values() for run in runs]
        if metadata is not None:
            named[0] = Named(named[0].name, join(named[0].results, _with_patients(metadata)))
        aligned = iter(
            align(named, metrics, classes, may_differ=["threshold", "postprocess"])
        )  # `notes` names the steps

        self.runs: dict[str, list[Results]] = {model: [next(aligned) for _ in runs] for model, runs in given.items()}
        self.first = ReportData(next(iter(self.runs.values()))[0])  # for what all runs share, such as the units
        for model, runs in self.runs.items():
            first_seed, *other_seeds = (Named(one.name, run) for one, run in zip(given[model], runs, strict=True))
            for seed in other_seeds:
                check_options(first_seed, seed, self.metrics)
        self._all_classes = {model: {name for _, run in runs for name in run.classes} for model, runs in given.items()}
        self._differences = Differences(list(self.runs.values()), test)
        self._contest = Contest(self._differences.models, self._differences.weights)
        self.test = test

    @property
    def models(self) -> list[str]:
        """The names of the models, in the given order."""
        return list(self.runs)

    @property
    def metrics(self) -> list[str]:
        """The names of the metrics."""
        return self.first.metrics

    @property
    def classes(self) -> list[str]:
        """The names of the classes."""
        return self.first.classes

    @property
    def testable_metrics(self) -> list[str]:
        """The metrics that can rank the models. Such a metric is better in one direction, and keeps its cases."""
        metrics = self.first.results.metrics
        return [name for name, metric in metrics.items() if metric.better and can_be_tested(self._contest.models, name)]

    @cached_property
    def notes(self) -> list[str]:
        """What a reader should know: cases that were not scored, stray labels, and the notes of the reports."""
        by_model = {}
        steps = [runs[0].protocol["postprocess"] for runs in self.runs.values()]
        for (model, runs), own_steps in zip(self.runs.items(), steps, strict=True):
            own = [note.text for run in runs for note in run.notes if note.kind != "figures"]
            if own_steps and steps.count(own_steps) < len(steps):
                own.append(methods_sentence(cast(Checked, own_steps), runs[0].protocol))
            own += [f"Not scored: {listed(run.failures)}." for run in runs if run.failures]
            absent = [name for name in self.classes if name not in self._all_classes[model]]
            if absent:
                own.append(f"Counted as absent from every case, as only other models have them: {listed(absent)}.")
            if any(_same_values(one, other) for one, other in itertools.combinations(runs, 2)):
                own.append("Two runs have the same values. Was one report given twice?")
            by_model[model] = own
        return attributed(by_model)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each `metric`, `class` and `model`, and for the class `mean`.

        `mean`, `ci_low`, `ci_high`, `missed` and `spurious` are as in a report, on average over the model's `seeds`.
        `seed_std` is the standard deviation of the mean over the seeds. `best` marks the best mean. `not_worse` marks
        the other models that were tested against the best model in `pairs`, and were not beaten.
        """
        tables = []
        for name, metric in self.first.results.metrics.items():
            classes = row_names(self.first.results, name)
            by_model = [summary_columns(runs, name, self._differences.weights) for runs in self.runs.values()]
            columns = {key: np.column_stack([own[key][-len(classes) :] for own in by_model]) for key in by_model[0]}
            has_mean = ~np.isnan(columns["mean"]) & bool(metric.better)  # by class and model
            best = has_mean & (ranks_of(metric.better * columns["mean"]) == 1)
            may_be_beaten = ((self._wins(name) != 0) & best[:, :, None]).any(axis=1)
            columns |= {"best": best, "not_worse": has_mean & ~best & ~may_be_beaten}
            labels = {"model": self.models * len(classes), "class": np.repeat(classes, len(by_model)), "metric": name}
            tables.append(pd.DataFrame(labels | {key: cells.ravel() for key, cells in columns.items()}))
        return pd.concat(tables, ignore_index=True)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each `model`, with its scores under keys such as `dice/mean` and `dice/liver`."""
        columns = {}
        for (metric, class_name), rows in self.summary.groupby(["metric", "class"], sort=False):
            columns[f"{metric}/{class_name}"] = rows["mean"].to_numpy()
        return pd.DataFrame({"model": self.models, **columns})

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """The table of `compare` for each pair of models, `model_a` and `model_b`. Differences are b - a.

        For each metric, `p_value` is corrected over all pairs: once for the rows `mean`, and once for the classes.
        `false_win` is the one-sided p-value of the t-test for the model that has the better score.
        """
        table = self._tests[[*COLUMNS, "false_win"]]
        table.insert(0, "model_a", [self.models[place] for place in self._tests["a"]])
        table.insert(1, "model_b", [self.models[place] for place in self._tests["b"]])
        return table

    def ranking(
        self,
        metric: str | Iterable[str] = "dice",
        method: Method = "mean",
        *,
        classes: str | int | Iterable[str | int] = MEAN,
        correction: Correction = "none",
    ) -> pd.DataFrame:
        """Rank the models as challengeR does. Rank 1 is the best, and ties take the lowest rank.

        Args:
            metric: The metric's name. Several metrics or classes are each ranked alone, and the mean rank decides.
            method: 'mean' or 'median' of the values; 'mean_rank', the mean of the ranks within each case; or
                'significance', the share of the other models that are beaten in a one-sided Wilcoxon test, p ≤ 0.05.
                These are challengeR's tests, not those of `pairs`. A pooled metric is ranked only by 'mean'.
            classes: One or several classes. 'mean' stands for the mean over classes.
            correction: For 'significance', whether the tests get Holm's correction.

        Returns:
            A row for each `model`, the best first, with the method's `statistic` and the `rank`. `rank_low` and
            `rank_high` hold 95% of the ranks in 1,000 resamples of the cases.

        Example:
            >>> from seg_lightning_metrics import Study, evaluate
            >>> target = [[[1, 1, 1]], [[1, 1, 1]]]
            >>> study = Study({"a": evaluate([[[1, 0, 0]], [[0, 0, 1]]], target), "b": evaluate(target, target)})
            >>> study.ranking("dice", "median").values.tolist()
            [['b', 1.0, 1, 1, 1], ['a', 0.5, 2, 2, 2]]
        """
        ranking, sign = self._contest.ranking(metric, method, classes, correction)
        low = np.quantile(ranking.resampled_ranks, 0.025, axis=0, method="lower")
        high = np.quantile(ranking.resampled_ranks, 0.975, axis=0, method="higher")
        columns = {
            "model": self.models,
            "statistic": sign * ranking.statistic + 0.0,  # adding 0 turns -0 into 0
            "rank": ranking.ranks,
            "rank_low": np.minimum(low, ranking.ranks),
            "rank_high": np.maximum(high, ranking.ranks),
        }
        return pd.DataFrame(columns).sort_values("rank", kind="stable", ignore_index=True)

    def stability(
        self,
        metric: str | Iterable[str] = "dice",
        method: Method = "mean",
        *,
        classes: str | int | Iterable[str | int] = MEAN,
        correction: Correction = "none",
    ) -> pd.DataFrame:
        """How a ranking changes in 1,000 resamples of the cases.

        Args:
            metric: As for `ranking`.
            method: As for `ranking`.
            classes: As for `ranking`.
            correction: As for `ranking`.

        Returns:
            A row for each `model`, with its `median_rank`, and the share of the resamples in which it has `rank_1`,
            `rank_2` and so on. `attrs["kendall_tau"]` is the mean of Kendall's tau against the ranking of all cases.

        Example:
            >>> from seg_lightning_metrics import Study, evaluate
            >>> target = [[[1, 1, 1]], [[1, 1, 1]]]
            >>> study = Study({"a": evaluate([[[1, 0, 0]], [[0, 0, 1]]], target), "b": evaluate(target, target)})
            >>> study.stability("dice")["rank_1"].tolist()
            [0.0, 1.0]
        """
        ranking, _ = self._contest.ranking(metric, method, classes, correction)
        table = pd.DataFrame({"model": self.models, "median_rank": np.median(ranking.resampled_ranks, axis=0)})
        for place in range(1, len(self.models) + 1):
            table[f"rank_{place}"] = (ranking.resampled_ranks == place).mean(axis=0)
        table.attrs["kendall_tau"] = mean_kendall_tau(ranking)
        return table

    def significance(self, metric: str = "dice", class_name: str | int = MEAN) -> pd.DataFrame:
        """Which model beats which, by the corrected two-sided tests of `pairs`, at p ≤ 0.05.

        Args:
            metric: The metric's name.
            class_name: A class, or 'mean' for the mean over classes.

        Returns:
            True where the row's model is significantly better than the column's.

        Example:
            >>> from seg_lightning_metrics import Study, evaluate
            >>> target = [[[1, 1, 1]]] * 8
            >>> study = Study({"a": evaluate([[[1, 0, 0]]] * 8, target), "b": evaluate(target, target)})
            >>> study.significance("dice").values.tolist()
            [[False, False], [True, False]]
        """
        ((name, column),) = self._contest.tasks([metric], [class_name])
        wins = self._wins(name)[row_names(self.first.results, name).index(as_unicode(column))]
        return pd.DataFrame(wins == 1, index=self.models, columns=self.models)

    def scores_by_case(self, metric: str) -> pd.DataFrame:
        """A row for each case and a column for each model: the mean over the case's classes and the model's seeds.

        Args:
            metric: The metric's name.

        Example:
            >>> from seg_lightning_metrics import Study, evaluate
            >>> Study({"a": evaluate([[[1, 0, 0]]], [[[1, 1, 1]]])}).scores_by_case("dice")["a"].tolist()
            [0.5]
        """
        ((name, column),) = self._contest.tasks([metric], MEAN)
        values = self.first.results.metrics[name].better * self._contest.signed_values(name, column).by_case
        return pd.DataFrame(values, index=self.first.metadata["case"], columns=self.models)

    @cached_property
    def _tests(self) -> pd.DataFrame:
        return self._differences.table()

    def _wins(self, metric: str) -> np.ndarray:
        """`[class, i, j]` is 1 if model i is significantly better than model j, 0 if not, and NaN without a test."""
        classes = row_names(self.first.results, metric)
        wins = np.full((len(classes), len(self.models), len(self.models)), np.nan)
        better = self.first.results.metrics[metric].better
        for (a, b), rows in self._tests[self._tests["metric"] == metric].groupby(["a", "b"]):
            is_significant = np.where(rows["p_value"].isna(), np.nan, rows["p_value"] <= ALPHA)
            wins[:, b, a] = is_significant * (better * rows["direction"] > 0)
            wins[:, a, b] = is_significant * (better * rows["direction"] < 0)
        return wins


def attributed(by_model: Mapping[str, list[str]]) -> list[str]:
    """Each sentence once. A sentence that does not hold for all models starts with the names of its models."""
    sentences = []
    for sentence in dict.fromkeys(itertools.chain(*by_model.values())):
        models = [model for model, own in by_model.items() if sentence in own]
        sentences.append(sentence if len(models) == len(by_model) else f"{listed(models)}: {sentence}")
    return sentences


def _with_patients(metadata: MetadataTable) -> pd.DataFrame:
    table = read_table(metadata)
    if PATIENT not in table.columns:
        raise InputError(
            f"A study reads only the column 'patient' of `metadata`, but it has {listed(map(repr, table.columns))}. "
            "Give that name to the column of patients, or leave `metadata` out."
        )
    return table


def _same_values(one: Results, other: Results) -> bool:
    return all(np.array_equal(values, other.values[name], equal_nan=True) for name, values in one.values.items())
