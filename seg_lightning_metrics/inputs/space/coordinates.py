"""Where the voxels of an array lie in their file and in the patient."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Frame(NamedTuple):
    """Each matrix has a column for each spatial axis of the user's array, and a last one for the offset."""

    to_index: np.ndarray | None = None  # to the index that a viewer shows, with x first
    to_world: np.ndarray | None = None  # to RAS, in mm
    in_file: bool = False  # `to_index` leads to the voxels of the reference's file


FrameOfCase = Callable[[int], Frame]  # a function, because few runs need the frames


def unknown_frame(case: int) -> Frame:
    return Frame()


def transformed(matrix: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Apply one of a frame's matrices to rows of indices."""
    return indices @ matrix[:, :-1].T + matrix[:, -1]
