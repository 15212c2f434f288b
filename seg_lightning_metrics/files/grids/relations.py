"""How two grids lie to each other, and how a viewer counts their voxels."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from ...inputs.space.coordinates import Frame, FrameOfCase
from ...inputs.space.geometry import MOST_VOXELS
from ..volume import Grid

_ROUNDING = 2e-3  # mm by which the steps of one grid may differ in two headers, up to a hundredth of a voxel


class Placement(NamedTuple):
    """How to turn an array so that it is a block of another grid, voxel on voxel."""

    axes: tuple[int, ...]  # for each axis of the other grid, the axis of the array
    flipped: tuple[int, ...]  # the axes of the other grid along which the array runs backwards
    start: tuple[int, ...]  # the index of the block's first voxel in the other grid
    shape: tuple[int, ...]

    def turn(self, array: np.ndarray) -> np.ndarray:
        """A view of a `(channels, *shape)` array with the axes of the other grid."""
        turned = array.transpose(0, *(1 + axis for axis in self.axes))
        return np.flip(turned, tuple(1 + axis for axis in self.flipped))

    def covers(self, grid: Grid) -> bool:
        return self.shape == grid.shape and not any(self.start)


def index_map(source: np.ndarray, onto: np.ndarray) -> np.ndarray:
    """From an index under the affine `onto` to the index under `source`, as a `(dims, dims + 1)` matrix."""
    return np.linalg.lstsq(source, onto, rcond=None)[0][:-1]


def is_same(first: Grid, second: Grid) -> bool:
    """Whether two grids with a position are exactly equal, as they usually are."""
    return first.shape == second.shape and bool((first.matrix == second.matrix).all())


def placement(grid: Grid, onto: Grid) -> Placement | None:
    """Where `grid` lies in `onto`, or None unless their voxels coincide, apart from the rounding of the headers."""
    steps = index_map(grid.matrix, onto.matrix)[:, :-1]
    axes = np.abs(steps).argmax(axis=0)
    if len(set(axes)) < len(axes):
        return None
    backwards = steps[axes, range(len(axes))] < 0
    shape = np.take(grid.shape, axes)
    columns = grid.matrix[:3, axes] * np.where(backwards, -1, 1)
    errors = np.abs(columns - onto.matrix[:3, :-1])
    voxel = np.linalg.norm(columns, axis=0).min()
    is_long = np.maximum(shape, onto.shape) > 1
    if errors[:, is_long].max(initial=0) > min(_ROUNDING, voxel / 100):
        return None
    first_voxel = grid.matrix[:3, -1] - columns @ ((shape - 1) * backwards)
    start = np.rint(np.linalg.lstsq(onto.matrix[:3, :-1], first_voxel - onto.matrix[:3, -1], rcond=None)[0])
    # The rounding of a step adds up along an axis, so it explains a part of the distance.
    distance = np.abs(first_voxel - onto.matrix[:3] @ [*start, 1]) - errors @ ((shape - 1) * backwards + np.abs(start))
    if distance.max() > voxel / 50:
        return None
    flipped = np.flatnonzero(backwards)
    return Placement(*(tuple(map(int, numbers)) for numbers in (axes, flipped, start, shape)))


def extent(grid: Grid, onto: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest index of `onto` that the field of view of `grid` reaches, in fractions of a voxel."""
    corners = np.array([[*corner, 1] for corner in itertools.product(*((-0.5, size - 0.5) for size in grid.shape))])
    indices = corners @ index_map(onto.matrix, grid.matrix).T
    return indices.min(axis=0), indices.max(axis=0)


def overlap(grid: Grid, onto: Grid) -> float:
    """About the share of the smaller field of view that lies in the other."""
    low, high = extent(onto, grid)
    shared = np.minimum(high, np.subtract(grid.shape, 0.5)) - np.maximum(low, -0.5)
    return float(np.prod(shared.clip(0) / np.minimum(high - low, grid.shape)))


def same_field_of_view(grid: Grid, onto: Grid) -> bool:
    """Whether two grids show one part of space, to within the larger voxel, as they do after resampling."""
    low, high = extent(grid, onto)
    voxel = np.maximum(np.abs(index_map(onto.matrix, grid.matrix)[:, :-1]).sum(axis=1), 1)
    misfit = np.maximum(np.abs(low + 0.5), np.abs(high + 0.5 - onto.shape))
    return bool((misfit <= voxel + 1e-3).all())


def has_default_header(grid: Grid) -> bool:
    """Whether the grid is what programs write by default: steps of 1 along the axes, from 0."""
    dims = len(grid.shape)
    return bool(np.allclose(np.abs(grid.matrix[:3, -2::-1]), np.eye(3, dims)) and not grid.matrix[:3, -1].any())


def padded(grid: Grid, before: np.ndarray, after: np.ndarray) -> Grid:
    """The grid with more voxels at the start and at the end of each axis."""
    if not (before.any() or after.any()):
        return grid
    shape = tuple(map(int, before + grid.shape + after))
    if math.prod(shape) > MOST_VOXELS:
        raise InputError(
            f"The two masks lie so far apart that a grid of the size {shape[::-1]} would be needed to hold both. "
            "Correct the header that is wrong."
        )
    affine = grid.matrix.copy()
    affine[:, -1] = grid.matrix @ [*-before, 1]
    return grid._replace(shape=shape, affine=affine)


def holding(grid: Grid, other: Grid) -> Grid:
    """`grid`, continued as far as the field of view of `other` reaches."""
    low, high = extent(other, grid)
    before = np.maximum(-np.ceil(low + 1e-3), 0)
    after = np.maximum(np.floor(high - 1e-3) + 1 - grid.shape, 0)
    return padded(grid, before, after)


def frame_on(grid: Grid, file_grid: Grid | None) -> FrameOfCase:
    """The coordinate system of the `grid` that was scored.

    `grid` may be an extension of `file_grid`, the reference's own. `file_grid` is None if viewers show another grid.
    """

    def frame_of(case: int) -> Frame:
        if not grid.ordered:
            return Frame()
        dims = len(grid.shape)
        to_index = np.eye(dims, dims + 1)
        if file_grid and file_grid.placed and file_grid.shape != grid.shape:
            to_index = index_map(file_grid.matrix, grid.matrix).round(6)
        in_patient = grid.placed and (file_grid or grid).oriented
        return Frame(to_index[::-1], grid.matrix[:3] if in_patient else None, in_file=file_grid is not None)

    return frame_of
