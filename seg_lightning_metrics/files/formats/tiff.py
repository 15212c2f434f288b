"""TIFF, through tifffile, which gives the stored array and the names of the axes.

Pillow is not used: it inverts min-is-white files, and reads the channels of a hyperstack as slices.
"""

from __future__ import annotations

import json
import math
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import tifffile

from ...errors import InputError
from ..case_names import stem
from ..volume import StackOf, Volume, check_size, grid_without_position, mm_per
from .colours import Greys, from_colours, from_palette

_PRINT_RESOLUTIONS = {1, 72, 96, 100, 120, 144, 150, 200, 300, 600, 1200}  # in dots per inch
_MM_PER_RESOLUTION_UNIT = {tifffile.RESUNIT.INCH: 25.4, tifffile.RESUNIT.CENTIMETER: 10.0}
_LOSSY = {tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG, tifffile.COMPRESSION.JPEG_LOSSY}
_ALPHA = {tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA}


def _check_complete(tiff: tifffile.TiffFile) -> None:
    """Refuse a file that was cut short. tifffile only logs a message, and returns the pages that are left."""
    file = tiff.filehandle
    file.seek(tiff.pages.next_page_offset or 0)
    if file.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
        raise EOFError("its last pages are missing")
    series = tiff.series[0]
    planes = series.size // series.keyframe.size
    if planes < (tiff.imagej_metadata or {}).get("images", 1):
        raise EOFError("its last slices are missing")
    if series.kind == "ome" and any(page is None for page in series):
        raise EOFError("some of its planes are missing")


def _stored_array(tiff: tifffile.TiffFile) -> tuple[np.ndarray, str]:
    """The image at its full resolution, and a letter for each of its axes."""
    first = tiff.series[0]
    full_size = [series for series in tiff.series if series.keyframe.size >= first.keyframe.size]
    check_size([*first.shape, len(full_size)])
    if len(full_size) == 1:  # any other series is a thumbnail
        return first.asarray(), first.axes
    if not tiff.is_ome and all(series.shape == first.keyframe.shape for series in full_size):  # written slice by slice
        return np.stack([series.asarray() for series in full_size]), "Q" + first.axes
    raise InputError(f"It is a TIFF that holds {len(full_size)} separate images. Save each in a file of its own.")


def _without_colours(tiff: tifffile.TiffFile, array: np.ndarray, axes: str) -> tuple[Greys, str]:
    """Resolve a palette, or the axis `S`, which holds the samples of a pixel."""
    page = tiff.series[0].keyframe
    if page.colormap is not None and not tiff.is_imagej and array.dtype == np.uint8:  # ImageJ's colours are for display
        colours = page.colormap.T
        return from_palette(array, colours >> 8 if colours.max() > 255 else colours), axes
    if "S" not in axes:
        return Greys(array), axes
    if tiff.is_shaped and axes.endswith("SYX"):  # tifffile labels any array of 3 or 4 planes as RGB
        return Greys(array), axes.replace("S", "Q" if axes == "SYX" else "C")
    has_alpha = bool(_ALPHA.intersection(page.extrasamples))
    is_colour = page.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
    if array.dtype.kind == "f" or not (is_colour or has_alpha):
        return Greys(array), axes.replace("S", "C") if len(axes) > 3 else axes
    return from_colours(np.moveaxis(array, axes.index("S"), -1), has_alpha), axes.replace("S", "")


def _arranged(array: np.ndarray, axes: str) -> tuple[np.ndarray, StackOf]:
    """The array as `(channels, *shape)`, and what the file calls the first axis of a 3D shape."""
    array = np.moveaxis(array, [axes.index("Y"), axes.index("X")], [-2, -1])
    names = axes.replace("Y", "").replace("X", "")
    lengths = [length for length in array.shape[:-2] if length > 1]
    names = "".join(name for name, length in zip(names, array.shape, strict=False) if length > 1)
    array = array.reshape(*lengths, *array.shape[-2:])
    if names == "S":
        return array, "slices"
    if len(names) < 2:
        return array[None], "channels" if names == "C" else "times" if names == "T" else "slices"
    if "T" in names:
        raise InputError(f"It is a time series, with the axes {axes}. Save each frame in a file of its own.")
    if len(names) > 2 or names.count("C") != 1:
        raise InputError(
            f"It is a TIFF of the shape {array.shape} that does not tell which axis holds channels. "
            "Save it with the names of its axes, such as metadata={'axes': 'CZYX'} in tifffile."
        )
    return np.moveaxis(array, names.index("C"), 0), "slices"


