"""Find a batch's spacing. An entry and an affine must agree, and must still fit the reference that is scored."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeGuard

import numpy as np
import torch

from ...inputs.arrays import is_array, is_case_list, is_float
from ...inputs.space.affines import AffineSpacing, DoubtfulAffineError, steps_of, was_rescaled
from ...inputs.space.coordinates import unknown_frame
from ...inputs.space.image_metadata import ImageMetadata
from ...inputs.space.spacing import NO_SPACING, Spacing, SpacingError, Unit, parse_spacing
from ...kernels.types import Array
from ...options.checks import as_lists
from .lookup import Part, Step
from .same_labels import Move

_AGREEMENT = 1e-3  # relative: headers are in float32, and people round


class FoundSpacing(NamedTuple):
    """A `SpacingSource` with all that a batch says about its spacing."""

    entry: Spacing | None
    entry_key: str
    metadata: Sequence[ImageMetadata] | None
    affine_key: str
    move: Move  # how the step has moved the reference since the entry and the metadata were made
    loaded_shape: tuple[int, ...]  # of a case, before the step has moved the reference
    unnamed_floats: str = ""  # the key of an entry of a tuple that could be a spacing
    trusts_affine: bool = False

    @property
    def stated_axes(self) -> int | None:
        return self.entry.stated_axes if self.entry else None

    def of_cases(self, rows: slice) -> FoundSpacing:
        return self._replace(
            entry=self.entry and self.entry.of_cases(rows), metadata=self.metadata and self.metadata[rows]
        )

    def for_shape(self, shape: tuple[int, ...]) -> Spacing:
        before = shape if self.move == "none" else self.loaded_shape[-len(shape) :]
        spacing = self._before_the_step(before)
        if spacing.unit != Unit.MM and self.unnamed_floats:
            raise SpacingError(
                f"The floats at {self.unnamed_floats} could be a spacing, or something else such as a point. Set "
                f"spacing_key={self.unnamed_floats!r} if they are the spacing, or spacing_key=False if there is none."
            )
        if self.move == "none":
            return spacing
        spacing = spacing._replace(frame_of=unknown_frame)
        if self.move in ("flipped", "cropped or padded"):
            return spacing
        if spacing.unit != Unit.MM:
            return NO_SPACING
        moved = spacing.permuted(before, shape) if self.move == "reordered" else None
        if moved is None:
            what = "spacing" if self.entry else "affine"
            raise SpacingError(
                f"The step gives a reference of another size than the batch's, whose {what} no longer holds. "
                "Return the new 'spacing' too, or set the option `spacing`."
            )
        return moved

    def _before_the_step(self, shape: tuple[int, ...]) -> Spacing:
        entry = self.entry and self.entry.for_shape(shape)
        use_entry = f"spacing_key={self.entry_key!r}"
        try:
            affine = AffineSpacing(self.metadata, self.trusts_affine).for_shape(shape) if self.metadata else NO_SPACING
        except SpacingError as error:
            remedies = [f"{use_entry} if that entry is right"] if entry else ["spacing_key=False to measure in voxels"]
            if isinstance(error, DoubtfulAffineError):
                remedies.insert(0, f"spacing_key={self.affine_key!r} if the affine is right")
            raise SpacingError(f"{error} Or set {', or '.join(remedies)}.") from None
        if entry is None:
            return affine
        if affine.unit == Unit.MM and not _agree(entry.sizes, affine.sizes, len(shape)):
            raise SpacingError(
                f"The spacing in {entry.source} is {entry.sizes[0].tolist()}, but the reference's affine gives "
                f"{affine.sizes[0].round(6).tolist()}. MONAI's transforms update only the affine. Set "
                f"spacing_key={self.affine_key!r} to use the affine, or {use_entry} to use the entry."
            )
        if affine.unit != Unit.MM and any(map(was_rescaled, self.metadata or ())):
            raise SpacingError(
                f"A transform has resized or turned the reference, so the spacing in {entry.source} may be out of "
                f"date. Set {use_entry} if it is right, or else set the option `spacing`."
            )
        return entry._replace(frame_of=affine.frame_of)


def read_entry(part: Part, cases: int, in_stacked_batch: bool, usual_collate: bool) -> Spacing:
    """The flags say how the entry was collated, which decides whether it runs over the cases or over the axes."""
    value = part.value
    if is_array(value) and value.ndim >= 2 and _is_affine(np.array(as_lists(value))):
        steps = steps_of(np.array(as_lists(value), ndmin=3))
        return parse_spacing(steps, cases, part.source)._replace(from_affine=True)
    if in_stacked_batch and _is_collated_tuple(value, cases):
        value = torch.stack([torch.as_tensor(axis) for axis in value], dim=1)
    spacing = parse_spacing(value, cases, part.source)
    return spacing._replace(could_be_axes=()) if in_stacked_batch and usual_collate else spacing


def unnamed_floats(step: Step, cases: int) -> str:
    for part in step.unnamed_parts[2:]:
        value = part.value
        is_by_case = is_array(value) and is_float(value) and value.shape in ((cases, 2), (cases, 3))
        if is_by_case or (_is_collated_tuple(value, cases) and any(map(is_float, value))):
            return part.key
    return ""


def _is_collated_tuple(value: object, cases: int) -> TypeGuard[Sequence[Array]]:
    """A DataLoader turns a tuple for each case into a tensor for each axis."""
    if not is_case_list(value) or len(value) not in (2, 3):
        return False
    return all(axis.shape == (cases,) for axis in value)


def _is_affine(matrices: np.ndarray) -> bool:
    """No spacing has the zeros of an affine's last row."""
    size = matrices.shape[-1]
    return matrices.shape[-2] == size and size in (3, 4) and bool((matrices[..., -1, :-1] == 0).all())


def _agree(entry: np.ndarray, affine: np.ndarray, dims: int) -> bool:
    if dims == 2 and entry.shape[1] == affine.shape[1] == 3:  # for slices, an entry starts with the step between them
        entry = np.roll(entry, -1, axis=1)
    axes = dims if entry.shape[1] == 1 else min(entry.shape[1], affine.shape[1])
    return bool(np.allclose(entry[:, :axes], affine[:, :axes], rtol=_AGREEMENT, atol=0))
