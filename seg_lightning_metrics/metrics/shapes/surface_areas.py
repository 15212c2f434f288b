"""The areas of DeepMind's surface elements, from the geometry of marching cubes.

A cube has the centres of 2x2x2 voxels as its corners. Corner `4 z + 2 y + x` is inside the mask if that bit of the
cube's pattern is set. The surface cuts each edge that leads from inside to outside in its middle.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache

import numpy as np

from ...inputs.space.geometry import Geometry

Edge = tuple[int, int]  # a corner that is inside, and the next one, which is outside
Triangle = tuple[int, int, int]  # the places of three points in a polygon

_STEPS = (4, 2, 1)  # from a corner to the next one along z, y and x
_CORNERS = np.indices((2, 2, 2)).reshape(3, 8).T
_MOST_TRIANGLES = 4  # in one cube


def surface_areas(geometry: Geometry) -> np.ndarray:
    """For each case, the area for each of the 256 patterns. In 2D an area is a length, and in 1D a count."""
    axes = tuple(geometry.long_axes)
    return np.stack([_areas(tuple(steps), axes) for steps in geometry.spacing[:, axes].tolist()])


@lru_cache(256)
def _areas(spacing: tuple[float, ...], axes: tuple[int, ...]) -> np.ndarray:
    """The lookup is made in the user's order of the axes and then reindexed, so the memory order changes no bit.

    Along an axis of length 1, a cube has the same voxel at both ends. With a step of 1 there, an area is a length.
    """
    flat = 3 - len(axes)
    depth, height, width = (1.0,) * flat + spacing
    areas = np.linalg.norm(_normals() * (height * width, depth * width, depth * height), axis=2).sum(axis=1)
    kernel_corners = _CORNERS[:, flat:] @ np.take(_STEPS, axes)
    is_inside = (np.arange(256)[:, None] >> kernel_corners) & 1
    return areas[is_inside @ (1 << np.arange(8))]


@cache
def _normals() -> np.ndarray:
    """For each pattern and each of its triangles, a normal vector whose length is the triangle's area."""
    normals = np.zeros((256, _MOST_TRIANGLES, 3))
    for pattern in range(1, 255):
        inside = [corner for corner in range(8) if (pattern >> corner) & 1]
        if len(inside) <= 4:
            own = np.concatenate([_normals_of(polygon) for polygon in _polygons(inside)])
            normals[pattern, : len(own)] = own
        if len(inside) < 4:  # the opposite pattern has the same surface
            normals[255 - pattern] = normals[pattern]
    return normals


def _polygons(inside: Sequence[int]) -> Iterator[list[Edge]]:
    """The edges that are cut, in their order around each separate piece of the surface."""
    edges = [(corner, corner ^ step) for corner in inside for step in _STEPS if corner ^ step not in inside]
    while edges:
        polygon = [edges.pop()]
        while following := [edge for edge in edges if _are_joined(polygon[-1], edge, inside)]:
            polygon.append(following[0])
            edges.remove(following[0])
        yield polygon


def _are_joined(first: Edge, second: Edge, inside: Sequence[int]) -> bool:
    """Whether the surface passes across a face between two edges. Corners that are inside do not join diagonally."""
    between_inner = first[0] ^ second[0]
    between_outer = first[1] ^ second[1]
    if not between_inner:  # the surface cuts off the edges' inner corner
        return True
    if not between_outer:  # the surface cuts off the outer corner, if the face's other three are inside
        return between_inner ^ first[1] in inside
    return between_inner == between_outer and between_inner in _STEPS  # the surface halves the face


def _normals_of(polygon: Sequence[Edge]) -> np.ndarray:
    """Of a polygon's triangulations, DeepMind's lookup has the one with the largest area at an even spacing."""
    points = _CORNERS[np.array(polygon)].mean(axis=1)
    first, second, third = points[np.array(_triangulations(0, len(points) - 1)).transpose(2, 0, 1)]
    normals = np.cross(second - first, third - first) / 2
    return normals[np.linalg.norm(normals, axis=2).sum(axis=1).argmax()]


@cache
def _triangulations(first: int, last: int) -> list[list[Triangle]]:
    """Every way to cut the polygon of the points from `first` to `last` into triangles."""
    if last - first < 2:
        return [[]]
    return [
        [*before, (first, tip, last), *after]
        for tip in range(first + 1, last)
        for before in _triangulations(first, tip)
        for after in _triangulations(tip, last)
    ]
