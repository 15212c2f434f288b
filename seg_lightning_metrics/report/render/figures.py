"""The figures of a report, legible at 2 classes and at over a hundred."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from PIL.Image import Image

from ..data import ReportData
from ..names import key_names
from .style import PALETTE, colours_of, label, panels, rendered, room_for, styled
from .tables import heading
from .worst_cases import worst_cases

_MOST_NAMED = 8  # lines in a legend
_MOST_ROWS = 130  # classes in the spread and the confusion matrix
_MOST_DOTS = 150  # cases of one class in the spread
_CURVES = {
    "roc": ("ROC", "fpr", "tpr", "false positive rate", "true positive rate"),
    "pr": ("Precision and recall", "recall", "precision", "recall", "precision"),
    "reliability": ("Reliability", "probability", "frequency", "predicted probability", "share in the reference"),
    "dice_threshold": ("Dice by threshold", "threshold", "dice", "threshold", "Dice"),
}


def _shown_metrics(report: ReportData) -> list[str]:
    metrics = [one for one in report.results.metrics.values() if not one.pooled and not one.overall]
    return [one.name for one in sorted(metrics, key=lambda one: one.unit in ("count", "volume"))][:4]


def _worst_first(report: ReportData) -> list[str]:
    """The classes that some mask holds, by Dice. Those that are only ever spurious come last."""
    counts = report.results.counts
    both, either = counts.tp.sum(axis=0), (counts.predicted + counts.reference).sum(axis=0)
    return [
        report.classes[index]
        for index in np.lexsort([both / np.maximum(either, 1), ~counts.reference.any(axis=0)])
        if either[index]
    ]


def _lines(
    axes: Any, report: ReportData, lines: Mapping[str, np.ndarray], legend: bool = True, extra: Any = ()
) -> None:
    """A line for each class. Among many, the weakest few keep their colours and names and the rest are grey."""
    colours = colours_of(report.classes)
    named = (
        list(lines)
        if len(lines) <= len(PALETTE)
        else [name for name in _worst_first(report) if name in lines][:_MOST_NAMED]
    )
    others = [line for name, line in lines.items() if name not in named]
    axes.add_collection(LineCollection(others, colors="0.75", linewidths=0.6))
    handles, used = list(extra), []
    for name in named:
        used.append(colours[name])
        style = ("-", "--", ":", "-.")[(used.count(colours[name]) - 1) % 4]  # where two classes share a colour
        marker = "o" if len(lines[name]) <= 15 else ""
        handles += axes.plot(
            *lines[name].T, color=colours[name], linestyle=style, marker=marker, ms=3, lw=1.5, clip_on=False
        )
    names = [handle.get_label() for handle in extra] + [label(name) for name in named]
    if others:
        handles, names = [*handles, Line2D([], [], color="0.75")], [*names, f"{len(others)} other classes"]
    axes.grid(True)
    if legend:
        for text, name in zip(
            axes.legend(handles, ["-"] * len(names), loc="upper left", bbox_to_anchor=(1.02, 1)).get_texts(),
            names,
            strict=True,
        ):
            text.set_text(name)  # a legend would drop a name that starts with an underscore


def _legend_room(report: ReportData) -> float:
    return 0.8 + room_for(
        [*map(label, report.classes), "000 other classes" if len(report.classes) > len(PALETTE) else "mean"]
    )


def _curve(report: ReportData, kind: str) -> Figure:
    title, x, y, x_name, y_name = _CURVES[kind]
    figure, (axes,) = panels(1, 1, (3.4, 3.2), (0.65, _legend_room(report), 0.4, 0.55))
    table = report.curves[kind]
    points, rows = table[[x, y]].to_numpy(), table.groupby("class", sort=False).indices
    if kind in ("roc", "reliability"):
        axes.plot([0, 1], [0, 1], color="0.5", lw=0.7, linestyle=":")
    _lines(axes, report, {name: points[rows[name]] for name in report.classes if name in rows})
    if kind == "dice_threshold" and len(rows) <= len(PALETTE):
        best = report.curves["best_threshold"]
        colours = best["class"].map(colours_of(report.classes))
        axes.scatter(
            best["threshold"], best["dice"], c=colours, s=22, edgecolors="k", linewidths=0.5, zorder=3, clip_on=False
        )
        title += " (dots: the best)"
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel=x_name, ylabel=y_name, title=title)
    return figure


def _spread(report: ReportData, metrics: list[str]) -> Figure:
    chosen = set(_worst_first(report)[:_MOST_ROWS]) or set(report.classes[:_MOST_ROWS])
    shown = [index for index, name in enumerate(report.classes) if name in chosen]
    names, colours = (
        [label(report.classes[index]) for index in shown],
        np.array(list(colours_of(report.classes).values()))[shown],
    )
    height = len(shown) * (0.42 if len(shown) <= 10 else 0.16)
    margins = 0.3 + room_for(names), 0.25, 0.85, 0.55
    figure, all_axes = panels(1, len(metrics), (max(2.3, 5.0 / len(metrics)), max(height, 0.7)), margins, (0.3, 0))
    for axes, metric in zip(all_axes, metrics, strict=True):
        for row, values in enumerate(report.results.values[metric].T[shown]):
            if not len(values := np.sort(values[np.isfinite(values)])):
                continue
            dots = values[np.linspace(0, len(values) - 1, min(len(values), _MOST_DOTS)).round().astype(int)]
            jitter = (np.arange(len(dots)) * 0.618 % 1 - 0.5) * 0.55 * (len(dots) > 1)
            axes.plot(dots, row + jitter, "o", color=colours[row], ms=3.5, mew=0, alpha=0.7, clip_on=False)
        means = report.means[metric][1][shown]
        axes.plot(
            means,
            range(len(shown)),
            "|",
            color="k",
            ms=16 if len(shown) <= 10 else 8,
            mew=1.3,
            clip_on=False,
            zorder=1.5,
        )
        axes.hlines(range(len(shown)), 0, 1, transform=axes.get_yaxis_transform(), color="0.94", lw=0.6, zorder=0)
        if report.results.metrics[metric].unit == "distance":
            axes.set_xlim(left=0)
            if axes.get_xlim()[1] > 40:  # one miss must not flatten the rest
                axes.set_xscale("symlog", linthresh=1, linscale=0.3)
                axes.xaxis.set_major_formatter("{x:g}")
        else:
            axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        axes.set(ylim=(len(shown) - 0.5, -0.5), yticks=[], title=heading(report, metric))
        axes.tick_params(labeltop=len(shown) > 25)
        axes.grid(True, axis="x")
    for row, name in enumerate(names):
        all_axes[0].text(-0.03, row, name, transform=all_axes[0].get_yaxis_transform(), ha="right", va="center", size=8)
    left_out = len(report.classes) - len(shown)
    note = (
        f" Not shown: {left_out} absent or better classes."
        if len(shown) == _MOST_ROWS
        else f" Not shown: {left_out} absent classes."
    )
    figure.text(
        0.01,
        1 - 0.2 / figure.get_figheight(),
        "Dots are cases; bars are means." + note * bool(left_out),
        size=8,
        color="0.35",
    )
    return figure


def _confusion(report: ReportData, table: Any) -> Figure:
    chosen = set(_worst_first(report)[:_MOST_ROWS])
    shown = [index for index, name in enumerate(table.index) if not index or name in chosen]
    voxels = table.to_numpy()
    shares = (voxels / np.maximum(voxels.sum(axis=1, keepdims=True), 1))[np.ix_(shown, shown)]
    names, size = [label(table.index[index]) for index in shown], 8 if len(shown) <= 45 else 6
    side, room = max(2.6, len(shown) * (0.42 if len(shown) <= 12 else size * 0.02)), 0.45 + room_for(names, size)
    figure, (axes,) = panels(1, 1, (side, side), (room, 0.95, 0.4, room))
    image = axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1), interpolation="nearest")
    figure.colorbar(
        image, cax=axes.inset_axes((1 + 0.15 / side, 0, 0.13 / side, 1)), ticks=[0, 0.01, 0.1, 0.25, 0.5, 1]
    )
    for place, name in enumerate(names):
        axes.text(-0.5 - 0.06 * len(names) / side, place, name, ha="right", va="center", size=size)
        axes.text(
            place, len(names) - 0.5 + 0.06 * len(names) / side, name, ha="center", va="top", size=size, rotation=90
        )
    for (row, column), share in np.ndenumerate(shares if len(shown) <= 12 else []):
        if share:
            text = f"{share:.2f}" if share >= 0.005 else "<.01"
            axes.text(column, row, text, ha="center", va="center", size=8, color="w" if share > 0.4 else "k")
    axes.set(xticks=[], yticks=[], title="Share of each reference class")
    axes.set_ylabel("reference", labelpad=72 * (room - 0.3))
    axes.set_xlabel("prediction", labelpad=72 * (room - 0.3))
    axes.spines[:].set(visible=True, color="0.7")
    return figure


def draw(report: ReportData) -> dict[str, Image]:
    with styled():
        figures = {}
        if (metrics := _shown_metrics(report)) and report.results.cases:
            figures["spread"] = _spread(report, metrics)
        figures |= {kind: _curve(report, kind) for kind in _CURVES if kind in report.curves}
        if report.confusion is not None:
            figures["confusion"] = _confusion(report, report.confusion)
        if report.results.pictures:
            figures["worst_cases"] = worst_cases(report)
        return {name: rendered(figure) for name, figure in figures.items()}


def draw_history(
    report: ReportData, epochs: list[float], scalars: Mapping[str, list[float]], axis: str = "epoch"
) -> Image:
    """Each class's scores over the epochs. `report` is the latest."""
    metrics = _shown_metrics(report) or report.metrics[:4]
    columns, keys = min(len(metrics), 2), dict(zip(report.classes, key_names(tuple(report.classes)), strict=True))
    with styled():
        figure, all_axes = panels(
            math.ceil(len(metrics) / 2), columns, (3.3, 2.3), (0.65, _legend_room(report), 0.4, 0.55), (0.6, 0.8)
        )
        for place, (axes, metric) in enumerate(zip(all_axes, metrics, strict=False)):
            lines = {
                name: np.column_stack([epochs, scalars[key]])
                for name in keys
                if (key := f"{metric}/{keys[name]}") in scalars
            }
            mean = axes.plot(
                epochs, scalars[f"{metric}/mean"], "k", lw=2.2, label="mean", zorder=3, marker="o" * (len(epochs) == 1)
            )
            _lines(axes, report, lines, place == columns - 1, mean)
            axes.set(title=heading(report, metric), xlabel=axis)
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        for axes in all_axes[len(metrics) :]:
            axes.remove()
        return rendered(figure)
