"""PNG, TIFF, BMP and GIF, through Pillow. SimpleITK expands palettes, and cannot open grey with alpha."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageSequence, UnidentifiedImageError

from ...errors import InputError
from ..volume import Grid, Volume, affine_of, check_size, mm_per
from . import itk

_PRINT_RESOLUTIONS = {1, 72, 96, 100, 120, 144, 150, 200, 300, 600}  # dots per inch, which say nothing of the tissue
_X_RESOLUTION, _Y_RESOLUTION, _RESOLUTION_UNIT, _DESCRIPTION = 282, 283, 296, 270


@contextmanager
def large_pictures() -> Iterator[None]:
    """Pillow's own limit is below a pathology slide's size. `check_size` stands in for it."""
    before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = before


def _labels(frame: Any) -> np.ndarray:
    values = np.asarray(frame)
    if values.dtype == bool:
        return values.view(np.uint8).clip(0, 1)  # Pillow's true is the byte 255
    if values.ndim == 2:
        return values
    has_alpha = frame.mode in ("LA", "PA", "RGBA")
    grey, *others = np.moveaxis(values[..., : values.shape[-1] - has_alpha], -1, 0)
    if any((other != grey).any() for other in others):
        raise InputError("It is in colour, so its labels are unknown. Save it as grey levels or with a palette.")
    if has_alpha and np.ptp(values[..., -1]) and not np.ptp(grey):
        raise InputError("Its mask is in the alpha channel alone. Save it as grey levels.")
    return grey


def _tiff_spacing(tags: Any) -> tuple[float, ...] | None:
    """x, y and, where ImageJ gives it, z."""
    if not (tags.get(_X_RESOLUTION) and tags.get(_Y_RESOLUTION)):
        return None
    per_unit = np.array([float(tags[_X_RESOLUTION]), float(tags[_Y_RESOLUTION])])
    imagej = dict(re.findall(r"^(unit|spacing)=(.+)$", str(tags.get(_DESCRIPTION, "")), re.MULTILINE))
    if imagej.get("unit", "pixel") not in ("pixel", "pixels"):
        return tuple(mm_per(imagej["unit"]) * np.array([*1 / per_unit, float(imagej.get("spacing", 1))]))
    unit = {2: 25.4, 3: 10.0}.get(tags.get(_RESOLUTION_UNIT, 2))
    return None if not unit or round(per_unit[0] * 25.4 / unit, 1) in _PRINT_RESOLUTIONS else tuple(unit / per_unit)


def read_picture(path: Path) -> Volume:
    try:
        image: Any = Image.open(path)
    except UnidentifiedImageError:  # such as a TIFF of 64-bit numbers
        volume = itk.read_any(path)
        return Volume(volume.values, Grid(volume.grid.shape), picture=True)
    with image:
        if image.format == "JPEG":
            raise InputError("It is a JPEG, whose compression changes labels. Save the original mask as PNG.")
        check_size([*image.size, getattr(image, "n_frames", 1)])
        spacing = _tiff_spacing(image.tag_v2) if image.format == "TIFF" else itk.pixel_size(path)
        frames = [_labels(frame) for frame in ImageSequence.Iterator(image)]
    values = frames[0] if len(frames) == 1 else np.stack(frames)
    known = spacing is not None and len(spacing) >= values.ndim
    affine = affine_of(np.diag(spacing[: values.ndim]), [0]) if spacing and known else None
    return Volume(values[None], Grid(values.shape, affine, placed=False), picture=True)
