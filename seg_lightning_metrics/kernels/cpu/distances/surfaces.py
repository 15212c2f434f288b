"""The points of a mask's surface, found 64 at a time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...types import CORNERS, EDGES
from ..jit.compiling import kernel, lean_helper
from ..jit.memory import scratch
from ..jit.simd import lowest_bit, popcount, window
from ..masks.class_masks import HostMasks

DRAW = -1
ERASE = 0


class Surfaces(NamedTuple):
    """Surface `i` has `words[starts[i]:starts[i + 1]]`."""

    starts: np.ndarray
    words: np.ndarray  # rows of (word, bits, the index in `codes` of its first point)
    codes: np.ndarray  # for CORNERS, each point's 2x2x2 neighbourhood; otherwise empty


@lean_helper
def paint(volume: np.ndarray, words: np.ndarray, mode: int) -> None:
    """DRAW rows of (word, bits) into a packed volume, or ERASE them."""
    for row in range(len(words)):
        volume[words[row, 0]] = words[row, 1] & mode


@kernel
def _voxels(
    starts: np.ndarray,
    words: np.ndarray,
    wanted: np.ndarray,
    plane: int,
    row: int,
    volume: np.ndarray,
    edges_only: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Each wanted mask's voxels, or only the voxels that have a face neighbour outside it."""
    found_starts = np.zeros(len(starts), np.int64)
    found = np.empty((len(words), 3), np.int64)
    made = 0
    for mask in range(len(wanted)):
        if wanted[mask]:
            own = words[starts[mask] : starts[mask + 1]]
            paint(volume, own, DRAW)
            for index in range(len(own)):
                word = own[index, 0]
                bits = own[index, 1]
                if edges_only:
                    inner = window(volume, word, -1) & window(volume, word, 1)
                    inner &= volume[word - row] & volume[word + row]
                    inner &= volume[word - plane] & volume[word + plane]
                    bits &= ~inner
                found[made, 0] = word
                found[made, 1] = bits
                found[made, 2] = 0
                made += bits != 0
            paint(volume, own, ERASE)
        found_starts[mask + 1] = made
    return found_starts, found[:made]


@kernel
def _corners(
    starts: np.ndarray,
    words: np.ndarray,
    wanted: np.ndarray,
    plane: int,
    row: int,
    volume: np.ndarray,
    seen: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The corners whose eight voxels are neither all inside nor all outside. Corner x lies before voxel x."""
    found_starts = np.zeros(len(starts), np.int64)
    found = np.empty((8 * len(words), 3), np.int64)
    most_points = 0
    for index in range(len(words)):
        most_points += 4 * popcount(words[index, 1] | (words[index, 1] << 1)) + 4
    codes = np.empty(most_points, np.uint8)
    around = np.empty(8, np.int64)  # for 64 corners, each of their eight voxels
    made = 0
    points = 0
    for mask in range(len(wanted)):
        if wanted[mask]:
            own = words[starts[mask] : starts[mask + 1]]
            first = made
            paint(volume, own, DRAW)
            for index in range(len(own)):
                # A word's corners lie in four rows. The corners after its top bit, the sign, lie in four more words.
                for near in range(8 if own[index, 1] < 0 else 4):
                    word = own[index, 0] + (near & 1) * row + ((near >> 1) & 1) * plane + (near >> 2)
                    if seen[word]:
                        continue
                    seen[word] = 1
                    any_inside = 0
                    all_inside = -1
                    for voxel in range(8):  # bit 0 of a code is the voxel after the corner on every axis
                        bits = window(volume, word - (voxel >> 2) * plane - ((voxel >> 1) & 1) * row, -(voxel & 1))
                        around[voxel] = bits
                        any_inside |= bits
                        all_inside &= bits
                    bits = any_inside & ~all_inside
                    found[made, 0] = word
                    found[made, 1] = bits
                    found[made, 2] = points
                    made += 1
                    while bits:
                        x = lowest_bit(bits)
                        code = 0
                        for voxel in range(8):
                            code |= ((around[voxel] >> x) & 1) << voxel
                        codes[points] = code
                        points += 1
                        bits &= bits - 1
            paint(seen, found[first:made], ERASE)
            paint(volume, own, ERASE)
        found_starts[mask + 1] = made
    return found_starts, found[:made], codes[:points]


def surfaces(masks: HostMasks, wanted: np.ndarray, points: int) -> Surfaces:
    """The surfaces of the wanted masks. The other surfaces are empty."""
    layout = masks.layout
    # Along an axis of length 1, a voxel is its own neighbour, so a 2D mask is not all surface.
    plane = layout.plane if layout.depth > 1 else 0
    row = layout.row if layout.height > 1 else 0
    if points == CORNERS:
        with scratch(2 * layout.size) as memory:
            volume, seen = memory.reshape(2, -1)
            return Surfaces(*_corners(masks.starts, masks.words, wanted, plane, row, volume, seen))
    with scratch(layout.size) as volume:
        starts, words = _voxels(masks.starts, masks.words, wanted, plane, row, volume, points == EDGES)
    return Surfaces(starts, words, np.empty(0, np.uint8))
