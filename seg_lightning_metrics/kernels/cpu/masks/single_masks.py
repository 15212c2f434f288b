"""The mask of one case and class: splitting a batch into masks, joining masks, and unpacking a mask."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .bit_layout import BitLayout, layout_of
from .class_masks import HostMasks

_WHOLE = np.s_[:, :, :]
_NO_WORDS = np.empty((0, 2), np.int64)


@dataclass(eq=False, slots=True)
class Mask:
    """The mask of one case and class. Its memory grows with its voxels, not with the image."""

    words: np.ndarray  # rows of (word, bits), in rising order; no row has bits of 0
    shape: tuple[int, int, int]

    @property
    def is_empty(self) -> bool:
        return not len(self.words)

    @property
    def work(self) -> int:
        """A rough size. A pair of masks is worth a thread if their sizes add up to about 500."""
        return len(self.words)

    @property
    def layout(self) -> BitLayout:
        return layout_of(*self.shape)


def split_masks(masks: HostMasks) -> list[Mask]:
    """The masks at index `case * classes + class`. They share the batch's memory."""
    shape = masks.shape
    return [Mask(masks.words[start:end], shape) for start, end in pairwise(masks.starts.tolist())]


def copy_mask(mask: Mask) -> Mask:
    """A copy of the mask. The original shares its memory with the whole batch, and so keeps the batch alive."""
    return Mask(mask.words.copy(), mask.shape)


def require_shape(masks: Sequence[Mask | None], shape: tuple[int, ...]) -> None:
    """Words mean other voxels in another shape, so a mix of shapes would give wrong numbers without an error."""
    for mask in masks:
        if mask is not None and mask.shape != shape:
            raise ValueError(f"A mask has the shape {mask.shape}, but {shape} is needed.")


def join_masks(masks: Sequence[Mask | None], shape: Sequence[int]) -> HostMasks:
    """One case with a class for each entry. None is an empty mask."""
    layout = layout_of(*shape)
    require_shape(masks, layout.shape)
    parts = [_NO_WORDS, *(_NO_WORDS if mask is None else mask.words for mask in masks)]
    starts = np.cumsum([len(part) for part in parts])
    return HostMasks(starts, np.concatenate(parts), 1, layout)


def stack_masks(slices: Sequence[Mask | None], shape: Sequence[int]) -> Mask:
    """The 3D mask whose planes are the given masks, each of shape `(1, height, width)`. None is an empty plane."""
    layout = layout_of(*shape)
    flat = layout_of(1, layout.height, layout.width)
    require_shape(slices, flat.shape)
    if len(slices) != layout.depth:
        raise ValueError(f"There are {len(slices)} slices for the shape {layout.shape}.")
    parts = [_NO_WORDS]
    for z, mask in enumerate(slices):
        if mask is not None:
            shift = layout.origin - flat.origin + z * layout.plane
            parts.append(mask.words + np.array([shift, 0]))
    return Mask(np.concatenate(parts), layout.shape)


def present_masks(pred: HostMasks, reference: HostMasks) -> np.ndarray:
    """The indices `case * classes + class` at which either side has a voxel."""
    return np.flatnonzero(np.diff(pred.starts + reference.starts))


def dense_mask(mask: Mask, box: Sequence[slice] = _WHOLE) -> np.ndarray:
    """The mask as a boolean array, of the whole shape or of a box of slices that have no step."""
    planes, rows, columns = (range(size)[part] for size, part in zip(mask.shape, box, strict=True))
    layout = mask.layout
    z, y, x = layout.voxel_of(64 * mask.words[:, 0])
    inside = (z >= planes.start) & (z < planes.stop) & (y >= rows.start) & (y < rows.stop)
    packed = np.zeros((len(planes), len(rows), layout.row), np.int64)
    packed[z[inside] - planes.start, y[inside] - rows.start, x[inside] // 64] = mask.words[inside, 1]
    first_byte, skipped = divmod(columns.start, 8)
    voxels = np.unpackbits(
        packed.view(np.uint8)[..., first_byte:], axis=2, count=skipped + len(columns), bitorder="little"
    )
    return np.ascontiguousarray(voxels[..., skipped:]).view(np.bool_)
