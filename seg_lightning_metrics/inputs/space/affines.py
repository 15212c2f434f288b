"""The spacing that an affine gives, if it is in mm and still fits the array.

MONAI gives every tensor an affine, and its spatial transforms change it whether or not it ever meant mm. Other
operations, such as `permute`, change the array and leave the affine as it was.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...options.checks import as_lists
from .coordinates import Frame
from .image_metadata import ImageMetadata, Operation
from .spacing import NO_SPACING, Spacing, SpacingError, Unit, axis_orders, join_spacings, parse_spacing

SOURCE = "the reference's affine"

_FILE_WITHOUT_SPACING = re.compile(r"\.(png|jpe?g|bmp|gif|tiff?|np[yz])$", re.IGNORECASE)
_NUMPY_FILE = re.compile(r"\.np[yz]$", re.IGNORECASE)
# MONAI's transforms, by their names.
_KEEPS_STEPS = re.compile(r".*(Crop|Pad|Flip)")
_KEEPS_FIELD_OF_VIEW = re.compile(r"Orientation|SpatialResample|Resize$|Rotate90|Flip")
_UPDATES_AFFINE = re.compile(r".*(Crop|Pad|Flip|Orientation|Resample|Resize|Rotate|Zoom|Affine)")
_ERASES_HISTORY = "ToTensord"
_ROUNDED_VOXELS = 2.5  # by which resampling can miss the size that the field of view gives


def steps_of(affine: np.ndarray) -> np.ndarray:
    """The lengths of the columns, which is right for oblique and permuted axes too."""
    return np.linalg.norm(affine[..., :-1, :-1], axis=-2)


class DoubtfulAffineError(SpacingError):
    """The affine may well be right, but its history does not show that."""


class AffineSpacing(NamedTuple):
    """A `SpacingSource` that reads the metadata of each case."""

    metadata: Sequence[ImageMetadata]
    trusted: bool = False  # the user has said that the affine is in mm and fits the size

    @property
    def stated_axes(self) -> None:
        """A 2D slice keeps the affine of its volume, so an affine does not tell."""

    def of_cases(self, rows: slice) -> AffineSpacing:
        return self._replace(metadata=self.metadata[rows])

    def for_shape(self, shape: tuple[int, ...]) -> Spacing:
        spacings = [_spacing_of_case(case, shape, self.trusted).for_shape(shape) for case in self.metadata]
        spacing = join_spacings(spacings)
        return spacing._replace(frame_of=partial(self._frame, shape, spacing.unit == Unit.MM))

    def _frame(self, shape: tuple[int, ...], in_mm: bool, case: int) -> Frame:
        metadata = self.metadata[case]
        if metadata.affine is None or len(metadata.affine) <= len(shape) or not _places_voxels(metadata, shape):
            return Frame()
        dims = len(shape)
        affine = _with_columns(metadata.affine, dims)
        to_world = None
        if in_mm and metadata.oriented:
            signs = [[-1], [-1], [1]] if metadata.in_lps else 1
            to_world = affine[:3] * signs * metadata.mm_per_unit
        if metadata.file is None or _NUMPY_FILE.search(metadata.file):
            return Frame(None, to_world)
        if metadata.from_torchio:  # TorchIO has x first, but does not keep the file's affine
            return Frame(np.eye(dims, dims + 1), to_world)
        at_loading = _with_columns(np.eye(4) if metadata.file_affine is None else metadata.file_affine, dims)
        return Frame((np.linalg.pinv(at_loading) @ affine)[:-1].round(6), to_world, in_file=True)


def _places_voxels(metadata: ImageMetadata, shape: tuple[int, ...]) -> bool:
    """Whether the affine tells where each voxel is. A slice keeps its volume's affine, without its own place in it."""
    volume_axes = sum(size > 1 for size in metadata.file_shape) or 3
    is_slice = sum(size > 1 for size in shape) < volume_axes and not metadata.from_torchio
    return metadata.follows_transforms and not is_slice and affine_fits(metadata, shape)


def _with_columns(affine: np.ndarray, dims: int) -> np.ndarray:
    """An affine of 3 or 4 rows as one of 4 rows, with a column for each of the array's axes and one for the offset."""
    columns = np.zeros((4, dims + 1))
    columns[: len(affine) - 1] = affine[:-1, [*range(dims), -1]]
    columns[-1, -1] = 1
    return columns


def affine_fits(metadata: ImageMetadata, shape: tuple[int, ...]) -> bool:
    """Whether the affine has followed every change of the array's axes and size."""
    distinct_sizes = Spacing(np.array([[1.0, 2.0, 3.0]]), SOURCE)
    try:
        return np.array_equal(_fitted(distinct_sizes, metadata, shape).sizes[0, :2], [1, 2])
    except SpacingError:
        return False


