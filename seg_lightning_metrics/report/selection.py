"""A part of a report. What cannot be computed for the part is left out with a note."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..engine.formulas import values_of
from ..engine.results import Note, Results
from ..errors import InputError, listed, suggestion
from ..metrics import Metric
from .changes import take_cases, take_metrics, with_classes, with_pooled_values
from .safe_names import as_unicode
from .stats.means import given_weights

Names = str | int | Iterable[str | int]  # one or several. A number stands for its text

_MOST_SUGGESTED = 30


def find_names(given: Names, known: Sequence[str], kind: str) -> list[str]:
    """The given names, each once, after checking that they are known. `kind` is a word such as 'class'."""
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    by_text = {as_unicode(name): name for name in known}
    wanted = list(dict.fromkeys(as_unicode(str(name)) for name in names))
    if not wanted:
        raise InputError(f"No {kind} is chosen. Name at least one.")
    unknown = [name for name in wanted if name not in by_text]
    if unknown:
        remedy = suggestion(unknown[0], by_text) if len(known) <= _MOST_SUGGESTED else f"Choose from: {listed(known)}."
        raise InputError(f"There is no {kind} {listed(map(repr, unknown))}. {remedy}")
    return [by_text[name] for name in wanted]


def select(results: Results, cases: Names | None, classes: Names | None, metrics: Names | None) -> Results:
    if metrics is not None:
        results = take_metrics(results, find_names(metrics, list(results.metrics), "metric"))
    if classes is not None:
        results = _select_classes(results, find_names(classes, results.classes, "class"))
    if cases is not None:
        names = set(find_names(cases, [*results.cases, *results.failures], "case"))
        rows = [row for row, case in enumerate(results.cases) if case in names]
        if not rows:
            raise InputError(f"None of the chosen cases was scored: {listed(sorted(names))}. See `failures`.")
        failures = {case: cause for case, cause in results.failures.items() if case in names}
        results = replace(select_rows(results, rows, "A selection"), failures=failures)
    return results


def select_rows(results: Results, rows: list[int], title: str) -> Results:
    """The results of some cases. Pictures stay, because a worst case of the whole is also a worst case of a part."""
    if len(rows) == len(results.cases):
        return results
    notes = [Note(f"{title}: {len(rows)} of {len(results.cases)} cases.", "selection")]
    lost = []
    if results.histograms or results.stored_curves:
        lost.append("the curves")
    if results.confusion is not None:
        lost.append("the confusion matrix")
    if lost:
        notes.append(Note.on_figures(f"left out, because only the sum over all cases was kept: {listed(lost)}."))
    records = results.records
    by_row = {name: table for name, table in records.tables.items() if name not in records.pooled}
    without_sums = replace(results.with_notes(*notes), records=replace(records, tables=by_row), stored_curves={})
    return with_pooled_values(take_cases(without_sums, rows))


def _select_classes(whole: Results, names: list[str]) -> Results:
    old = whole.records.classes
    places = [old.names.index(name) for name in names]
    background = old.background if old.background in names else None
    classes = old._replace(names=tuple(names), labels=tuple(old.labels[i] for i in places), background=background)
    part = with_classes(whole, classes)
    if len(names) == len(old.names):
        return part
    if not given_weights(part.protocol).any():
        raise InputError(f"The classes {listed(names)} all have the weight 0. Choose one that has a weight too.")

    notes: list[Note | str] = [f"A selection: {len(names)} of {len(old.names)} classes."]
    values = dict(part.values)
    lost = []
    for name, metric in part.metrics.items():
        if metric.overall and isinstance(metric, Metric) and _is_measured_by_class(metric, part):
            values[name] = values_of(metric, part.records, part.protocol)
        elif metric.overall:
            lost.append(name)
    kept = [name for name in part.metrics if name not in lost]
    if not kept:
        raise InputError(f"{listed(lost)} cannot be computed for some of the classes. Choose other metrics too.")
    if lost:
        notes.append(f"Left out, because they were made from all classes together: {listed(lost)}.")
    if whole.confusion is not None:
        notes.append(Note.on_figures("in the confusion matrix, the other classes count as background."))

    curves = {kind: table[table["class"].isin(names)] for kind, table in whole.stored_curves.items()}
    pictures = {cell: picture for cell, picture in whole.records.pictures.items() if picture.class_name in names}
    part = replace(
        part,
        records=replace(part.records, pictures=pictures, discovered=False),
        values=values,
        stored_curves={kind: table.reset_index(drop=True) for kind, table in curves.items() if len(table)},
    )
    return take_metrics(part.with_notes(*notes), kept)


def _is_measured_by_class(metric: Metric, results: Results) -> bool:
    columns = results.records.columns(metric.statistic.name).values()
    return metric.statistic.rows == "object" or any(column.ndim > 1 for column in columns)
