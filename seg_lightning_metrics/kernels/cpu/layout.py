"""Where a voxel's bit lies in a packed volume."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

MARGIN = 12  # empty voxels around the image, so that looking this far needs no bounds check


class Layout(NamedTuple):
    """Rows start at a 64-bit word. All but the first three fields count words."""

    depth: int
    height: int
    width: int
    row: int
    plane: int
    origin: int
    size: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.depth, self.height, self.width

    def voxel_of(self, bit: np.ndarray) -> np.ndarray:
        """The (z, y, x) of bit positions, along a new first axis."""
        z, rest = np.divmod(bit - 64 * self.origin, 64 * self.plane)
        return np.stack([z, *np.divmod(rest, 64 * self.row)])


@lru_cache(256)
def layout_of(depth: int, height: int, width: int) -> Layout:
    row = (width + MARGIN + 64) // 64
    plane = (height + MARGIN + 1) * row
    origin = (MARGIN + 1) * (row + plane * (depth > 1)) + 1
    return Layout(depth, height, width, row, plane, origin, 2 * origin + depth * plane)