def was_rescaled(metadata: ImageMetadata) -> bool:
    """Whether a transform has changed the size of the voxels or the order of the axes."""
    if any(operation.name.startswith(("Transpose", "Rotate90")) for operation in metadata.operations):
        return True
    if metadata.affine is not None and not np.allclose(steps_of(metadata.affine), 1) and metadata.file_affine is None:
        return True
    return any(map(rescales, spatial_operations(metadata.operations)))


def _spacing_of_case(metadata: ImageMetadata, shape: tuple[int, ...], trusted: bool) -> Spacing:
    if metadata.affine is None:
        return NO_SPACING
    steps = steps_of(metadata.affine) * metadata.mm_per_unit
    unit = Unit.MM if trusted else _unit(metadata, steps, shape)
    if unit == Unit.VOXELS:
        return NO_SPACING
    spacing = parse_spacing(steps, 1, SOURCE if unit == Unit.MM else NO_SPACING.source)
    spacing = spacing._replace(unit=unit, from_affine=True, volume_shape=metadata.file_shape)
    try:
        return _fitted(spacing, metadata, shape) if unit == Unit.MM else spacing
    except DoubtfulAffineError:
        if trusted:
            return spacing
        raise


def _unit(metadata: ImageMetadata, steps: np.ndarray, shape: tuple[int, ...]) -> Unit:
    has_header = metadata.file_affine is not None or (metadata.from_torchio and metadata.file is not None)
    if has_header:
        return Unit.VOXELS if _FILE_WITHOUT_SPACING.search(metadata.file or "") else Unit.MM
    # With no header, the affine is the user's, unless it began as the default with steps of 1.
    assert metadata.affine is not None
    operations = spatial_operations(metadata.operations)
    rescaled = any(map(rescales, operations))
    if rescaled and _began_with_steps_of_one(metadata.affine, operations, shape):
        return Unit.VOXELS
    if rescaled or np.abs(steps - 1).max() > 1e-9:
        dims = len(shape)
        if len(metadata.file_shape) == dims and np.allclose(steps[:dims] * shape, metadata.file_shape):
            return Unit.VOXELS  # a picture that was only resized
        if any(operation.name == _ERASES_HISTORY for operation in metadata.operations):
            raise DoubtfulAffineError(
                f"The reference has no header, and {_ERASES_HISTORY} has erased the record of its transforms. So its "
                "affine may be in mm, or may come from resizing. Use EnsureTyped instead, or give the `spacing`."
            )
        return Unit.MM
    untouched = not operations and not metadata.from_torchio
    is_default = (metadata.affine == np.eye(len(metadata.affine))).all()
    return Unit.MM if untouched and not is_default else Unit.VOXELS_OR_MM


def rescales(operation: Operation) -> bool:
    return not _KEEPS_STEPS.match(operation.name) and operation.name not in ("Orientation", "Rotate90")


def spatial_operations(operations: Sequence[Operation]) -> list[Operation]:
    return [operation for operation in operations if _UPDATES_AFFINE.match(operation.name)]


def recorded_affine(operation: Operation) -> np.ndarray | None:
    """The affine of the operation's input, which resampling and reorienting record."""
    recorded = operation.details.get("src_affine", operation.details.get("original_affine"))
    return None if recorded is None else np.array(as_lists(recorded))


def _began_with_steps_of_one(affine: np.ndarray, operations: list[Operation], shape: tuple[int, ...]) -> bool:
    """Undo each transform's effect on the volume of a voxel, from the last one to the first."""
    steps: np.ndarray | None = steps_of(affine)
    volume = abs(np.linalg.det(affine[:-1, :-1]))
    for operation in reversed(operations):
        recorded = recorded_affine(operation)
        if recorded is not None:
            steps = steps_of(recorded)
            volume = abs(np.linalg.det(recorded[:-1, :-1]))
        elif operation.name in ("Resize", "Zoom"):
            cropped_from = operation.details.get("padcrop")
            resized = cropped_from["orig_size"] if isinstance(cropped_from, dict) and cropped_from else shape
            steps = None
            volume *= math.prod(resized) / math.prod(operation.size)
        elif "Affine" in operation.name:
            steps = None
            volume /= abs(np.linalg.det(np.array(as_lists(next(operation.nested("affine"), np.eye(4))))))
        shape = operation.size
    return bool(np.allclose(volume if steps is None else steps, 1, rtol=1e-4))


