"""Operations that make a new mask from masks in host memory. Importing this module imports Numba."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from .backend import IgnoredVoxels
from .cpu.masks.bit_layout import layout_of
from .cpu.masks.class_masks import HostMasks
from .cpu.masks.packing import HostIgnored
from .cpu.masks.single_masks import Box, Mask, join_masks
from .cpu.masks.spans import mask_of_chosen
from .cpu.masks.valued_spans import ValuedSpans
from .cpu.objects.components import Objects

if TYPE_CHECKING:
    from .cuda.class_masks import DeviceIgnored

Shape = tuple[int, int, int]


def mask_of_objects(objects: Objects, keep: np.ndarray) -> Mask:
    """The voxels of the objects for which `keep` is true."""
    return mask_of_chosen(objects.spans, np.flatnonzero(keep[objects.owners]), objects.layout)


def mask_of_spans(valued: ValuedSpans) -> Mask:
    """The voxels that have a value."""
    return mask_of_chosen(valued.spans, np.arange(len(valued.values)), layout_of(*valued.shape))


def mask_of_array(dense: np.ndarray, box: Box, shape: Shape) -> Mask:
    """The mask that is the boolean array inside the box, and empty outside it."""
    layout = layout_of(*shape)
    planes, rows, columns = box
    first_word, first_bit = divmod(columns.start, 64)
    widths = [(0, 0), (0, 0), (first_bit, -(first_bit + dense.shape[2]) % 64)]
    aligned = np.ascontiguousarray(np.pad(dense, widths))
    packed = np.packbits(aligned, axis=2, bitorder="little").view(np.int64)
    z, y, x = np.nonzero(packed)
    words = layout.origin + (z + planes.start) * layout.plane + (y + rows.start) * layout.row + x + first_word
    return Mask(np.stack([words, packed[z, y, x]], axis=1), shape)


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
    """From a mask for each case and class."""
    joined = join_masks([mask for masks in by_case for mask in masks], shape)
    return joined._replace(cases=len(by_case))


def ignored_masks(ignored: IgnoredVoxels, shape: Shape) -> list[Mask]:
    """The ignored voxels of each case, from either back end."""
    cases = len(ignored.counts)
    if not isinstance(ignored, HostIgnored):
        volumes = cast("DeviceIgnored", ignored).volume.cpu().numpy().reshape(cases, *shape)
        whole = (slice(0, shape[0]), slice(0, shape[1]), slice(0, shape[2]))
        return [mask_of_array(volume != 0, whole, shape) for volume in volumes]
    masks = []
    for bits in ignored.bits.reshape(cases, -1):
        words = np.flatnonzero(bits)
        masks.append(Mask(np.stack([words, bits[words]], axis=1), shape))
    return masks
