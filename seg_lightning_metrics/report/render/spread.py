"""Figures with a row of dots for each class or model, and a dot for each case."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..data import ReportData
from .choice import MOST_CLASSES, worst_classes_first
from .style import Margins, add_caption, colours_of, label, panels, width_of
from .tables import heading

_MOST_DOTS = 150  # in one row
_MOST_WIDE_ROWS = 10
_GOLDEN_RATIO = 0.618  # its multiples spread evenly between 0 and 1


class DotPanel(NamedTuple):
    title: str
    values: np.ndarray  # (rows, cases)
    means: np.ndarray  # by row
    is_distance: bool


def spread_figure(report: ReportData, metrics: list[str]) -> Figure:
    classes = report.classes
    chosen = set(worst_classes_first(report)[:MOST_CLASSES]) or set(classes[:MOST_CLASSES])
    shown = [index for index, name in enumerate(classes) if name in chosen]
    dot_panels = []
    for metric in metrics:
        values = report.results.values[metric].T[shown]
        _, means = report.means[metric]
        is_distance = report.results.metrics[metric].unit == "distance"
        dot_panels.append(DotPanel(heading(report, metric), values, means[shown], is_distance))

    caption = "Dots are cases; bars are means."
    if len(shown) < len(classes):
        kind = "absent or better" if len(shown) == MOST_CLASSES else "absent"
        caption += f" Not shown: {len(classes) - len(shown)} {kind} classes."
    colours = colours_of(classes)
    return dot_figure({classes[index]: colours[classes[index]] for index in shown}, dot_panels, caption)


def dot_figure(colours: dict[str, str], dot_panels: list[DotPanel], caption: str) -> Figure:
    """`colours` has the name and the colour of each row."""
    names = [label(name) for name in colours]
    row_height = 0.42 if len(names) <= _MOST_WIDE_ROWS else 0.16
    size = (max(2.3, 5.0 / len(dot_panels)), max(len(names) * row_height, 0.7))
    margins = Margins(left=0.3 + width_of(names), right=0.25, top=0.85, bottom=0.55)
    figure, all_axes = panels(1, len(dot_panels), size, margins, (0.3, 0))
    for axes, panel in zip(all_axes, dot_panels, strict=True):
        _draw_panel(axes, panel, list(colours.values()))
    first = all_axes[0]
    for row, name in enumerate(names):
        first.text(-0.03, row, name, transform=first.get_yaxis_transform(), ha="right", va="center", size=8)
    add_caption(figure, caption)
    return figure


def _draw_panel(axes: Axes, panel: DotPanel, colours: list[str]) -> None:
    rows = len(colours)
    for row, values in enumerate(panel.values):
        _draw_dots(axes, row, values, colours[row])
    bar_size = 16 if rows <= _MOST_WIDE_ROWS else 8
    axes.plot(panel.means, range(rows), "|", color="k", ms=bar_size, mew=1.3, clip_on=False, zorder=1.5)
    axes.hlines(range(rows), 0, 1, transform=axes.get_yaxis_transform(), color="0.94", lw=0.6, zorder=0)
    if panel.is_distance:
        axes.set_xlim(left=0)
        if axes.get_xlim()[1] > 40:  # on a linear axis, one miss would squeeze all other cases together
            axes.set_xscale("symlog", linthresh=1, linscale=0.3)
            axes.xaxis.set_major_formatter("{x:g}")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    axes.set(ylim=(rows - 0.5, -0.5), yticks=[], title=panel.title)
    axes.tick_params(labeltop=rows > 25)
    axes.grid(True, axis="x")


def _draw_dots(axes: Axes, row: int, values: np.ndarray, colour: str) -> None:
    """Of many cases, evenly spaced ones are drawn, from the lowest to the highest."""
    values = np.sort(values[np.isfinite(values)])
    count = min(len(values), _MOST_DOTS)
    if not count:
        return
    dots = values[np.linspace(0, len(values) - 1, count).round().astype(int)]
    offsets = (np.arange(count) * _GOLDEN_RATIO % 1 - 0.5) * 0.55 if count > 1 else np.zeros(1)
    axes.plot(dots, row + offsets, "o", color=colour, ms=3.5, mew=0, alpha=0.7, clip_on=False)
