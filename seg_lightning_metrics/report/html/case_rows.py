"""The table of cases and its pictures, as compact data from which the page's script makes rows when they are shown."""

from __future__ import annotations

from collections import Counter
from typing import TypedDict

import numpy as np

from ...engine.records import METADATA
from ...engine.worst_cases.picture import Picture
from ..report_data import ReportData
from ..text import tabulation
from ..text.status import Status, rows_of_pictures, worst_rows

_MOST_ROWS = 120_000
_MOST_CELLS = 1_200_000  # each takes about 7 bytes


class Column(TypedDict):
    """A column of text has each text once in `words`, and its cells are places in that list."""

    heading: str
    cells: str  # with spaces between them
    words: list[str] | None


def shown_rows(report: ReportData, status: np.ndarray) -> np.ndarray:
    """The numbers of the rows of `Report.cases` that the page holds, in its order."""
    width = 3 + len(report.metrics) + len(report.results.records.columns(METADATA))
    return worst_rows(report.results, status, min(_MOST_ROWS, _MOST_CELLS // width))


def columns_of(report: ReportData, status: np.ndarray, rows: np.ndarray) -> list[Column]:
    """The case, the class, the status, the metrics and the metadata."""
    results = report.results
    cases, classes = np.divmod(rows, len(results.classes))
    columns = [
        _text_column("case", results.cases, cases),
        _text_column("class", results.classes, classes),
        _text_column("status", [kind.word for kind in Status], status.ravel()[rows]),
    ]
    for name, metric in results.metrics.items():
        if not metric.pooled:
            values = np.broadcast_to(results.values[name], status.shape)[cases, classes]
            cells = tabulation.numbers(values.tolist(), tabulation.digits_of(report, name))
            columns.append(Column(heading=tabulation.heading(report, name), cells=cells, words=None))
    for name, values in results.records.columns(METADATA).items():
        words, places = np.unique([_as_text(value) for value in values.tolist()], return_inverse=True)
        columns.append(_text_column(name, words.tolist(), places[cases]))
    return columns


def pictures_in_turn(report: ReportData, rows: np.ndarray) -> dict[int, Picture]:
    """The pictures by their places in `rows`. Every class's worst picture comes before any class's second."""
    places = {row: place for place, row in enumerate(rows.tolist())}
    seen: Counter[str] = Counter()
    queue = []
    for row, picture in zip(rows_of_pictures(report.results), report.results.pictures, strict=True):
        if row in places:
            queue.append((seen[picture.class_name], places[row], picture))
            seen[picture.class_name] += 1
    return {place: picture for _, place, picture in sorted(queue)}


def _text_column(heading: str, words: list[str], places: np.ndarray) -> Column:
    used, places = np.unique(places, return_inverse=True)
    cells = " ".join(map(str, places.tolist()))
    return Column(heading=heading, cells=cells, words=[words[place] for place in used.tolist()])


def _as_text(value: object) -> str:
    is_unknown = value is None or value != value or value == ""
    return tabulation.UNDEFINED if is_unknown else str(value)
