"""An image as it was read: its voxels, and where they lie."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from ..errors import InputError
from ..inputs.space.geometry import MOST_VOXELS

LPS_TO_RAS = np.array([-1.0, -1.0, 1.0])  # DICOM and ITK count x and y in the other direction than NIfTI
StackOf = Literal["slices", "channels", "times"]
_MM_PER_UNIT = {
    **dict.fromkeys(["", "unknown", "mm", "millimeter"], 1.0),
    **dict.fromkeys(["cm", "centimeter"], 10.0),
    **dict.fromkeys(["m", "meter"], 1e3),
    **dict.fromkeys(["um", "µm", "μm", "\\u00b5m", "micron", "micrometer"], 1e-3),
    **dict.fromkeys(["nm", "nanometer"], 1e-6),
    "inch": 25.4,
}


class Grid(NamedTuple):
    """The size of an image and its position in space. The axes are in SimpleITK's order: (z, y, x) or (y, x)."""

    shape: tuple[int, ...]
    affine: np.ndarray | None = None  # from an array index to RAS mm: 4 rows, and a column for each axis and the origin
    placed: bool = True  # false if the file gives no position. It may give a pixel size
    ordered: bool = True  # false if the file does not tell which axis is which
    cropped: bool = False  # true for formats that may store only the part of the scan that holds a mask
    oriented: bool = True  # false if the affine is only a reader's default, which says nothing about the patient

    @property
    def spacing(self) -> np.ndarray | None:
        return None if self.affine is None else np.linalg.norm(self.affine[:3, :-1], axis=0)

    @property
    def matrix(self) -> np.ndarray:
        """The affine of a grid that is known to have one."""
        assert self.affine is not None
        return self.affine

    def __str__(self) -> str:
        if self.spacing is None:
            return f"size {self.shape[::-1]}"
        spacing = _rounded(self.spacing[::-1])
        origin = _rounded(self.matrix[:3, -1])
        axes = _rounded((self.matrix[:3, :-1] / self.spacing).T[::-1])
        return f"size {self.shape[::-1]}, spacing {spacing}, RAS origin {origin}, axes {axes}"


def _rounded(numbers: np.ndarray) -> str:
    return str((np.round(numbers, 4) + 0).tolist())  # adding 0 turns -0.0 into 0.0


@dataclass
class Volume:
    """The array of one file, and what the file says about its voxels."""

    array: np.ndarray  # (channels, *shape)
    grid: Grid
    segments: dict[str, tuple[int, int]] = field(default_factory=dict)  # Slicer's names, each with channel and label
    is_bitmap: bool = False  # a PNG, TIFF or the like, whose labels are grey levels
    lossy: bool = False  # compression has changed the voxels, as in a JPEG
    fractional: bool = False  # the file says that its voxels are fractions of one structure
    palette: tuple[int, ...] = ()  # the greys of a palette, in the order of their indices
    label_names: dict[int, str] = field(default_factory=dict)  # as the header names the labels
    stack_of: StackOf = "slices"  # what a TIFF calls the first of three axes
    pixel_size: tuple[float, ...] = ()  # x and y in mm, for a stack that turns out to hold channels
    spacing_source: str = "header"
    notes: tuple[str, ...] = ()  # for the report


# One mask for each name. A mask is read when it is needed, so that only one is in memory at a time.
Structures = dict[str, Callable[[], Volume]]


class KnownGrid(NamedTuple):
    """A grid from another file, for the DICOM objects that do not describe their own grid."""

    grid: Grid
    is_scan: bool  # false for the grid of the other mask, which may have been resampled


def affine_of(columns: np.ndarray, origin: Sequence[float] | np.ndarray) -> np.ndarray:
    """Build a `Grid`'s affine. `columns` holds the step of each axis in the header's order, with x first."""
    affine = np.zeros((4, columns.shape[1] + 1))
    affine[: len(columns), :-1] = columns[:, ::-1]
    affine[: len(origin), -1] = origin
    affine[3, -1] = 1
    if not np.isfinite(affine).all() or not np.linalg.norm(columns, axis=0).all():
        raise InputError("Its header gives a spacing of 0, or a position that is not a number. Correct the header.")
    return affine


def grid_without_position(shape: tuple[int, ...], sizes: Sequence[float] | None) -> Grid:
    """`sizes` are in mm, with x first. The grid gets a spacing only if every axis has a size."""
    if sizes is None or len(sizes) < len(shape):
        return Grid(shape, placed=False)
    return Grid(shape, affine_of(np.diag(sizes[: len(shape)]), [0]), placed=False)


def mm_per(unit: str) -> float:
    spelling = unit.strip().lower().removesuffix("s").replace("metre", "meter")
    if spelling not in _MM_PER_UNIT:
        raise InputError(f"Its header's unit {unit!r} is unknown. Save it in mm, cm, m or um.")
    return _MM_PER_UNIT[spelling]


def check_size(shape: Sequence[int]) -> None:
    """Refuse an image that is empty or too large. Readers call this before they allocate the array."""
    if not 0 < math.prod(map(int, shape)) <= MOST_VOXELS:
        raise InputError(
            f"Its header claims the size {tuple(map(int, shape))}, and the limit is {MOST_VOXELS:,} values. "
            "If the header is right, split the image."
        )
