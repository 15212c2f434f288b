"""Bland-Altman plots of the volumes."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure

from ..report_data import ReportData
from ..stats.agreement import volume_unit_of, volumes_of
from ..text.choice import worst_classes_first
from ..text.words import class_in_words, counted
from .style import Margins, add_caption, colours_of, fitted, label, panels, use_plain_numbers

_MOST_CLASSES = 24
_MOST_COLUMNS = 4
_MOST_DOTS = 2000  # in one plot


def agreement_figure(report: ReportData) -> Figure:
    present = worst_classes_first(report)
    shown = [index for index, name in enumerate(report.classes) if name in present[:_MOST_CLASSES]]
    predicted, reference = volumes_of(report.results)
    unit = volume_unit_of(report.results)
    colours = colours_of(report.classes)
    columns = min(len(shown), _MOST_COLUMNS)
    size = (max(2.1, 4.6 / columns), 1.9)
    margins = Margins(left=0.95, right=0.35, top=0.8, bottom=0.55)
    figure, all_axes = panels(len(shown), columns, size, margins, (0.75, 0.9))
    for axes, index in zip(all_axes, shown, strict=True):
        name = report.classes[index]
        row = report.agreement.iloc[index]
        middles = (predicted[:, index] + reference[:, index]) / 2
        errors = predicted[:, index] - reference[:, index]
        cases = np.argsort(errors)[: row["n"]]
        cases = cases[np.linspace(0, len(cases) - 1, min(len(cases), _MOST_DOTS)).round().astype(int)]
        axes.plot(middles[cases], errors[cases], "o", color=colours[name], ms=3.5, mew=0, alpha=0.7)
        axes.axhline(0, color="0.8", lw=0.7)
        axes.axhline(row["bias"], color="k", lw=1)
        if row["n"] > 1:
            axes.axhline(row["lower_limit"], color="k", lw=0.8, linestyle="--")
            axes.axhline(row["upper_limit"], color="k", lw=0.8, linestyle="--")
        axes.set(title=fitted(label(class_in_words(name)), size[0] + 0.5), xlabel=f"mean of the two ({unit})")
        use_plain_numbers(axes.xaxis)
        use_plain_numbers(axes.yaxis)
        if axes in all_axes[::columns]:
            axes.set_ylabel("predicted − reference")
    caption = "Solid: the bias. Dashed: the limits of agreement."
    if len(present) > len(shown):
        caption += f" Not shown: {counted(len(present) - len(shown), 'class')} with a higher Dice or no reference."
    add_caption(figure, caption)
    figure.set_label(
        f"Bland-Altman plots of {counted(len(shown), 'class')}: each case's predicted minus reference volume against "
        f"their mean, in {unit}. {caption}"
    )
    return figure
