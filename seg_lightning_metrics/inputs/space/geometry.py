"""The grid of a batch, and the order in which the kernels see its axes."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from ...kernels.types import Array
from ..arrays import permuted, strides_of
from .coordinates import FrameOfCase, transformed, unknown_frame
from .spacing import Spacing, Unit

MOST_VOXELS = 2**32 - 1  # in one case
LONGEST_AXIS = 2**20
VOLUME_ROUNDING = 1e-6  # the relative error from a spacing in float32, or from a rotated affine
_DIAGONAL_AXES = {6: 1, 18: 2, 26: 3}  # by connectivity
_SAME_IN_3D = {4: 6, 8: 26}


class Geometry(NamedTuple):
    """The kernels see three axes: first those of length 1, then the others in the order of memory."""

    shape: tuple[int, ...]  # in the kernels' order
    axes: tuple[int, ...]  # the place of each in the user's array, after padding that in front to three axes
    spacing: np.ndarray  # (cases, 3), in the kernels' order
    dims: int  # 2 or 3
    unit: Unit
    array_dims: int  # the spatial axes of the user's array, counting those of length 1
    frame_of: FrameOfCase = unknown_frame

    @classmethod
    def of(cls, array: Array, spacing: Spacing) -> Geometry:
        """The grid of an array of the shape `(cases, channels, *spatial)`."""
        spatial = tuple(array.shape[2:])
        if math.prod(spatial) > MOST_VOXELS or max(spatial) > LONGEST_AXIS:
            raise InputError(
                f"The size {spatial} is past the limit of {MOST_VOXELS:,} voxels, or of {LONGEST_AXIS:,} along one "
                "axis. Score it in parts."
            )
        padding = 3 - len(spatial)
        shape = (1,) * padding + spatial
        strides = (0,) * padding + strides_of(array)[2:]
        steps, dims = _steps(len(array), spatial, spacing)
        axes = tuple(sorted(range(3), key=lambda axis: -abs(strides[axis]) if shape[axis] > 1 else -math.inf))
        if axes != (0, 1, 2):
            shape = tuple(shape[axis] for axis in axes)
            steps = steps.take(axes, axis=1)
        return cls(shape, axes, steps, dims, spacing.unit, len(spatial), spacing.frame_of)

    def arrange(self, array: Array) -> Array:
        """A view of `(cases, channels, *spatial)` with the axes in the kernels' order."""
        if array.ndim == 4:
            array = array[:, :, None]
        if self.axes == (0, 1, 2):
            return array
        return permuted(array, (0, 1, *(2 + axis for axis in self.axes)))

    def user_indices(self, voxels: np.ndarray, case: int) -> np.ndarray:
        """From `(n, 3)` voxels in the kernels' order to `(n, array_dims)` indices as the user knows them.

        These are the file's indices, with x first, if the way back to the file is known, and else the array's.
        """
        to_index = self.frame_of(case).to_index
        indices = self._array_indices(voxels)
        return indices if to_index is None else transformed(to_index, indices)

    def world_positions(self, voxels: np.ndarray, case: int) -> np.ndarray | None:
        """From voxels in the kernels' order to `(n, 3)` positions in RAS mm, if the affine is known."""
        to_world = self.frame_of(case).to_world
        return None if to_world is None else transformed(to_world, self._array_indices(voxels))

    def _array_indices(self, voxels: np.ndarray) -> np.ndarray:
        return voxels[:, self.user_order[-self.array_dims :]]

    @property
    def user_order(self) -> list[int]:
        """The kernels' three axes in the order of the user's array."""
        return [self.axes.index(axis) for axis in range(3)]

    @property
    def long_axes(self) -> list[int]:
        """`user_order` without the axes of length 1. A single voxel keeps one."""
        return [axis for axis in self.user_order if self.shape[axis] > 1 or axis == 2]

    @property
    def smallest_steps(self) -> np.ndarray:
        """By case, the smallest spacing among the long axes."""
        return self.spacing[:, self.long_axes].min(axis=1)

    @property
    def voxel_volume(self) -> np.ndarray:
        """A voxel's volume by case, in mm³, or mm² in 2D. The factors are sorted, so memory order changes no bit."""
        return np.array([math.prod(sorted(steps)) for steps in self.spacing.tolist()])


def _steps(cases: int, spatial: tuple[int, ...], spacing: Spacing) -> tuple[np.ndarray, int]:
    """Three sizes for each case, and whether the images count as 2D or 3D."""
    dims = len(spatial)
    sizes = spacing.sizes
    if len(sizes) not in (1, cases):
        raise InputError(f"There are {len(sizes)} spacings for {cases} cases. Pass `spacing` with one for each case.")
    steps = np.ones((cases, 3))
    given = sizes.shape[1]
    if given in (1, dims) or (spacing.from_affine and given > dims):
        steps[:, 3 - dims :] = sizes[:, :dims]
        return steps, dims
    long_axes = [axis for axis, size in enumerate(spatial, start=3 - dims) if size > 1]
    if given != len(long_axes):
        raise InputError(
            f"The spacing {sizes[0].tolist()} has {given} values, but the images have the {dims} axes {spatial}. "
            "Give one value for each axis, and keep the batch axis first."
        )
    steps[:, long_axes] = sizes
    return steps, given


def diagonals(shapes: np.ndarray, spacings: np.ndarray) -> np.ndarray:
    """The length of each image's diagonal, from two `(cases, 3)` arrays. Axes of length 1 do not count."""
    counted = shapes > 1
    counted[:, 2] |= ~counted.any(axis=1)
    lengths = np.sort(shapes * spacings * counted, axis=1)
    return np.sqrt((lengths**2).sum(axis=1))


def at_least(volume: np.ndarray | float, limit: np.ndarray | float) -> np.ndarray:
    """An object of exactly the limit passes, however its spacing was rounded."""
    return np.greater_equal(volume, limit * (1 - VOLUME_ROUNDING))


def at_most(volume: np.ndarray, limit: float) -> np.ndarray:
    return at_least(limit, volume)


def diagonal_axes_of(connectivity: int, geometry: Geometry) -> int:
    """Along how many axes at once two neighbours may be a step apart."""
    if connectivity in _SAME_IN_3D and min(geometry.shape) > 1:
        raise InputError(f"connectivity={connectivity} is for 2D images, but these are 3D. Choose 6, 18 or 26.")
    return _DIAGONAL_AXES[as_in_3d(connectivity)]


def as_in_3d(connectivity: int) -> int:
    """6 for 4, and 26 for 8. On a 2D image they give the same components."""
    return _SAME_IN_3D.get(connectivity, connectivity)
