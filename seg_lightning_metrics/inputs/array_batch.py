"""A batch of arrays as users pass them, before it is checked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..kernels.types import Array
from ..options import Settings
from .arrays import Images, copy_of, is_array, is_case_list, plain_array
from .case_batch import Cases, Sources
from .space.affines import AffineSpacing
from .space.collate_padding import CollatePadding
from .space.image_metadata import read_metadata
from .space.spacing import NO_SPACING, SpacingSource, parse_spacing

SPACING_OPTION = "the option `spacing`"


class ArrayBatch(NamedTuple):
    pred: Images
    reference: Images
    cases: Cases
    spacing: SpacingSource = NO_SPACING
    image: Images | None = None
    spatial_dims: int | None = None  # set if the scans or a file's header show the number of axes
    outside: Array | None = None  # for one case: the voxels that its prediction does not reach, which are background

    @classmethod
    def of_arguments(
        cls,
        pred: Images,
        target: Images,
        spacing: object,
        case_id: object,
        settings: Settings,
        *,
        image: Images | None = None,
        first_case: int = 0,
    ) -> ArrayBatch:
        """From the arguments of `evaluate` or of a metric's `update`."""
        count = count_cases(target)
        sources = Sources("the argument `pred`", "the argument `target`")
        order = range(first_case, first_case + count)
        if case_id is None:
            cases = Cases([None] * count, order, sources)
        else:
            ids = parse_ids(case_id, count)
            cases = Cases(ids, order, sources._replace(case_id="the argument `case_id`"), keys=ids)

        metadata = read_metadata(target, count)
        padding = CollatePadding.find(metadata)
        if padding:
            pred = padding.remove_from(pred, "prediction")
            target = padding.remove_from(target, "reference")
            image = None if image is None else padding.remove_from(image, "image")
            metadata = padding.metadata

        source: SpacingSource
        if spacing is not None:
            source = parse_spacing(spacing, count, "the argument `spacing`")
        elif settings.options["spacing"] is not None:
            source = parse_spacing(settings.options["spacing"], count, SPACING_OPTION)
        else:
            source = AffineSpacing(metadata) if metadata else NO_SPACING
        return cls(pred, target, cases, source, image)

    def take(self, rows: slice) -> ArrayBatch:
        return self._replace(
            pred=_rows_of(self.pred, rows),
            reference=_rows_of(self.reference, rows),
            cases=self.cases.take(rows),
            spacing=self.spacing.of_cases(rows),
            image=None if self.image is None else _rows_of(self.image, rows),
        )

    def of_one_shape(self) -> list[ArrayBatch]:
        """The whole batch or, if it is a list of cases, a batch for each case."""
        predictions = count_cases(self.pred)
        references = count_cases(self.reference)
        if predictions != references:
            raise InputError(
                f"There are {predictions} predictions for {references} references. Keep the batch axis first."
            )
        if is_case_list(self.pred) or is_case_list(self.reference):
            return self.one_by_one()
        return [self] if references else []

    def one_by_one(self) -> list[ArrayBatch]:
        return [self.take(slice(case, case + 1)) for case in range(count_cases(self.reference))]

    @property
    def nbytes(self) -> int:
        arrays = [images for images in (self.pred, self.reference, self.image) if images is not None]
        return sum(batch_array(images, "batch").nbytes for images in arrays)

    def copy(self) -> ArrayBatch:
        """A copy of cases of one shape, because the caller may write the next batch into their memory."""
        return self._replace(
            pred=copy_of(batch_array(self.pred, "prediction")),
            reference=copy_of(batch_array(self.reference, "reference")),
            image=None if self.image is None else copy_of(batch_array(self.image, "image")),
        )

    def as_failure(self, cause: str) -> ArrayBatch:
        """These cases with an empty prediction, in place of the prediction that cannot be scored."""
        empty = copy_of(batch_array(self.pred, "prediction"))
        empty[...] = 0
        return self._replace(pred=empty, cases=self.cases._replace(failure=cause))


def count_cases(images: object) -> int:
    if is_array(images) and images.ndim:
        return len(images)
    if isinstance(images, list | tuple):
        return len(images)
    raise InputError(f"Expected a batch of arrays or tensors, not a {type(images).__name__}. Pass the arrays.")


def parse_ids(given: object, cases: int) -> list[str]:
    if hasattr(given, "tolist"):
        given = given.tolist()
    ids = list(given) if isinstance(given, list | tuple | range) else [given]
    if len(ids) != cases:
        raise InputError(f"There are {len(ids)} case ids for {cases} cases. Give one id for each case.")
    return [str(name.item() if hasattr(name, "item") else name) for name in ids]


def batch_array(images: Images, role: str) -> Array:
    """A batch of one shape as a single array."""
    if not is_case_list(images):
        return plain_array(images, role)
    if len(images) == 1:
        return plain_array(images[0], role)[None]
    from ..kernels.host import on_host

    return np.stack([on_host(plain_array(image, role)) for image in images])


def _rows_of(images: Images, rows: slice) -> Images:
    """Metadata is dropped, because MONAI would collate it again for each slice."""
    return images[rows] if isinstance(images, Sequence) else plain_array(images, "batch")[rows]
