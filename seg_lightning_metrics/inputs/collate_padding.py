"""Remove the padding that MONAI's `pad_list_data_collate` adds, so that scores do not depend on the batch size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..kernels.types import Array
from ..options.checks import as_lists
from .arrays import Images, is_case_list, plain_array
from .metadata import ImageMetadata


class CollatePadding(NamedTuple):
    widths: list[np.ndarray]  # for each case: the voxels before and after, along each axis
    metadata: list[ImageMetadata]  # as it was before the padding

    @classmethod
    def find(cls, metadata: Sequence[ImageMetadata] | None, collate_pads: bool = False) -> CollatePadding | None:
        """In a batch of tuples the padding looks like any other. `collate_pads` says that the loader does pad."""
        if not metadata or not all(case.operations for case in metadata):
            return None
        pads = [case.operations[-1] for case in metadata]
        if not all(pad.name == "SpatialPad" for pad in pads):
            return None
        widths = [np.array(as_lists(pad.details["padded"]))[1:] for pad in pads]
        padded_to_the_largest = (np.min([width.sum(axis=1) for width in widths], axis=0) == 0).all()
        is_marked = all(pad.wrapper == "PadListDataCollate" for pad in pads)
        if not is_marked and not (collate_pads and padded_to_the_largest):
            return None
        return cls(widths, [_before(case, width) for case, width in zip(metadata, widths, strict=True)])

    def remove_from(self, images: Images, role: str) -> list[Array]:
        """A list of cases, each in its own size."""
        cases = [plain_array(image, role) for image in images] if is_case_list(images) else plain_array(images, role)
        cropped = []
        for image, widths, metadata in zip(cases, self.widths, self.metadata, strict=True):
            size = np.add(metadata.operations[-1].size, widths.sum(axis=1))
            if tuple(image.shape[-len(size) :]) != tuple(size):
                raise InputError(
                    f"pad_list_data_collate padded the batch to {tuple(size.tolist())}, but the {role} has the shape "
                    f"{tuple(image.shape)}, so its padding is unknown. Use batch_size=1."
                )
            inside = [slice(before, length - after) for (before, after), length in zip(widths, size, strict=True)]
            index: tuple = (..., *inside)
            cropped.append(image[index])
        return cropped


def _before(metadata: ImageMetadata, widths: np.ndarray) -> ImageMetadata:
    """The pad stays in the list of operations as one that added nothing, because it holds the size."""
    operations = (*metadata.operations[:-1], metadata.operations[-1]._replace(details={}))
    if metadata.affine is None:
        return metadata._replace(operations=operations)
    shift = np.eye(len(metadata.affine))
    shift[: len(widths), -1] = widths[:, 0]
    return metadata._replace(operations=operations, affine=metadata.affine @ shift)
