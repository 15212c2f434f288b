"""The class by metric table, as text, Markdown, LaTeX and HTML, with names escaped for each."""

from __future__ import annotations

import math
import re
import unicodedata
from html import escape

from ...metrics import MetricInfo
from ..data import ReportData

Grid = list[list[str]]  # a heading row, then the others
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "²": r"$^2$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}", "–": "--"}
_LATEX |= {character: "\\" + character for character in "&%$#_{}"}


def heading(report: ReportData, metric: str) -> str:
    """The metric's name, with its unit."""
    key = {"distance": "unit", "volume": "volume_unit"}.get(report.results.metrics[metric].unit)
    return f"{metric} ({report.protocol[key]})" if key else metric


def number(value: float, metric: MetricInfo) -> str:
    unit = metric.unit
    return "–" if math.isnan(value) else f"{value:.{1 if unit == 'count' else 2 if unit == 'distance' else 4}f}"


def grid(report: ReportData, intervals: bool = False) -> Grid:
    names = [*report.classes, "mean"]
    columns = [["class", *names]]
    for metric, (mean, scores) in report.means.items():
        info = report.results.metrics[metric]
        cells = [number(score, info) for score in (*scores, mean)]
        if intervals:
            rows = report.summary[report.summary["metric"] == metric]
            for row, (low, high) in enumerate(zip(rows["ci_low"], rows["ci_high"], strict=True)):
                cells[row] += "" if math.isnan(low) else f" [{number(low, info)}, {number(high, info)}]"
        columns.append([heading(report, metric), *[""] * (len(names) - len(cells)), *cells])
    return [list(row) for row in zip(*columns, strict=True)]


def remarks(report: ReportData) -> list[str]:
    """The lines under the table."""
    counts, cases = report.results.counts, len(report.results.cases)
    missed = int(((counts.predicted == 0) & (counts.reference > 0)).sum())
    spurious = int(((counts.predicted > 0) & (counts.reference == 0)).sum())
    line = f"{cases} {'case' if cases == 1 else 'cases'}; {missed} missed, {spurious} spurious."
    metrics = report.results.metrics.values()
    unit = "mm" if report.protocol["unit"] == "mm" else "voxels, as no spacing is known"
    if any("convention" in one.options and (one.unit == "distance" or "tolerance" in one.options) for one in metrics):
        line += f" Distances follow {report.protocol['convention']} and are in {unit}."
    return [line, *report.notes, *(f"Not scored: {case}: {cause}" for case, cause in report.failures.items())]


def printable(cell: str) -> str:
    """With control characters spelt out, so that a name cannot move a terminal's cursor or break a row."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], cell)


def _width(cell: str) -> int:
    return sum(0 if unicodedata.combining(one) else 1 + (unicodedata.east_asian_width(one) in "WF") for one in cell)


def text(rows: Grid, left: int = 1) -> str:
    """Aligned columns, of which the first `left` are flush left."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(place: int, cell: str) -> str:
        gap = " " * (widths[place] - _width(cell))
        return cell + gap if place < left else gap + cell

    return "\n".join("  ".join(padded(*entry) for entry in enumerate(row)) for row in rows)


def markdown(rows: Grid, left: int = 1) -> str:
    """Only the first `left` columns hold users' text."""

    def escaped(cell: str) -> str:
        return (
            escape(re.sub(r"[\\`*_\[\]|!]", r"\\\g<0>", printable(cell)), quote=False)
            .replace("$", "&#36;")
            .replace("~", "&#126;")
        )

    body = [[*map(escaped, row[:left]), *row[left:]] for row in rows[1:]]
    rule = [":--"] * left + ["--:"] * (len(rows[0]) - left)
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], rule, *body))


def latex(rows: Grid) -> str:
    head, *body, mean = (
        " & ".join(printable(cell).translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in rows
    )
    start = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
    return "\n".join(
        [start, r"\toprule", head, r"\midrule", *body, r"\midrule", mean, r"\bottomrule", r"\end{tabular}"]
    )


def html(rows: Grid, lines: list[str]) -> str:
    cells = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for tag, row in zip(["th", *["td"] * len(rows)], rows, strict=False)
    )
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>" + "".join(
        f"<p>{escape(line)}</p>" for line in lines
    )
