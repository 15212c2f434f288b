"""An image as it was read: its values, and where they lie."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..inputs.geometry import MOST_VOXELS

_MM_PER_UNIT = {"": 1.0, "unknown": 1.0, "mm": 1.0, "millimeter": 1.0, "cm": 10.0, "centimeter": 10.0}
_MM_PER_UNIT |= {"m": 1e3, "meter": 1e3, "inch": 25.4, "nm": 1e-6, "nanometer": 1e-6}
_MM_PER_UNIT |= dict.fromkeys(["um", "µm", "μm", "\\u00b5m", "micron", "micrometer"], 1e-3)


class Grid(NamedTuple):
    """Arrays are in SimpleITK's order, (z, y, x) or (y, x)."""

    shape: tuple[int, ...]
    affine: np.ndarray | None = None  # from an array index to RAS mm: (dims + 1) rows and columns, or 4 rows
    placed: bool = True  # false if the format gives a pixel size at most
    ordered: bool = True  # false if the format does not even tell which axis is which

    @property
    def spacing(self) -> np.ndarray | None:
        return None if self.affine is None else np.linalg.norm(self.affine[:3, :-1], axis=0)

    def __str__(self) -> str:
        if self.affine is None or self.spacing is None:
            return f"size {self.shape[::-1]}"
        spacing, origin, axes = (
            (np.round(values, 4) + 0).tolist()
            for values in (self.spacing[::-1], self.affine[:3, -1], (self.affine[:3, :-1] / self.spacing).T[::-1])
        )
        return f"size {self.shape[::-1]}, spacing {spacing}, RAS origin {origin}, axes {axes}"


@dataclass
class Volume:
    values: np.ndarray  # (channels, *shape)
    grid: Grid
    segments: dict[str, tuple[int, int]] = field(default_factory=dict)  # Slicer's names, with channel and label
    picture: bool = False  # its labels are grey levels


def affine_of(columns: np.ndarray, origin: Sequence[float] | np.ndarray) -> np.ndarray:
    """From each axis's step, in the header's order (x first)."""
    affine = np.zeros((4, columns.shape[1] + 1))
    affine[: len(columns), :-1], affine[: len(origin), -1], affine[3, -1] = columns[:, ::-1], origin, 1
    if not np.isfinite(affine).all() or not np.linalg.norm(columns, axis=0).all():
        raise InputError("Its header gives a spacing of 0, or a position that is no number. Correct the header.")
    return affine


def mm_per(unit: str) -> float:
    known = unit.strip().lower().removesuffix("s").replace("metre", "meter")
    if known not in _MM_PER_UNIT:
        raise InputError(f"Its header's unit {unit!r} is unknown. Save it in mm, cm, m or um.")
    return _MM_PER_UNIT[known]


def check_size(shape: Sequence[int]) -> None:
    """Call before any memory is taken."""
    if not 0 < math.prod(map(int, shape)) <= MOST_VOXELS:
        raise InputError(
            f"Its header claims the size {tuple(map(int, shape))}, and the limit is {MOST_VOXELS:,} values. "
            "If the header is right, split the image."
        )
