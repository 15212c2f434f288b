"""The figures of curves: those of the voxels' probabilities, and those of detection."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..report_data import ReportData
from ..safe_names import as_unicode
from .lines import ClassLines
from .style import PALETTE, colours_of, panels, use_log_marks


class CurveLayout(NamedTuple):
    title: str
    x_column: str
    y_column: str
    x_label: str
    y_label: str
    why_not_drawn: str = "in no reference"


_TOO_PLAIN = "that no case holds,\nor that all hold"
CURVES = {
    "roc": CurveLayout("ROC of the voxels", "fpr", "tpr", "false positive rate", "true positive rate"),
    "pr": CurveLayout("Precision and recall of the voxels", "recall", "precision", "recall", "precision"),
    "reliability": CurveLayout(
        "Reliability", "probability", "frequency", "predicted probability", "share in the reference", "with no scores"
    ),
    "dice_threshold": CurveLayout("Dice by threshold", "threshold", "dice", "threshold", "Dice"),
    "froc": CurveLayout("FROC", "fp_per_case", "sensitivity", "false positives per case", "share of lesions found"),
    "lesion_pr": CurveLayout("Precision and recall of the lesions", "recall", "precision", "recall", "precision"),
    "case_roc": CurveLayout("ROC of the cases", "fpr", "tpr", "false positive rate", "true positive rate", _TOO_PLAIN),
}
_FROC_MARKS = {1 / 8: "1/8", 1 / 4: "1/4", 1 / 2: "1/2", 1: "1", 2: "2", 4: "4", 8: "8"}
_FROC_RANGE = (1 / 16, 16)
_MOST_DECADES = 8  # of the false positive rate

Lines = dict[str, np.ndarray]  # by class: (points, 2)


def curve_figure(report: ReportData, kind: str) -> Figure:
    layout = CURVES[kind]
    lines = _lines_of(report, kind)
    class_lines = ClassLines(report, lines, layout.why_not_drawn)
    figure, (axes,) = panels(1, 1, (3.4, 3.2), class_lines.margins())
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel=layout.x_label, ylabel=layout.y_label, title=layout.title)
    if kind == "roc":
        lines = _on_log_axis(axes, lines)
    elif kind == "froc":
        lines = _as_froc(axes, lines)
    elif kind == "lesion_pr":
        lines = {name: _precision_steps(points) for name, points in lines.items()}
    elif kind == "dice_threshold" and len(lines) <= len(PALETTE):
        _mark_best_thresholds(axes, report)
    elif kind in ("reliability", "case_roc"):
        axes.plot([0, 1], [0, 1], color="0.5", lw=0.7, linestyle=":")
    class_lines.draw(axes, lines, markers=kind == "reliability")
    class_lines.add_legend(axes)
    figure.set_label(f"{layout.title}: {layout.y_label} against {axes.get_xlabel()}, for {class_lines.in_words()}.")
    return figure


def _lines_of(report: ReportData, kind: str) -> Lines:
    layout = CURVES[kind]
    table = report.curves[kind]
    points = table[[layout.x_column, layout.y_column]].to_numpy(float)
    rows = table.groupby("class", sort=False).indices
    return {name: points[rows[as_unicode(name)]] for name in report.classes if as_unicode(name) in rows}


def _on_log_axis(axes: Axes, lines: Lines) -> Lines:
    """Nearly all voxels are negatives, so all that matters happens at tiny rates. A rate of 0 lies at the left edge."""
    rates = np.concatenate([points[:, 0] for points in lines.values()])
    decades = int(np.clip(math.ceil(-math.log10(rates[rates > 0].min())), 2, _MOST_DECADES))
    lowest = 10.0**-decades
    powers = range(0, -decades - 1, -1 if decades <= 6 else -2)
    _set_log_axis(axes, (lowest, 1), {10.0**power: _power_of_ten(power) for power in powers})
    chance = np.geomspace(lowest, 1)
    axes.plot(chance, chance, color="0.5", lw=0.7, linestyle=":")
    return {name: np.maximum(points, [lowest, 0]) for name, points in lines.items()}


def _as_froc(axes: Axes, lines: Lines) -> Lines:
    """The sensitivity at a rate is that of the last point at or below it."""
    _set_log_axis(axes, _FROC_RANGE, _FROC_MARKS)
    lowest, highest = _FROC_RANGE
    stepped = {}
    for name, points in lines.items():
        points = np.vstack([[0, 0], points[np.lexsort(points.T[::-1])]])
        rates = np.unique(np.clip([*points[:, 0], highest], lowest, highest))
        found = points[np.searchsorted(points[:, 0], rates, "right") - 1, 1]
        stepped[name] = np.column_stack([rates.repeat(2)[1:], found.repeat(2)[:-1]])
    return stepped


def _precision_steps(points: np.ndarray) -> np.ndarray:
    """Each gain in recall has the precision at its end, so the area under the steps is the average precision."""
    recall, precision = points[np.lexsort([-points[:, 1], points[:, 0]])].T
    return np.column_stack([np.concatenate([[0], recall.repeat(2)[:-1]]), precision.repeat(2)])


def _mark_best_thresholds(axes: Axes, report: ReportData) -> None:
    best = report.curves["best_threshold"]
    colours = best["class"].map(colours_of(list(map(as_unicode, report.classes))))
    axes.scatter(best["threshold"], best["dice"], 22, colours, edgecolors="k", linewidths=0.5, zorder=3, clip_on=False)
    axes.set_title(f"{axes.get_title()} (dots: the best)")


def _set_log_axis(axes: Axes, limits: tuple[float, float], marks: dict[float, str]) -> None:
    use_log_marks(axes, limits, marks)
    axes.set_xlabel(f"{axes.get_xlabel()} (logarithmic)")


def _power_of_ten(power: int) -> str:
    return "10" + str(power).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")) if power else "1"
