"""What most needs a look in a report, in words."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...errors import listed
from ..report_data import ReportData
from ..safe_names import as_unicode
from . import tabulation
from .choice import leading_metric
from .mix_ups import mix_ups, swaps
from .status import Status, metrics_by_row
from .words import class_in_words, counted

_MOST_ITEMS = 5  # in one highlight
_MOST_CASES = 3  # that one item names
_LEAST_TAKEN = 0.25  # the share of a class that must have another's label
_FAR = 3  # times the median distance of all structures
_FAULTS = {
    Status.MISSED: ("Missed", "in the reference, but not predicted"),
    Status.SPURIOUS: ("Spurious", "predicted, but not in the reference"),
    Status.NO_OVERLAP: ("No overlap", "predicted in another place than the reference's"),
}


class Item(NamedTuple):
    """Some words, and the filters that show their rows in the table of cases."""

    text: str
    class_name: str
    case: str = ""
    status: str = ""


class Highlight(NamedTuple):
    title: str
    start: str
    items: list[Item]  # the gravest first
    more: str = ""  # how many items are left out

    @classmethod
    def of(cls, title: str, start: str, items: list[Item], noun: str, total: int = 0) -> Highlight:
        """A highlight with the first few items. `total` counts all items, if `items` is only a part."""
        rest = max(total, len(items)) - _MOST_ITEMS
        return cls(title, start, items[:_MOST_ITEMS], counted(rest, f"more {noun}") if rest > 0 else "")


def highlights(report: ReportData, status: np.ndarray, outliers: dict[str, np.ndarray]) -> list[Highlight]:
    """The highlights that have at least one item."""
    of_values = [_outliers(report, status, outliers), _largest_distances(report, status), _weakest_classes(report)]
    if not any(highlight.items for highlight in of_values):
        of_values = [_worst_values(report, status)]
    found = [*_wrong_labels(report), *(_fault(report, status, kind) for kind in _FAULTS), _lesions(report), *of_values]
    return [highlight for highlight in found if highlight.items]


def _wrong_labels(report: ReportData) -> list[Highlight]:
    swapped = []
    pairs = set()
    for first, second, cases in swaps(report.results):
        swapped.append(Item(f"{class_in_words(first)} and {_where(report, second, cases)}", first, cases[0]))
        pairs |= {(first, second), (second, first)}
    taken = []
    for one in sorted(mix_ups(report.results), key=lambda one: -one.share_of_reference):
        is_large = one.between_structures and one.share_of_reference >= _LEAST_TAKEN
        if is_large and (one.reference, one.predicted) not in pairs:
            taken.append(Item(one.in_words(), one.reference))
    return [
        Highlight.of("Swapped labels", "these classes seem to have each other's label", swapped, "pair"),
        Highlight.of("Taken for another class", "", taken, "pair"),
    ]


def _fault(report: ReportData, status: np.ndarray, kind: Status) -> Highlight:
    has_fault = status == kind
    by_class = has_fault.sum(axis=0)
    classes = report.classes
    items = []
    for column in np.argsort(-by_class, kind="stable")[: np.count_nonzero(by_class)]:
        cases = [report.results.cases[row] for row in np.flatnonzero(has_fault[:, column])]
        name = classes[column]
        items.append(Item(_where(report, name, cases), name, status=kind.word))
    title, meaning = _FAULTS[kind]
    return Highlight.of(title, f"{counted(by_class.sum(), 'structure')} {meaning}", items, "class")


def _lesions(report: ReportData) -> Highlight:
    """Where classes overlap, a lesion counts once in each."""
    counts = report.objects.groupby(["class", "status"]).size().to_dict()
    by_class = {}
    for name in report.classes:
        own = [counts.get((as_unicode(name), status), 0) for status in ("found", "missed", "false")]
        if any(own):
            by_class[name] = own
    worst_first = sorted(by_class, key=lambda name: -sum(by_class[name][1:]))
    items = [Item(f"{class_in_words(name)} ({_lesions_in_words(*by_class[name])})", name) for name in worst_first]
    totals = map(sum, zip(*by_class.values(), strict=True))
    start = f"{_lesions_in_words(*totals)}, summed over the classes" if len(items) > 1 else ""
    return Highlight.of("Lesions", start, items, "class")


def _lesions_in_words(found: int, missed: int, false: int) -> str:
    return f"{missed:,} of {found + missed:,} missed, {false:,} false"


def _outliers(report: ReportData, status: np.ndarray, outliers: dict[str, np.ndarray]) -> Highlight:
    """Each outlier is shown with the metric in which it lies furthest out."""
    rows, columns = np.nonzero(status == Status.OUTLIER)
    items = []
    if len(rows):
        names = list(outliers)
        excess = np.stack([outliers[name][rows, columns] for name in names])
        for place in np.argsort(-excess.max(axis=0), kind="stable")[:_MOST_ITEMS]:
            metric = names[excess[:, place].argmax()]
            items.append(_with_value(report, metric, rows[place], columns[place]))
    start = f"{counted(len(rows), 'structure')} far worse than is usual here"
    return Highlight.of("Outliers", start, items, "structure", len(rows))


def _largest_distances(report: ReportData, status: np.ndarray) -> Highlight:
    """A class that is far off in many cases has no outliers, and may have a good Dice."""
    metric = next((metric.name for metric in metrics_by_row(report.results) if metric.unit == "distance"), None)
    items = []
    if metric:
        values = report.results.values[metric]
        distances = np.where(status == Status.FOUND, np.nan_to_num(values), 0)
        if distances.any():
            largest = distances.max(axis=0)
            count = np.count_nonzero(largest > _FAR * np.median(distances[distances > 0]))
            for column in np.argsort(-largest, kind="stable")[:count]:
                row = int(distances[:, column].argmax())
                items.append(_with_value(report, metric, row, column))
    return Highlight.of("Large distances", "each class's largest, outliers aside", items, "class")


def _weakest_classes(report: ReportData) -> Highlight:
    metric = leading_metric(report)
    items = []
    if metric:
        _, means = report.means[metric.name]
        classes = report.classes
        defined = np.flatnonzero(~np.isnan(means))
        order = defined[np.argsort(metric.better * means[defined], kind="stable")]
        for column in order[: min(_MOST_ITEMS, len(order) // 2)]:
            if means[column] != means[order[-1]]:
                name = classes[column]
                items.append(
                    Item(f"{class_in_words(name)} ({_value_in_words(report, metric.name, means[column])})", name)
                )
    return Highlight("Weakest classes" if len(items) > 1 else "Weakest class", "", items)


def _worst_values(report: ReportData, status: np.ndarray) -> Highlight:
    """If a quarter of the cases fail, no case is an outlier, so the worst values are named instead."""
    metric = next((metric for metric in metrics_by_row(report.results) if metric.better), None)
    items = []
    if metric:
        values = metric.better * report.results.values[metric.name]
        rows, columns = np.nonzero((status == Status.FOUND) & ~np.isnan(values))
        found = values[rows, columns]
        for place in np.argsort(found, kind="stable")[:_MOST_CASES]:
            if found[place] < found.max():
                items.append(_with_value(report, metric.name, rows[place], columns[place]))
    return Highlight("Worst scores", "", items)


def _with_value(report: ReportData, metric: str, row: int, column: int) -> Item:
    case = report.results.cases[row]
    name = report.classes[column]
    value = _value_in_words(report, metric, report.results.values[metric][row, column])
    return Item(f"{_where(report, name, [case])} ({value})", name, case)


def _where(report: ReportData, name: str, cases: list[str]) -> str:
    """A class, and the cases that are meant."""
    subject = class_in_words(name)
    total = len(report.results.cases)
    if total == 1:
        return subject
    if len(cases) == total:
        return f"{subject} in every case"
    if len(cases) > _MOST_CASES:
        return f"{subject} in {counted(len(cases), 'case')}"
    return f"{subject} in {'case' if len(cases) == 1 else 'cases'} {listed(cases)}"


def _value_in_words(report: ReportData, metric: str, value: float) -> str:
    number = tabulation.number(value, tabulation.digits_of(report, metric))
    return f"{metric} {number} {tabulation.unit(report, metric)}".rstrip()
