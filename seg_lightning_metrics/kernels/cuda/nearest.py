"""Exact nearest points: each tile of 32 queries descends a tree of boxes with 32 children to a node.

One tree covers the sorted points of all segments. A box that spans two segments is merely loose.
Where surfaces are dense, as noise makes them, the nearest voxels are looked up first in a volume of marks.
"""

from __future__ import annotations

import triton
import triton.language as tl

LEVELS = 3
PROBES = 64
_PROBES = tl.constexpr(PROBES)
_TOP = tl.constexpr(LEVELS - 1)
_CLOSED = tl.constexpr(0x7FFFFFFF)


@triton.jit(do_not_specialize=["count", "key_bits", "depth", "height", "width"])
def lay_out(
    keys: tl.tensor,
    order: tl.tensor,
    details: tl.tensor,
    points: tl.tensor,
    boxes: tl.tensor,
    ranges: tl.tensor,
    marks: tl.tensor,
    count: tl.tensor,
    key_bits: tl.tensor,
    depth: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
) -> None:
    """One tile's rows of (z, y, x, flags) and its box, and the ranges of the segments that start or end in it."""
    tile = tl.program_id(0).to(tl.int64)
    slot = 32 * tile + tl.arange(0, 32)
    at = tl.minimum(slot, count - 1)  # the last tile is filled with its last point
    detail, segment = tl.load(details + tl.load(order + at)), tl.load(keys + at) >> key_bits
    before = tl.load(keys + at - 1, mask=at > 0, other=-1) >> key_bits
    after = tl.load(keys + at + 1, mask=at + 1 < count, other=-1) >> key_bits
    tl.store(ranges + 2 * segment, at, mask=before != segment)
    tl.store(ranges + 2 * segment + 1, at + 1, mask=after != segment)
    tl.store(points + 4 * slot + 3, (detail & 511).to(tl.float32))
    flat = detail >> 9
    if marks is not None:
        tl.store(marks + segment.to(tl.int64) * depth * height * width + flat, tl.full([32], 1, tl.int8))
    for axis in tl.static_range(3):
        values = (flat // width // height if axis == 0 else flat // width % height if axis == 1 else flat % width).to(
            tl.float32
        )
        tl.store(points + 4 * slot + axis, values)
        tl.store(boxes + 8 * tile + axis, tl.min(values, 0))
        tl.store(boxes + 8 * tile + 4 + axis, tl.max(values, 0))


@triton.jit(do_not_specialize=["children"])
def enclose(below: tl.tensor, boxes: tl.tensor, children: tl.tensor) -> None:
    """A box around 32 others. A box is eight numbers, with its lows from 0 and its highs from 4."""
    node = tl.program_id(0).to(tl.int64)
    child = tl.minimum(32 * node + tl.arange(0, 32), children - 1)
    for axis in tl.static_range(3):
        tl.store(boxes + 8 * node + axis, tl.min(tl.load(below + 8 * child + axis), 0))
        tl.store(boxes + 8 * node + 4 + axis, tl.max(tl.load(below + 8 * child + 4 + axis), 0))


