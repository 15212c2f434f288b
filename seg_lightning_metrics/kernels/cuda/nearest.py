"""Exact nearest points. A query is a point whose nearest point on the other side is wanted.

Each tile of 32 queries descends the tree together. Where surfaces fill much of the image, as with noise, the queries
first probe the nearest voxels in a dense copy of the other surface.

Points, boxes and scales are tuples of (z, y, x). Coordinates are in voxels, and are scaled after subtraction, so that
float32 loses nothing far from the origin.
"""

from __future__ import annotations

import triton
import triton.language as tl

from .tree import LEVELS

PROBES = 64
_PROBES = tl.constexpr(PROBES)
_TOP_LEVEL = tl.constexpr(LEVELS - 1)
_ROOT_SHIFT = tl.constexpr(5 * (LEVELS + 1))  # a root has 32 ** (LEVELS + 1) points below it
_SKIP = tl.constexpr(0x7FFFFFFF)  # the priority of a child that needs no visit


@triton.jit
def _gap(box: tl.tensor, axis: tl.constexpr, low: tl.tuple, high: tl.tuple) -> tl.tensor:
    return tl.maximum(tl.maximum(tl.load(box + axis) - high[axis], low[axis] - tl.load(box + 4 + axis)), 0.0)


@triton.jit
def _squared_length(z: tl.tensor, y: tl.tensor, x: tl.tensor, scales: tl.tuple) -> tl.tensor:
    """In mm². `scales` is the squared spacing."""
    z_scale, y_scale, x_scale = scales
    return z * z * z_scale + y * y * y_scale + x * x * x_scale


@triton.jit
def _box_distance(box: tl.tensor, low: tl.tuple, high: tl.tuple, scales: tl.tuple) -> tl.tensor:
    """The squared distance between a box of the tree and the box from `low` to `high`."""
    return _squared_length(_gap(box, 0, low, high), _gap(box, 1, low, high), _gap(box, 2, low, high), scales)


@triton.jit
def _visit_leaf(
    points: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    best: tl.tensor,
    nearest: tl.tensor,
    query: tl.tuple,
    scales: tl.tuple,
) -> tl.tuple:
    """Try a leaf's points in turn, each against all queries at once. A 32 x 32 block would not fit in registers."""
    query_z, query_y, query_x = query
    for point in tl.range(first, last + 1, loop_unroll_factor=8):
        row = points + 4 * tl.cast(point, tl.int64)
        z = tl.load(row) - query_z
        y = tl.load(row + 1) - query_y
        x = tl.load(row + 2) - query_x
        found = _squared_length(z, y, x, scales)
        nearest = tl.where(found < best, point, nearest)
        best = tl.minimum(found, best)
    return best, nearest


@triton.jit
def _largest(values: tl.tensor) -> tl.tensor:
    """The largest of floats that are not negative. Their bits have the same order, and reduce in one instruction."""
    return tl.max(values.to(tl.int32, bitcast=True), 0).to(tl.float32, bitcast=True)


@triton.jit
def _descend(
    parent: tl.tensor,
    best: tl.tensor,
    nearest: tl.tensor,
    points: tl.tensor,
    boxes_by_level: tl.tuple,
    targets: tl.tuple,
    tile: tl.tuple,
    LEVEL: tl.constexpr,
    DESCEND: tl.constexpr,
) -> tl.tuple:
    """Visit a node's children, nearest first, while one of them could hold a nearer point for some query.

    `best` and `nearest` are each query's least squared distance so far, and the point at that distance.
    DESCEND is this function. Triton 3.4 raises a RecursionError for a function that uses its own name.
    """
    query, low, high, middle, scales = tile
    first_target, last_target = targets
    lanes = tl.arange(0, 32)
    boxes = boxes_by_level[LEVEL]
    first_child = first_target >> (5 * (LEVEL + 1))
    last_child = last_target >> (5 * (LEVEL + 1))
    child = tl.minimum(tl.maximum(32 * parent + lanes, first_child), last_child)
    bound = _box_distance(boxes + 8 * child, low, high, scales)
    # A priority is the distance from the tile's middle, with the child's number in its five lowest bits.
    priority = (_box_distance(boxes + 8 * child, middle, middle, scales).to(tl.int32, bitcast=True) & ~31) | lanes
    priority = tl.where((child == 32 * parent + lanes) & (bound < _largest(best)), priority, _SKIP)
    chosen = tl.min(priority, 0)
    while chosen != _SKIP:
        node = 32 * parent + (chosen & 31)
        if tl.max((_box_distance(boxes + 8 * node, query, query, scales) < best).to(tl.int32), 0) > 0:
            if LEVEL == 0:
                first = tl.maximum(32 * node, first_target)
                last = tl.minimum(32 * node + 31, last_target)
                best, nearest = _visit_leaf(points, first, last, best, nearest, query, scales)
            else:
                best, nearest = DESCEND(node, best, nearest, points, boxes_by_level, targets, tile, LEVEL - 1, DESCEND)
        priority = tl.where((priority != chosen) & (bound < _largest(best)), priority, _SKIP)
        chosen = tl.min(priority, 0)
    return best, nearest


@triton.jit
def _extent(values: tl.tensor, searching: tl.tensor) -> tl.tuple:
    """The least and the largest coordinate of the queries that are still searching."""
    return tl.min(tl.where(searching, values, float("inf")), 0), tl.max(tl.where(searching, values, 0.0), 0)


