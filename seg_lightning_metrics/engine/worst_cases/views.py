"""How the planes of a case are turned and named, so that they look as they do in a viewer."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from ...inputs.space.coordinates import Frame
from ...inputs.space.geometry import Geometry

_ANATOMICAL_TITLES = ("axial", "coronal", "sagittal")
_DIRECTIONS = ("SI", "AP", "RL")  # as radiologists see them: from the top down, or from the left to the right


class View(NamedTuple):
    """How one plane is cut and turned. The axes are numbered as the kernels number them."""

    title: str
    across: int
    down: int
    along: int
    row_step: int  # -1 if the axis points upwards
    column_step: int
    letters: str

    def turn(self, plane: np.ndarray) -> np.ndarray:
        """Turn a plane whose axes are in the kernels' order."""
        return (plane if self.down < self.along else plane.T)[:: self.row_step, :: self.column_step]


def views_of(geometry: Geometry, frame: Frame) -> list[View]:
    """Three views of a volume, or one of a flat image."""
    steps = [1, 1, 1]
    directions: tuple[str, ...] = ("", "", "")
    if frame.to_world is not None:
        axes, steps = _axes_along(-frame.to_world[:, :-1], geometry)
        titles = _ANATOMICAL_TITLES
        directions = _DIRECTIONS
    elif frame.to_index is not None:
        axes, steps = _axes_along(frame.to_index[:, :-1], geometry)
        titles = ("x-y", "x-z", "y-z")
    else:
        axes = geometry.user_order
        titles = ("axes 1, 2", "axes 0, 2", "axes 0, 1")

    is_flat = geometry.shape[0] == 1
    views = []
    for across, (down, along) in enumerate([(1, 2), (0, 2), (0, 1)]):
        if not is_flat or axes[across] == 0:
            title = "" if is_flat and frame.to_world is None else titles[across]
            letters = directions[along] + directions[down]
            views.append(View(title, axes[across], axes[down], axes[along], steps[down], steps[along], letters))
    return views


def _axes_along(columns: np.ndarray, geometry: Geometry) -> tuple[list[int], list[int]]:
    """The kernels' axes that are nearest to z, y and x, and whether each points in that direction (1) or not (-1).

    `columns` holds a step along each axis of the user's array, in (x, y, z) or (x, y).
    """
    cosines = np.zeros((3, 3))
    cosines[: len(columns), 3 - columns.shape[1] :] = columns / np.linalg.norm(columns, axis=0)
    cosines = cosines[::-1, geometry.axes]
    axes = max(itertools.permutations(range(3)), key=lambda order: np.abs(cosines[range(3), order]).sum())
    return list(axes), [-1 if cosine < 0 else 1 for cosine in cosines[range(3), axes]]
