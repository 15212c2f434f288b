"""One figure with the pictures of the weakest classes."""

from __future__ import annotations

import math
from collections import defaultdict
from itertools import zip_longest

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from ...engine.worst_cases.picture import Picture
from ..report_data import ReportData
from ..text.choice import worst_classes_first
from .drawing import picture_image, verdict
from .style import label, width_of

_MOST_PICTURES = 6
_TITLE = 28  # pixels
_GAP = 10
_CAPTION = 22


def worst_cases_figure(report: ReportData) -> Figure:
    unit = str(report.protocol["unit"])
    pictures = _of_weakest_classes(report)
    images = [picture_image(picture, unit) for picture in pictures]
    cell_width = max(image.width for image in images) + _GAP
    cell_height = max(image.height for image in images) + _TITLE
    columns = min(len(images), 2 if cell_width > cell_height else 3)
    width = columns * cell_width + _GAP
    height = math.ceil(len(images) / columns) * cell_height + _CAPTION + _GAP
    dpi = matplotlib.rcParams["figure.dpi"]
    figure = Figure((width / dpi, height / dpi))

    for number, (picture, image) in enumerate(zip(pictures, images, strict=True)):
        row, column = divmod(number, columns)
        left = _GAP + column * cell_width
        top = height - row * cell_height - _TITLE
        figure.figimage(np.asarray(image.convert("RGB")), left, top - image.height, origin="upper")
        title = f"{_named('class', picture.class_name)} in {_named('case', picture.case)}: {verdict(picture, unit)}"
        figure.text(left / width, (top + 6) / height, title, size=_font_size(title, image.width / dpi))
    figure.text(_GAP / width, _GAP / height, _what_is_shown(pictures, report), size=8, color="0.35")
    return figure


def _named(kind: str, name: str) -> str:
    return f"{kind} {label(name)}" if name.isdecimal() else label(name)


def _of_weakest_classes(report: ReportData) -> list[Picture]:
    """The classes take turns. Each shows its lowest Dice first, and then its largest distance."""
    by_class = defaultdict(list)
    for picture in report.results.pictures:
        by_class[picture.class_name].append(picture)
    for own in by_class.values():
        own[1:] = sorted(own[1:], key=lambda picture: -(picture.distance or 0))
    turns = zip_longest(*(by_class[name] for name in worst_classes_first(report)))
    return [picture for turn in turns for picture in turn if picture][:_MOST_PICTURES]


def _font_size(title: str, inches: float) -> float:
    """In points. A long title is made smaller, so that it stays above its own picture."""
    return min(9.5, inches / width_of([title], font_size=1))


def _what_is_shown(shown: list[Picture], report: ReportData) -> str:
    total = len(report.results.pictures)
    part = f"{len(shown)} of the report's {total:,} pictures, weakest classes first. " if len(shown) < total else ""
    has_marks = any(plane.mark for picture in shown for plane in picture.planes)
    return part + ("A ring marks the place of the error." if has_marks else "")
