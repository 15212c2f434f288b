"""What is kept to show how one class went wrong in one case."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...kernels.host import IN_OUTLINE, IN_PREDICTION, IN_REFERENCE

GREYS = 32  # the levels of a scan. More would show little but noise, which makes reports and pages large


class Plane(NamedTuple):
    """A cut through the masks, turned as it is to be shown."""

    title: str  # such as "axial"
    flags: np.ndarray  # (rows, columns): in which masks each pixel is
    pixel: tuple[float, float]  # a pixel's height and width, in the distance unit
    mark: tuple[int, int] | None  # the row and the column of the place of the error
    letters: str = ""  # the patient's directions at the left, right, top and bottom
    scan: np.ndarray | None = None  # in `GREYS` levels

    @property
    def pred(self) -> np.ndarray:
        return self.flags & IN_PREDICTION > 0

    @property
    def reference(self) -> np.ndarray:
        return self.flags & IN_REFERENCE > 0

    @property
    def outline(self) -> np.ndarray:
        """Where the reference is in this plane or in a parallel one."""
        return self.flags & IN_OUTLINE > 0


@dataclass
class Picture:
    case: str
    class_name: str
    tp: int  # these three count the voxels of the whole masks
    predicted: int
    reference: int
    planes: list[Plane]
    in_mm: bool = False  # the case has a spacing, even if other cases in the report have none
    distance_name: str = ""  # the metric by which cases are ranked beside Dice
    distance: float | None = None  # that metric's value, if neither mask is empty
    voxel: list[int] | None = None  # the place of the error
    in_file: bool = False  # `voxel` is an index of the file, and not of the array
    world: list[float] | None = None  # the place of the error in RAS mm
    to_surface: float | None = None  # from the place to the other surface, if the place was chosen for being far
    note: str = ""

    @property
    def dice(self) -> float:
        return 2 * self.tp / (self.predicted + self.reference)

    @property
    def wrong_voxels(self) -> int:
        return self.predicted + self.reference - 2 * self.tp

    def to_plain(self) -> dict[str, object]:
        return vars(self) | {"planes": [plane._asdict() for plane in self.planes]}

    @classmethod
    def from_plain(cls, plain: Mapping[str, object]) -> Picture:
        """JSON turns tuples into lists."""
        fields: dict = dict(plain)
        fields["planes"] = [
            Plane(**plane | {"pixel": tuple(plane["pixel"]), "mark": plane["mark"] and tuple(plane["mark"])})
            for plane in fields["planes"]
        ]
        return cls(**fields)
