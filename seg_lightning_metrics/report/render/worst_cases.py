"""The figure of the worst cases."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from contourpy import contour_generator
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ...engine.worst_cases import Picture
from ...errors import listed
from ..data import ReportData
from .style import colours_of, label, panels

_MOST_NAMED = 8
_STYLES = {"prediction": (0, (2.5, 1.5)), "reference": "solid"}


def _outline(mask: np.ndarray) -> list[np.ndarray]:
    lines: Any = contour_generator(z=np.pad(mask, 1).astype(float)).lines(0.5)
    return [line - 1 for line in lines]


def _draw(axes: Any, picture: Picture, colours: dict[str, str], unit: str, missed: list[str]) -> None:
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
    captions = [picture.where, f"missed: {listed(map(label, missed), 2)}" if missed else ""]
    if picture.mark:
        offset = picture.mark_offset
        fill, edge = ("w", "k") if offset else ("k", "w")
        axes.plot(*picture.mark[::-1], "X", color=fill, mec=edge, ms=10, clip_on=False, zorder=5)
        away = f", {abs(offset)} {'slice' if abs(offset) == 1 else 'slices'} {'on' if offset > 0 else 'back'}"
        captions.append(f"✖ {picture.mark_distance:.1f} {unit} ({label(picture.mark_class)}){away * bool(offset)}")
    axes.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5), xticks=[], yticks=[], anchor="N")
    axes.set_title(f"{label(picture.case)}: Dice {picture.dice:.3f}")
    axes.set_xlabel("\n".join(filter(None, captions)), size=8)
    axes.spines[:].set(visible=True, color="0.7")
    # Named in place, because many classes share a colour. The most wrong come first, and crowded ones are left out.
    placed = [picture.mark] if picture.mark else []
    for index in np.argsort(-wrong.sum(axis=(1, 2)), kind="stable")[:_MOST_NAMED]:
        voxels = np.argwhere(picture.masks[:, index].any(axis=0))
        for (row, column), side, shift in zip(
            voxels[:: max(1, len(voxels) - 1)], ("bottom", "top"), (-1, 1), strict=False
        ):
            if all(abs(row - other) > height / 18 or abs(column - across) > width / 3.5 for other, across in placed):
                placed.append((row, column))
                name, box = picture.classes[index], {"fc": "w", "ec": "none", "alpha": 0.85, "pad": 1}
                axes.text(
                    column, row + shift, label(name), color=colours[name], size=7.5, ha="center", va=side, bbox=box
                )
                break


def worst_cases(report: ReportData) -> Figure:
    pictures, colours = report.results.pictures, colours_of(report.classes)
    columns = min(len(pictures), 3)
    side = 5.6 if columns == 1 else 3.5
    figure, all_axes = panels(math.ceil(len(pictures) / 3), columns, (side, side), (0.2, 0.2, 0.75, 0.6), (0.3, 1.0))
    for axes, picture in zip(all_axes, pictures, strict=False):
        row, counts = report.results.cases.index(picture.case), report.results.counts
        missed = [
            report.classes[index]
            for index in np.flatnonzero((counts.predicted[row] == 0) & (counts.reference[row] > 0))
        ]
        _draw(axes, picture, colours, str(report.protocol["unit"]), missed)
    for axes in all_axes[len(pictures) :]:
        axes.remove()
    key: list[Any] = [Line2D([], [], color="k", linestyle=_STYLES[name], label=name) for name in reversed(_STYLES)]  # type: ignore[arg-type]
    key += [Patch(color="0.85", label="wrong")] * (pictures[0].scan is None)
    key += [
        Line2D(
            [],
            [],
            color="k",
            marker="X",
            mec="w",
            ms=9,
            linestyle="",
            label="largest distance (white: other slice)",
        )
    ]
    figure.legend(handles=key, loc="upper center", ncols=len(key))
    return figure
