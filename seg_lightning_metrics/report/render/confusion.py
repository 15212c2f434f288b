"""The figure of the confusion matrix."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from ..data import ReportData
from .choice import MOST_CLASSES, worst_classes_first
from .style import Margins, label, panels, width_of

_MOST_WITH_NUMBERS = 12  # classes
_POINTS_PER_INCH = 72


def confusion_figure(report: ReportData, table: pd.DataFrame) -> Figure:
    chosen = set(worst_classes_first(report)[:MOST_CLASSES])
    shown = [index for index, name in enumerate(table.index) if index == 0 or name in chosen]
    voxels = table.to_numpy()
    all_shares = voxels / np.maximum(voxels.sum(axis=1, keepdims=True), 1)
    shares = all_shares[np.ix_(shown, shown)]

    names = [label(table.index[index]) for index in shown]
    font_size = 8 if len(names) <= 45 else 6
    cell = 0.42 if len(names) <= _MOST_WITH_NUMBERS else font_size * 0.02
    side = max(2.6, len(names) * cell)
    margin = 0.45 + width_of(names, font_size)
    figure, (axes,) = panels(1, 1, (side, side), Margins(left=margin, right=0.95, top=0.4, bottom=margin))

    image = axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1), interpolation="nearest")
    colour_bar = axes.inset_axes((1 + 0.15 / side, 0, 0.13 / side, 1))
    figure.colorbar(image, cax=colour_bar, ticks=[0, 0.01, 0.1, 0.25, 0.5, 1])
    gap = 0.06 * len(names) / side
    for place, name in enumerate(names):
        axes.text(-0.5 - gap, place, name, ha="right", va="center", size=font_size)
        axes.text(place, len(names) - 0.5 + gap, name, ha="center", va="top", size=font_size, rotation=90)
    if len(names) <= _MOST_WITH_NUMBERS:
        _write_shares(axes, shares)
    axes.set(xticks=[], yticks=[], title="Share of each reference class")
    axes.set_ylabel("reference", labelpad=_POINTS_PER_INCH * (margin - 0.3))
    axes.set_xlabel("prediction", labelpad=_POINTS_PER_INCH * (margin - 0.3))
    axes.spines[:].set(visible=True, color="0.7")
    return figure


def _write_shares(axes: Axes, shares: np.ndarray) -> None:
    for (row, column), share in np.ndenumerate(shares):
        if share:
            text = f"{share:.2f}" if share >= 0.005 else "<.01"
            axes.text(column, row, text, ha="center", va="center", size=8, color="w" if share > 0.4 else "k")
