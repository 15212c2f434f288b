"""Exact nearest points: each tile of 32 queries descends a tree of boxes with 32 children to a node.

One tree covers the sorted points of all segments. A box that spans two segments is merely loose.
"""

from __future__ import annotations


import triton
import triton.language as tl


LEVELS = 3
_TOP = tl.constexpr(LEVELS - 1)
_CLOSED = tl.constexpr(0x7FFFFFFF)


@triton.jit(do_not_specialize=["count", "key_bits", "height", "width"])
def lay_out(
    keys: tl.tensor,
    order: tl.tensor,
    details: tl.tensor,
    points: tl.tensor,
    boxes: tl.tensor,
    ranges: tl.tensor,
    count: tl.tensor,
    key_bits: tl.tensor,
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
def _point_distance(points: tl.tensor, at: tl.tensor, query: tl.tuple, weights: tl.tuple) -> tl.tensor:
    """Squared, from the queries along axis 1 to the points `at`."""
    z = tl.load(points + 4 * at) - query[0][None, :]
    y = tl.load(points + 4 * at + 1) - query[1][None, :]
    x = tl.load(points + 4 * at + 2) - query[2][None, :]
    return z * z * weights[0] + y * y * weights[1] + x * x * weights[2]


@triton.jit
def _largest(values: tl.tensor) -> tl.tensor:
    """Of floats that are not negative, by their bits, which a warp reduces in one instruction."""
    return tl.max(values.to(tl.int32, bitcast=True), 0).to(tl.float32, bitcast=True)


@triton.jit
def _descend(
    parent: tl.tensor,
    best: tl.tensor,
    leaf: tl.tensor,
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
                at = tl.minimum(tl.maximum(32 * node + lanes, span[0]), span[1])
                found = tl.min(_point_distance(tree[0], at[:, None], query, weights), 0)
                leaf, best = tl.where(found < best, node, leaf), tl.minimum(found, best)
            else:
                best, leaf = _descend(node, best, leaf, tree, span, tile, LEVEL - 1)
        turn = tl.where((turn != chosen) & (bound < _largest(best)), turn, _CLOSED)
        chosen = tl.min(turn, 0)
    return best, leaf


@triton.jit
def _extent(values: tl.tensor, searching: tl.tensor) -> tl.tuple:
    return tl.min(tl.where(searching, values, float("inf")), 0), tl.max(tl.where(searching, values, 0.0), 0)


@triton.jit(do_not_specialize=["count", "key_bits", "classes", "pooled"])
def search(
    keys: tl.tensor,
    points: tl.tensor,
    leaves: tl.tensor,
    branches: tl.tensor,
    trunks: tl.tensor,
    ranges: tl.tensor,
    spacings: tl.tensor,
    distances: tl.tensor,
    ranked: tl.tensor,
    count: tl.tensor,
    key_bits: tl.tensor,
    classes: tl.tensor,
    pooled: tl.tensor,
) -> None:
    """One tile's distances to the other side, in float64, and the keys that sort them within their segment."""
    lanes = tl.arange(0, 32)
    start = 32 * tl.program_id(0).to(tl.int64)
    slot, end = start + lanes, tl.minimum(start + 32, count)
    query = tl.load(points + 4 * slot), tl.load(points + 4 * slot + 1), tl.load(points + 4 * slot + 2)
    apart = tl.load(points + 4 * slot + 3) < 256
    while start < end:  # a tile may hold several segments
        segment = (tl.load(keys + start) >> key_bits).to(tl.int64)
        own = (slot >= start) & (slot < tl.load(ranges + 2 * segment + 1))
        span = tl.load(ranges + 2 * (segment ^ 1)), tl.load(ranges + 2 * (segment ^ 1) + 1) - 1
        searching, distance = own & apart, tl.zeros([32], tl.float64)
        if (tl.max(searching.to(tl.int32), 0) > 0) & (span[1] >= span[0]):
            spacing = spacings + 3 * (segment // 2 // classes)
            exact = tl.load(spacing), tl.load(spacing + 1), tl.load(spacing + 2)
            weights = (
                (exact[0] * exact[0]).to(tl.float32),
                (exact[1] * exact[1]).to(tl.float32),
                (exact[2] * exact[2]).to(tl.float32),
            )
            z, y, x = _extent(query[0], searching), _extent(query[1], searching), _extent(query[2], searching)
            middle = (z[0] + z[1]) / 2, (y[0] + y[1]) / 2, (x[0] + x[1]) / 2
            tile = query, (z[0], y[0], x[0]), (z[1], y[1], x[1]), middle, weights
            best, leaf = tl.where(searching, float("inf"), 0.0), tl.zeros([32], tl.int64)
            for root in range(span[0] >> 20, (span[1] >> 20) + 1):
                best, leaf = _descend(
                    tl.cast(root, tl.int64), best, leaf, (points, leaves, branches, trunks), span, tile, _TOP
                )
            # Float32 has found the leaf. Its nearest point is measured again in float64, as the CPU does.
            at = tl.minimum(tl.maximum(32 * leaf[None, :] + lanes[:, None], span[0]), span[1])
            nearest = 32 * leaf + tl.argmin(_point_distance(points, at, query, weights), 0)
            nearest = tl.minimum(tl.maximum(nearest, span[0]), span[1])
            for axis in tl.static_range(3):
                gap = (tl.load(points + 4 * nearest + axis) - query[axis]).to(tl.float64) * exact[axis]
                distance += gap * gap
            distance = tl.where(searching, tl.sqrt(distance), 0.0)
        tl.store(distances + slot, distance, mask=own)
        tl.store(
            ranked + slot, (segment >> pooled) << 32 | distance.to(tl.float32).to(tl.int32, bitcast=True), mask=own
        )
        start = tl.load(ranges + 2 * segment + 1)
