"""One picture as an image. A page has hundreds, so it is drawn with Pillow and has a small palette."""

from __future__ import annotations

import math
from functools import cache, lru_cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from ...engine.pictures import GREYS, Picture, Plane

WIDTH = 640
HEIGHT = 264
FLAT_WIDTH = 464  # with a single plane
FLAT_HEIGHT = 464
MISSED_COLOUR = "#56B4E9"  # Okabe and Ito's sky blue and orange, which colour-blind readers can tell apart
EXTRA_COLOUR = "#E69F00"
_REFERENCE_COLOUR = "#00D68F"

# The palette has three ramps: the greys, and those greys under each of the two colours.
_MISSED = GREYS
_EXTRA = 2 * GREYS
_REFERENCE_LINE = 3 * GREYS
_OPACITY = 0.7
_WHITE = GREYS - 1
_PALE = 3 * GREYS // 4
_CORRECT = GREYS // 2  # these three are for planes without a scan
_ELSEWHERE = 11
_NOTHING = 4

_BORDER = 14  # around each plane, for the letters
_TOP = 22
_BOTTOM = 28
_RING = 9  # the radius of the mark


def picture_image(picture: Picture, unit: str) -> Image.Image:
    """The planes with their letters, the position above them, and the key and a scale bar below. Its mode is P."""
    planes = picture.planes
    width, height = (WIDTH, HEIGHT) if len(planes) > 1 else (FLAT_WIDTH, FLAT_HEIGHT)
    cell = width // len(planes)
    room = np.array([height - _TOP - _BOTTOM, cell]) - 2 * _BORDER
    scale = min((room / np.multiply(plane.flags.shape, plane.pixel)).min() for plane in planes)  # pixels per unit

    image = Image.new("L", (width, height))
    for number, plane in enumerate(planes):
        _paste_plane(image, plane, scale, number * cell + cell // 2, (_TOP + height - _BOTTOM) // 2)
    _write(image, position_of(picture), _BORDER, _TOP // 2, _PALE)
    _draw_key(image, picture)
    _draw_scale_bar(image, scale, unit)
    image.putpalette(_palette())
    return image


def position_of(picture: Picture) -> str:
    parts = []
    if picture.voxel is not None:
        kind = "index" if not picture.in_file else "voxel" if len(picture.voxel) == 3 else "pixel"
        parts.append(f"{kind} ({', '.join(map(str, picture.voxel))})")
    if picture.world is not None:
        parts.append(f"RAS ({', '.join(f'{round(value, 1) + 0:.1f}' for value in picture.world)}) mm")
    return ", ".join(parts)


def _paste_plane(image: Image.Image, plane: Plane, scale: float, x: int, y: int) -> None:
    """With its middle at (x, y)."""
    height, width = np.maximum(np.rint(np.multiply(plane.flags.shape, plane.pixel) * scale), 1).astype(int).tolist()
    panel = Image.fromarray(_colours(plane, width, height))
    if plane.mark is not None:
        row = (plane.mark[0] + 0.5) * height / plane.flags.shape[0]
        column = (plane.mark[1] + 0.5) * width / plane.flags.shape[1]
        pen = ImageDraw.Draw(panel)
        for radius, grey in ((_RING + 1, 0), (_RING, _WHITE)):
            pen.ellipse((column - radius, row - radius, column + radius, row + radius), outline=grey, width=1)
    left = x - width // 2
    top = y - height // 2
    image.paste(panel, (left, top))

    gap = _BORDER // 2
    _write(image, plane.title, left, top - gap, _CORRECT + 6)
    places = [(left - gap, y), (left + width + gap, y), (x, top - gap), (x, top + height + gap)]
    for letter, (across, down) in zip(plane.letters, places, strict=False):
        _write(image, letter, across - _text_mask(letter).width // 2, down, _PALE)


def _colours(plane: Plane, width: int, height: int) -> np.ndarray:
    """The plane at the given size, as places in the palette."""

    def resized(pixels: np.ndarray) -> np.ndarray:
        return np.array(Image.fromarray(pixels).resize((width, height), Image.Resampling.NEAREST))

    shown = plane._replace(flags=resized(plane.flags))
    pred = shown.pred
    reference = shown.reference
    if plane.scan is None:
        colours = np.full((height, width), _NOTHING, np.uint8)
        colours[shown.outline] = _ELSEWHERE
        colours[pred & reference] = _CORRECT
        colours[pred != reference] = _PALE
    else:
        colours = resized(plane.scan)
        if not reference.any():
            is_dot = np.add.outer(np.arange(height), np.arange(width)) % 4 < 2
            colours[_edge(shown.outline)] = 0
            colours[_edge(shown.outline) & is_dot] = _WHITE
    colours[reference & ~pred] += _MISSED
    colours[pred & ~reference] += _EXTRA
    if plane.scan is not None:
        colours[_edge(reference) & pred] = _REFERENCE_LINE  # the line would hide a thin layer of missed voxels
    return colours


def _edge(mask: np.ndarray) -> np.ndarray:
    """The pixels of the mask that have a neighbour outside it."""
    inner = mask.copy()
    inner[1:] &= mask[:-1]
    inner[:-1] &= mask[1:]
    inner[:, 1:] &= mask[:, :-1]
    inner[:, :-1] &= mask[:, 1:]
    return mask & ~inner


def _draw_key(image: Image.Image, picture: Picture) -> None:
    pen = ImageDraw.Draw(image)
    x = _BORDER
    y = image.height - _BOTTOM // 2

    def add(words: str, fill: int, outline: int | None = None) -> None:
        nonlocal x
        pen.rectangle((x, y - 5, x + 10, y + 5), fill, outline)
        _write(image, words, x + 15, y, _PALE)
        x += 27 + _text_mask(words).width

    add("missed", _MISSED + _PALE)
    add("extra", _EXTRA + _PALE)
    if picture.planes[0].scan is None:
        add("correct", _CORRECT)
        if any((plane.outline & ~plane.reference).any() for plane in picture.planes):
            add("reference in other slices", _ELSEWHERE)
    else:
        add("reference", 0, _REFERENCE_LINE)
        if any(plane.outline.any() and not plane.reference.any() for plane in picture.planes):
            dots = [(x + across, y + down) for across in range(0, 11, 2) for down in range(-5, 6, 2)]
            add("reference in other slices", 0)
            pen.point([dot for dot in dots if dot[0] in (dots[0][0], dots[-1][0]) or abs(dot[1] - y) == 5], _WHITE)


def _draw_scale_bar(image: Image.Image, scale: float, unit: str) -> None:
    """Its length is the largest of 1, 2, 5, 10 and so on that fits into 70 pixels."""
    longest = 70 / scale
    power = 10.0 ** math.floor(math.log10(longest))
    length = max(factor * power for factor in (1, 2, 5) if factor == 1 or factor * power <= longest)
    words = f"{length:g} {'voxel' if (length, unit) == (1, 'voxels') else unit}"
    y = image.height - _BOTTOM // 2
    end = image.width - _BORDER
    start = end - round(length * scale)
    image.paste(_WHITE, (start, y - 1, end, y + 2))
    _write(image, words, start - 6 - _text_mask(words).width, y, _PALE)


def _write(image: Image.Image, text: str, left: int, middle: int, grey: int) -> None:
    """Only on black, where the blended edges of the letters are greys of the palette."""
    mask = _text_mask(text)
    image.paste(grey, (left, middle - mask.height // 2), mask)


@lru_cache(256)
def _text_mask(text: str) -> Image.Image:
    mask = Image.new("L", (math.ceil(_font().getlength(text)), _BORDER))
    ImageDraw.Draw(mask).text((0, _BORDER // 2), text, 255, _font(), anchor="lm")
    return mask


@cache
def _font() -> ImageFont.FreeTypeFont:
    path = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    return ImageFont.truetype(path, 11, layout_engine=ImageFont.Layout.BASIC)


@cache
def _palette() -> bytes:
    greys = np.linspace(0, 255, GREYS)[:, None] * np.ones(3)
    tints = [
        _OPACITY * np.array(ImageColor.getrgb(colour)) + (1 - _OPACITY) * greys
        for colour in (MISSED_COLOUR, EXTRA_COLOUR)
    ]
    return np.vstack([greys, *tints, ImageColor.getrgb(_REFERENCE_COLOUR)]).round().astype(np.uint8).tobytes()
