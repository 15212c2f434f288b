"""A study's table, with a row for each model and a column for each metric and class."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from html import escape

import pandas as pd

from ...errors import InputError, listed
from ..safe_names import as_unicode
from ..selection import Names, find_names
from ..stats.means import MEAN
from ..text import remarks, tabulation
from ..text.method_names import name_of_tests
from ..text.words import class_in_words, counted
from ..writing import to_csv
from .study_data import StudyData

_MOST_COLUMNS = 8  # by default. With more, only the mean over classes is shown
_MOST_DIGITS = 17


class ModelTable:
    def __init__(
        self,
        study: StudyData,
        metrics: Names | None = None,
        classes: Names | None = None,
        digits: int | None = None,
        intervals: bool = True,
    ) -> None:
        if digits is not None and digits not in range(_MOST_DIGITS + 1):
            raise InputError(f"digits={digits!r} is not valid. Give a whole number from 0 to {_MOST_DIGITS}.")
        self.study = study
        self.digits = None if digits is None else int(digits)
        self.intervals = intervals
        chosen = study.metrics if metrics is None else find_names(metrics, study.metrics, "metric")
        if classes is None:
            classes = _default_classes(study, len(chosen))
        shown = [as_unicode(name) for name in find_names(classes, [*study.classes, MEAN], "class")]

        groups = study.summary.groupby(["metric", "class"])
        self.columns: dict[tuple[str, str], pd.DataFrame] = {}  # by metric and class, the rows of the summary
        for metric in chosen:
            for name in [MEAN] if study.first.results.metrics[metric].overall else shown:
                self.columns[metric, name] = groups.get_group((metric, name))

    def text(self) -> str:
        rows = [["model", *self._headings()], *self._rows(str, "*{}*")]
        return "\n".join([tabulation.text(rows), *map(tabulation.printable, self.footnotes("*Stars*"))])

    def markdown(self) -> str:
        headings = ["model", *map(tabulation.for_markdown, self._headings())]
        return tabulation.markdown([headings, *self._rows(str, "**{}**")], notes=self.footnotes())

    def html(self) -> str:
        rows = [["model", *map(escape, self._headings())], *self._rows(escape, "<b>{}</b>")]
        return tabulation.html(rows, self.footnotes(), escaped=True)

    def html_by_class(self) -> str:
        """For one metric: a row for each class, and a column for each model."""
        metrics, classes = zip(*self.columns, strict=True)
        first_column = [tabulation.heading(self.study.first, metrics[0]), *classes]
        columns = [list(map(escape, first_column))]
        for place, (model, *cells) in enumerate(self._rows(escape, "<b>{}</b>")):
            misses = [_misses_in_words(rows.iloc[place]) for rows in self.columns.values()]
            columns.append([model, *(cell + words for cell, words in zip(cells, misses, strict=True))])
        return tabulation.html([list(row) for row in zip(*columns, strict=True)], [], escaped=True)

    def latex(self) -> str:
        """Each interval goes under its mean, because a page of a paper is narrow."""
        metrics = [""]
        rules = []
        first = 2
        for metric, group in itertools.groupby(metric for metric, _ in self.columns):
            width = len(list(group))
            title = tabulation.for_latex(tabulation.heading(self.study.first, metric))
            metrics.append(rf"\multicolumn{{{width}}}{{c}}{{{title}}}")
            rules.append(rf"\cmidrule(lr){{{first}-{first + width - 1}}}")
            first += width
        classes = ["model", *(tabulation.for_latex(name) for _, name in self.columns)]
        lines = [tabulation.latex_row(metrics), " ".join(rules), tabulation.latex_row(classes), r"\midrule"]
        for place, model in enumerate(self.study.models):
            means, intervals = self._cells(place, r"\textbf{{{}}}", tabulation.for_latex)
            lines.append(tabulation.latex_row([tabulation.for_latex(model), *means]))
            if any(intervals):
                small = [rf"{{\scriptsize {interval.strip()}}}" for interval in intervals]
                lines.append(tabulation.latex_row(["", *small]))
        plain = [[model, *self._cells(place, "{}", str)[0]] for place, model in enumerate(self.study.models)]
        return tabulation.tabular([classes, *plain], lines, self.footnotes())

    def csv(self) -> str:
        extras = ["ci_low", "ci_high"] if self.intervals else []
        if self._has_seeds:
            extras.append("seed_std")
        numbers = {}
        for (metric, name), rows in self.columns.items():
            numbers[f"{metric}/{name}"] = rows["mean"].to_numpy()
            for extra in extras:
                numbers[f"{metric}/{name} {extra}"] = rows[extra].to_numpy()
        table = pd.DataFrame({"model": self.study.models, **numbers})
        return to_csv(table if self.digits is None else table.round(self.digits))

    def footnotes(self, best: str = "Bold") -> list[str]:
        study = self.study
        cases = len(study.first.results.cases)
        key = f"Means over {cases} {'case' if cases == 1 else 'cases'}"
        key += ", with 95% intervals." if self.intervals else "."
        if self._has_seeds:
            seeds = ", ".join(f"{model} {len(runs)}" for model, runs in study.runs.items())
            key += f" ±: the standard deviation over seeds ({seeds})."
        key += f" {best}: the best mean."
        if len(study.models) > 1:
            key += self._key_to_tests()
        on_intervals = remarks.on_intervals(study.first) if self.intervals else []
        return [key, *self.on_misses(), *study.notes, *on_intervals]

    def on_misses(self) -> list[str]:
        """How many structures each model misses or invents: in all, and in each class that is shown."""
        totals = self.study.summary[self.study.summary["class"] == MEAN].drop_duplicates("model")
        by_class = {class_in_words(name): rows for (_, name), rows in self.columns.items() if name != MEAN}
        structures = counted(int((self.study.first.results.counts.reference > 0).sum()), "structure")
        per_seed = " per seed" if self._has_seeds else ""
        lines = []
        for kind, title in (("missed", f"Missed{per_seed}, of {structures}"), ("spurious", f"Spurious{per_seed}")):
            models = []
            for place, model in enumerate(self.study.models):
                counts = {name: rows[kind].iloc[place] for name, rows in by_class.items()}
                parts = listed(f"{name}: {_count(count)}" for name, count in counts.items() if count)
                models.append(f"{model} {_count(totals[kind].iloc[place])}" + (f" ({parts})" if parts else ""))
            if totals[kind].any():
                lines.append(f"{title}: {'; '.join(models)}.")
        return lines

    def _key_to_tests(self) -> str:
        study = self.study
        shown = [study.first.results.metrics[name] for name in dict.fromkeys(name for name, _ in self.columns)]
        tested = [metric for metric in shown if metric.name in study.testable_metrics]
        untested = [metric.name for metric in shown if metric.better and metric.name not in study.testable_metrics]
        failed = study.pairs[study.pairs["p_value"].isna() & (study.pairs["n"] > 0)]
        failed_columns = set(zip(failed["metric"], failed["class"], strict=True))
        key = ""
        if tested:
            key += f" †: not significantly worse than it ({name_of_tests(tested, study.test)}, Holm-corrected, 5%)."
        if untested:
            key += f" Not tested: {listed(untested)}."
        if partly := [f"{metric}/{name}" for metric, name in self.columns if (metric, name) in failed_columns]:
            key += f" Some pairs could not be tested: {listed(partly)}."
        return key

    @property
    def _has_seeds(self) -> bool:
        return any(len(runs) > 1 for runs in self.study.runs.values())

    def _headings(self) -> list[str]:
        return [f"{tabulation.heading(self.study.first, metric)}, {name}" for metric, name in self.columns]

    def _rows(self, escape_name: Callable[[str], str], bold: str) -> tabulation.Cells:
        rows = []
        for place, model in enumerate(self.study.models):
            means, intervals = self._cells(place, bold, str)
            cells = [mean + interval for mean, interval in zip(means, intervals, strict=True)]
            rows.append([escape_name(model), *cells])
        return rows

    def _cells(self, model: int, bold: str, escape_signs: Callable[[str], str]) -> tuple[list[str], list[str]]:
        """The marked means of one model, and its intervals."""
        means = []
        intervals = []
        for (name, _), rows in self.columns.items():
            digits = tabulation.digits_of(self.study.first, name) if self.digits is None else self.digits
            row = rows.iloc[model]
            mean = escape_signs(tabulation.number(row["mean"], digits))
            if row["best"]:
                mean = bold.format(mean)
            if row["not_worse"]:
                mean += escape_signs("†")
            if row["seeds"] > 1:
                mean += escape_signs(f" ± {tabulation.number(row['seed_std'], digits)}")
            means.append(mean)
            interval = tabulation.interval(row["ci_low"], row["ci_high"], digits) if self.intervals else ""
            intervals.append(escape_signs(interval))
        return means, intervals


def _misses_in_words(row: pd.Series) -> str:
    """Text to follow a mean, such as " (2 missed)". Without misses, the text is empty."""
    parts = [f"{_count(row[kind])} {kind}" for kind in ("missed", "spurious") if row[kind]]
    return f" ({', '.join(parts)})" if parts else ""


def _count(mean_over_seeds: float) -> str:
    return f"{mean_over_seeds:,.1f}".removesuffix(".0")


def _default_classes(study: StudyData, metrics: int) -> list[str]:
    if len(study.classes) == 1:
        return study.classes
    everything = [*study.classes, MEAN]
    return everything if len(everything) * metrics <= _MOST_COLUMNS else [MEAN]
