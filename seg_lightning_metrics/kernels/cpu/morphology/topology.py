"""The components, tunnels and cavities of a mask. Its voxels join across corners, and the background's across faces."""

from __future__ import annotations

import numpy as np

from ..jit.compiling import kernel
from ..jit.memory import scratch
from ..jit.simd import popcount
from ..masks.single_masks import Mask
from ..objects.flooding import erase_components
from .erosion import edge_of


@kernel
def _with_moved_copy(words: np.ndarray, shift: int) -> np.ndarray:
    """The union of some rows of (word, bits) with a copy of these rows that is moved by `shift` words."""
    union = np.empty((2 * len(words), 2), np.int64)
    made = 0
    own = 0
    for moved in range(len(words)):
        word = words[moved, 0] + shift
        bits = words[moved, 1]
        while own < len(words) and words[own, 0] < word:
            union[made, 0] = words[own, 0]
            union[made, 1] = words[own, 1]
            made += 1
            own += 1
        if own < len(words) and words[own, 0] == word:
            bits |= words[own, 1]
            own += 1
        union[made, 0] = word
        union[made, 1] = bits
        made += 1
    return union[:made]


@kernel
def _count_spans(words: np.ndarray) -> int:
    count = 0
    for row in range(len(words)):
        bits = words[row, 1]
        count += popcount(bits & ~(bits << 1))
        if row and words[row - 1, 0] == words[row, 0] - 1 and words[row - 1, 1] < 0:  # the sign is the last voxel
            count -= bits & 1
    return count


def euler_number(mask: Mask) -> int:
    """Components minus tunnels plus cavities.

    The Euler number of one row is its number of spans. Rows meet in faces and along edges, so by inclusion and
    exclusion the spans on each face are taken away, and the spans on each edge are added.
    """
    layout = mask.layout
    between_rows = _with_moved_copy(mask.words, layout.row)
    between_planes = _with_moved_copy(mask.words, layout.plane)
    on_edges = _with_moved_copy(between_rows, layout.plane)
    return _count_spans(mask.words) - _count_spans(between_rows) - _count_spans(between_planes) + _count_spans(on_edges)


def count_components(mask: Mask) -> int:
    with scratch(2 * mask.layout.size) as memory:
        volume, fronts = memory.reshape(2, -1)
        volume[mask.words[:, 0]] = mask.words[:, 1]
        return erase_components(volume, fronts, mask.words, len(mask.words), mask.layout, diagonal=True)


def count_cavities(mask: Mask) -> int:
    """The parts of the background that the mask encloses. They can lie only in rows that hold some of the mask."""
    layout = mask.layout
    if layout.depth == 1 or mask.is_empty:
        return 0
    region = _filled_rows(mask)
    rim = edge_of(region).words
    with scratch(2 * layout.size) as memory:
        background, fronts = memory.reshape(2, -1)
        background[region.words[:, 0]] = -1
        background[mask.words[:, 0]] = ~mask.words[:, 1]
        erase_components(background, fronts, rim, len(region.words), layout, diagonal=False)  # what is not enclosed
        return erase_components(background, fronts, region.words, len(region.words), layout, diagonal=False)


def _filled_rows(mask: Mask) -> Mask:
    """Each row that holds some of the mask, filled from the mask's first column of words to its last."""
    layout = mask.layout
    rows, columns = np.divmod(mask.words[:, 0] - layout.origin, layout.row)
    distinct = rows[np.diff(rows, prepend=-1) > 0]
    words = (layout.origin + distinct[:, None] * layout.row + np.arange(columns.min(), columns.max() + 1)).ravel()
    return Mask(np.stack([words, np.full_like(words, -1)], axis=1), mask.shape)
