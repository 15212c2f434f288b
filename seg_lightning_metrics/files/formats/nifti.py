"""NIfTI. SimpleITK refuses sheared headers, pads a truncated file with zeros and turns NaN into 0, all unasked."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip

from ...errors import InputError
from ..volume import Grid, Volume, affine_of, check_size, mm_per

_CHUNK = 1 << 20
_UNITS = {1: "m", 3: "um"}


def _stored(path: Path) -> tuple[Any, np.ndarray]:
    """The header, and the values with their axes reversed."""
    with igzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        start = file.read(348)
        kind = nibabel.Nifti2Header if start[4:7] == b"n+2" else nibabel.Nifti1Header
        header = kind(start + file.read(kind.sizeof_hdr - 348), check=False)
        if header["magic"] not in (b"n+1", b"n+2"):
            raise ValueError("no NIfTI header")
        shape = header.get_data_shape()[::-1]
        check_size(shape)
        file.read(max(0, header.get_data_offset() - kind.sizeof_hdr))
        values = np.empty(shape, header.get_data_dtype())
        space = values.reshape(-1).view(np.uint8).data
        if sum(file.readinto(space[at : at + _CHUNK]) for at in range(0, len(space), _CHUNK)) < len(space):
            raise EOFError("it ends early")
        file.read(_CHUNK)  # to the end, where gzip checks its sum
    return header, values


def _scaled(values: np.ndarray, slope: float, offset: float) -> np.ndarray:
    """Labels that a writer has scaled to fill their type come back whole: 0.988 was 1."""
    scaled = values * np.float32(slope) + np.float32(offset)
    whole = np.rint(scaled)
    near = values.dtype.kind != "f" and abs(slope) < 0.5 and np.abs(scaled - whole).max() <= 0.51 * abs(slope) + 1e-4
    return whole if near else scaled


def read_nifti(path: Path) -> Volume:
    header, values = _stored(path)
    slope, offset = header.get_slope_inter()
    if slope is not None and (slope, offset) != (1, 0):
        values = _scaled(values, slope, offset or 0)
    shape = values.shape[-3:]
    if len(shape) < 2 or sum(size > 1 for size in values.shape[:-3]) > 1:
        raise InputError(f"Its size is {values.shape[::-1]}. Give a 2D or 3D image, with at most one axis of channels.")
    if header["sform_code"] or header["qform_code"]:
        matrix = header.get_best_affine()
    else:  # as ITK reads it
        matrix = np.diag([*(np.abs(header["pixdim"][1:4]) * [-1, -1, 1]), 1])
    matrix = matrix[:3] * mm_per(_UNITS.get(int(header["xyzt_units"]) & 7, "mm"))
    return Volume(
        values.reshape(math.prod(values.shape[:-3]), *shape),
        Grid(shape, affine_of(matrix[:, : len(shape)], matrix[:, 3])),
    )
