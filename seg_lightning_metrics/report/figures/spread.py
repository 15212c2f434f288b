"""Figures with a row of dots for each class or model, and a dot for each case."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..report_data import ReportData
from ..text.choice import MOST_METRICS, metrics_in_order, worst_classes_first
from ..text.tabulation import digits_of, heading, number
from ..text.words import not_shown
from .style import Margins, add_caption, colours_of, fitted, label, panels, use_log_if_wide, use_plain_numbers, width_of

_MOST_CLASSES = 130
_MOST_DOTS = 150  # in one row
_MOST_DOTS_OVER_BAR = 10  # more dots would hide the bar
_MOST_WIDE_ROWS = 10
_MOST_ROWS_WITH_ONE_SCALE = 25
_GOLDEN_RATIO = 0.618  # its multiples spread evenly between 0 and 1
_ALL_CLASSES = "all classes"


class DotPanel(NamedTuple):
    title: str
    values: np.ndarray  # (rows, cases)
    means: np.ndarray  # by row
    is_distance: bool
    limits: np.ndarray | None = None  # (2, rows), for a line through each mean


def spread_figures(report: ReportData) -> dict[str, Figure]:
    """`spread`, `spread_2` and so on, with every metric that has a value for each case."""
    if not report.results.cases:
        return {}
    figures = []
    for overall in (False, True):
        metrics = [
            metric.name for metric in metrics_in_order(report) if not metric.pooled and metric.overall == overall
        ]
        for start in range(0, len(metrics), MOST_METRICS):
            figures.append(_spread_figure(report, metrics[start : start + MOST_METRICS], overall))
    return {f"spread_{place}" if place > 1 else "spread": figure for place, figure in enumerate(figures, start=1)}


def _spread_figure(report: ReportData, metrics: list[str], overall: bool) -> Figure:
    colours = colours_of([_ALL_CLASSES] if overall else report.classes)
    present = (not overall and worst_classes_first(report)) or list(colours)
    chosen = set(present[:_MOST_CLASSES])
    shown = {index: name for index, name in enumerate(colours) if name in chosen}
    dot_panels = []
    lowest_and_highest = []
    for name in metrics:
        metric = report.results.metrics[name]
        values = report.results.values[name].T[list(shown)]
        mean, by_class = report.means[name]
        means = np.array([mean]) if overall else by_class[list(shown)]
        dot_panels.append(DotPanel(heading(report, name), values, means, metric.unit == "distance"))
        digits = digits_of(report, name)
        lowest, highest = (number(pick.reduce(values, axis=None), digits) for pick in (np.fmin, np.fmax))
        lowest_and_highest.append(f"{heading(report, name)} from {lowest} to {highest}")

    caption = "Dots are cases; bars are means."
    if len(report.results.cases) > _MOST_DOTS:
        caption += f" A row has at most {_MOST_DOTS} dots, with the extremes among them."
    infinite = sum(np.isinf(panel.values).sum() for panel in dot_panels)
    absent = len(colours) - len(present)
    caption += not_shown({"absent class": absent, "other class": len(present) - len(shown), "infinite value": infinite})
    figure = dot_figure({name: colours[name] for name in shown.values()}, dot_panels, caption)
    figure.set_label(f"The spread over cases, by class: {'; '.join(lowest_and_highest)}. {caption}")
    return figure


def dot_figure(colours: dict[str, str], dot_panels: list[DotPanel], caption: str) -> Figure:
    """`colours` has the name and the colour of each row."""
    names = [label(name) for name in colours]
    row_height = 0.42 if len(names) <= _MOST_WIDE_ROWS else 0.16
    size = (max(2.3, 5.0 / len(dot_panels)), max(len(names) * row_height, 0.7))
    titles = [fitted(panel.title, size[0] + 0.2) for panel in dot_panels]
    more_lines = max(title.count("\n") for title in titles) + (len(names) > _MOST_ROWS_WITH_ONE_SCALE)
    margins = Margins(left=0.3 + width_of(names), right=0.35, top=0.75 + 0.2 * more_lines, bottom=0.45)
    figure, all_axes = panels(len(dot_panels), len(dot_panels), size, margins, (0.45, 0))
    for axes, panel, title in zip(all_axes, dot_panels, titles, strict=True):
        _draw_panel(axes, panel, list(colours.values()))
        axes.set_title(title)
    first = all_axes[0]
    for row, name in enumerate(names):
        first.text(-0.03, row, name, transform=first.get_yaxis_transform(), ha="right", va="center", size=8)
    add_caption(figure, caption)
    return figure


def _draw_panel(axes: Axes, panel: DotPanel, colours: list[str]) -> None:
    rows = len(colours)
    by_colour = defaultdict(list)  # one line for each colour is drawn faster than one for each row
    for row, values in enumerate(panel.values):
        by_colour[colours[row]].append(_dots(row, values))
    for colour, dots in by_colour.items():
        axes.plot(*np.hstack(dots), "o", color=colour, ms=3.5, mew=0, alpha=0.7, clip_on=False)
    bar_size = 16 if rows <= _MOST_WIDE_ROWS else 8
    layer = 3 if panel.values.shape[1] > _MOST_DOTS_OVER_BAR else 1.5
    axes.plot(panel.means, range(rows), "|", color="k", ms=bar_size, mew=1.3, clip_on=False, zorder=layer)
    if panel.limits is not None:
        low, high = np.where(np.isinf(panel.limits), np.nan, panel.limits)
        axes.hlines(range(rows), low, high, colors=colours, lw=2, zorder=1)
    axes.hlines(range(rows), 0, 1, transform=axes.get_yaxis_transform(), color="0.94", lw=0.6, zorder=0)
    use_plain_numbers(axes.xaxis)
    if panel.is_distance:
        use_log_if_wide(axes.xaxis)
    axes.set(ylim=(rows - 0.5, -0.5), yticks=[])
    axes.tick_params(labeltop=rows > _MOST_ROWS_WITH_ONE_SCALE)
    axes.grid(True, axis="x")


def _dots(row: int, values: np.ndarray) -> np.ndarray:
    """The x and y of one row's dots. Of many cases, only the extremes and an even sample of the rest are drawn."""
    values = np.sort(values[np.isfinite(values)])
    if len(values) > _MOST_DOTS:
        ends = _MOST_DOTS // 6
        between = np.linspace(ends, len(values) - ends - 1, _MOST_DOTS - 2 * ends).round().astype(int)
        values = np.concatenate([values[:ends], values[between], values[-ends:]])
    offsets = (np.arange(len(values)) * _GOLDEN_RATIO % 1 - 0.5) * 0.55 if len(values) > 1 else np.zeros(len(values))
    return np.stack([values, row + offsets])
