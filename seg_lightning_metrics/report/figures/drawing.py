"""One picture as an image with a caption. A page has hundreds, so Pillow draws them, with a small palette."""

from __future__ import annotations

import math
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from ...engine.worst_cases.picture import GREYS, Picture, Plane
from ..text.words import counted

_SIZE = (640, 264)
_FLAT_SIZE = (464, 490)  # at most, with a single plane
_MISSED_COLOUR = "#56B4E9"  # Okabe and Ito's sky blue and orange, which colour-blind readers can tell apart
_EXTRA_COLOUR = "#E69F00"
_LINE_COLOUR = "#00D68F"  # around the correct voxels, where there is a scan

# The palette has the greys, those greys under each of the two colours, and the line's colour.
_MISSED = GREYS
_EXTRA = 2 * GREYS
_CORRECT_LINE = 3 * GREYS
_OPACITY = 0.8
_WHITE = GREYS - 1
_PALE = 3 * GREYS // 4
_CORRECT = GREYS // 2  # these three are for planes without a scan
_ELSEWHERE = 6
_NOTHING = 2

_BORDER = 14  # around each plane, for the letters
_TOP = 22
_BOTTOM = 28
_SWATCH = 11  # the side of a colour in the key
_RING = 9  # the radius of the mark


def picture_image(picture: Picture, unit: str) -> Image.Image:
    """The planes with their letters, the position above them, and the key and a scale bar below. The mode is P."""
    planes = picture.planes
    width, height = _SIZE if len(planes) > 1 else _FLAT_SIZE
    cell = width // len(planes)
    room = np.array([height - _TOP - _BOTTOM, cell]) - 2 * _BORDER
    extents = np.array([np.multiply(plane.flags.shape, plane.pixel) for plane in planes])
    scale = (room / extents).min()  # pixels per unit
    sizes = np.maximum(np.rint(extents * scale), 1).astype(int)
    if len(planes) == 1:
        height -= int(room[0] - sizes[0, 0])

    image = Image.new("L", (width, height))
    for number, plane in enumerate(planes):
        panel = _panel(plane, *sizes[number].tolist())
        _paste_plane(image, plane, panel, number * cell + cell // 2, (_TOP + height - _BOTTOM) // 2)
    _write(image, position_of(picture), _BORDER, _TOP // 2, _PALE)
    _draw_key(image, picture)
    _draw_scale_bar(image, scale, "mm" if picture.in_mm else unit)
    image.putpalette(_palette())
    return image


def picture_caption(picture: Picture, unit: str) -> str:
    """What the picture shows, in sentences. Names are as the user gave them, so a page must escape the text."""
    sentences = [f"Class {picture.class_name} in case {picture.case}: {verdict(picture, unit)}."]
    if picture.predicted and picture.reference and picture.wrong_voxels:
        missed = picture.reference - picture.tp
        extra = picture.predicted - picture.tp
        sentences.append(f"Voxels missed (blue): {missed:,}; extra (orange): {extra:,}.")
    if picture.voxel is not None:
        sentences.append(f"The ring marks {_place(picture, unit)}, at {position_of(picture)}.")
    return " ".join([*sentences, picture.note]).strip()


def verdict(picture: Picture, unit: str) -> str:
    if not picture.predicted:
        return f"missed ({counted(picture.reference, 'voxel')})"
    if not picture.reference:
        return f"spurious ({counted(picture.predicted, 'voxel')})"
    distance = "" if picture.distance is None else f", {picture.distance_name} {_length(picture.distance)} {unit}"
    return f"Dice {picture.dice:.3f}{distance}"


def position_of(picture: Picture) -> str:
    parts = []
    if picture.voxel is not None:
        kind = "index" if not picture.in_file else "voxel" if len(picture.voxel) == 3 else "pixel"
        parts.append(f"{kind} ({', '.join(map(str, picture.voxel))})")
    if picture.world is not None:
        finest = min(size for plane in picture.planes for size in plane.pixel)
        digits = max(1, -math.floor(math.log10(finest)))
        numbers = [f"{round(value, digits) + 0:.{digits}f}" for value in picture.world]  # adding 0 turns -0.0 into 0.0
        parts.append(f"RAS ({', '.join(numbers)}) mm")
    return ", ".join(parts)


def _place(picture: Picture, unit: str) -> str:
    if picture.to_surface is not None:
        return f"a point {_length(picture.to_surface)} {unit} from the other mask's surface"
    return "the main error" if picture.wrong_voxels else "the structure"


def _length(value: float) -> str:
    return f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def _panel(plane: Plane, height: int, width: int) -> Image.Image:
    panel = Image.fromarray(_colours(plane, width, height))
    if plane.mark is not None:
        row = (plane.mark[0] + 0.5) * height / plane.flags.shape[0]
        column = (plane.mark[1] + 0.5) * width / plane.flags.shape[1]
        pen = ImageDraw.Draw(panel)
        for radius, grey in ((_RING + 1, 0), (_RING, _WHITE)):
            pen.ellipse((column - radius, row - radius, column + radius, row + radius), outline=grey, width=1)
    return panel


def _paste_plane(image: Image.Image, plane: Plane, panel: Image.Image, x: int, y: int) -> None:
    """Paste the plane with its middle at (x, y), and write its title and letters around it."""
    width, height = panel.size
    left = x - width // 2
    top = y - height // 2
    image.paste(panel, (left, top))

    gap = _BORDER // 2
    clear_of_the_letter = x - _BORDER - _text_mask(plane.title).width if plane.letters else left
    _write(image, plane.title, min(left, clear_of_the_letter), top - gap, _PALE)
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
            np.copyto(colours, _dashes(width, height), where=_edge(shown.outline))
    colours[reference & ~pred] += _MISSED
    colours[pred & ~reference] += _EXTRA
    if plane.scan is not None:
        colours[_edge(pred & reference)] = _CORRECT_LINE
    return colours


def _dashes(width: int, height: int) -> np.ndarray:
    """Black and white stripes. A line that is cut from them is dashed, and shows on any grey."""
    is_white = np.add.outer(np.arange(height), np.arange(width)) % 4 < 2
    return np.where(is_white, _WHITE, 0).astype(np.uint8)


def _edge(mask: np.ndarray) -> np.ndarray:
    """The pixels of the mask that have a neighbour outside it."""
    inner = mask.copy()
    inner[1:] &= mask[:-1]
    inner[:-1] &= mask[1:]
    inner[:, 1:] &= mask[:, :-1]
    inner[:, :-1] &= mask[:, 1:]
    return mask & ~inner


def _draw_key(image: Image.Image, picture: Picture) -> None:
    planes = picture.planes
    swatches = {"missed": _swatch(_MISSED + _PALE), "extra": _swatch(_EXTRA + _PALE)}
    if planes[0].scan is None:
        swatches["correct"] = _swatch(_CORRECT)
        if any((plane.outline & ~plane.reference).any() for plane in planes):
            swatches["reference in other slices"] = _swatch(_ELSEWHERE)
    else:
        border = _swatch(1) - np.pad(np.ones((_SWATCH - 2,) * 2, np.uint8), 1)
        swatches["correct"] = border * _CORRECT_LINE
        if any(plane.outline.any() and not plane.reference.any() for plane in planes):
            swatches["reference in other slices"] = border * _dashes(_SWATCH, _SWATCH)
    x = _BORDER
    y = image.height - _BOTTOM // 2
    for words, swatch in swatches.items():
        image.paste(Image.fromarray(swatch), (x, y - _SWATCH // 2))
        _write(image, words, x + _SWATCH + 4, y, _PALE)
        x += _SWATCH + 16 + _text_mask(words).width


def _swatch(colour: int) -> np.ndarray:
    return np.full((_SWATCH, _SWATCH), colour, np.uint8)


def _draw_scale_bar(image: Image.Image, scale: float, unit: str) -> None:
    """The bar's length is the largest of 1, 2, 5, 10 and so on that fits into 70 pixels."""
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
    """Write only on black, where the blended edges of the letters are greys of the palette."""
    mask = _text_mask(text)
    image.paste(grey, (left, middle - mask.height // 2), mask)


@lru_cache(256)
def _text_mask(text: str) -> Image.Image:
    mask = Image.new("L", (math.ceil(_font().getlength(text)), _BORDER))
    ImageDraw.Draw(mask).text((0, _BORDER // 2), text, 255, _font(), anchor="lm")
    return mask


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Matplotlib's font. The file is found without importing Matplotlib, because that import is slow."""
    package = find_spec("matplotlib")
    assert package and package.origin
    path = Path(package.origin).parent / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf"
    return ImageFont.truetype(path, 11, layout_engine=ImageFont.Layout.BASIC)


@cache
def _palette() -> bytes:
    greys = np.linspace(0, 255, GREYS)[:, None] * np.ones(3)
    tints = [
        _OPACITY * np.array(ImageColor.getrgb(colour)) + (1 - _OPACITY) * greys
        for colour in (_MISSED_COLOUR, _EXTRA_COLOUR)
    ]
    return np.vstack([greys, *tints, ImageColor.getrgb(_LINE_COLOUR)]).round().astype(np.uint8).tobytes()
