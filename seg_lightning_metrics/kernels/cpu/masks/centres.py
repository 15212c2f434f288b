"""The centres of mass of masks."""

from __future__ import annotations

import numpy as np

from ..jit.compiling import kernel
from ..jit.simd import popcount
from .bit_layout import BitLayout, first_voxel
from .class_masks import HostMasks

# Entry `i` has the bits of a word whose place, written in binary, has the digit `i`.
_PLACES_WITH_DIGIT = np.array(
    [sum(1 << place for place in range(64) if (place >> digit) & 1) for digit in range(6)], np.uint64
).view(np.int64)


@kernel
def _sum_coordinates(starts: np.ndarray, words: np.ndarray, layout: BitLayout) -> np.ndarray:
    """For each mask: the sums of its voxels' z, y and x, and the number of voxels."""
    sums = np.zeros((len(starts) - 1, 4), np.int64)
    for mask in range(len(sums)):
        for row in range(starts[mask], starts[mask + 1]):
            z, y, x = first_voxel(words[row, 0] - layout.origin, layout.plane, layout.row)
            bits = words[row, 1]
            voxels = popcount(bits)
            sum_of_x = x * voxels
            for digit in range(6):
                sum_of_x += popcount(bits & _PLACES_WITH_DIGIT[digit]) << digit
            sums[mask, 0] += z * voxels
            sums[mask, 1] += y * voxels
            sums[mask, 2] += sum_of_x
            sums[mask, 3] += voxels
    return sums


def centres_of_mass(masks: HostMasks) -> np.ndarray:
    """The (z, y, x) in voxels, as `(cases, classes, 3)`. An empty mask has (0, 0, 0)."""
    sums = _sum_coordinates(masks.starts, masks.words, masks.layout).reshape(masks.cases, masks.classes, 4)
    return sums[..., :3] / np.maximum(sums[..., 3:], 1)
