"""Spans that carry a value: the id of the span's object, or the highest score along the span."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ...types import Array
from ..jit.compiling import kernel
from ..jit.memory import on_host, read_only
from .bit_layout import layout_of
from .single_masks import Mask
from .spans import Spans, joined_ranges, spans_of

_BLOCK = 64  # voxels that are skipped together if their ids are equal


class ValuedSpans(NamedTuple):
    """Spans with different values may touch."""

    spans: Spans
    values: np.ndarray
    shape: tuple[int, int, int]

    def where(self, keep: np.ndarray) -> ValuedSpans:
        return ValuedSpans(self.spans.where(keep), self.values[keep], self.shape)


@kernel
def _count_spans(rows: np.ndarray) -> np.ndarray:
    """The number of spans in each row. This loop has no branch, so it takes many voxels in one step."""
    counts = np.empty(len(rows), np.int64)
    for row in range(len(rows)):
        values = rows[row]
        count = np.int32(values[0] != 0)
        for x in range(len(values) - 1):
            count += np.int32((values[x + 1] != values[x]) & (values[x + 1] != 0))
        counts[row] = count
    return counts


@kernel
def _fill_spans(rows: np.ndarray, counts: np.ndarray, row_positions: np.ndarray, spans: Spans, ids: np.ndarray) -> None:
    width = rows.shape[1]
    changes = np.empty(width + 1, np.int64)
    made = 0
    for row in range(len(rows)):
        if not counts[row]:
            continue
        values = rows[row]
        changes[0] = 0
        found = 1
        for first in range(0, width - 1, _BLOCK):
            block = values[first : first + _BLOCK + 1]
            differs = False
            for x in range(len(block) - 1):
                differs |= block[x + 1] != block[x]
            for x in range(len(block) - 1 if differs else 0):
                changes[found] = first + x + 1
                found += block[x + 1] != block[x]
        changes[found] = width
        for change in range(found):
            if values[changes[change]] != 0:
                ids[made] = values[changes[change]]
                spans.starts[made] = row_positions[row] + changes[change]
                spans.ends[made] = row_positions[row] + changes[change + 1]
                made += 1


def spans_of_ids(id_map: Array) -> ValuedSpans:
    """The spans of equal values other than 0, in an array of the shape `(depth, height, width)`."""
    layout = layout_of(*id_map.shape)
    rows = read_only(on_host(id_map).reshape(-1, layout.width))
    counts = _count_spans(rows)
    planes = layout.plane * np.arange(layout.depth)[:, None]
    row_positions = 64 * (layout.origin + planes + layout.row * np.arange(layout.height)).ravel()
    total = counts.sum()
    spans = Spans(np.empty(total, np.int64), np.empty(total, np.int64))
    ids = np.empty(total, rows.dtype)
    _fill_spans(rows, counts, row_positions, spans, ids)
    return ValuedSpans(spans, ids, layout.shape)


def peaks_along_spans(mask: Mask, values_at: Callable[[np.ndarray], np.ndarray], voxels_at_once: int) -> ValuedSpans:
    """The highest value along each of the mask's spans. `values_at` gets the flat indices of some voxels."""
    spans = spans_of(mask.words)
    lengths = spans.ends - spans.starts
    first_voxels = np.ravel_multi_index(tuple(mask.layout.voxel_of(spans.starts)), mask.shape)
    earlier_voxels = np.cumsum(lengths) - lengths
    firsts = np.flatnonzero(np.diff(earlier_voxels // voxels_at_once, prepend=-1)).tolist()
    peaks = np.empty(len(lengths))
    for some in map(slice, firsts, [*firsts[1:], None]):
        values = values_at(joined_ranges(first_voxels[some], lengths[some]))
        peaks[some] = np.maximum.reduceat(values, earlier_voxels[some] - earlier_voxels[some.start])
    return ValuedSpans(spans, peaks, mask.shape)


def stack_spans(slices: Iterable[ValuedSpans | None], shape: Sequence[int]) -> ValuedSpans:
    """The spans of a volume, from the spans of its planes. None is an empty plane."""
    layout = layout_of(*shape)
    flat = layout_of(1, layout.height, layout.width)
    starts = [np.empty(0, np.int64)]
    ends = [np.empty(0, np.int64)]
    values = [np.empty(0, np.uint8)]
    for z, plane in enumerate(slices):
        if plane is not None:
            shift = 64 * (layout.origin - flat.origin + z * layout.plane)
            starts.append(plane.spans.starts + shift)
            ends.append(plane.spans.ends + shift)
            values.append(plane.values)
    return ValuedSpans(Spans(np.concatenate(starts), np.concatenate(ends)), np.concatenate(values), layout.shape)
