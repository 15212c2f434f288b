"""A tree of boxes over the sorted points of all surfaces, with 32 children to a node.

A tile is 32 consecutive points, and its box is a leaf. A box that spans two surfaces is larger than it needs to be,
which costs only time. A box is eight numbers, with its lows from index 0 and its highs from index 4.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from .launching import blocks_of, launch
from .surfaces import Surfaces

LEVELS = 3


class Tree(NamedTuple):
    points: torch.Tensor  # rows of (z, y, x, the low nine bits of the detail), in voxels
    boxes: list[torch.Tensor]  # by level, leaves first
    ranges: torch.Tensor  # by surface, the start and end of its points; both are 0 if it has none
    tiles: int


@triton.jit(do_not_specialize=["count", "key_bits", "depth", "height", "width"])
def _write_tile(
    keys: tl.tensor,
    order: tl.tensor,
    details: tl.tensor,
    points: tl.tensor,
    boxes: tl.tensor,
    ranges: tl.tensor,
    dense_surfaces: tl.tensor,
    count: tl.tensor,
    key_bits: tl.tensor,
    depth: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
) -> None:
    """Write one tile's points and its box, and the ranges of the surfaces that start or end in it."""
    tile = tl.program_id(0).to(tl.int64)
    slot = 32 * tile + tl.arange(0, 32)
    point = tl.minimum(slot, count - 1)  # the last tile is filled up with its last point
    detail = tl.load(details + tl.load(order + point))
    surface = tl.load(keys + point) >> key_bits
    surface_before = tl.load(keys + point - 1, mask=point > 0, other=-1) >> key_bits
    surface_after = tl.load(keys + point + 1, mask=point + 1 < count, other=-1) >> key_bits
    tl.store(ranges + 2 * surface, point, mask=surface_before != surface)
    tl.store(ranges + 2 * surface + 1, point + 1, mask=surface_after != surface)
    tl.store(points + 4 * slot + 3, (detail & 511).to(tl.float32))
    position = detail >> 9
    if dense_surfaces is not None:
        tl.store(dense_surfaces + surface.to(tl.int64) * depth * height * width + position, tl.full([32], 1, tl.int8))
    for axis in tl.static_range(3):
        if axis == 0:
            along = position // width // height
        elif axis == 1:
            along = position // width % height
        else:
            along = position % width
        coordinate = along.to(tl.float32)
        tl.store(points + 4 * slot + axis, coordinate)
        tl.store(boxes + 8 * tile + axis, tl.min(coordinate, 0))
        tl.store(boxes + 8 * tile + 4 + axis, tl.max(coordinate, 0))


@triton.jit(do_not_specialize=["child_count"])
def _enclose(children: tl.tensor, boxes: tl.tensor, child_count: tl.tensor) -> None:
    """Write the box around 32 boxes of the level below."""
    node = tl.program_id(0).to(tl.int64)
    child = tl.minimum(32 * node + tl.arange(0, 32), child_count - 1)
    for axis in tl.static_range(3):
        tl.store(boxes + 8 * node + axis, tl.min(tl.load(children + 8 * child + axis), 0))
        tl.store(boxes + 8 * node + 4 + axis, tl.max(tl.load(children + 8 * child + 4 + axis), 0))


def build_tree(surfaces: Surfaces, surface_count: int, dense_surfaces: torch.Tensor | None) -> Tree:
    """The tree. If `dense_surfaces` is given, as zeros of `(surfaces, *grid)`, each point is also set to 1 there."""
    count = surfaces.keys.numel()
    depth, height, width = surfaces.grid
    nodes = [blocks_of(count, 32 ** (level + 1)) for level in range(LEVELS)]
    tiles = nodes[0]
    sizes = [4 * 32 * tiles, *(8 * node_count for node_count in nodes)]
    points, *boxes = surfaces.keys.new_empty(sum(sizes), dtype=torch.float32).split_with_sizes(sizes)
    ranges = surfaces.keys.new_zeros((surface_count, 2), dtype=torch.int64)
    launch(
        _write_tile,
        programs=tiles,
        keys=surfaces.keys,
        order=surfaces.order,
        details=surfaces.details,
        points=points,
        boxes=boxes[0],
        ranges=ranges,
        dense_surfaces=dense_surfaces,
        count=count,
        key_bits=surfaces.key_bits,
        depth=depth,
        height=height,
        width=width,
    )
    for level in range(1, LEVELS):
        launch(_enclose, nodes[level], children=boxes[level - 1], boxes=boxes[level], child_count=nodes[level - 1])
    return Tree(points, boxes, ranges, tiles)
