"""What figures with a line for each class share: which lines are named, and the legend."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, get_args

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from ..report_data import ReportData
from ..text.choice import worst_classes_first
from ..text.words import class_in_words, counted
from .style import PALETTE, Margins, colours_of, label, width_of

LineStyle = Literal["-", "--", ":", "-."]

_MOST_NAMED = 8  # lines in a legend
_MOST_MARKED = 15  # points on a line
_LINE_STYLES: tuple[LineStyle, ...] = get_args(LineStyle)  # for classes that share a colour
_GREY = "0.75"


class ClassLines:
    """A line for each class that is `drawn`. Among many classes, only the weakest have a colour and a name."""

    def __init__(self, report: ReportData, drawn: Collection[str], why_not_drawn: str) -> None:
        named = [name for name in report.classes if name in drawn]
        if len(drawn) > len(PALETTE):
            named = [name for name in worst_classes_first(report) if name in drawn][:_MOST_NAMED]
        colours = colours_of(report.classes)
        times_used: Counter[str] = Counter()
        self.styles: dict[str, tuple[str, LineStyle]] = {}
        self.legend: list[tuple[Line2D, str]] = []
        for name in named:
            colour = colours[name]
            style = _LINE_STYLES[times_used[colour] % len(_LINE_STYLES)]
            times_used[colour] += 1
            self.styles[name] = colour, style
            self.legend.append((Line2D([], [], color=colour, linestyle=style), label(class_in_words(name))))
        if len(named) < len(drawn):
            others = counted(len(drawn) - len(named), "other class")
            self.legend.append((Line2D([], [], color=_GREY), f"{others};\nthe named ones have\nthe lowest Dice"))
        if len(drawn) < len(report.classes):
            left_out = counted(len(report.classes) - len(drawn), "class")
            self.legend.append((Line2D([], [], linestyle=""), f"not drawn: {left_out}\n{why_not_drawn}"))

    def draw(self, axes: Axes, lines: Mapping[str, np.ndarray], markers: bool = True) -> None:
        """Each line is a `(points, 2)` array."""
        others = [points for name, points in lines.items() if name not in self.styles]
        axes.add_collection(LineCollection(others, colors=_GREY, linewidths=0.6))
        lone_points = [points[0] for points in others if len(points) == 1]
        if lone_points:
            axes.plot(*np.transpose(lone_points), "o", color=_GREY, ms=2)
        for name, (colour, style) in self.styles.items():
            if name in lines:
                marker = "o" if markers and len(lines[name]) <= _MOST_MARKED else ""
                axes.plot(*lines[name].T, color=colour, linestyle=style, marker=marker, ms=3, lw=1.5, clip_on=False)
        axes.grid(True)

    def margins(self) -> Margins:
        """Margins with room for the legend on the right."""
        lines = [line for _, text in self.legend for line in text.splitlines()]
        return Margins(left=0.7, right=0.8 + width_of([*lines, "mean"]), top=0.45, bottom=0.55)

    def add_legend(self, axes: Axes, first: Sequence[tuple[Line2D, str]] = ()) -> None:
        lines, names = zip(*first, *self.legend, strict=True)
        axes.legend(lines, names, loc="upper left", bbox_to_anchor=(1.02, 1))

    def in_words(self) -> str:
        """The legend as one line, for an alt text."""
        return "; ".join(text.replace("\n", " ") for _, text in self.legend)