def _fitted(spacing: Spacing, metadata: ImageMetadata, shape: tuple[int, ...]) -> Spacing:
    """Follow the changes of the array that the affine has missed."""
    described = _shape_before_operations(metadata)  # the shape for which the sizes hold, while it is known
    reordered = False
    first = True
    for operation in metadata.operations:
        if operation.name.startswith("Transpose"):
            order = _transposed_order(operation, spacing.sizes.shape[1])
            spacing = spacing._replace(sizes=spacing.sizes[:, order], volume_shape=())
            described = operation.size  # this transform records the size of its output
            reordered = order != sorted(order)
        elif _UPDATES_AFFINE.match(operation.name):
            if first and _differ(described, operation.size):
                spacing = _after_unrecorded_change(spacing, described, operation.size)
                reordered = True
            keeps_steps = _KEEPS_STEPS.match(operation.name)
            if reordered and not keeps_steps and not _was_isotropic(metadata, operation):
                raise _stale(f"its axes were reordered before {operation.name}, which used the old order")
            described = _size_after(operation) if keeps_steps else ()
            first = False

    if _differ(described, shape):
        return _after_unrecorded_change(spacing, described, shape)
    expected = () if described or not spatial_operations(metadata.operations) else _size_from_field_of_view(metadata)
    if len(expected) == len(shape) and np.abs(np.subtract(expected, shape)).max() > _ROUNDED_VOXELS:
        return spacing.permuted(expected, shape, _ROUNDED_VOXELS) or spacing
    return spacing._replace(volume_shape=described or spacing.volume_shape)


def _shape_before_operations(metadata: ImageMetadata) -> tuple[int, ...]:
    """The file's shape, unless transforms ran whose record is lost."""
    if any(operation.name == _ERASES_HISTORY for operation in metadata.operations) or not spatial_operations(
        metadata.operations
    ):
        at_loading = metadata.file_affine
        if at_loading is not None and metadata.affine is not None and not np.array_equal(at_loading, metadata.affine):
            return ()
    return metadata.file_shape


def _differ(described: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    """A slice of a volume has fewer long axes, and the volume's affine still holds for it."""
    is_slice = sum(size > 1 for size in shape) < sum(size > 1 for size in described)
    return len(described) == len(shape) and described != shape and not is_slice


def _after_unrecorded_change(spacing: Spacing, before: tuple[int, ...], after: tuple[int, ...]) -> Spacing:
    reordered = spacing.permuted(before, after) if axis_orders(before, after) else None
    if reordered is None:
        cause = f"its size has changed from {before} to {after} by an operation that MONAI did not record"
        raise DoubtfulAffineError(str(_stale(cause)))
    return reordered


def _stale(cause: str) -> SpacingError:
    return SpacingError(
        f"The reference's affine no longer holds: {cause}. Give the `spacing` of the voxels as they are."
    )


def _transposed_order(operation: Operation, axes: int) -> list[int]:
    indices = as_lists(operation.details.get("indices"))
    if not isinstance(indices, list) or indices[0] != 0:
        raise _stale("Transposed has moved the channel axis")
    order = [index % len(indices) - 1 for index in indices[1:]]
    return order + list(range(len(order), axes))


def _was_isotropic(metadata: ImageMetadata, operation: Operation) -> bool:
    affine = recorded_affine(operation)
    affine = metadata.file_affine if affine is None else affine
    if affine is None:
        return False
    steps = steps_of(affine)[: len(operation.size)]
    return bool(np.allclose(steps, steps[0]))


def _size_after(operation: Operation) -> tuple[int, ...]:
    """The size of the output of a crop, a pad or a flip."""
    size = np.array(operation.size)
    for cropped in operation.nested("cropped"):
        size -= np.reshape(as_lists(cropped), (-1, 2)).sum(axis=1)[: len(size)]  # type: ignore[call-overload]
    for padded in operation.nested("padded"):
        added = np.reshape(as_lists(padded), (-1, 2)).sum(axis=1)[1:]  # type: ignore[call-overload]
        size[: len(added)] += added[: len(size)]
    return tuple(size.tolist())


def _size_from_field_of_view(metadata: ImageMetadata) -> tuple[int, ...]:
    """About the size that the array should have, if the last transforms kept the field of view."""
    affine = metadata.file_affine
    size = metadata.file_shape
    for operation in reversed(spatial_operations(metadata.operations)):
        if not _KEEPS_FIELD_OF_VIEW.match(operation.name):
            return ()
        recorded = recorded_affine(operation)
        if recorded is not None:
            affine = recorded
            size = operation.size
            break
    dims = len(size)
    if affine is None or metadata.affine is None or not dims:
        return ()
    to_current = np.linalg.pinv(metadata.affine[:dims, :dims]) @ affine[:dims, :dims]
    return tuple(np.rint(np.abs(to_current) @ size).astype(int).tolist())
