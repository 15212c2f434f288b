"""Remove the padding that MONAI's `pad_list_data_collate` adds, so that scores do not depend on the batch size."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from ...kernels.types import Array
from ...options.checks import as_lists
from ..arrays import Images, is_case_list, plain_array
from .image_metadata import ImageMetadata, Operation

_COLLATE = "PadListDataCollate"


class CollatePadding(NamedTuple):
    size: tuple[int, ...]  # with the padding
    widths: list[np.ndarray]  # for each case: the voxels before and after, along each axis
    metadata: list[ImageMetadata]  # as it was before the padding

    @classmethod
    def find(cls, metadata: Sequence[ImageMetadata] | None, collate_pads: bool = False) -> CollatePadding | None:
        """In a batch of tuples the padding looks like any other. `collate_pads` says that the loader does pad."""
        if not metadata:
            return None
        pads = [_last_pads(case.operations, collate_pads) for case in metadata]
        if not any(pads):
            return None
        dims = len(next(own for own in pads if own)[0].size)
        widths = [sum(map(_widths, own), np.zeros((dims, 2), int)) for own in pads]
        is_marked = all(pad.wrapper == _COLLATE for own in pads for pad in own)
        padded_to_the_largest = (np.min([width.sum(axis=1) for width in widths], axis=0) == 0).all()
        if not is_marked and not padded_to_the_largest:
            return None
        sizes = [np.add(own[0].size, width.sum(axis=1)) for own, width in zip(pads, widths, strict=True) if own]
        before = [_before(case, len(own), width) for case, own, width in zip(metadata, pads, widths, strict=True)]
        return cls(tuple(sizes[0].tolist()), widths, before)

    def remove_from(self, images: Images, role: str) -> list[Array]:
        """A list of cases, each in its own size."""
        cases = [plain_array(image, role) for image in images] if is_case_list(images) else plain_array(images, role)
        cropped = []
        for image, widths in zip(cases, self.widths, strict=True):
            if tuple(image.shape[-len(self.size) :]) != self.size:
                raise InputError(
                    f"pad_list_data_collate padded the batch to {self.size}, but the {role} has the shape "
                    f"{tuple(image.shape)}, so its padding is unknown. Use batch_size=1."
                )
            inside = [slice(before, length - after) for (before, after), length in zip(widths, self.size, strict=True)]
            index: tuple = (..., *inside)
            cropped.append(image[index])
        return cropped


def _last_pads(operations: Sequence[Operation], collate_pads: bool) -> list[Operation]:
    """The collate function changes the items of a list in place, so later epochs may pad them again."""
    marked = list(itertools.takewhile(lambda operation: operation.wrapper == _COLLATE, reversed(operations)))
    if marked or not collate_pads:
        return marked[::-1]
    return [operation for operation in operations[-1:] if operation.name == "SpatialPad"]


def _widths(pad: Operation) -> np.ndarray:
    """The padded voxels before and after, along each spatial axis."""
    return np.array(as_lists(pad.details["padded"]))[1:]


def _before(metadata: ImageMetadata, pads: int, widths: np.ndarray) -> ImageMetadata:
    operations = metadata.operations[: len(metadata.operations) - pads]
    if metadata.affine is None:
        return metadata._replace(operations=operations)
    shift = np.eye(len(metadata.affine))
    shift[: len(widths), -1] = widths[:, 0]
    return metadata._replace(operations=operations, affine=metadata.affine @ shift)
