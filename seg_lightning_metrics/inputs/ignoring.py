"""Reduce the labels of `ignore_index` to the single one that the kernels take."""

from __future__ import annotations

from functools import reduce
from operator import or_

from ..errors import InputError
from ..kernels.types import Array
from .arrays import copy_of, equal_to


def with_one_ignore_label(labels: Array, ignored: tuple[int, ...]) -> tuple[Array, int | None]:
    """A label map in which all ignored voxels have one label, and that label."""
    if len(ignored) < 2:
        return labels, ignored[0] if ignored else None
    first = None
    merged = labels
    for label in ignored:
        voxels = equal_to(labels, label)
        if not voxels.any():
            continue
        if first is None:
            first = label
            continue
        merged = copy_of(labels) if merged is labels else merged
        merged[voxels] = first
    return merged, first


def without_ignored_values(masks: Array, ignored: tuple[int, ...]) -> tuple[Array, Array | None]:
    """For a reference of masks: the masks with only 0 and 1, and one more mask of the ignored voxels.

    An ignore label is a channel or, if there is no such channel, a value that all channels hold.
    """
    channels = masks.shape[1]
    hidden = [masks[:, label : label + 1] != 0 for label in ignored if 0 <= label < channels]
    for label in ignored:
        if 0 <= label < channels:
            continue
        marked = equal_to(masks, label)
        if not marked.any():
            continue
        if (marked ^ marked[:, :1]).any():
            raise InputError(f"Some voxels hold {label} in only some channels. Mark ignored voxels in every channel.")
        hidden.append(marked[:, :1])
        masks = masks * ~marked
        masks[:, :1][marked[:, :1]] = 1  # as background, which suits a softmax and sigmoids alike
    return masks, reduce(or_, hidden) if hidden else None