def _ome_sizes(description: str) -> list[float]:
    pixels = ElementTree.fromstring(description).find(".//{*}Pixels")
    fields = {} if pixels is None else pixels.attrib
    sizes = []
    for axis in "XYZ":
        unit = fields.get(f"PhysicalSize{axis}Unit", "µm")
        if f"PhysicalSize{axis}" not in fields or unit in ("pixel", "reference frame"):
            break
        sizes.append(float(fields[f"PhysicalSize{axis}"]) * mm_per(unit))
    return sizes


def _header_sizes(tiff: tifffile.TiffFile) -> list[float]:
    """The voxel's size in mm, with x first, as far as the header gives it."""
    if tiff.ome_metadata:
        return _ome_sizes(tiff.ome_metadata)
    page = tiff.series[0].keyframe
    if "XResolution" not in page.tags or not all(page.resolution):
        return []
    imagej = tiff.imagej_metadata or {}
    unit = str(imagej.get("unit", "pixel"))
    if unit not in ("pixel", "pixels", "inch", "inches"):  # ImageJ takes inches over from a print resolution
        sizes = [mm_per(unit) / page.resolution[0], mm_per(imagej.get("yunit", unit)) / page.resolution[1]]
        if "spacing" in imagej or imagej.get("slices", 1) > 1:  # ImageJ leaves out a step of 1
            sizes.append(abs(float(imagej.get("spacing", 1))) * mm_per(imagej.get("zunit", unit)))
        if unit != "cm":
            return sizes
    elif page.software == "InsightToolkit" and page.resolutionunit in _MM_PER_RESOLUTION_UNIT:
        sizes = [_MM_PER_RESOLUTION_UNIT[page.resolutionunit] / per_unit for per_unit in page.resolution]
    else:  # other programs use these fields for printing
        return []
    is_for_printing = sizes[0] == sizes[1] and round(25.4 / sizes[0], 1) in _PRINT_RESOLUTIONS
    return [] if is_for_printing else sizes


def _json_sizes(path: Path, dims: int) -> list[float]:
    """nnU-Net keeps the spacing in a JSON file of the same name, in the order of the array's axes."""
    beside = path.with_name(f"{stem(path)}.json")
    if not beside.is_file():
        return []
    try:
        content = json.loads(beside.read_bytes())
        if not isinstance(content, dict) or "spacing" not in content:
            return []
        sizes = [float(size) for size in reversed(content["spacing"])]
    except (ValueError, TypeError):
        sizes = []
    if not dims <= len(sizes) <= 3 or not all(0 < size < math.inf for size in sizes[:dims]):
        raise InputError(f'{beside.name} gives no spacing for {dims} axes. Write it as {{"spacing": [2.5, 0.9, 0.8]}}.')
    return sizes


def read_tiff(path: Path) -> Volume:
    with tifffile.TiffFile(path) as tiff:
        _check_complete(tiff)
        greys, axes = _without_colours(tiff, *_stored_array(tiff))
        sizes = _header_sizes(tiff)
        has_a_slice_step = "spacing" in (tiff.imagej_metadata or {})  # ImageJ writes it only for a stack of slices
        lossy = greys.lossy or tiff.series[0].keyframe.compression in _LOSSY
    array, stack_of = _arranged(greys.array, axes)
    array = array.astype(np.uint8) if array.dtype == bool else array
    shape = array.shape[1:]
    source = "header"
    if len(sizes) < len(shape) and (beside := _json_sizes(path, len(shape))):
        sizes = beside
        source = "JSON file"
    return Volume(
        array,
        grid_without_position(shape, sizes),
        is_bitmap=True,
        lossy=lossy,
        palette=greys.palette,
        stack_of="slices" if has_a_slice_step else stack_of,
        spacing_source=source,
        pixel_size=tuple(sizes[:2]),
    )
