"""What most needs a look in a report, in words."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...errors import listed
from ..data import ReportData
from . import tables
from .choice import leading_metric
from .mix_ups import mix_ups, swaps
from .status import Status
from .words import counted

_MOST_ITEMS = 5  # in one finding
_MOST_CASES = 3  # that one item names
_LEAST_TAKEN = 0.25  # the share of a class that must have another's label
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


class Finding(NamedTuple):
    title: str
    start: str
    items: list[Item]  # all of them, the gravest first

    @property
    def shown(self) -> list[Item]:
        return self.items[:_MOST_ITEMS]

    @property
    def more(self) -> int:
        return len(self.items[_MOST_ITEMS:])


def findings(report: ReportData, status: np.ndarray, outliers: dict[str, np.ndarray]) -> list[Finding]:
    """Only those that have something to say."""
    found = [
        *_wrong_labels(report),
        *(_fault(report, status, kind) for kind in _FAULTS),
        _outliers(report, status, outliers),
        _weakest_classes(report),
    ]
    return [finding for finding in found if finding.items]


def _wrong_labels(report: ReportData) -> list[Finding]:
    swapped = []
    pairs = set()
    for first, second, cases in swaps(report.results):
        swapped.append(Item(f"{first} and {second} {_in_cases(report, cases)}".rstrip(), first, cases[0]))
        pairs |= {(first, second), (second, first)}
    taken = []
    for one in sorted(mix_ups(report.results), key=lambda one: -one.share_of_reference):
        is_large = one.between_structures and one.share_of_reference >= _LEAST_TAKEN
        if is_large and (one.reference, one.predicted) not in pairs:
            taken.append(Item(one.in_words(), one.reference))
    return [
        Finding("Swapped labels", "these classes seem to have each other's label", swapped),
        Finding("Taken for another class", "", taken),
    ]


def _fault(report: ReportData, status: np.ndarray, kind: Status) -> Finding:
    has_fault = status == kind
    by_class = has_fault.sum(axis=0)
    classes = report.classes
    items = []
    for column in np.argsort(-by_class, kind="stable")[: np.count_nonzero(by_class)]:
        cases = [report.results.cases[row] for row in np.flatnonzero(has_fault[:, column])]
        name = classes[column]
        items.append(Item(f"{name} {_in_cases(report, cases)}".rstrip(), name, status=kind.word))
    title, meaning = _FAULTS[kind]
    return Finding(title, f"{counted(by_class.sum(), 'structure')} {meaning}", items)


def _outliers(report: ReportData, status: np.ndarray, outliers: dict[str, np.ndarray]) -> Finding:
    """Each is given by the metric in which it lies furthest out."""
    rows, columns = np.nonzero(status == Status.OUTLIER)
    items = []
    if len(rows):
        names = list(outliers)
        classes = report.classes
        excess = np.stack([outliers[name][rows, columns] for name in names])
        for place in np.argsort(-excess.max(axis=0), kind="stable"):
            metric = names[excess[:, place].argmax()]
            case = report.results.cases[rows[place]]
            name = classes[columns[place]]
            score = _score(report, metric, report.results.values[metric][rows[place], columns[place]])
            items.append(Item(f"{name} {_in_cases(report, [case])}".rstrip() + f" ({score})", name, case))
    return Finding("Outliers", f"{counted(len(rows), 'structure')} far worse than is usual here", items)


def _weakest_classes(report: ReportData) -> Finding:
    metric = leading_metric(report)
    items = []
    if metric:
        _, scores = report.means[metric.name]
        classes = report.classes
        defined = np.flatnonzero(~np.isnan(scores))
        order = defined[np.argsort(metric.better * scores[defined], kind="stable")]
        for column in order[: min(_MOST_ITEMS, len(order) // 2)]:
            if scores[column] != scores[order[-1]]:
                name = classes[column]
                items.append(Item(f"{name} ({_score(report, metric.name, scores[column])})", name))
    return Finding("Weakest classes" if len(items) > 1 else "Weakest class", "", items)


def _in_cases(report: ReportData, cases: list[str]) -> str:
    total = len(report.results.cases)
    if total == 1:
        return ""
    if len(cases) == total:
        return "in every case"
    if len(cases) > _MOST_CASES:
        return f"in {counted(len(cases), 'case')}"
    return f"in {'case' if len(cases) == 1 else 'cases'} {listed(cases)}"


def _score(report: ReportData, metric: str, value: float) -> str:
    return f"{metric} {tables.number(value, report.results.metrics[metric])} {tables.unit(report, metric)}".rstrip()
