"""The figure of the worst cases."""

from __future__ import annotations

import math
from typing import Final

import numpy as np
from contourpy import contour_generator
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ...engine.worst_cases import Picture
from ...errors import listed
from ..data import ReportData
from .style import Margins, colours_of, label, panels

_MOST_NAMED = 8  # classes in one picture
_MOST_COLUMNS = 3
_PREDICTION_LINE = (0, (2.5, 1.5))  # dashed
_REFERENCE_LINE: Final = "solid"
_NAME_BOX = {"fc": "w", "ec": "none", "alpha": 0.85, "pad": 1}


def worst_cases_figure(report: ReportData) -> Figure:
    pictures = report.results.pictures
    colours = colours_of(report.classes)
    columns = min(len(pictures), _MOST_COLUMNS)
    rows = math.ceil(len(pictures) / _MOST_COLUMNS)
    side = 5.6 if columns == 1 else 3.5
    margins = Margins(left=0.2, right=0.2, top=0.75, bottom=0.6)
    figure, all_axes = panels(rows, columns, (side, side), margins, (0.3, 1.0))
    for axes, picture in zip(all_axes, pictures, strict=False):
        _draw_slice(axes, picture, colours)
        _name_classes(axes, picture, colours)
        axes.set_title(f"{label(picture.case)}: Dice {picture.dice:.3f}")
        axes.set_xlabel(_caption(report, picture), size=8)
    for axes in all_axes[len(pictures) :]:
        axes.remove()

    legend: list[Artist] = [
        Line2D([], [], color="k", linestyle=_REFERENCE_LINE, label="reference"),
        Line2D([], [], color="k", linestyle=_PREDICTION_LINE, label="prediction"),
    ]
    if pictures[0].scan is None:
        legend.append(Patch(color="0.85", label="wrong"))
    meaning = "largest distance (white: other slice)"
    legend.append(Line2D([], [], color="k", marker="X", mec="w", ms=9, linestyle="", label=meaning))
    figure.legend(handles=legend, loc="upper center", ncols=len(legend))
    return figure


def _draw_slice(axes: Axes, picture: Picture, colours: dict[str, str]) -> None:
    pred, reference = picture.masks
    height, width = pred.shape[1:]
    aspect = picture.pixel[0] / picture.pixel[1]
    if picture.scan is None:
        wrong = (pred != reference).any(axis=0)
        axes.imshow(wrong, cmap="Greys", vmin=0, vmax=4, aspect=aspect, interpolation="nearest")
    else:
        axes.imshow(picture.scan, cmap="gray", vmin=0, vmax=255, aspect=aspect, interpolation="nearest")
    for masks, style in ((pred, _PREDICTION_LINE), (reference, _REFERENCE_LINE)):
        for name, mask in zip(picture.classes, masks, strict=True):
            axes.add_collection(LineCollection(_outline(mask), colors=colours[name], linestyles=style, linewidths=1.3))
    if picture.mark:
        row, column = picture.mark
        fill = "w" if picture.mark_offset else "k"
        edge = "k" if picture.mark_offset else "w"
        axes.plot(column, row, "X", color=fill, mec=edge, ms=10, clip_on=False, zorder=5)
    axes.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5), xticks=[], yticks=[], anchor="N")
    axes.spines[:].set(visible=True, color="0.7")


def _outline(mask: np.ndarray) -> list[np.ndarray]:
    """The mask is padded, so that a contour at the image's edge is closed."""
    contours = contour_generator(z=np.pad(mask, 1).astype(float)).lines(0.5)
    return [np.asarray(contour) - 1 for contour in contours]


def _name_classes(axes: Axes, picture: Picture, colours: dict[str, str]) -> None:
    """Many classes share a colour, so each is named above or below its contour, if there is room."""
    pred, reference = picture.masks
    height, width = pred.shape[1:]
    taken = [picture.mark] if picture.mark else []

    def is_free(row: int, column: int) -> bool:
        return all(abs(row - y) > height / 18 or abs(column - x) > width / 3.5 for y, x in taken)

    wrong_pixels = (pred != reference).sum(axis=(1, 2))
    for index in np.argsort(-wrong_pixels, kind="stable")[:_MOST_NAMED]:
        name = picture.classes[index]
        pixels = np.argwhere(pred[index] | reference[index])
        if not len(pixels):
            continue
        for (row, column), shift, anchor in ((pixels[0], -1, "bottom"), (pixels[-1], 1, "top")):
            if is_free(row, column):
                taken.append((row, column))
                colour = colours[name]
                axes.text(column, row + shift, label(name), c=colour, size=7.5, ha="center", va=anchor, bbox=_NAME_BOX)
                break


def _caption(report: ReportData, picture: Picture) -> str:
    lines = [picture.where] if picture.where else []
    row = report.results.cases.index(picture.case)
    counts = report.results.counts
    missed = np.flatnonzero((counts.predicted[row] == 0) & (counts.reference[row] > 0))
    if len(missed):
        lines.append(f"missed: {listed([label(report.classes[index]) for index in missed], 2)}")
    if picture.mark:
        line = f"✖ {picture.mark_distance:.1f} {report.protocol['unit']} ({label(picture.mark_class)})"
        slices = abs(picture.mark_offset)
        if slices:
            direction = "on" if picture.mark_offset > 0 else "back"
            line += f", {slices} {'slice' if slices == 1 else 'slices'} {direction}"
        lines.append(line)
    return "\n".join(lines)
