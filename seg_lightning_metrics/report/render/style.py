"""What all figures share: colours, fonts for any script, the layout, and turning a figure into an image."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from .tables import printable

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
    rows: int, columns: int, size: tuple[float, float], margins: Margins, gaps: tuple[float, float] = (0.6, 0.7)
) -> tuple[Figure, list[Axes]]:
    """A grid of axes. `size` and `gaps` are (across, down) in inches. An automatic layout would draw twice."""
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
    grid = figure.subplots(rows, columns, squeeze=False, gridspec_kw=layout)
    return figure, list(grid.ravel())


def add_caption(figure: Figure, text: str) -> None:
    """A grey line at the top left, which says how to read the figure."""
    figure.text(0.01, 1 - 0.2 / figure.get_figheight(), text, size=8, color="0.35")


def width_of(labels: list[str], font_size: float = 8) -> float:
    """Enough inches for the longest of the labels."""
    lengths = [sum(1 if character.isascii() else 1.7 for character in text) for text in labels]
    return max(lengths, default=0) * font_size * 0.0088


def to_image(figure: Figure) -> Image.Image:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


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
