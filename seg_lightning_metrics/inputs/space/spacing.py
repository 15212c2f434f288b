"""Voxel sizes, and the evidence that they are in mm."""

from __future__ import annotations

import itertools
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from ...errors import InputError
from ...kernels.backend import is_tensor
from ...options.checks import voxel_sizes
from .coordinates import FrameOfCase, unknown_frame


class Unit(IntEnum):
    """What is known about the unit of a spacing. Saved reports hold these numbers."""

    VOXELS = 0
    VOXELS_OR_MM = 1  # an affine whose steps are 1 may be a default, or may mean 1 mm
    MM = 2


class SpacingError(InputError):
    """The data has a spacing, but it cannot be trusted. That matters only to metrics that use it."""


class SpacingSource(Protocol):
    """Gives a batch's spacing, once the spatial axes of the arrays are known."""

    @property
    def stated_axes(self) -> int | None:
        """2 or 3, if the number of sizes shows how many axes the images have."""

    def of_cases(self, rows: slice) -> SpacingSource: ...

    def for_shape(self, shape: tuple[int, ...]) -> Spacing: ...


class Spacing(NamedTuple):
    sizes: np.ndarray  # (cases, axes), (1, axes), (cases, 1) or (1, 1)
    source: str
    unit: Unit = Unit.MM
    from_affine: bool = False  # then a 2D slice may have three sizes
    volume_shape: tuple[int, ...] = ()  # of the volume that the affine describes, if it is known
    could_be_axes: tuple[float, ...] = ()  # one size for each case, which could also be one for each axis
    frame_of: FrameOfCase = unknown_frame

    @property
    def stated_axes(self) -> int | None:
        axes = self.sizes.shape[1]
        return axes if axes in (2, 3) and not self.from_affine else None

    def of_cases(self, rows: slice) -> Spacing:
        return self if len(self.sizes) == 1 else self._replace(sizes=self.sizes[rows])

    def for_shape(self, shape: tuple[int, ...]) -> Spacing:
        if len(self.could_be_axes) == len(shape) and len(set(self.could_be_axes)) > 1:
            raise SpacingError(
                f"The spacing {list(self.could_be_axes)} is a tensor that could have one size for each case or one for "
                "each axis. Give it the shape (cases, 1), as spacing[:, None], or (1, axes), as spacing[None]."
            )
        return self.for_slice(shape) if len(shape) == 2 else self

    def for_slice(self, shape: tuple[int, ...]) -> Spacing:
        """An affine's three sizes, with the two of a 2D slice first. The volume's shape tells which two those are."""
        volume = self.volume_shape
        if len(volume) != 3 or self.sizes.shape[1] != 3 or volume[:2] == shape:
            return self
        orders = [order for order in ([0, 2, 1], [1, 2, 0]) if (volume[order[0]], volume[order[1]]) == shape]
        if len(orders) > 1 and not np.allclose(self.sizes[:, 0], self.sizes[:, 1]):
            raise SpacingError("The affine does not tell across which axis the slice was cut. Give the `spacing`.")
        return self._replace(sizes=self.sizes[:, orders[0]], volume_shape=()) if orders else self

    def permuted(self, before: tuple[int, ...], after: tuple[int, ...], slack: float = 0) -> Spacing | None:
        """The sizes for an array whose axes were reordered from one shape to the other. None if no order fits."""
        orders = axis_orders(before, after, slack)
        if not orders or self.sizes.shape[1] < len(before):
            return self if orders else None
        candidates = [self.sizes[:, order] for order in orders]
        if not all(np.allclose(candidate, candidates[0], rtol=1e-5, atol=0) for candidate in candidates):
            raise SpacingError(
                f"The reference's axes were reordered from {before} to {after}, and the sizes do not show in which "
                f"way. So {self.source} no longer fits. Give the `spacing` in the new order."
            )
        return self._replace(sizes=candidates[0], volume_shape=())


NO_SPACING = Spacing(np.ones((1, 1)), "none, so distances are in voxels", Unit.VOXELS)


def axis_orders(before: tuple[int, ...], after: tuple[int, ...], slack: float = 0) -> list[list[int]]:
    """Every order of the axes that turns one shape into the other, to within `slack` voxels."""
    if len(before) != len(after):
        return []
    orders = map(list, itertools.permutations(range(len(before))))
    return [order for order in orders if np.abs(np.take(before, order) - after).max() <= slack]


def parse_spacing(value: object, cases: int, source: str) -> Spacing:
    """Read a number, a size for each axis, or those for each case."""
    if isinstance(value, Spacing):
        return value
    if type(value) is tuple and all(type(size) in (float, int) for size in value):
        return _parse_numbers(value, source)
    return _parse(value, cases, source)


@lru_cache(256)
def _parse_numbers(sizes: tuple[float, ...], source: str) -> Spacing:
    """Most calls repeat a few spacings, and on a small case checking one takes as long as counting the voxels."""
    return _parse(sizes, 1, source)


def _parse(value: object, cases: int, source: str) -> Spacing:
    try:
        sizes = voxel_sizes(value)
    except InputError as error:
        raise InputError(f"The spacing {value!r} is not valid. {error}") from None
    if sizes.shape == (cases,) and is_tensor(value):  # as a DataLoader collates numbers
        return Spacing(sizes[:, None], source, could_be_axes=tuple(sizes.tolist()))
    if sizes.ndim < 2:
        return Spacing(sizes.reshape(1, -1), source)
    if isinstance(value, list | tuple) and is_tensor(value[0]) and sizes.shape[1] == cases:
        if len(sizes) == cases and (sizes != sizes.T).any():
            raise InputError(
                "The spacing is a list of tensors that could be one per case or, as a DataLoader collates tuples, "
                "one per axis. Pass one tensor of shape (cases, axes), such as torch.stack(spacing, dim=1)."
            )
        sizes = sizes.T
    if len(sizes) not in (1, cases):
        raise InputError(f"There are {len(sizes)} spacings for {cases} cases. Give one for all cases or one for each.")
    return Spacing(sizes, source)


def join_spacings(spacings: list[Spacing]) -> Spacing:
    """The spacings of single cases as that of a batch."""
    units = {spacing.unit for spacing in spacings}
    if units == {Unit.VOXELS}:
        return spacings[0]
    if Unit.VOXELS in units:
        raise SpacingError("Only some of these cases have a spacing. Give the `spacing` for all of them.")
    best = max(spacings, key=lambda spacing: spacing.unit)
    return best._replace(sizes=np.concatenate([spacing.sizes for spacing in spacings]))
