"""PNG, BMP, GIF and JPEG, through Pillow. SimpleITK expands palettes, and cannot open grey with alpha."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image, ImageFile, ImageSequence

from ..volume import Volume, check_size, grid_without_position
from .colours import Greys, from_colours, from_palette

_HEADER_BYTES = 1 << 16


@contextmanager
def large_bitmaps() -> Iterator[None]:
    """Lift Pillow's size limit, which is below the size of a pathology slide. `check_size` has our own limit."""
    before = Image.MAX_IMAGE_PIXELS
    Image.MAX_IMAGE_PIXELS = None
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = before


def _greys(page: Image.Image) -> Greys:
    array = np.asarray(page)
    if array.dtype == bool:
        return Greys(array.view(np.uint8).clip(0, 1))  # Pillow stores true as the byte 255
    if page.mode == "P":
        return from_palette(array, np.reshape(page.getpalette() or [], (-1, 3)))
    if array.ndim == 2:
        return Greys(array)
    return from_colours(array, has_alpha=page.mode in ("LA", "PA", "RGBA"))


def _pixel_size(path: Path, png: bytes) -> tuple[float, ...] | None:
    """The pixel size that ITK saves in a PNG. The usual resolution field does not count, because it is for printing."""
    if b"sCAL" not in png[:_HEADER_BYTES].partition(b"IDAT")[0]:
        return None
    from .itk import png_pixel_size

    return png_pixel_size(path)


def _is_plain_png(image: ImageFile.ImageFile) -> bool:
    """Whether the image is a PNG with one page of 8-bit greys. With 4 bits, the raw mode of its tile would be `L;4`."""
    if image.format != "PNG" or getattr(image, "is_animated", False) or "transparency" in image.info:
        return False
    return image.tile[0][3] == "L"


def read_bitmap(path: Path) -> Volume:
    with Image.open(path) as image:
        if image.format == "TIFF":  # under another ending
            from .tiff import read_tiff

            return read_tiff(path)
        check_size([*image.size, getattr(image, "n_frames", 1)])
        png = path.read_bytes() if image.format == "PNG" else b""
        sizes = _pixel_size(path, png)
        lossy = image.format in ("JPEG", "MPO")
        if _is_plain_png(image):  # the usual mask, which libpng decodes twice as fast as Pillow does
            pages = [Greys(imagecodecs.png_decode(png))]
        else:
            pages = [_greys(page) for page in ImageSequence.Iterator(image)]
    array = pages[0].array if len(pages) == 1 else np.stack([page.array for page in pages])
    return Volume(
        array[None],
        grid_without_position(array.shape, sizes),
        is_bitmap=True,
        lossy=lossy or any(page.lossy for page in pages),
        palette=pages[0].palette,
    )
