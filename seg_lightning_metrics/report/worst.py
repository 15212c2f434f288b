"""The figure of the worst cases."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from contourpy import contour_generator
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ..scoring.pictures import Picture
from .style import colours_of, label, panels

if TYPE_CHECKING:
    from .report import Report

_MOST_NAMED = 6
_STYLES = {"prediction": (0, (2.5, 1.5)), "reference": "solid"}


def _outline(mask: np.ndarray) -> list[np.ndarray]:
    lines: Any = contour_generator(z=np.pad(mask, 1).astype(float)).lines(0.5)
    return [line - 1 for line in lines]


def _draw(axes: Any, picture: Picture, colours: dict[str, str], unit: str) -> None:
    wrong = picture.masks[0] != picture.masks[1]
    height, width = wrong.shape[1:]
    aspect = picture.pixel[0] / picture.pixel[1]
    if picture.scan is None:
        axes.imshow(wrong.any(axis=0), cmap="Greys", vmin=0, vmax=4, aspect=aspect, interpolation="nearest")
    else:
        axes.imshow(picture.scan, cmap="gray", vmin=0, vmax=255, aspect=aspect, interpolation="nearest")
    for masks, style in zip(picture.masks, _STYLES.values(), strict=True):
        for name, mask in zip(picture.classes, masks, strict=True):
            axes.add_collection(LineCollection(_outline(mask), colors=colours[name], linestyles=style, linewidths=1.3))
    caption = picture.where
    if picture.mark:
        axes.plot(*picture.mark[::-1], "X", color="k", mec="w", ms=10, clip_on=False, zorder=5)
        offset = picture.mark_offset
        away = (
            f", {abs(offset)} {'slice' if abs(offset) == 1 else 'slices'} {'on' if offset > 0 else 'back'}"
            if offset
            else ""
        )
        caption += f"\n✖ {picture.mark_distance:.1f} {unit}, {label(picture.mark_class)}{away}"
    axes.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5), xticks=[], yticks=[], anchor="N")
    axes.set_title(f"{label(picture.case)}: Dice {picture.dice:.3f}")
    axes.set_xlabel(caption.strip(), size=8)
    axes.spines[:].set(visible=True, color="0.7")
    most_wrong = [picture.classes[index] for index in np.argsort(-wrong.sum(axis=(1, 2)), kind="stable")[:_MOST_NAMED]]
    handles = [Line2D([], [], color=colours[name], lw=2.5) for name in most_wrong]
    if handles:
        legend = axes.legend(
            handles,
            ["-"] * len(handles),
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            borderaxespad=3.8,
            ncols=2,
            fontsize=7,
            handlelength=1,
        )
        for text, name in zip(legend.get_texts(), most_wrong, strict=True):
            text.set_text(label(name))


def worst_cases(report: Report) -> Figure:
    pictures, colours = report.results.pictures, colours_of(report.classes)
    columns = min(len(pictures), 3)
    side = 5.6 if columns == 1 else 3.5
    figure, all_axes = panels(math.ceil(len(pictures) / 3), columns, (side, side), (0.2, 0.2, 0.75, 1.05), (0.3, 1.4))
    for axes, picture in zip(all_axes, pictures, strict=False):
        _draw(axes, picture, colours, report.protocol["unit"])
    for axes in all_axes[len(pictures) :]:
        axes.remove()
    key: list[Any] = [Line2D([], [], color="k", linestyle=_STYLES[name], label=name) for name in reversed(_STYLES)]  # type: ignore[arg-type]
    key += [Patch(color="0.85", label="wrong")] * (pictures[0].scan is None)
    key += [Line2D([], [], color="k", marker="X", mec="w", ms=9, linestyle="", label="largest surface distance")]
    figure.legend(handles=key, loc="upper center", ncols=len(key))
    return figure
