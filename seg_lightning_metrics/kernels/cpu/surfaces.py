"""The points of a mask's surface, found 64 at a time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..types import CORNERS, EDGES
from .compiling import helper, kernel
from .masks import HostMasks
from .runtime import scratch
from .simd import lowest_bit, popcount, window


class Surfaces(NamedTuple):
    starts: np.ndarray
    words: np.ndarray  # rows of (word, bits, the index of its first point)
    codes: np.ndarray  # for CORNERS, each point's 2x2x2 neighbourhood


@helper
def paint(volume: np.ndarray, words: np.ndarray, keep: np.int64) -> None:
    """Draw words into a packed volume (`keep` -1), or wipe them (0)."""
    for row in range(len(words)):
        volume[words[row, 0]] = words[row, 1] & keep


@kernel
def _voxels(
    starts: np.ndarray, words: np.ndarray, wanted: np.ndarray, steps: tuple, volume: np.ndarray, hollow: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each mask's voxels or, if `hollow`, those with a face neighbour outside it."""
    plane, row = steps
    ends, found = np.zeros(len(starts), np.int64), np.empty((len(words), 3), np.int64)
    made = 0
    for mask in range(len(wanted)):
        if wanted[mask]:
            own = words[starts[mask] : starts[mask + 1]]
            paint(volume, own, np.int64(-1))
            for index in range(len(own)):
                word, bits = own[index, 0], own[index, 1]
                if hollow:
                    inner = window(volume, word, -1) & window(volume, word, 1)
                    bits &= ~(
                        inner & volume[word - row] & volume[word + row] & volume[word - plane] & volume[word + plane]
                    )
                found[made, 0], found[made, 1], found[made, 2] = word, bits, 0
                made += bits != 0
            paint(volume, own, np.int64(0))
        ends[mask + 1] = made
    return ends, found[:made]


@kernel
def _corners(
    starts: np.ndarray, words: np.ndarray, wanted: np.ndarray, steps: tuple, volume: np.ndarray, seen: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The corners whose eight voxels are neither all in nor all out. Corner x lies before voxel x."""
    plane, row = steps
    ends, found = np.zeros(len(starts), np.int64), np.empty((8 * len(words), 3), np.int64)
    most = 0
    for index in range(len(words)):
        most += 4 * popcount(words[index, 1] | words[index, 1] << 1) + 4
    codes, around = np.empty(most, np.uint8), np.empty(8, np.int64)
    made = points = 0
    for mask in range(len(wanted)):
        if wanted[mask]:
            own, first = words[starts[mask] : starts[mask + 1]], made
            paint(volume, own, np.int64(-1))
            for index in range(len(own)):
                for near in range(8 if own[index, 1] < 0 else 4):  # the top bit's corner is in the next word
                    word = own[index, 0] + (near & 1) * row + (near >> 1 & 1) * plane + (near >> 2)
                    if seen[word]:
                        continue
                    seen[word], some, every = 1, 0, -1
                    for voxel in range(8):  # bit 0 of a code is the voxel after the corner on every axis
                        bits = window(volume, word - (voxel >> 2) * plane - (voxel >> 1 & 1) * row, -(voxel & 1))
                        around[voxel], some, every = bits, some | bits, every & bits
                    bits = some & ~every
                    found[made, 0], found[made, 1], found[made, 2] = word, bits, points
                    made += 1
                    while bits:
                        x, code = lowest_bit(bits), 0
                        for voxel in range(8):
                            code |= (around[voxel] >> x & 1) << voxel
                        codes[points] = code
                        points, bits = points + 1, bits & bits - 1
            paint(seen, found[first:made], np.int64(0))
            paint(volume, own, np.int64(0))
        ends[mask + 1] = made
    return ends, found[:made], codes[:points]


def surfaces(masks: HostMasks, wanted: np.ndarray, points: int) -> Surfaces:
    layout = masks.layout
    # Along a dropped axis a voxel is its own neighbour.
    steps = layout.plane * (layout.depth > 1), layout.row * (layout.height > 1)
    if points == CORNERS:
        with scratch(2 * layout.size) as memory:
            return Surfaces(*_corners(masks.starts, masks.words, wanted, steps, *memory.reshape(2, -1)))
    with scratch(layout.size) as volume:
        starts, words = _voxels(masks.starts, masks.words, wanted, steps, volume, points == EDGES)
    return Surfaces(starts, words, np.empty(0, np.uint8))
