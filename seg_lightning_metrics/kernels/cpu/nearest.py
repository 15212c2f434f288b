"""Exact nearest points at any range: tiles of queries walk a tree of boxes over Morton-sorted points."""

from __future__ import annotations

import numpy as np

from .compiling import helper
from .simd import LANES, LEAF, box_may_improve, lowest_bit, popcount, visit_leaf


@helper
def _interleaved(value: int) -> int:
    """The low 21 bits of a value, two zeros after each."""
    value = (value | value << 32) & 0x1F00000000FFFF
    value = (value | value << 16) & 0x1F0000FF0000FF
    value = (value | value << 8) & 0x100F00F00F00F00F
    value = (value | value << 4) & 0x10C30C30C30C30C3
    return (value | value << 2) & 0x1249249249249249


@helper
def _sort(rows: np.ndarray) -> np.ndarray:
    """Radix-sort rows of (key, value), passing over the bits in which all keys agree."""
    varying = 0
    for row in range(len(rows)):
        varying |= rows[row, 0] ^ rows[0, 0]
    width = 10 if len(rows) > 2048 else 7
    spare, places = np.empty((len(rows), 2), np.int64), np.empty(1 << width, np.int64)
    while varying:
        shift = lowest_bit(varying)
        varying &= ~(len(places) - 1 << shift)
        for digit in range(len(places)):
            places[digit] = 0
        for row in range(len(rows)):
            places[rows[row, 0] >> shift & len(places) - 1] += 1
        total = 0
        for digit in range(len(places)):
            places[digit], total = total, total + places[digit]
        for row in range(len(rows)):
            digit = rows[row, 0] >> shift & len(places) - 1
            spare[places[digit], 0], spare[places[digit], 1] = rows[row, 0], rows[row, 1]
            places[digit] += 1
        rows, spare = spare, rows
    return rows


@helper
def points_of(words: np.ndarray, grid: tuple, spacing: tuple) -> tuple[np.ndarray, np.ndarray]:
    """The points in mm along a Morton curve, padded to whole tiles, and `64 * row + bit` of each.

    Bytes of eight voxels are sorted, not single points: there are fewer, and the tiles are as compact.
    """
    origin, plane, row_words = grid
    places, pieces = np.empty((len(words), 3), np.int64), np.empty((8 * len(words), 2), np.int64)
    count = made = 0
    for row in range(len(words)):
        word, bits = words[row, 0] - origin, words[row, 1]
        z, y, x = word // plane, word % plane // row_words, word % row_words * 64
        places[row, 0], places[row, 1], places[row, 2] = z, y, x
        count += popcount(bits)
        key = _interleaved(z) << 2 | _interleaved(y) << 1
        while bits:
            start = lowest_bit(bits) & 56
            pieces[made, 0], pieces[made, 1] = key | _interleaved(x + start), 64 * row + start
            made, bits = made + 1, bits & ~(255 << start)
    pieces = _sort(pieces[:made])
    whole = max(LANES, LEAF)
    points, sources = np.empty((-(-count // whole) * whole, 3)), np.empty(count, np.int64)
    point = 0
    for piece in range(made):
        row, start = pieces[piece, 1] >> 6, pieces[piece, 1] & 63
        bits = words[row, 1] & 255 << start
        while bits:
            bit = lowest_bit(bits)
            points[point, 0], points[point, 1] = places[row, 0] * spacing[0], places[row, 1] * spacing[1]
            points[point, 2], sources[point] = (places[row, 2] + bit) * spacing[2], 64 * row + bit
            point, bits = point + 1, bits & bits - 1
    for point in range(count, len(points)):
        for axis in range(3):
            points[point, axis] = points[count - 1, axis]
    return points, sources


@helper
def tree_of(points: np.ndarray) -> np.ndarray:
    """Boxes in heap order: node `n` has the children `2n` and `2n + 1`, and the last half are leaves."""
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
                low, high = np.inf, -np.inf
                for point in range((node - leaves) * LEAF, min((node - leaves + 1) * LEAF, len(points))):
                    low, high = min(low, points[point, axis]), max(high, points[point, axis])
            boxes[node, axis], boxes[node, 3 + axis] = low, high
    return boxes


@helper
def search(queries: np.ndarray, tiles: np.ndarray, points: np.ndarray, boxes: np.ndarray, found: np.ndarray) -> None:
    """Write to `found` the distance to the nearest point, for each query of the given tiles."""
    tile, stack = np.empty((4, LANES)), np.empty(128, np.int64)
    leaves = len(boxes) // 2
    for index in range(len(tiles)):
        first = tiles[index] * LANES
        for lane in range(LANES):
            for axis in range(3):
                tile[axis, lane] = queries[first + lane, axis]
            tile[3, lane] = np.inf
        stack[0], height = 1, 1
        while height:
            height -= 1
            node = stack[height]
            if not box_may_improve(tile, boxes, 6 * node):
                continue
            if node >= leaves:
                visit_leaf(tile, points, 3 * LEAF * (node - leaves))
                continue
            left = right = 0.0
            for axis in range(3):
                middle = tile[axis, LANES // 2]
                left += (middle - max(min(middle, boxes[2 * node, 3 + axis]), boxes[2 * node, axis])) ** 2
                right += (middle - max(min(middle, boxes[2 * node + 1, 3 + axis]), boxes[2 * node + 1, axis])) ** 2
            nearer = 2 * node + (right < left)
            stack[height], stack[height + 1] = nearer ^ 1, nearer
            height += 2
        for lane in range(LANES):
            found[first + lane] = np.sqrt(tile[3, lane])
