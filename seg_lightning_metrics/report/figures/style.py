"""What all figures share: colours, fonts for any script, the layout, and turning a figure into an image."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple, cast

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FixedLocator, MaxNLocator, NullLocator
from PIL import Image

from ..text.tabulation import printable

# Okabe and Ito's colours, then Paul Tol's muted ones: both sets were made for colour-blind readers.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#999933", "#332288", "#44AA99")
_FALLBACK_FONTS = (
    "Noto Sans CJK",
    "Microsoft YaHei",
    "PingFang",
    "Hiragino Sans",
    "Malgun Gothic",
    "Arial Unicode",
    "WenQuanYi",
    "Noto Sans Devanagari",
    "Noto Sans Thai",
    "Nirmala UI",
)
_LONGEST_NAME = 28
_LETTER_WIDTH = 0.0088  # inches for each point of the font's size
_LONGEST_LINEAR = 40  # on an axis of distances
_MARKS_OF_A_SHORT_AXIS = (0, 1, 3, 10, 30, 100)  # powers of ten alone may leave all values beyond the last mark
_SETTINGS = {
    "font.size": 9,
    "text.parse_math": False,
    "figure.dpi": 110,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "grid.color": "0.92",
    "legend.frameon": False,
    "legend.fontsize": 8,
}


class Margins(NamedTuple):
    """In inches."""

    left: float
    right: float
    top: float
    bottom: float


def colours_of(names: list[str]) -> dict[str, str]:
    return {name: PALETTE[index % len(PALETTE)] for index, name in enumerate(names)}


def label(name: str) -> str:
    """A name that fits into a figure. A character that no installed font has is written as its number."""
    name = "".join(map(_drawable, printable(name)))
    if len(name) <= _LONGEST_NAME:
        return name
    half = _LONGEST_NAME // 2
    return f"{name[: half - 1]}…{name[-half:]}"


@contextmanager
def styled() -> Iterator[None]:
    """Use Matplotlib's defaults and ours, whatever the user's program has set."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_SETTINGS)  # type: ignore[arg-type]
        matplotlib.rcParams["font.family"] = _fonts()
        yield


def panels(
    count: int, columns: int, size: tuple[float, float], margins: Margins, gaps: tuple[float, float] = (0.6, 0.7)
) -> tuple[Figure, list[Axes]]:
    """`count` axes in rows. `size` and `gaps` are (across, down) in inches. An automatic layout would draw twice."""
    rows = math.ceil(count / columns)
    width = margins.left + margins.right + columns * (size[0] + gaps[0]) - gaps[0]
    height = margins.top + margins.bottom + rows * (size[1] + gaps[1]) - gaps[1]
    layout = {
        "left": margins.left / width,
        "right": 1 - margins.right / width,
        "top": 1 - margins.top / height,
        "bottom": margins.bottom / height,
        "wspace": gaps[0] / size[0],
        "hspace": gaps[1] / size[1],
    }
    figure = Figure((width, height))
    cells = figure.add_gridspec(rows, columns, **layout)
    return figure, [figure.add_subplot(cells[place]) for place in range(count)]


def add_caption(figure: Figure, text: str) -> None:
    """Grey text at the top left, which says how to read the figure."""
    width, height = figure.get_size_inches()
    figure.text(0.1 / width, 1 - 0.08 / height, fitted(text, width - 0.2, 7.2), size=8, color="0.35", va="top")


def fitted(text: str, width: float, font_size: float = 10) -> str:
    """The text in as many lines as it needs to be at most `width` inches wide."""
    return textwrap.fill("".join(map(_drawable, text)), int(width / (font_size * _LETTER_WIDTH)))


def use_plain_numbers(axis: Axis) -> None:
    """Few ticks, each with its whole value. Matplotlib would put a common factor or offset where the titles are."""
    axis.axes.autoscale_view()
    lowest, highest = axis.get_view_interval()
    size = max(abs(lowest), abs(highest))
    has_many_digits = highest - lowest < max(size / 200, 0.005)
    gaps_across = 2 if has_many_digits else 4
    axis.set_major_locator(MaxNLocator(gaps_across if axis is axis.axes.xaxis else 6, steps=[1, 2, 2.5, 5, 10]))
    if size >= 10_000:
        axis.set_major_formatter(EngFormatter(sep=""))
    else:
        axis.set_major_formatter("{x:.10g}")


def use_log_if_wide(axis: Axis) -> None:
    """Make a wide axis of distances logarithmic. On a linear axis, one miss would squeeze all other cases together."""
    axes = cast(Axes, axis.axes)
    is_across = axis is axes.xaxis
    _, highest = axis.get_view_interval()
    if highest > _LONGEST_LINEAR:
        set_scale = axes.set_xscale if is_across else axes.set_yscale
        set_scale("symlog", linthresh=1, linscale=0.5)
        if highest < _MARKS_OF_A_SHORT_AXIS[-1] * 2:
            axis.set_major_locator(FixedLocator(_MARKS_OF_A_SHORT_AXIS))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(NullLocator())
    set_limits = axes.set_xlim if is_across else axes.set_ylim
    set_limits(0, None)


def use_log_marks(axes: Axes, limits: tuple[float, float], marks: dict[float, str]) -> None:
    """A logarithmic x axis with only these ticks."""
    axes.set_xlim(limits)
    axes.set_xscale("log")
    axes.set_xticks(list(marks), list(marks.values()))
    axes.xaxis.set_minor_locator(NullLocator())


def width_of(labels: Iterable[str], font_size: float = 8) -> float:
    """The width in inches that the longest label needs."""
    lengths = [sum(1 if character.isascii() else 1.7 for character in text) for text in labels]
    return max(lengths, default=0) * font_size * _LETTER_WIDTH


def to_image(figure: Figure) -> Image.Image:
    """The figure's label becomes the image's description."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    image.info["description"] = figure.get_label()
    return image


@cache
def _fonts() -> list[str]:
    installed = sorted({font.name for font in font_manager.fontManager.ttflist})
    fonts = ["DejaVu Sans"]
    for family in _FALLBACK_FONTS:
        members = [name for name in installed if name.startswith(family)]
        fonts += members[:1]
    return fonts


@cache
def _drawable(character: str) -> str:
    if character.isascii():
        return character
    for name in _fonts():
        path = font_manager.findfont(font_manager.FontProperties(family=[name]))
        if font_manager.get_font(path).get_char_index(ord(character)):
            return character
    return f"\\u{ord(character):04x}"
