"""Where a voxel's bit lies in a packed volume."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..jit.compiling import lean_helper

MARGIN = 12  # empty voxels around the image, so that looking this far needs no bounds check


class BitLayout(NamedTuple):
    """Voxel (z, y, x) is bit `x % 64` of word `origin + z * plane + y * row + x // 64`.

    Its bit position is `64 * word + bit`.
    """

    depth: int
    height: int
    width: int
    row: int  # words from one row to the next
    plane: int  # words from one plane to the next
    origin: int  # the word of voxel (0, 0, 0)
    size: int  # words in the volume, with its margins

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.depth, self.height, self.width

    def voxel_of(self, position: np.ndarray) -> np.ndarray:
        """The (z, y, x) of bit positions, along a new first axis."""
        z, in_plane = np.divmod(position - 64 * self.origin, 64 * self.plane)
        y, x = np.divmod(in_plane, 64 * self.row)
        return np.stack([z, y, x])


@lru_cache(256)
def layout_of(depth: int, height: int, width: int) -> BitLayout:
    row = (width + MARGIN + 64) // 64
    plane = (height + MARGIN + 1) * row
    origin = (MARGIN + 1) * (row + plane * (depth > 1)) + 1
    return BitLayout(depth, height, width, row, plane, origin, size=2 * origin + depth * plane)


@lean_helper
def first_voxel(word: int, plane: int, row: int) -> tuple[int, int, int]:
    """The (z, y, x) at which a word starts. The word is counted from the layout's origin."""
    z = word // plane
    y = (word - z * plane) // row
    return z, y, 64 * (word - z * plane - y * row)


def count_set_bits(words: np.ndarray) -> np.ndarray:
    """For each word. NumPy would count the bits of a signed number's absolute value."""
    return np.bitwise_count(words.view(np.uint64))
