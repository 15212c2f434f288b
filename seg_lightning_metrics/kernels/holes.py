"""The holes of a mask in host memory. Importing this module imports Numba.

Within a row, a hole can lie only between two runs of the mask. So the work grows with the runs, and not with the box
around them, which one stray voxel can make as large as the image.
"""

from __future__ import annotations

import numpy as np

from .cpu.masks.bit_layout import BitLayout
from .cpu.masks.single_masks import Mask
from .cpu.masks.spans import Runs, label_runs, run_overlaps, runs_of
from .cpu.objects.components import Objects
from .editing import mask_of_objects


def empty_holes(mask: Mask, occupied: Mask) -> Mask:
    """The parts of the background that the mask encloses, without those that hold a voxel of `occupied`.

    The background's voxels join across faces. An axis of length 1 leads nowhere, so a 2D image can have holes.
    """
    layout = mask.layout
    gaps, spans = _gaps_and_spans(runs_of(mask.words), layout)
    count, owners = label_runs(gaps, layout, diagonal_axes=1)
    is_hole = np.ones(count, bool)
    for length, words in ((layout.depth, layout.plane), (layout.height, layout.row)):
        if length > 1:
            is_enclosed = _lie_within(gaps, 64 * words, spans) & _lie_within(gaps, -64 * words, spans)
            is_hole[owners[~is_enclosed]] = False
    if is_hole.any():
        occupied_gaps, _, _ = run_overlaps(gaps, runs_of(occupied.words))
        is_hole[owners[occupied_gaps]] = False
    return mask_of_objects(Objects(count, gaps, owners, layout), is_hole)


def _gaps_and_spans(runs: Runs, layout: BitLayout) -> tuple[Runs, Runs]:
    """The gaps between the runs of each row, and each row from its first voxel of the mask to its last."""
    rows = (runs.starts - 64 * layout.origin) // (64 * layout.row)
    is_first = np.diff(rows, prepend=-1) != 0
    is_last = np.diff(rows, append=-1) != 0
    gaps = Runs(runs.ends[~is_last], runs.starts[~is_first])
    spans = Runs(runs.starts[is_first], runs.ends[is_last])
    return gaps, spans


def _lie_within(gaps: Runs, shift: int, spans: Runs) -> np.ndarray:
    """Whether each gap is inside a span, once it is moved by `shift`. If not, it is open to the outside there."""
    span = np.searchsorted(spans.starts, gaps.starts + shift, side="right") - 1
    return (span >= 0) & (gaps.ends + shift <= spans.ends[span])
