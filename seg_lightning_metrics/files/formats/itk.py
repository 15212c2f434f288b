"""NRRD, MetaImage and DICOM, through SimpleITK."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from isal import isal_zlib

from ...classes import class_name
from ...errors import InputError
from ..volume import Grid, Volume, affine_of, check_size, mm_per

_HEADER_BYTES = 1 << 20
_LPS_TO_RAS = np.array([-1.0, -1.0, 1.0])


class _Pixels:
    """Lends an image's memory to NumPy, and keeps the image alive for as long."""

    def __init__(self, image: Any) -> None:
        self.image, self.__array_interface__ = image, sitk.GetArrayViewFromImage(image).__array_interface__


def _volume(image: Any, mm: float = 1.0) -> Volume:
    values, axes = np.asarray(_Pixels(image)), image.GetDimension()
    dims = min(axes, 3)
    if image.GetNumberOfComponentsPerPixel() > 1:
        values = np.moveaxis(values, -1, 0)
    values = values.reshape(-1, *values.shape[-dims:])
    columns = (np.reshape(image.GetDirection(), (axes, axes)) * image.GetSpacing())[:dims, :dims]
    signs = mm * _LPS_TO_RAS[:dims]
    return Volume(values, Grid(values.shape[1:], affine_of(signs[:, None] * columns, signs * image.GetOrigin()[:dims])))


def _opened(path: Path, kind: str = "") -> Any:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(kind)
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    check_size([*reader.GetSize(), reader.GetNumberOfComponents()])
    return reader


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)


def read_any(path: Path) -> Volume:
    return _volume(_opened(path).Execute())


def pixel_size(path: Path) -> tuple[float, ...] | None:
    """What ITK keeps in a PNG's sCAL chunk."""
    return _opened(path, "PNGImageIO").GetSpacing() if b"sCAL" in _start_of(path).partition(b"IDAT")[0] else None


def read_nrrd(path: Path) -> Volume:
    reader = _opened(path, "NrrdImageIO")
    header = re.split(rb"\r?\n\r?\n", _start_of(path), maxsplit=1)[0].decode(errors="replace")
    line = re.search(r"^(?:space )?units:(.*)$", header, re.MULTILINE)  # ITK passes over it
    units = {mm_per(unit) for unit in re.findall(r'"([^"]+)"', line[1] if line else "")} or {1.0}
    if len(units) > 1:
        raise InputError("Its axes have different units. Save it with one unit.")
    volume = _volume(reader.Execute(), units.pop())
    fields = dict(re.findall(r"^(Segment\d+_\w+):=(.*?)\r?$", header, re.MULTILINE))
    for number in range(sum(key.endswith("_Name") for key in fields)):
        name = class_name(fields[f"Segment{number}_Name"])
        if name in volume.segments:
            raise InputError(f"Two of its segments are named {name!r}. Rename one in Slicer.")
        layer, label = fields.get(f"Segment{number}_Layer", number), fields.get(f"Segment{number}_LabelValue", 1)
        volume.segments[name] = int(layer), int(label)
    return volume


def read_metaimage(path: Path) -> Volume:
    reader, start = _opened(path, "MetaImageIO"), _start_of(path)
    if found := re.search(rb"CompressedData *= *True.*?ElementDataFile *= *(.*?)\r?\n", start, re.DOTALL):
        data = (
            path.read_bytes()[found.end() :] if found[1] == b"LOCAL" else (path.parent / found[1].decode()).read_bytes()
        )
        stream = isal_zlib.decompressobj()  # ITK reads on past a wrong checksum
        while stream.decompress(data, _HEADER_BYTES) and not stream.eof:
            data = stream.unconsumed_tail
    unit = reader.GetMetaData("ITK_VoxelUnits") if reader.HasMetaDataKey("ITK_VoxelUnits") else ""
    return _volume(reader.Execute(), mm_per(unit.strip("?")))


def read_series(folder: Path) -> Volume:
    reader = sitk.ImageSeriesReader()
    if len(series := reader.GetGDCMSeriesIDs(str(folder))) != 1:
        raise InputError(f"It holds {len(series)} DICOM series. Give each series a folder of its own.")
    files = reader.GetGDCMSeriesFileNames(str(folder), series[0])
    if len(files) < sum(path.suffix.lower() == ".dcm" and not path.name.startswith(".") for path in folder.iterdir()):
        raise InputError("Some of its DICOM files cannot be read. Export the series again.")
    if len(files) == 1:
        return read_dicom(Path(files[0]))
    slices = [_opened(Path(file), "GDCMImageIO") for file in files]
    check_size([*slices[0].GetSize(), len(files)])
    gaps = np.linalg.norm(np.diff([one.GetOrigin() for one in slices], axis=0), axis=1)
    if gaps.max() > 1.1 * gaps.min():
        raise InputError(f"Its slices are {gaps.min():.4g} to {gaps.max():.4g} mm apart. Add the missing slices.")
    reader.SetFileNames(files)
    return _volume(reader.Execute())


def read_dicom(path: Path) -> Volume:
    reader = _opened(path, "GDCMImageIO")
    if reader.HasMetaDataKey("0008|0060") and reader.GetMetaData("0008|0060").strip() == "SEG":
        raise InputError(
            "It is a DICOM SEG object, whose frames are no volume. Convert it to NRRD or NIfTI, as dcmqi does."
        )
    return _volume(reader.Execute())
