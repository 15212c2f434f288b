"""From masks in host memory to one array of labels. Importing this module imports Numba."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from .cpu.masks.bit_layout import layout_of
from .cpu.masks.single_masks import Mask
from .editing import Shape


def painted(masks: Mapping[int, Mask], shape: Shape) -> np.ndarray:
    """Each label in the voxels of its mask, and 0 elsewhere. Where masks overlap, the lowest label wins."""
    layout = layout_of(*shape)
    labels = np.zeros((layout.depth, layout.height, layout.row, 64), np.min_scalar_type(max(masks)))
    for label in sorted(masks, reverse=True):
        words, bits = masks[label].words.T
        z, y, x = layout.voxel_of(64 * words)
        is_inside = np.unpackbits(bits.copy().view(np.uint8), bitorder="little").reshape(-1, 64).view(bool)
        voxels = labels[z, y, x // 64]
        voxels[is_inside] = label
        labels[z, y, x // 64] = voxels
    return np.ascontiguousarray(labels.reshape(layout.depth, layout.height, -1)[..., : layout.width])
