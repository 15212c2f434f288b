"""Finding where a case went wrong, and reading the masks there, without unpacking a whole volume."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..types import EDGES, DistanceRequest
from .distances import distances_and_farthest
from .layout import count_set_bits
from .runtime import scratch
from .single_masks import Mask, end_voxels, join_masks, require_shape


def errors_by_slice(pred: Sequence[Mask], reference: Sequence[Mask], axis: int) -> np.ndarray:
    """For each slice across the axis, the voxels that are in only one side's mask, added up over the classes."""
    layout = pred[0].layout
    require_shape([*pred, *reference], layout.shape)
    errors = np.zeros(max(layout.shape[axis], 64 * layout.row), np.int64)
    with scratch(layout.size) as volume:
        for pair in zip(pred, reference, strict=True):
            sides = [mask.words.T for mask in pair if not mask.is_empty]
            for words, bits in sides:
                volume[words] ^= bits
            for words, _ in sides:
                wrong = volume[words]
                volume[words] = 0  # so that a word of both sides counts once
                levels = layout.voxel_of(64 * words)[axis]
                if axis < 2:
                    np.add.at(errors, levels, count_set_bits(wrong))
                    continue
                for x in np.unique(levels):
                    voxels = np.unpackbits(wrong[levels == x].view(np.uint8), bitorder="little")
                    errors[x : x + 64] += voxels.reshape(-1, 64).sum(axis=0, dtype=np.int64)
    return errors[: layout.shape[axis]]


def slice_extent(mask: Mask, axis: int, level: int) -> np.ndarray:
    """`(3, n)` voxels of the mask that have the same bounding box as its part of one slice. `n` is 0 if it has none."""
    voxels = mask.layout.voxel_of(64 * mask.words[:, 0])
    if axis < 2:
        return end_voxels(mask.words[voxels[axis] == level], mask.layout)
    bit = level % 64
    voxels[2] += bit
    return voxels[:, (voxels[2] == level) & (mask.words[:, 1] >> bit & 1 == 1)]


def sample_masks(masks: Sequence[Mask], voxels: np.ndarray) -> np.ndarray:
    """Whether each mask holds each of the `(3, ...)` voxels, as `(len(masks), ...)`."""
    samples = np.zeros((len(masks), *voxels.shape[1:]), np.bool_)
    if not samples.size:
        return samples
    layout = masks[0].layout
    require_shape(masks, layout.shape)
    z, y, x = voxels.astype(np.int64, copy=False)
    if any(along.min() < 0 or along.max() >= size for along, size in zip((z, y, x), layout.shape, strict=True)):
        raise IndexError(f"Some voxels lie outside the shape {layout.shape}.")
    words = layout.origin + z * layout.plane + y * layout.row + (x >> 6)
    bits = x & 63
    with scratch(layout.size) as volume:
        for index, mask in enumerate(masks):
            volume[mask.words[:, 0]] = mask.words[:, 1]
            samples[index] = volume[words] >> bits & 1
            volume[mask.words[:, 0]] = 0
    return samples


def farthest_point(
    pred: Sequence[Mask], reference: Sequence[Mask], spacing: np.ndarray
) -> tuple[float, int, np.ndarray]:
    """The largest distance from an edge voxel to the other side's edge, with that voxel's class and coordinates.

    Classes with an empty side are left out. If the distance is 0, the class and the coordinates are 0 too.
    """
    if len(pred) != len(reference):
        raise ValueError(f"The prediction has {len(pred)} masks, but the reference has {len(reference)}.")
    shape = pred[0].shape
    directed, positions = distances_and_farthest(
        join_masks(pred, shape),
        join_masks(reference, shape),
        np.asarray(spacing, np.float64)[None],
        DistanceRequest(EDGES, percentiles=(1.0,)),
    )
    longest = directed.percentiles[0, :, :, 0]
    index, direction = divmod(int(longest.argmax()), 2)
    distance = float(longest[index, direction])
    if not distance:
        return 0.0, 0, np.zeros(3, np.int64)
    return distance, index, pred[0].layout.voxel_of(positions[0, index, direction])
