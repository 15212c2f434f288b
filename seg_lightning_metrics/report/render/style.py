"""What all figures share: a colour for each class, fonts for any script, and the way to a picture."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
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


def colours_of(classes: list[str]) -> dict[str, str]:
    return {name: PALETTE[index % len(PALETTE)] for index, name in enumerate(classes)}


@cache
def _fonts() -> list[str]:
    installed = sorted({font.name for font in font_manager.fontManager.ttflist})
    firsts = (next((name for name in installed if name.startswith(start)), None) for start in _FALLBACK_FONTS)
    return ["DejaVu Sans", *filter(None, firsts)]


@cache
def _drawable(character: str) -> str:
    paths = (font_manager.findfont(font_manager.FontProperties(family=[name])) for name in _fonts())
    known = character.isascii() or any(font_manager.get_font(path).get_char_index(ord(character)) for path in paths)
    return character if known else f"\\u{ord(character):04x}"


def label(name: str) -> str:
    """A name that fits a figure. A character that no installed font has is spelt by its number."""
    name = "".join(map(_drawable, printable(name)))
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


@contextmanager
def styled() -> Iterator[None]:
    """Matplotlib's defaults and ours, whatever the user's program has set."""
    settings: dict[Any, Any] = {
        key: value for key, value in matplotlib.rcParamsDefault.items() if key not in ("backend", "interactive")
    }
    settings |= {"font.family": _fonts(), "font.size": 9, "text.parse_math": False, "figure.dpi": 110}
    settings |= {"axes.spines.top": False, "axes.spines.right": False, "axes.axisbelow": True, "grid.color": "0.92"}
    with matplotlib.rc_context(settings | {"legend.frameon": False, "legend.fontsize": 8, "axes.titlesize": 10}):
        yield


def panels(
    rows: int,
    columns: int,
    size: tuple[float, float],
    margins: tuple[float, ...],
    gaps: tuple[float, float] = (0.6, 0.7),
) -> tuple[Figure, list[Any]]:
    """Axes of a given size in inches, within margins (left, right, top, bottom). Automatic layout draws twice."""
    left, right, top, bottom = margins
    width, height = (
        left + right + columns * (size[0] + gaps[0]) - gaps[0],
        top + bottom + rows * (size[1] + gaps[1]) - gaps[1],
    )
    figure = Figure((width, height))
    places = {"left": left / width, "right": 1 - right / width, "top": 1 - top / height, "bottom": bottom / height}
    places |= {"wspace": gaps[0] / size[0], "hspace": gaps[1] / size[1]}
    return figure, list(figure.subplots(rows, columns, squeeze=False, gridspec_kw=places).ravel())


def room_for(names: list[str], size: float = 8) -> float:
    """Inches enough for the longest of some labels."""
    return max((sum(1 if one.isascii() else 1.7 for one in name) for name in names), default=0) * size * 0.0088


def rendered(figure: Figure) -> Image.Image:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
