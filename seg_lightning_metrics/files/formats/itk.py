"""NRRD, MetaImage and DICOM images, through SimpleITK."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from isal import isal_zlib

from ...classes import class_name
from ...errors import InputError
from ..case_names import name_key
from ..volume import LPS_TO_RAS, Grid, Volume, affine_of, check_size, mm_per

_HEADER_BYTES = 1 << 20


class _SharedPixels:
    """Lets NumPy use an image's memory without a copy, and keeps the image alive while the array is in use."""

    def __init__(self, image: sitk.Image) -> None:
        self.image = image
        self.__array_interface__ = sitk.GetArrayViewFromImage(image).__array_interface__


def _volume(image: sitk.Image, mm_per_unit: float = 1.0) -> Volume:
    array = np.asarray(_SharedPixels(image))
    axes = image.GetDimension()
    dims = min(axes, 3)
    if image.GetNumberOfComponentsPerPixel() > 1:
        array = np.moveaxis(array, -1, 0)
    array = array.reshape(-1, *array.shape[-dims:])
    columns = (np.reshape(image.GetDirection(), (axes, axes)) * image.GetSpacing())[:dims, :dims]
    to_ras = mm_per_unit * LPS_TO_RAS[:dims]
    affine = affine_of(to_ras[:, None] * columns, to_ras * image.GetOrigin()[:dims])
    return Volume(array, Grid(array.shape[1:], affine))


def _open(path: Path, image_io: str) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    check_size([*reader.GetSize(), reader.GetNumberOfComponents()])
    return reader


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)


def png_pixel_size(path: Path) -> tuple[float, ...]:
    """The spacing that ITK keeps in a PNG's sCAL chunk."""
    return _open(path, "PNGImageIO").GetSpacing()


def _nrrd_mm_per_unit(header: str) -> float:
    """The unit of the axes in space, which ITK does not apply. A fourth axis, perhaps in "ms", does not count."""
    fields = dict(re.findall(r"^([a-z ]+): +(.*?)\r?$", header, re.MULTILINE))
    units = re.findall(r'"([^"]*)"', fields.get("space units", ""))[:3]
    if not any(units):
        units = re.findall(r'"([^"]*)"', fields.get("units", ""))
        kinds = fields.get("kinds", "").split()
        steps = (fields.get("spacings") or re.sub(r"\s*,\s*", ",", fields.get("space directions", ""))).split()
        others = {axis for axis, kind in enumerate(kinds) if kind not in ("domain", "space", "???", "none")}
        others |= {axis for axis, step in enumerate(steps) if step.lower() in ("none", "nan")}
        units = [unit for axis, unit in enumerate(units) if axis not in others][:3]
    factors = {mm_per(unit) for unit in units if unit} or {1.0}
    if len(factors) > 1:
        raise InputError("Its axes have different units. Save it with one unit.")
    return factors.pop()


def _slicer_segments(header: str) -> dict[str, tuple[int, int]]:
    fields = dict(re.findall(r"^(Segment\d+_\w+):=(.*?)\r?$", header, re.MULTILINE))
    segments: dict[str, tuple[int, int]] = {}
    for number in range(sum(key.endswith("_Name") for key in fields)):
        name = class_name(fields[f"Segment{number}_Name"])
        if name_key(name) in map(name_key, segments):
            raise InputError(f"Two of its segments are named {name!r}. Rename one in Slicer.")
        layer = int(fields.get(f"Segment{number}_Layer", number))
        label = int(fields.get(f"Segment{number}_LabelValue", 1))
        segments[name] = layer, label
    return segments


def _nrrd_header(path: Path) -> str:
    return re.split(rb"\r?\n\r?\n", _start_of(path), maxsplit=1)[0].decode(errors="replace")


def segment_names(path: Path) -> list[str]:
    return list(_slicer_segments(_nrrd_header(path)))


def read_nrrd(path: Path) -> Volume:
    reader = _open(path, "NrrdImageIO")
    header = _nrrd_header(path)
    volume = _volume(reader.Execute(), _nrrd_mm_per_unit(header))
    volume.segments = _slicer_segments(header)
    names_its_space = bool(re.search(r"^space: ", header, re.MULTILINE))
    volume.grid = volume.grid._replace(cropped=bool(volume.segments), oriented=names_its_space)
    return volume


def _check_compressed_metaimage(path: Path) -> None:
    """ITK reads on after a wrong checksum, so decompress the data once more to get an error."""
    found = re.search(rb"CompressedData *= *True.*?ElementDataFile *= *(.*?)\r?\n", _start_of(path), re.DOTALL)
    if not found:
        return
    is_in_the_header_file = found[1] == b"LOCAL"
    data = path.read_bytes()[found.end() :] if is_in_the_header_file else (path.parent / found[1].decode()).read_bytes()
    stream = isal_zlib.decompressobj()
    while stream.decompress(data, _HEADER_BYTES) and not stream.eof:
        data = stream.unconsumed_tail


def read_metaimage(path: Path) -> Volume:
    reader = _open(path, "MetaImageIO")
    _check_compressed_metaimage(path)
    unit = reader.GetMetaData("ITK_VoxelUnits") if reader.HasMetaDataKey("ITK_VoxelUnits") else ""
    return _volume(reader.Execute(), mm_per(unit.strip("?")))


def read_dicom_image(path: Path) -> Volume:
    return _volume(_open(path, "GDCMImageIO").Execute())


def read_series(folder: Path, slices: Sequence[Path]) -> Volume:
    """`slices` are the files of the folder that should belong to the series."""
    reader = sitk.ImageSeriesReader()
    names = {path.name for path in slices}
    series = [reader.GetGDCMSeriesFileNames(str(folder), uid) for uid in reader.GetGDCMSeriesIDs(str(folder))]
    series = [files for files in series if Path(files[0]).name in names]
    if len(series) != 1:
        raise InputError(f"It holds {len(series)} DICOM series. Give each series a folder of its own.")
    files = series[0]
    if len(files) < len(slices):
        raise InputError("Some of its DICOM files cannot be read. Export the series again.")
    if len(files) == 1:
        return read_dicom_image(Path(files[0]))
    headers = [_open(Path(file), "GDCMImageIO") for file in files]
    check_size([*headers[0].GetSize(), len(files)])
    gaps = np.linalg.norm(np.diff([header.GetOrigin() for header in headers], axis=0), axis=1)
    if gaps.max() > 1.1 * gaps.min():
        raise InputError(f"Its slices are {gaps.min():.4g} to {gaps.max():.4g} mm apart. Add the missing slices.")
    reader.SetFileNames(files)
    return _volume(reader.Execute())
