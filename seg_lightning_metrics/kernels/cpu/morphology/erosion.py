"""A mask's edge, and what is left of a mask when a ball wears it away."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from ...types import EDGES
from ..distances.surfaces import surfaces
from ..jit.compiling import helper, kernel
from ..masks.bit_layout import BitLayout
from ..masks.single_masks import Mask, join_masks
from ..masks.spans import Spans, mask_of, spans_of


@helper
def _intersection(
    starts: np.ndarray, ends: np.ndarray, other_starts: np.ndarray, other_ends: np.ndarray, shift: int, trim: int
) -> tuple[np.ndarray, np.ndarray]:
    """The voxels that some spans share with others, which are moved by `shift` and lose `trim` at both ends."""
    most = len(starts) + len(other_starts)
    new_starts = np.empty(most, np.int64)
    new_ends = np.empty(most, np.int64)
    made = 0
    span = 0
    other = 0
    while span < len(starts) and other < len(other_starts):
        other_end = other_ends[other] + shift - trim
        new_starts[made] = max(starts[span], other_starts[other] + shift + trim)
        new_ends[made] = min(ends[span], other_end)
        made += new_starts[made] < new_ends[made]
        own_ends_first = ends[span] < other_end
        span += own_ends_first
        other += not own_ends_first
    return new_starts[:made], new_ends[:made]


@kernel
def _eroded(starts: np.ndarray, ends: np.ndarray, element: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The voxels around which the whole element lies in the spans."""
    kept_starts = starts
    kept_ends = ends
    for row in range(len(element)):
        kept_starts, kept_ends = _intersection(kept_starts, kept_ends, starts, ends, element[row, 0], element[row, 1])
        if not len(kept_starts):
            break
    return kept_starts, kept_ends


@lru_cache(16)
def _ball(squared_radius: int, layout: BitLayout) -> np.ndarray:
    """For each row of a ball, its shift in bits and its reach to either side. Axes of length 1 are left out.

    A shift may be wider than the margin, and land in the wrong plane. That changes no erosion, because a nearer row of
    the ball then lies in the margin.
    """
    radius = math.isqrt(squared_radius)
    along = [np.arange(-radius, radius + 1) if size > 1 else np.zeros(1, np.int64) for size in layout.shape[:2]]
    z, y = np.meshgrid(*along, indexing="ij")
    left_for_x = squared_radius - z**2 - y**2
    inside = left_for_x >= 0
    shifts = 64 * (z[inside] * layout.plane + y[inside] * layout.row)
    reaches = np.sqrt(left_for_x[inside]).astype(np.int64)
    return np.stack([shifts, reaches], axis=1)


def edge_of(mask: Mask) -> Mask:
    """The voxels that have a face neighbour outside the mask."""
    edges = surfaces(join_masks([mask], mask.shape), np.ones(1, bool), EDGES)
    return Mask(np.ascontiguousarray(edges.words[:, :2]), mask.shape)


def erode(mask: Mask, radius: int) -> Mask:
    """The voxels that are at least `radius` voxels away from everything outside the mask."""
    spans = Spans(*_eroded(*spans_of(mask.words), _ball(radius**2 - 1, mask.layout)))
    return mask_of(spans, mask.layout)