@triton.jit
def _gap(box: tl.tensor, axis: tl.constexpr, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    return tl.maximum(tl.maximum(tl.load(box + axis) - high, low - tl.load(box + 4 + axis)), 0.0)


@triton.jit
def _box_distance(box: tl.tensor, low: tl.tuple, high: tl.tuple, weights: tl.tuple) -> tl.tensor:
    """Squared. Coordinates are whole numbers, and are scaled after subtraction."""
    z, y, x = _gap(box, 0, low[0], high[0]), _gap(box, 1, low[1], high[1]), _gap(box, 2, low[2], high[2])
    return z * z * weights[0] + y * y * weights[1] + x * x * weights[2]


@triton.jit
def _visit(
    points: tl.tensor, first: tl.tensor, last: tl.tensor, best: tl.tensor, nearest: tl.tensor, tile: tl.tuple
) -> tl.tuple:
    """Try a leaf's points in turn, each against all queries at once. A 32 x 32 block would spill its registers."""
    query, weights = tile[0], tile[4]
    for point in tl.range(first, last + 1, loop_unroll_factor=8):
        row = points + 4 * tl.cast(point, tl.int64)
        z, y, x = tl.load(row) - query[0], tl.load(row + 1) - query[1], tl.load(row + 2) - query[2]
        found = z * z * weights[0] + y * y * weights[1] + x * x * weights[2]
        nearest, best = tl.where(found < best, point, nearest), tl.minimum(found, best)
    return best, nearest


@triton.jit
def _largest(values: tl.tensor) -> tl.tensor:
    """Of floats that are not negative, by their bits, which a warp reduces in one instruction."""
    return tl.max(values.to(tl.int32, bitcast=True), 0).to(tl.float32, bitcast=True)


@triton.jit
def _descend(
    parent: tl.tensor,
    best: tl.tensor,
    nearest: tl.tensor,
    tree: tl.tuple,
    span: tl.tuple,
    tile: tl.tuple,
    LEVEL: tl.constexpr,
) -> tl.tuple:
    """Visit a node's children, nearest first, while one of them could lower a query's best squared distance."""
    query, low, high, middle, weights = tile
    lanes, boxes = tl.arange(0, 32), tree[LEVEL + 1]
    first, last = span[0] >> 5 * (LEVEL + 1), span[1] >> 5 * (LEVEL + 1)
    child = tl.minimum(tl.maximum(32 * parent + lanes, first), last)
    bound = _box_distance(boxes + 8 * child, low, high, weights)
    turn = (_box_distance(boxes + 8 * child, middle, middle, weights).to(tl.int32, bitcast=True) & ~31) | lanes
    turn = tl.where((child == 32 * parent + lanes) & (bound < _largest(best)), turn, _CLOSED)
    chosen = tl.min(turn, 0)
    while chosen != _CLOSED:
        node = 32 * parent + (chosen & 31)
        if tl.max((_box_distance(boxes + 8 * node, query, query, weights) < best).to(tl.int32), 0) > 0:
            if LEVEL == 0:
                own = tl.maximum(32 * node, span[0]), tl.minimum(32 * node + 31, span[1])
                best, nearest = _visit(tree[0], own[0], own[1], best, nearest, tile)
            else:
                best, nearest = _descend(node, best, nearest, tree, span, tile, LEVEL - 1)
        turn = tl.where((turn != chosen) & (bound < _largest(best)), turn, _CLOSED)
        chosen = tl.min(turn, 0)
    return best, nearest


@triton.jit
def _extent(values: tl.tensor, searching: tl.tensor) -> tl.tuple:
    return tl.min(tl.where(searching, values, float("inf")), 0), tl.max(tl.where(searching, values, 0.0), 0)


@triton.jit
def _probe(
    marks: tl.tensor, probes: tl.tensor, query: tl.tuple, grid: tl.tuple, searching: tl.tensor, distance: tl.tensor
) -> tl.tuple:
    """Settle the queries that have a marked voxel at one of the nearest offsets, which are rows of (z, y, x, mm)."""
    turn = 0
    while (turn < _PROBES) & (tl.max(searching.to(tl.int32), 0) > 0):
        for _ in tl.static_range(4):
            at, inside = tl.zeros([32], tl.int64), searching
            for axis in tl.static_range(3):
                place = query[axis].to(tl.int32) + tl.load(probes + 4 * turn + axis).to(tl.int32)
                at, inside = at * grid[axis] + place, inside & (place >= 0) & (place < grid[axis])
            hit = tl.load(marks + at, mask=inside, other=0) != 0
            distance, searching = tl.where(hit, tl.load(probes + 4 * turn + 3), distance), searching & ~hit
            turn += 1
    return searching, distance


@triton.jit(do_not_specialize=["count", "key_bits", "classes", "pooled", "depth", "height", "width"])
def search(
    keys: tl.tensor,
    points: tl.tensor,
    leaves: tl.tensor,
    branches: tl.tensor,
    trunks: tl.tensor,
    ranges: tl.tensor,
    spacings: tl.tensor,
    marks: tl.tensor,
    probes: tl.tensor,
    distances: tl.tensor,
    ranked: tl.tensor,
    count: tl.tensor,
    key_bits: tl.tensor,
    classes: tl.tensor,
    pooled: tl.tensor,
    depth: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
) -> None:
    """One tile's distances to the other side, in float64, and the keys that sort them within their segment."""
    start = 32 * tl.program_id(0).to(tl.int64)
    slot, end = start + tl.arange(0, 32), tl.minimum(start + 32, count)
    query = tl.load(points + 4 * slot), tl.load(points + 4 * slot + 1), tl.load(points + 4 * slot + 2)
    apart = tl.load(points + 4 * slot + 3) < 256
    while start < end:  # a tile may hold several segments
        segment = (tl.load(keys + start) >> key_bits).to(tl.int64)
        own, other = (slot >= start) & (slot < tl.load(ranges + 2 * segment + 1)), segment ^ 1
        span = tl.load(ranges + 2 * other).to(tl.int32), tl.load(ranges + 2 * other + 1).to(tl.int32) - 1
        searching, distance, case = own & apart, tl.zeros([32], tl.float64), segment // 2 // classes
        if marks is not None:
            theirs, grid = marks + other * depth * height * width, (depth, height, width)
            searching, distance = _probe(theirs, probes + 4 * _PROBES * case, query, grid, searching, distance)
        if (tl.max(searching.to(tl.int32), 0) > 0) & (span[1] >= span[0]):
            mm = tl.load(spacings + 3 * case), tl.load(spacings + 3 * case + 1), tl.load(spacings + 3 * case + 2)
            weights = (mm[0] * mm[0]).to(tl.float32), (mm[1] * mm[1]).to(tl.float32), (mm[2] * mm[2]).to(tl.float32)
            z, y, x = _extent(query[0], searching), _extent(query[1], searching), _extent(query[2], searching)
            middle = (z[0] + z[1]) / 2, (y[0] + y[1]) / 2, (x[0] + x[1]) / 2
            tile, tree = (
                (query, (z[0], y[0], x[0]), (z[1], y[1], x[1]), middle, weights),
                (points, leaves, branches, trunks),
            )
            best, nearest = tl.where(searching, float("inf"), 0.0), tl.zeros([32], tl.int32)
            for root in range(span[0] >> 20, (span[1] >> 20) + 1):
                best, nearest = _descend(tl.cast(root, tl.int32), best, nearest, tree, span, tile, _TOP)
            squared = tl.zeros([32], tl.float64)  # float32 has found the point; float64 measures it, as the CPU does
            for axis in tl.static_range(3):
                gap = (tl.load(points + 4 * nearest.to(tl.int64) + axis) - query[axis]).to(tl.float64) * mm[axis]
                squared += gap * gap
            distance = tl.where(searching, tl.sqrt(squared), distance)
        tl.store(distances + slot, distance, mask=own)
        tl.store(
            ranked + slot, (segment >> pooled) << 32 | distance.to(tl.float32).to(tl.int32, bitcast=True), mask=own
        )
        start = tl.load(ranges + 2 * segment + 1)
