"""The figure of the confusion matrix: by reference, which shows what is missed, and by prediction."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from ..report_data import ReportData
from ..text.mix_ups import mix_ups, shares
from ..text.words import counted
from .style import Margins, add_caption, label, panels, width_of

_MOST_CLASSES = 30
_MOST_WITH_NUMBERS = 12  # rows
_MOST_DESCRIBED = 3  # cells, in the alt text
_POINTS_PER_INCH = 72
_TITLES = ("Share of each reference class (row)", "Share of each predicted class (column)")


def confusion_figure(report: ReportData, matrix: np.ndarray) -> Figure:
    names, shown, left_out = _most_confused(report.results.confusion_names, matrix)
    cell = 0.42 if len(names) <= _MOST_WITH_NUMBERS else 0.16
    side = max(3.0, len(names) * cell)
    margin = 0.55 + width_of(names)
    figure, all_axes = panels(2, 2, (side, side), Margins(margin, right=0.95, top=0.85, bottom=margin), (0.3, 0))
    for axes, title, own_shares in zip(all_axes, _TITLES, shares(shown), strict=True):
        image = axes.imshow(own_shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1), interpolation="nearest")
        if len(names) <= _MOST_WITH_NUMBERS:
            _write_shares(axes, own_shares)
        below = axes.get_xaxis_transform()
        for place, name in enumerate(names):
            axes.text(place, -0.06 / side, name, transform=below, ha="center", va="top", size=8, rotation=90)
        axes.set(xticks=[], yticks=[], title=title)
        axes.set_xlabel("prediction", labelpad=_POINTS_PER_INCH * (margin - 0.3))
        axes.spines[:].set(visible=True, color="0.7")

    left, right = all_axes
    for place, name in enumerate(names):
        left.text(-0.06 / side, place, name, transform=left.get_yaxis_transform(), ha="right", va="center", size=8)
    left.set_ylabel("reference", labelpad=_POINTS_PER_INCH * (margin - 0.3))
    colour_bar = right.inset_axes((1 + 0.15 / side, 0, 0.13 / side, 1))
    figure.colorbar(image, cax=colour_bar, ticks=[0, 0.01, 0.1, 0.25, 0.5, 1])

    caption = f"Left: what each class was taken for. Right: what each prediction was in truth.{left_out}"
    add_caption(figure, caption)
    figure.set_label(f"Two confusion matrices of the voxels. {caption}{_largest_in_words(report)}")
    return figure


def _most_confused(names: list[str], matrix: np.ndarray) -> tuple[list[str], np.ndarray, str]:
    """The labels, a matrix in which the other classes are added up, and sentences on what is left out."""
    of_reference, of_prediction = shares(matrix)
    np.fill_diagonal(of_reference, 0)
    np.fill_diagonal(of_prediction, 0)
    errors = np.maximum(of_reference.sum(axis=1), of_prediction.sum(axis=0))
    present = np.flatnonzero(matrix[1:].any(axis=1) | matrix[:, 1:].any(axis=0)) + 1
    worst = present[np.argsort(-errors[present], kind="stable")]
    shown = [0, *sorted(worst[:_MOST_CLASSES])]
    labels = [label(names[index]) for index in shown]
    groups = np.zeros((len(shown), len(names)))
    groups[range(len(shown)), shown] = 1

    left_out = ""
    if len(worst) > _MOST_CLASSES:
        others = counted(len(worst) - _MOST_CLASSES, "other class")
        labels.append(others)
        groups = np.vstack([groups, 1 - groups.sum(axis=0)])
        left_out += f" Added up in the last row and column: {others}, with smaller errors."
    if len(present) < len(names) - 1:
        left_out += f" Not shown: {counted(len(names) - 1 - len(present), 'absent class')}."
    return labels, groups @ matrix @ groups.T, left_out


def _write_shares(axes: Axes, own_shares: np.ndarray) -> None:
    for (row, column), share in np.ndenumerate(own_shares):
        if share:
            text = f"{share:.2f}" if share >= 0.005 else "<.01"
            axes.text(column, row, text, ha="center", va="center", size=8, color="w" if share > 0.4 else "k")


def _largest_in_words(report: ReportData) -> str:
    largest = sorted(mix_ups(report.results), key=lambda one: -one.share_of_reference)[:_MOST_DESCRIBED]
    return "".join(f" {one.in_words()}." for one in largest)
