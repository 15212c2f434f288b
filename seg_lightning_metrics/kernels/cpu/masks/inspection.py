"""Finding a prediction's errors, and reading the masks around them, without unpacking a whole volume."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...types import EDGES
from ..distances.nearest import all_tiles, points_of, search, tree_of
from ..distances.surfaces import surfaces
from ..jit.compiling import helper, kernel
from ..jit.memory import scratch
from ..jit.simd import lowest_bit, window
from .bit_layout import first_voxel
from .single_masks import Mask, join_masks, require_shape

# The flags of a pixel in a plane.
IN_PREDICTION = 1
IN_REFERENCE = 2
IN_OUTLINE = 4  # the reference is here in this plane or in a parallel one

_ROUNDING = 1 - 1e-6  # a distance that was measured in another way may differ by this factor


@kernel
def _find_corners(words: np.ndarray, origin: int, plane: int, row: int, corners: np.ndarray) -> None:
    for index in range(len(words)):
        z, y, x = first_voxel(words[index, 0] - origin, plane, row)
        bits = words[index, 1]
        corners[0, 0] = min(corners[0, 0], z)
        corners[0, 1] = min(corners[0, 1], y)
        corners[0, 2] = min(corners[0, 2], x + lowest_bit(bits))
        corners[1, 0] = max(corners[1, 0], z)
        corners[1, 1] = max(corners[1, 1], y)
        while corners[1, 2] < x + 63 and bits >> max(corners[1, 2] + 1 - x, 0):  # a bit is set beyond the corner
            corners[1, 2] += 1


def corner_voxels(masks: Sequence[Mask]) -> np.ndarray:
    """The first and the last voxel of each mask's bounding box, as `(masks, 2, 3)`.

    For an empty mask the first voxel equals the shape, and the last voxel is -1.
    """
    corners = np.full((len(masks), 2, 3), -1)
    for mask, own in zip(masks, corners, strict=True):
        layout = mask.layout
        own[0] = mask.shape
        _find_corners(mask.words, layout.origin, layout.plane, layout.row, own)
    return corners


@helper
def _paint_difference(sides: tuple[np.ndarray, np.ndarray], volume: np.ndarray, words: np.ndarray) -> int:
    """Set the voxels that are in only one of the masks. List the words of either mask once, and return their number."""
    count = 0
    for side in range(2):
        rows = sides[side]
        for index in range(len(rows)):
            words[count] = rows[index, 0]
            count += volume[rows[index, 0]] == 0
            volume[rows[index, 0]] ^= rows[index, 1]
    return count


@kernel
def _find_error_centre(
    sides: tuple[np.ndarray, np.ndarray],
    shape: tuple[int, int, int],
    origin: int,
    plane: int,
    row: int,
    volume: np.ndarray,
    errors: np.ndarray,
) -> tuple[int, int, int]:
    """`errors` gets the wrong voxels by axis and slice."""
    words = np.empty(len(sides[0]) + len(sides[1]), np.int64)
    count = _paint_difference(sides, volume, words)
    for index in range(count):
        z, y, x = first_voxel(words[index] - origin, plane, row)
        bits = volume[words[index]]
        while bits:
            errors[0, z] += 1
            errors[1, y] += 1
            errors[2, x + lowest_bit(bits)] += 1
            bits &= bits - 1

    # Peel the errors layer by layer, which also leaves the volume empty.
    next_plane = plane if shape[0] > 1 else 0
    next_row = row if shape[1] > 1 else 0
    inner = np.empty(count, np.int64)
    depth = 0
    best = 0.0
    centre = (0, 0, 0)
    while count:
        depth += 1
        for index in range(count):
            word = words[index]
            inner[index] = volume[word] & window(volume, word, -1) & window(volume, word, 1)
            inner[index] &= volume[word - next_row] & volume[word + next_row]
            inner[index] &= volume[word - next_plane] & volume[word + next_plane]
        kept = 0
        for index in range(count):
            word = words[index]
            z, y, x = first_voxel(word - origin, plane, row)
            bits = volume[word] & ~inner[index]
            while bits:
                weight = depth * depth * errors[0, z] * errors[1, y] * errors[2, x + lowest_bit(bits)]
                if weight > best:
                    best = weight
                    centre = (z, y, x + lowest_bit(bits))
                bits &= bits - 1
            volume[word] = inner[index]
            words[kept] = word
            kept += inner[index] != 0
        count = kept
    return centre


def error_centre(pred: Mask, reference: Mask) -> tuple[int, int, int]:
    """A voxel that lies deep inside the errors, and whose three planes hold many errors.

    An error is a voxel that is in only one mask. The chosen error has the largest product of its squared depth and the
    errors in each of its planes. If the masks are equal, every voxel of the mask counts as an error.
    """
    require_shape([pred], reference.shape)
    layout = reference.layout
    is_equal = np.array_equal(pred.words, reference.words)
    sides = pred.words[:0] if is_equal else pred.words, reference.words
    errors = np.zeros((3, max(layout.shape)))
    with scratch(layout.size) as volume:
        return _find_error_centre(sides, layout.shape, layout.origin, layout.plane, layout.row, volume, errors)


@kernel
def _measure_points(
    words: np.ndarray, targets: np.ndarray, origin: int, plane: int, row: int, spacing: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The points of one surface in mm, and the distance from each to the other surface."""
    queries, sources = points_of(words, origin, plane, row, spacing)
    points, _ = points_of(targets, origin, plane, row, spacing)
    distances = np.empty(len(queries))
    search(queries, all_tiles(len(queries)), points, tree_of(points), distances)
    return queries[: len(sources)], distances[: len(sources)]


