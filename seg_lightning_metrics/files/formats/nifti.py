"""NIfTI, with nibabel's headers.

SimpleITK is not used: it refuses sheared headers, fills a truncated file with zeros and turns NaN into 0.
"""

from __future__ import annotations

import logging
import math
from pathlib import Path
from typing import BinaryIO
from xml.etree import ElementTree

import nibabel
import numpy as np
from isal import igzip

from ...classes import class_name
from ...errors import InputError
from ..volume import Grid, Volume, affine_of, check_size, mm_per

_CHUNK = 1 << 20
_UNITS = {1: "m", 3: "um"}
_FORM_CODES = frozenset(nibabel.nifti1.xform_codes.value_set())
_NIFTI1_HEADER_BYTES = 348
_SILENT = logging.Logger("repairs", logging.CRITICAL + 1)  # nibabel would log each repair, for every file


def _read_header(file: BinaryIO) -> nibabel.Nifti1Header:
    start = file.read(_NIFTI1_HEADER_BYTES)
    kind = nibabel.Nifti2Header if start[4:7] == b"n+2" else nibabel.Nifti1Header
    header = kind(start + file.read(kind.sizeof_hdr - len(start)), check=False)
    if header["magic"] not in (b"n+1", b"n+2"):
        raise ValueError("no NIfTI header")
    return header


def _read_array(file: BinaryIO, header: nibabel.Nifti1Header) -> np.ndarray:
    """The stored array, with x as the last axis."""
    shape = header.get_data_shape()[::-1]
    check_size(shape)
    array = np.empty(shape, header.get_data_dtype())
    memory = array.reshape(-1).view(np.uint8).data
    filled = 0
    for start in range(0, len(memory), _CHUNK):
        filled += file.readinto(memory[start : start + _CHUNK])  # type: ignore[attr-defined]
    if filled < len(memory):
        raise EOFError("it ends early")
    file.read(_CHUNK)  # gzip checks its checksum only at the end
    return array


def _label_names(extensions: bytes) -> dict[int, str]:
    """The names of the labels, which TotalSegmentator and Connectome Workbench keep in a header extension."""
    start = extensions.find(b"<LabelTable")
    end = extensions.find(b"</LabelTable>", start)
    if start < 0 or end < 0:
        return {}
    element = ElementTree.fromstring(extensions[start:end] + b"</LabelTable>")
    names = {int(label.attrib["Key"]): (label.text or "").strip() for label in element.iter("Label")}
    return {label: class_name(name) for label, name in names.items() if name and label > 0}


def scaled(array: np.ndarray, slope: float | None, offset: float | None) -> np.ndarray:
    """Apply a header's scaling. Labels that were scaled to fill their type become whole again: 0.988 was 1."""
    if slope is None or (slope == 1 and not offset):
        return array
    result = array * np.float32(slope) + np.float32(offset or 0)
    if array.dtype.kind == "f" or abs(slope) >= 0.5:
        return result
    whole = np.rint(result)
    return whole if np.abs(result - whole).max() <= 0.51 * abs(slope) + 1e-4 else result


def with_one_channel_axis(array: np.ndarray) -> np.ndarray:
    """From an array with x as its last axis to `(channels, *shape)`."""
    if array.dtype.kind not in "biuf":
        raise InputError("Its voxels are colours or complex numbers. Save one label in each voxel.")
    if array.ndim < 2 or sum(size > 1 for size in array.shape[:-3]) > 1:
        raise InputError(f"Its size is {array.shape[::-1]}. Give a 2D or 3D image, with at most one axis of channels.")
    return array.reshape(math.prod(array.shape[:-3]), *array.shape[-3:])


def _needs_repair(header: nibabel.Nifti1Header) -> bool:
    """Whether a field of the grid is invalid. nibabel's own checks take a third of the time to read a small file."""
    handedness, *sizes = header["pixdim"][:4].tolist()
    codes = {int(header["qform_code"]), int(header["sform_code"])}
    return handedness not in (-1, 1) or not all(size > 0 for size in sizes) or not codes <= _FORM_CODES


def nifti_grid(header: nibabel.Nifti1Header, shape: tuple[int, ...]) -> Grid:
    """The grid after nibabel's repairs, such as of a negative `pixdim`."""
    sizes = header["pixdim"][1 : 1 + len(shape)]
    lacks_a_size = any(size == 0 and length > 1 for size, length in zip(sizes, shape[::-1], strict=True))
    if _needs_repair(header):
        header.check_fix(logger=_SILENT, error_level=math.inf)
    if lacks_a_size and not header["sform_code"]:
        return Grid(shape, placed=False)  # nibabel's repair, a spacing of 1, is only a guess
    oriented = bool(header["sform_code"] or header["qform_code"])
    # A header without an affine gets ITK's default.
    matrix = header.get_best_affine() if oriented else np.diag([*(header["pixdim"][1:4] * [-1, -1, 1]), 1])
    matrix = matrix[:3] * mm_per(_UNITS.get(int(header["xyzt_units"]) & 7, "mm"))
    return Grid(shape, affine_of(matrix[:, : len(shape)], matrix[:, 3]), oriented=oriented)


def read_nifti(path: Path) -> Volume:
    with igzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        header = _read_header(file)
        offset = max(header.get_data_offset(), header.single_vox_offset)  # the standard's reading of a lower offset
        extensions = file.read(offset - header.sizeof_hdr)
        array = _read_array(file, header)
    array = scaled(with_one_channel_axis(array), *header.get_slope_inter())
    return Volume(array, nifti_grid(header, array.shape[1:]), label_names=_label_names(extensions))
