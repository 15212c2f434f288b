"""Rows of text as a table for a terminal, Markdown, LaTeX or HTML. Users' names are escaped for each."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Sequence
from html import escape

from ...metrics import MetricInfo
from ..data import ReportData

Grid = list[list[str]]  # a row of headings, then the other rows

_DIGITS = {"count": 1, "distance": 2}  # by unit; the others have 4
_LATEX = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # at the start of a row, [ and * would belong to the line break before them
        "*": "{*}",
        "²": "$^2$",
        "–": "--",
        **{character: "\\" + character for character in "&%$#_{}"},
    }
)


def heading(report: ReportData, metric: str) -> str:
    """The metric's name, with its unit."""
    unit = report.results.metrics[metric].unit
    if unit == "distance":
        return f"{metric} ({report.protocol['unit']})"
    if unit == "volume":
        return f"{metric} ({report.protocol['volume_unit']})"
    return metric


def number(value: float, metric: MetricInfo, digits: int | None = None) -> str:
    if math.isnan(value):
        return "–"
    if digits is None:
        digits = _DIGITS.get(metric.unit, 4)
    return f"{value:.{digits}f}"


def interval(low: float, high: float, metric: MetricInfo, digits: int | None = None) -> str:
    """To follow a mean. It is empty if there is no interval."""
    if math.isnan(low):
        return ""
    return f" [{number(low, metric, digits)}, {number(high, metric, digits)}]"


def grid(report: ReportData, intervals: bool = False) -> Grid:
    """A row for each class and for the mean, and a column for each metric."""
    names = [*report.classes, "mean"]
    columns = [["class", *names]]
    for name, (mean, scores) in report.means.items():
        metric = report.results.metrics[name]
        cells = [number(score, metric) for score in (*scores, mean)]
        if intervals:
            limits = report.summary.loc[report.summary["metric"] == name, ["ci_low", "ci_high"]].to_numpy()
            cells = [cell + interval(low, high, metric) for cell, (low, high) in zip(cells, limits, strict=True)]
        blanks = [""] * (len(names) - len(cells))  # a metric of all classes together has only the last row
        columns.append([heading(report, name), *blanks, *cells])
    return [list(row) for row in zip(*columns, strict=True)]


def remarks(report: ReportData) -> list[str]:
    """The lines under the table."""
    counts = report.results.counts
    cases = len(report.results.cases)
    missed = int(((counts.predicted == 0) & (counts.reference > 0)).sum())
    spurious = int(((counts.predicted > 0) & (counts.reference == 0)).sum())
    line = f"{cases} {'case' if cases == 1 else 'cases'}; {missed} missed, {spurious} spurious."
    metrics = report.results.metrics.values()
    unit = "mm" if report.protocol["unit"] == "mm" else "voxels, as no spacing is known"
    if any("convention" in one.options and (one.unit == "distance" or "tolerance" in one.options) for one in metrics):
        line += f" Distances follow {report.protocol['convention']} and are in {unit}."
    return [line, *report.notes, *(f"Not scored: {case}: {cause}" for case, cause in report.failures.items())]


def printable(cell: str) -> str:
    """With control characters written as their codes, so that a name cannot move the cursor or break a row."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], cell)


def text(rows: Grid, left: int = 1) -> str:
    """The first `left` columns are aligned to the left, and the others to the right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = []
        for place, cell in enumerate(row):
            padding = " " * (widths[place] - _width(cell))
            cells.append(cell + padding if place < left else padding + cell)
        lines.append("  ".join(cells))
    return "\n".join(lines)


def for_markdown(words: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]|!]", r"\\\g<0>", printable(words))
    return escape(escaped, quote=False).replace("$", "&#36;").replace("~", "&#126;")


def markdown(rows: Grid, left: int = 1) -> str:
    """Only the first `left` columns are escaped, because only they hold users' text."""
    headings, *body = rows
    rule = [":--"] * left + ["--:"] * (len(headings) - left)
    body = [[*map(for_markdown, row[:left]), *row[left:]] for row in body]
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, rule, *body))


def for_latex(words: str) -> str:
    return printable(words).translate(_LATEX)


def latex_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def tabular(columns: int, lines: Sequence[str]) -> str:
    start = rf"\begin{{tabular}}{{l{'r' * (columns - 1)}}}"
    return "\n".join([start, r"\toprule", *lines, r"\bottomrule", r"\end{tabular}"])


def latex(rows: Grid) -> str:
    headings, *body, mean = (latex_row([for_latex(cell) for cell in row]) for row in rows)
    return tabular(len(rows[0]), [headings, r"\midrule", *body, r"\midrule", mean])


def html(rows: Grid, notes: Sequence[str]) -> str:
    parts = ["<table>"]
    for place, row in enumerate(rows):
        tag = "td" if place else "th"
        cells = [f"<{tag}>{escape(cell)}</{tag}>" for cell in row]
        parts.append(f"<tr>{''.join(cells)}</tr>")
    parts.append("</table>")
    parts += [f"<p>{escape(note)}</p>" for note in notes]
    return "".join(parts)


def _width(cell: str) -> int:
    """In a terminal, an accent takes no place, and a Chinese character takes two."""
    letters = [character for character in cell if not unicodedata.combining(character)]
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in letters)