def far_point(pred: Mask, reference: Mask, spacing: np.ndarray, least: float) -> tuple[np.ndarray, float]:
    """An edge voxel that is `least` or more from the other mask's edge, and the voxel's distance.

    Of all such voxels, the chosen one has the median distance. If no voxel is that far, the farthest voxel is chosen.
    Neither mask may be empty.
    """
    layout = reference.layout
    edges = surfaces(join_masks([pred, reference], layout.shape), np.ones(2, bool), EDGES)
    sides = edges.words[: edges.starts[1]], edges.words[edges.starts[1] :]
    grid = layout.origin, layout.plane, layout.row, tuple(spacing.tolist())
    there = _measure_points(sides[0], sides[1], *grid)
    back = _measure_points(sides[1], sides[0], *grid)
    points, distances = map(np.concatenate, zip(there, back, strict=True))
    far = np.flatnonzero(distances >= min(least, distances.max()) * _ROUNDING)
    median = far[np.argsort(distances[far], kind="stable")[len(far) // 2]]
    return np.rint(points[median] / spacing).astype(int), float(distances[median])


@kernel
def _fill_planes(
    sides: tuple[np.ndarray, np.ndarray],
    origin: int,
    plane: int,
    row: int,
    voxel: np.ndarray,
    pixel_of: np.ndarray,
    planes: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """`pixel_of` is by axis and coordinate, and is -1 for a coordinate that is not shown."""
    across_z, across_y, across_x = planes
    for side in range(2):
        words = sides[side]
        inside = IN_REFERENCE | IN_OUTLINE if side else IN_PREDICTION
        elsewhere = IN_OUTLINE if side else 0
        for index in range(len(words)):
            z, y, x = first_voxel(words[index, 0] - origin, plane, row)
            bits = words[index, 1]
            z_pixel = pixel_of[0, z]
            y_pixel = pixel_of[1, y]
            if z_pixel >= 0 and y_pixel >= 0:
                is_inside = x <= voxel[2] < x + 64 and (bits >> (voxel[2] - x)) & 1
                across_x[z_pixel, y_pixel] |= inside if is_inside else elsewhere
            z_flags = 0 if y_pixel < 0 else inside if z == voxel[0] else elsewhere
            y_flags = 0 if z_pixel < 0 else inside if y == voxel[1] else elsewhere
            while bits and (z_flags or y_flags):
                x_pixel = pixel_of[2, x + lowest_bit(bits)]
                if x_pixel >= 0 and z_flags:
                    across_z[y_pixel, x_pixel] |= z_flags
                if x_pixel >= 0 and y_flags:
                    across_y[z_pixel, x_pixel] |= y_flags
                bits &= bits - 1


def planes_through(
    pred: Mask, reference: Mask, voxel: np.ndarray, shown: Sequence[range]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The flags of the three planes through a voxel, one across each axis. `shown` has their coordinates, by axis."""
    require_shape([pred], reference.shape)
    layout = reference.layout
    pixel_of = np.full((3, max(layout.shape)), -1)
    for axis, along in enumerate(shown):
        if along[0] < 0 or along[-1] >= layout.shape[axis]:
            raise IndexError(f"Some voxels lie outside the shape {layout.shape}.")
        pixel_of[axis, along.start : along.stop : along.step] = np.arange(len(along))
    depth, height, width = map(len, shown)
    across_z = np.zeros((height, width), np.uint8)
    across_y = np.zeros((depth, width), np.uint8)
    across_x = np.zeros((depth, height), np.uint8)
    planes = across_z, across_y, across_x
    _fill_planes((pred.words, reference.words), layout.origin, layout.plane, layout.row, voxel, pixel_of, planes)
    return planes