@triton.jit
def _probe(
    surface: tl.tensor, probes: tl.tensor, query: tl.tuple, grid: tl.tuple, searching: tl.tensor, distance: tl.tensor
) -> tl.tuple:
    """Settle the queries that meet the dense surface at one of the probes, which are rows of (z, y, x, mm)."""
    probe = 0
    while (probe < _PROBES) & (tl.max(searching.to(tl.int32), 0) > 0):
        for _ in tl.static_range(4):
            position = tl.zeros([32], tl.int64)
            inside = searching
            for axis in tl.static_range(3):
                along = query[axis].to(tl.int32) + tl.load(probes + 4 * probe + axis).to(tl.int32)
                position = position * grid[axis] + along
                inside = inside & (along >= 0) & (along < grid[axis])
            hit = tl.load(surface + position, mask=inside, other=0) != 0
            distance = tl.where(hit, tl.load(probes + 4 * probe + 3), distance)
            searching &= ~hit
            probe += 1
    return searching, distance


@triton.jit
def _search_tree(
    points: tl.tensor,
    boxes_by_level: tl.tuple,
    targets: tl.tuple,
    spacing_row: tl.tensor,
    query: tl.tuple,
    searching: tl.tensor,
) -> tl.tensor:
    """The distance in mm from each searching query to the nearest of the points `targets` (the first and the last)."""
    first_target, last_target = targets
    query_z, query_y, query_x = query
    z_mm = tl.load(spacing_row)
    y_mm = tl.load(spacing_row + 1)
    x_mm = tl.load(spacing_row + 2)
    scales = ((z_mm * z_mm).to(tl.float32), (y_mm * y_mm).to(tl.float32), (x_mm * x_mm).to(tl.float32))
    low_z, high_z = _extent(query_z, searching)
    low_y, high_y = _extent(query_y, searching)
    low_x, high_x = _extent(query_x, searching)
    middle = ((low_z + high_z) / 2, (low_y + high_y) / 2, (low_x + high_x) / 2)
    tile = (query, (low_z, low_y, low_x), (high_z, high_y, high_x), middle, scales)
    best = tl.where(searching, float("inf"), 0.0)
    nearest = tl.zeros([32], tl.int32)
    for root in range(first_target >> _ROOT_SHIFT, (last_target >> _ROOT_SHIFT) + 1):
        node = tl.cast(root, tl.int32)
        best, nearest = _descend(node, best, nearest, points, boxes_by_level, targets, tile, _TOP_LEVEL, _descend)

    # The point was found in float32. Its distance is measured in float64, as on the CPU.
    spacing = (z_mm, y_mm, x_mm)
    squared = tl.zeros([32], tl.float64)
    for axis in tl.static_range(3):
        gap = (tl.load(points + 4 * nearest.to(tl.int64) + axis) - query[axis]).to(tl.float64) * spacing[axis]
        squared += gap * gap
    return tl.sqrt(squared)


@triton.jit(do_not_specialize=["count", "key_bits", "classes", "pooled", "depth", "height", "width"])
def search(
    keys: tl.tensor,
    points: tl.tensor,
    leaves: tl.tensor,
    branches: tl.tensor,
    trunks: tl.tensor,
    ranges: tl.tensor,
    spacings: tl.tensor,
    dense_surfaces: tl.tensor,
    probes: tl.tensor,
    distances: tl.tensor,
    sort_keys: tl.tensor,
    count: tl.tensor,
    key_bits: tl.tensor,
    classes: tl.tensor,
    pooled: tl.tensor,
    depth: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
) -> None:
    """Write one tile's distances to the other side, and the keys that sort them by surface and then by size.

    If `pooled` is 1, the two sides of a class are sorted together.
    """
    start = 32 * tl.program_id(0).to(tl.int64)
    slot = start + tl.arange(0, 32)
    end = tl.minimum(start + 32, count)
    query = (tl.load(points + 4 * slot), tl.load(points + 4 * slot + 1), tl.load(points + 4 * slot + 2))
    not_shared = tl.load(points + 4 * slot + 3) < 256  # a point of both sides has the distance 0
    while start < end:  # a tile may hold points of several surfaces
        surface = (tl.load(keys + start) >> key_bits).to(tl.int64)
        in_surface = (slot >= start) & (slot < tl.load(ranges + 2 * surface + 1))
        other = surface ^ 1
        first_target = tl.load(ranges + 2 * other).to(tl.int32)
        last_target = tl.load(ranges + 2 * other + 1).to(tl.int32) - 1
        searching = in_surface & not_shared
        distance = tl.zeros([32], tl.float64)
        case = surface // 2 // classes
        if dense_surfaces is not None:
            dense_other = dense_surfaces + other * depth * height * width
            case_probes = probes + 4 * _PROBES * case
            searching, distance = _probe(dense_other, case_probes, query, (depth, height, width), searching, distance)
        if (tl.max(searching.to(tl.int32), 0) > 0) & (last_target >= first_target):
            targets = (first_target, last_target)
            found = _search_tree(points, (leaves, branches, trunks), targets, spacings + 3 * case, query, searching)
            distance = tl.where(searching, found, distance)
        tl.store(distances + slot, distance, mask=in_surface)
        tl.store(
            sort_keys + slot,
            ((surface >> pooled) << 32) | distance.to(tl.float32).to(tl.int32, bitcast=True),
            mask=in_surface,
        )
        start = tl.load(ranges + 2 * surface + 1)
