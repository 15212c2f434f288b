"""Making new masks, and label maps, from masks in host memory. Importing this module imports Numba."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from .backend import IgnoredVoxels
from .cpu.masks.bit_layout import BitLayout, layout_of
from .cpu.masks.class_masks import HostMasks, select_masks
from .cpu.masks.packing import HostIgnored, pack_labels
from .cpu.masks.single_masks import Mask, join_masks, split_masks
from .cpu.masks.spans import Spans, label_spans, mask_of, span_overlaps, spans_of
from .cpu.masks.valued_spans import ValuedSpans
from .cpu.objects.components import Objects

if TYPE_CHECKING:
    from .cuda.class_masks import DeviceIgnored

Shape = tuple[int, int, int]


def mask_of_objects(objects: Objects, keep: np.ndarray) -> Mask:
    """The voxels of the objects for which `keep` is true."""
    return mask_of(objects.spans.where(keep[objects.owners]), objects.layout)


def mask_of_spans(valued: ValuedSpans) -> Mask:
    """The voxels that have a value."""
    return mask_of(valued.spans, layout_of(*valued.shape))


def union(masks: Sequence[Mask], shape: Shape) -> Mask:
    rows = join_masks(masks, shape).words
    words, places = np.unique(rows[:, 0], return_inverse=True)
    bits = np.zeros(len(words), np.int64)
    np.bitwise_or.at(bits, places, rows[:, 1])
    return Mask(np.stack([words, bits], axis=1), shape)


def difference(mask: Mask, removed: Mask) -> Mask:
    _, in_mask, in_removed = np.intersect1d(
        mask.words[:, 0], removed.words[:, 0], assume_unique=True, return_indices=True
    )
    rows = mask.words.copy()
    rows[in_mask, 1] &= ~removed.words[in_removed, 1]
    return Mask(rows[rows[:, 1] != 0], mask.shape)


def batch_of_masks(by_case: Sequence[Sequence[Mask]], shape: Shape) -> HostMasks:
    """One batch, from a list of masks for each case."""
    joined = join_masks([mask for masks in by_case for mask in masks], shape)
    return joined._replace(cases=len(by_case))


def ignored_masks(ignored: IgnoredVoxels, shape: Shape) -> list[Mask]:
    """The ignored voxels of each case, from either back end."""
    cases = len(ignored.counts)
    if not isinstance(ignored, HostIgnored):
        volumes = cast("DeviceIgnored", ignored).volume.reshape(cases, 1, *shape)
        return split_masks(select_masks(pack_labels(volumes), members=((1,),)))
    masks = []
    for bits in ignored.bits.reshape(cases, -1):
        words = np.flatnonzero(bits)
        masks.append(Mask(np.stack([words, bits[words]], axis=1), shape))
    return masks


def empty_holes(mask: Mask, occupied: Mask) -> Mask:
    """The parts of the background that the mask encloses, except parts that hold a voxel of `occupied`.

    The background's voxels join across faces. An axis of length 1 leads nowhere, so a 2D image can have holes.

    Within a row, a hole can lie only between two spans of the mask. So the work grows with the spans, and not with the
    box around them, which one stray voxel can make as large as the image.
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
    return mask_of(gaps.where(is_hole[owners]), layout)


def _gaps_and_extents(spans: Spans, layout: BitLayout) -> tuple[Spans, Spans]:
    """The gaps between the spans of each row, and each row from its first voxel of the mask to its last."""
    rows = (spans.starts - 64 * layout.origin) // (64 * layout.row)
    is_first = np.diff(rows, prepend=-1) != 0
    is_last = np.diff(rows, append=-1) != 0
    gaps = Spans(spans.ends[~is_last], spans.starts[~is_first])
    extents = Spans(spans.starts[is_first], spans.ends[is_last])
    return gaps, extents


def _lie_within(gaps: Spans, shift: int, extents: Spans) -> np.ndarray:
    """Whether each gap, moved by `shift`, is inside an extent. A gap that is not is open to the outside."""
    extent = np.searchsorted(extents.starts, gaps.starts + shift, side="right") - 1
    return (extent >= 0) & (gaps.ends + shift <= extents.ends[extent])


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
