"""Figures with a line for each class: the curves, and the scores over the epochs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ..data import ReportData
from ..names import key_names
from .choice import MOST_METRICS, shown_metrics, worst_classes_first
from .style import PALETTE, Margins, colours_of, label, panels, width_of
from .tables import heading

Legend = list[tuple[Line2D, str]]

_MOST_NAMED = 8  # lines in a legend
_MOST_MARKED = 15  # points on a line
_LINE_STYLES = ("-", "--", ":", "-.")  # for classes that share a colour


class CurveLayout(NamedTuple):
    title: str
    x_column: str
    y_column: str
    x_label: str
    y_label: str


CURVES = {
    "roc": CurveLayout("ROC", "fpr", "tpr", "false positive rate", "true positive rate"),
    "pr": CurveLayout("Precision and recall", "recall", "precision", "recall", "precision"),
    "reliability": CurveLayout(
        "Reliability", "probability", "frequency", "predicted probability", "share in the reference"
    ),
    "dice_threshold": CurveLayout("Dice by threshold", "threshold", "dice", "threshold", "Dice"),
}


def curve_figure(report: ReportData, kind: str) -> Figure:
    layout = CURVES[kind]
    figure, (axes,) = panels(1, 1, (3.4, 3.2), _margins(report))
    table = report.curves[kind]
    points = table[[layout.x_column, layout.y_column]].to_numpy()
    rows = table.groupby("class", sort=False).indices
    if kind in ("roc", "reliability"):
        axes.plot([0, 1], [0, 1], color="0.5", lw=0.7, linestyle=":")
    lines = {name: points[rows[name]] for name in report.classes if name in rows}
    _add_legend(axes, _draw_lines(axes, report, lines))

    title = layout.title
    if kind == "dice_threshold" and len(lines) <= len(PALETTE):
        best = report.curves["best_threshold"]
        colours = best["class"].map(colours_of(report.classes))
        axes.scatter(
            best["threshold"], best["dice"], c=colours, s=22, edgecolors="k", linewidths=0.5, zorder=3, clip_on=False
        )
        title += " (dots: the best)"
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel=layout.x_label, ylabel=layout.y_label, title=title)
    return figure


def history_figure(report: ReportData, epochs: list[float], scalars: Mapping[str, list[float]], axis: str) -> Figure:
    metrics = shown_metrics(report) or report.metrics[:MOST_METRICS]
    columns = min(len(metrics), 2)
    class_keys = key_names(tuple(report.classes))
    figure, all_axes = panels(math.ceil(len(metrics) / 2), columns, (3.3, 2.3), _margins(report), (0.6, 0.8))
    for place, metric in enumerate(metrics):
        axes = all_axes[place]
        lines = {}
        for name, key in zip(report.classes, class_keys, strict=True):
            if f"{metric}/{key}" in scalars:
                lines[name] = np.column_stack([epochs, scalars[f"{metric}/{key}"]])
        marker = "o" if len(epochs) == 1 else ""
        (mean,) = axes.plot(epochs, scalars[f"{metric}/mean"], "k", lw=2.2, zorder=3, marker=marker)
        legend = _draw_lines(axes, report, lines)
        if place == columns - 1:
            _add_legend(axes, [(mean, "mean"), *legend])
        axes.set(title=heading(report, metric), xlabel=axis)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    for axes in all_axes[len(metrics) :]:
        axes.remove()
    return figure


def _draw_lines(axes: Axes, report: ReportData, lines: Mapping[str, np.ndarray]) -> Legend:
    """If there are many classes, only the worst keep their colours and names. The others are grey."""
    named = list(lines)
    if len(lines) > len(PALETTE):
        named = [name for name in worst_classes_first(report) if name in lines][:_MOST_NAMED]
    others = [points for name, points in lines.items() if name not in named]
    axes.add_collection(LineCollection(others, colors="0.75", linewidths=0.6))

    colours = colours_of(report.classes)
    times_used: Counter[str] = Counter()
    legend = []
    for name in named:
        colour = colours[name]
        style = _LINE_STYLES[times_used[colour] % len(_LINE_STYLES)]
        times_used[colour] += 1
        marker = "o" if len(lines[name]) <= _MOST_MARKED else ""
        (line,) = axes.plot(*lines[name].T, color=colour, linestyle=style, marker=marker, ms=3, lw=1.5, clip_on=False)
        legend.append((line, label(name)))
    if others:
        legend.append((Line2D([], [], color="0.75"), f"{len(others)} other classes"))
    axes.grid(True)
    return legend


def _add_legend(axes: Axes, entries: Sequence[tuple[Line2D, str]]) -> None:
    """The names are set afterwards, because Matplotlib drops an entry whose name starts with an underscore."""
    lines = [line for line, _ in entries]
    legend = axes.legend(lines, ["-"] * len(lines), loc="upper left", bbox_to_anchor=(1.02, 1))
    for text, (_, name) in zip(legend.get_texts(), entries, strict=True):
        text.set_text(name)


def _margins(report: ReportData) -> Margins:
    """With room for the legend on the right."""
    names = [label(name) for name in report.classes]
    names.append("000 other classes" if len(names) > len(PALETTE) else "mean")
    return Margins(left=0.65, right=0.8 + width_of(names), top=0.4, bottom=0.55)
