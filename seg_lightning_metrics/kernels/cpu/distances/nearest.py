"""Exact nearest points at any distance, from a tree of boxes.

Points are sorted along a Morton curve, so that neighbours in the list are close in space. A query is a point whose
nearest point is wanted. A tile is LANES queries, which walk the tree together.
"""

from __future__ import annotations

import numpy as np

from ..jit.compiling import helper, lean_helper
from ..jit.simd import LANES, LEAF, box_may_improve, lowest_bit, popcount, visit_leaf
from ..masks.bit_layout import first_voxel


@lean_helper
def _spread_bits(value: int) -> int:
    """The low 21 bits of a value, with two zeros after each: one axis of a Morton code."""
    value = (value | value << 32) & 0x1F00000000FFFF
    value = (value | value << 16) & 0x1F0000FF0000FF
    value = (value | value << 8) & 0x100F00F00F00F00F
    value = (value | value << 4) & 0x10C30C30C30C30C3
    return (value | value << 2) & 0x1249249249249249


@helper
def _radix_sort(rows: np.ndarray) -> np.ndarray:
    """Sort rows of (key, value), and skip the bits in which all keys agree. The input is overwritten."""
    varying = 0
    for row in range(len(rows)):
        varying |= rows[row, 0] ^ rows[0, 0]
    digit_bits = 10 if len(rows) > 2048 else 7
    digit_mask = (1 << digit_bits) - 1
    spare = np.empty((len(rows), 2), np.int64)
    slots = np.empty(1 << digit_bits, np.int64)  # by digit: first its count, then where its next row goes
    while varying:
        shift = lowest_bit(varying)
        varying &= ~(digit_mask << shift)
        for digit in range(len(slots)):
            slots[digit] = 0
        for row in range(len(rows)):
            slots[(rows[row, 0] >> shift) & digit_mask] += 1
        total = 0
        for digit in range(len(slots)):
            count = slots[digit]
            slots[digit] = total
            total += count
        for row in range(len(rows)):
            key = rows[row, 0]
            value = rows[row, 1]
            digit = (key >> shift) & digit_mask
            slot = slots[digit]
            spare[slot, 0] = key
            spare[slot, 1] = value
            slots[digit] = slot + 1
        rows, spare = spare, rows
    return rows


@helper
def points_of(
    words: np.ndarray, origin: int, plane_words: int, row_words: int, spacing: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The points in mm along a Morton curve, padded to whole tiles, and `64 * row + bit` of each in `words`.

    Bytes of eight voxels are sorted, not single points: there are fewer of them, and the tiles are as compact.
    """
    first_voxels = np.empty((len(words), 3), np.int64)
    used_bytes = np.empty((8 * len(words), 2), np.int64)  # rows of (Morton code, 64 * row + first bit)
    count = 0
    made = 0
    for row in range(len(words)):
        bits = words[row, 1]
        z, y, x = first_voxel(words[row, 0] - origin, plane_words, row_words)
        first_voxels[row, 0] = z
        first_voxels[row, 1] = y
        first_voxels[row, 2] = x
        count += popcount(bits)
        row_code = (_spread_bits(z) << 2) | (_spread_bits(y) << 1)
        while bits:
            first_bit = lowest_bit(bits) & 56
            used_bytes[made, 0] = row_code | _spread_bits(x + first_bit)
            used_bytes[made, 1] = 64 * row + first_bit
            made += 1
            bits &= ~(255 << first_bit)
    used_bytes = _radix_sort(used_bytes[:made])

    multiple = max(LANES, LEAF)
    points = np.empty(((count + multiple - 1) // multiple * multiple, 3))
    sources = np.empty(count, np.int64)
    point = 0
    for index in range(made):
        row = used_bytes[index, 1] >> 6
        first_bit = used_bytes[index, 1] & 63
        bits = words[row, 1] & (255 << first_bit)
        z = first_voxels[row, 0]
        y = first_voxels[row, 1]
        x = first_voxels[row, 2]
        while bits:
            bit = lowest_bit(bits)
            points[point, 0] = z * spacing[0]
            points[point, 1] = y * spacing[1]
            points[point, 2] = (x + bit) * spacing[2]
            sources[point] = 64 * row + bit
            point += 1
            bits &= bits - 1
    for point in range(count, len(points)):  # repeating the last point changes no distance
        for axis in range(3):
            points[point, axis] = points[count - 1, axis]
    return points, sources


@helper
def tree_of(points: np.ndarray) -> np.ndarray:
    """Boxes of three lows and three highs. Node `n` has the children `2n` and `2n + 1`; the last half are leaves."""
    leaves = 1
    while leaves * LEAF < len(points):
        leaves *= 2
    boxes = np.empty((2 * leaves, 6))
    for node in range(2 * leaves - 1, 0, -1):
        for axis in range(3):
            if node < leaves:
                low = min(boxes[2 * node, axis], boxes[2 * node + 1, axis])
                high = max(boxes[2 * node, 3 + axis], boxes[2 * node + 1, 3 + axis])
            else:
                low = np.inf
                high = -np.inf
                first = (node - leaves) * LEAF
                for point in range(first, min(first + LEAF, len(points))):
                    low = min(low, points[point, axis])
                    high = max(high, points[point, axis])
            boxes[node, axis] = low
            boxes[node, 3 + axis] = high
    return boxes


@helper
def all_tiles(queries: int) -> np.ndarray:
    """The numbers of the tiles that hold this many queries. `np.arange` takes much longer to compile."""
    tiles = np.empty((queries + LANES - 1) // LANES, np.int64)
    for tile in range(len(tiles)):
        tiles[tile] = tile
    return tiles


@helper
def search(queries: np.ndarray, tiles: np.ndarray, points: np.ndarray, boxes: np.ndarray, found: np.ndarray) -> None:
    """Write to `found` the distance to the nearest point, for each query of the given tiles."""
    tile = np.empty((4, LANES))  # z, y, x and the best squared distance so far
    stack = np.empty(128, np.int64)
    leaves = len(boxes) // 2
    for index in range(len(tiles)):
        first = tiles[index] * LANES
        for lane in range(LANES):
            for axis in range(3):
                tile[axis, lane] = queries[first + lane, axis]
            tile[3, lane] = np.inf
        stack[0] = 1
        waiting = 1
        while waiting:
            waiting -= 1
            node = stack[waiting]
            if not box_may_improve(tile, boxes, 6 * node):
                continue
            if node >= leaves:
                visit_leaf(tile, points, 3 * LEAF * (node - leaves))
                continue
            # Visit first the child that is nearer to the middle query, so that the other can often be skipped.
            left = 2 * node
            right = left + 1
            to_left = 0.0
            to_right = 0.0
            for axis in range(3):
                middle = tile[axis, LANES // 2]
                to_left += (middle - max(min(middle, boxes[left, 3 + axis]), boxes[left, axis])) ** 2
                to_right += (middle - max(min(middle, boxes[right, 3 + axis]), boxes[right, axis])) ** 2
            nearer = left + (to_right < to_left)
            stack[waiting] = nearer ^ 1
            stack[waiting + 1] = nearer
            waiting += 2
        for lane in range(LANES):
            found[first + lane] = np.sqrt(tile[3, lane])
