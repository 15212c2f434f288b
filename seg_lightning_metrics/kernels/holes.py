"""The holes of a mask in host memory. Importing this module imports Numba.

Within a row, a hole can lie only between two spans of the mask. So the work grows with the spans, and not with the box
around them, which one stray voxel can make as large as the image.
"""

from __future__ import annotations

import numpy as np

from .cpu.masks.bit_layout import BitLayout
from .cpu.masks.extents import Spans, label_spans, span_overlaps, spans_of
from .cpu.masks.single_masks import Mask
from .cpu.objects.components import Objects
from .editing import mask_of_objects


def empty_holes(mask: Mask, occupied: Mask) -> Mask:
    """The parts of the background that the mask encloses, without those that hold a voxel of `occupied`.

    The background's voxels join across faces. An axis of length 1 leads nowhere, so a 2D image can have holes.
    """
    layout = mask.layout
    gaps, extents = _gaps_and_extents(spans_of(mask.words), layout)
    count, owners = label_spans(gaps, layout, diagonal_axes=1)
    is_hole = np.ones(count, bool)
    for length, words in ((layout.depth, layout.plane), (layout.height, layout.row)):
        if length > 1:
            is_enclosed = _lie_within(gaps, 64 * words, extents) & _lie_within(gaps, -64 * words, extents)
            is_hole[owners[~is_enclosed]] = False
    if is_hole.any():
        occupied_gaps, _, _ = span_overlaps(gaps, spans_of(occupied.words))
        is_hole[owners[occupied_gaps]] = False
    return mask_of_objects(Objects(count, gaps, owners, layout), is_hole)


def _gaps_and_extents(spans: Spans, layout: BitLayout) -> tuple[Spans, Spans]:
    """The gaps between the spans of each row, and each row from its first voxel of the mask to its last."""
    rows = (spans.starts - 64 * layout.origin) // (64 * layout.row)
    is_first = np.diff(rows, prepend=-1) != 0
    is_last = np.diff(rows, append=-1) != 0
    gaps = Spans(spans.ends[~is_last], spans.starts[~is_first])
    extents = Spans(spans.starts[is_first], spans.ends[is_last])
    return gaps, extents


def _lie_within(gaps: Spans, shift: int, extents: Spans) -> np.ndarray:
    """Whether each gap is inside an extent, once it is moved by `shift`. If not, it is open to the outside there."""
    extent = np.searchsorted(extents.starts, gaps.starts + shift, side="right") - 1
    return (extent >= 0) & (gaps.ends + shift <= extents.ends[extent])
