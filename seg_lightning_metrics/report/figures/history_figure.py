"""The figure of each metric's means over the epochs."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..report_data import ReportData
from ..safe_names import key_names
from ..text.choice import metrics_in_order
from ..text.tabulation import heading
from ..text.words import joined
from .lines import ClassLines
from .style import fitted, panels, use_log_if_wide, use_plain_numbers

_PANEL = (3.3, 2.5)  # inches


def history_figure(report: ReportData, epochs: list[float], scalars: Mapping[str, list[float]], axis: str) -> Figure:
    metrics = metrics_in_order(report)
    keys = dict(zip(report.classes, key_names(tuple(report.classes)), strict=True))
    by_metric = {}
    for metric in metrics:
        by_class = {name: scalars.get(f"{metric.name}/{key}", []) for name, key in keys.items()}
        defined = [name for name, own in by_class.items() if np.isfinite(own).any()]
        by_metric[metric.name] = {name: np.column_stack([epochs, by_class[name]]) for name in defined}
    class_lines = ClassLines(report, set().union(*by_metric.values()), "with no score")

    columns = min(len(metrics), max(2, math.isqrt(len(metrics) + 3)))
    figure, all_axes = panels(len(metrics), columns, _PANEL, class_lines.margins(), (0.7, 0.9))
    for axes, metric in zip(all_axes, metrics, strict=True):
        marker = "o" if len(epochs) == 1 else ""
        (mean,) = axes.plot(epochs, scalars[f"{metric.name}/mean"], "k", lw=2.2, zorder=3, marker=marker)
        class_lines.draw(axes, by_metric[metric.name])
        if axes is all_axes[columns - 1]:
            class_lines.add_legend(axes, [(mean, "mean")])
        use_plain_numbers(axes.yaxis)
        if metric.unit == "distance":
            use_log_if_wide(axes.yaxis)
        axes.set(title=fitted(heading(report, metric.name), _PANEL[0]), xlabel=axis)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    figure.set_label(f"Lines of {joined(by_metric)} by {axis}, for the mean and for {class_lines.in_words()}.")
    return figure
