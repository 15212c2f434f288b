"""Rows of text as a table for a terminal, Markdown, LaTeX or HTML. Users' names are escaped for each."""

from __future__ import annotations

import math
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from html import escape

import numpy as np

from ...engine.formulas import MM3_PER_ML
from ...engine.records import GEOMETRY
from ..report_data import ReportData
from ..stats.means import count_by_class

Cells = list[list[str]]  # a row of headings, then the other rows

UNDEFINED = "–"
_DIGITS = {"count": 1, "distance": 2}  # by unit
_USUAL_DIGITS = 4
_ROUNDING = 1e-6  # so that 0.1 in float32 starts where 0.1 does
_LEAST_NOTE_WIDTH = 50  # characters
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
        "³": "$^3$",
        "±": r"$\pm$",
        "†": r"$^\dagger$",
        "–": "--",
        **{character: "\\" + character for character in "&%$#_{}"},
    }
)


def unit(report: ReportData, metric: str) -> str:
    """The unit of a distance or a volume. Other metrics have no unit."""
    entry = {"distance": "unit", "volume": "volume_unit"}.get(report.results.metrics[metric].unit)
    return str(report.protocol[entry]) if entry else ""


def heading(report: ReportData, metric: str) -> str:
    """The metric's name, with its unit."""
    own_unit = unit(report, metric)
    return f"{metric} ({own_unit})" if own_unit else metric


def digits_of(report: ReportData, metric: str) -> int:
    """The digits after the decimal point. Small voxels get more, so that one voxel's size is not printed as 0."""
    results = report.results
    kind = results.metrics[metric].unit
    usual = _DIGITS.get(kind, _USUAL_DIGITS)
    if kind == "distance":
        return max(usual, 1 + _first_digit(results.records.columns(GEOMETRY)["spacing"]))
    if kind == "volume":
        return max(usual, digits_of_a_voxel(report, unit(report, metric)))
    return usual


def digits_of_a_voxel(report: ReportData, volume_unit: str) -> int:
    return _first_digit(report.results.counts.voxel_volume / (MM3_PER_ML if volume_unit == "mL" else 1))


def _first_digit(sizes: np.ndarray) -> int:
    """The place after the decimal point at which the smallest of the sizes starts."""
    return math.ceil(-math.log10(np.fmin.reduce(sizes, axis=None, initial=1)) - _ROUNDING)


def number(value: float, digits: int) -> str:
    return UNDEFINED if math.isnan(value) else f"{value:.{digits}f}"


def numbers(values: Sequence[float], digits: int) -> str:
    """The values as `number` writes them, with spaces between. One call for all values is several times faster."""
    pattern = " ".join([f"%.{digits}f"] * len(values))
    return (pattern % tuple(values)).replace("nan", UNDEFINED)


def interval(low: float, high: float, digits: int) -> str:
    """Text to follow a mean, such as " [0.81, 0.86]". Without an interval, the text is empty."""
    if math.isnan(low):
        return ""
    return f" [{number(low, digits)}, {number(high, digits)}]"


def report_table(report: ReportData, intervals: bool = False) -> Cells:
    """The table of means, followed by each class's missed and spurious cases, if there are any."""
    rows = means_table(report, intervals)
    results = report.results
    references = count_by_class(results.counts.reference > 0)
    misses = count_by_class(results.missed)
    false_alarms = count_by_class(results.spurious)
    columns = []
    if misses.any():
        columns.append(["missed", *(f"{count} of {total}" for count, total in zip(misses, references, strict=True))])
    if false_alarms.any():
        columns.append(["spurious", *map(str, false_alarms)])
    return [[*row, *more] for row, *more in zip(rows, *columns, strict=True)]


def means_table(report: ReportData, intervals: bool) -> Cells:
    """A row for each class and for the mean, and a column for each metric."""
    names = [*report.classes, "mean"]
    columns = [["class", *names]]
    for name, (mean, by_class) in report.means.items():
        digits = digits_of(report, name)
        cells = [number(value, digits) for value in (*by_class, mean)]
        if intervals and len(report.results.cases) > 1:
            limits = report.summary.loc[report.summary["metric"] == name, ["ci_low", "ci_high"]].to_numpy()
            cells = [cell + interval(low, high, digits) for cell, (low, high) in zip(cells, limits, strict=True)]
        blanks = [""] * (len(names) - len(cells))  # a metric of all classes together has only the last row
        columns.append([heading(report, name), *blanks, *cells])
    return [list(row) for row in zip(*columns, strict=True)]


def printable(cell: str) -> str:
    """The text with control characters written as their codes, so that a name cannot move the cursor or break a row."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], cell)


def text(rows: Cells, left: int = 1) -> str:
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


def markdown(rows: Cells, left: int = 1, notes: Sequence[str] = ()) -> str:
    """The first `left` columns hold users' text. Only their cells and the notes are escaped."""
    headings, *body = rows
    rule = [":--"] * left + ["--:"] * (len(headings) - left)
    body = [[*map(for_markdown, row[:left]), *row[left:]] for row in body]
    table = "\n".join(f"| {' | '.join(row)} |" for row in (headings, rule, *body))
    return "\n\n".join([table, *map(for_markdown, notes)])


def for_latex(words: str) -> str:
    return printable(words).translate(_LATEX)


def latex_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def tabular(rows: Cells, lines: Sequence[str], notes: Sequence[str]) -> str:
    """`lines` are the `rows` in LaTeX. The notes go inside the table, so that they cannot be left behind."""
    columns = len(rows[0])
    width = max(len(text(rows[1:]).partition("\n")[0]), _LEAST_NOTE_WIDTH)
    note_lines = [line for note in notes for line in textwrap.wrap(printable(note), width)]
    footer = [latex_row([rf"\multicolumn{{{columns}}}{{l}}{{\footnotesize {for_latex(line)}}}"]) for line in note_lines]
    start = rf"\begin{{tabular}}{{l{'r' * (columns - 1)}}}"
    return "\n".join([start, r"\toprule", *lines, r"\bottomrule", *footer, r"\end{tabular}"])


def latex(rows: Cells, notes: Sequence[str]) -> str:
    headings, *body, mean = (latex_row([for_latex(cell) for cell in row]) for row in rows)
    return tabular(rows, [headings, r"\midrule", *body, r"\midrule", mean], notes)


def html(rows: Cells, notes: Sequence[str], escaped: bool = False) -> str:
    parts = ["<table>"]
    for place, row in enumerate(rows):
        tag = "td" if place else "th"
        cells = [f"<{tag}>{cell if escaped else escape(cell)}</{tag}>" for cell in row]
        parts.append(f"<tr>{''.join(cells)}</tr>")
    parts.append("</table>")
    parts += [f"<p>{escape(note)}</p>" for note in notes]
    return "".join(parts)


def _width(cell: str) -> int:
    """In a terminal, an accent takes no place, and a Chinese character takes two."""
    letters = [character for character in cell if not unicodedata.combining(character)]
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in letters)
