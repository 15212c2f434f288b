"""Voxel sizes, and the order in which the kernels see the axes."""

from __future__ import annotations

import math
from functools import lru_cache
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..kernels.types import Array
from ..options import as_lists, parse_sizes
from .arrays import is_tensor, permuted, strides_of

MOST_VOXELS = 2**32 - 1  # in one case
LONGEST_AXIS = 2**20
UNKNOWN, ASSUMED, KNOWN = range(3)  # an identity affine may be 1 mm or a default, so it is ASSUMED


class Spacing(NamedTuple):
    sizes: np.ndarray  # (cases, axes), (1, axes) or (1, 1)
    trust: int = KNOWN
    from_affine: bool = False  # then a 2D slice may have three values
    volume: tuple[int, ...] = ()  # the size of the file that the affine came from, if known

    def of_cases(self, cases: Any) -> Spacing:
        return self if len(self.sizes) == 1 else self._replace(sizes=self.sizes[cases])

    def for_slice(self, shape: tuple[int, ...]) -> Spacing:
        """An affine's sizes with a slice's own two first. They are the volume's first two, unless its size says not."""
        if len(self.volume) == self.sizes.shape[1] == 3 and self.volume[:2] != shape:
            orders = [
                order for order in ([0, 2, 1], [1, 2, 0]) if tuple(self.volume[axis] for axis in order[:2]) == shape
            ]
            if len(orders) > 1 and not np.allclose(self.sizes[:, 0], self.sizes[:, 1]):
                raise InputError("The affine does not tell across which axis the slice was cut. Give the `spacing`.")
            if orders:
                return self._replace(sizes=self.sizes[:, orders[0]], volume=())
        return self


NO_SPACING = Spacing(np.ones((1, 1)), UNKNOWN)


def parse_spacing(value: Any, cases: int) -> Spacing:
    """From a number, a size for each axis, or those for each case."""
    if isinstance(value, Spacing):
        return value
    try:
        sizes = np.array(parse_sizes(value), ndmin=2)
    except InputError as error:
        raise InputError(f"The spacing {value!r} is not valid. {error}") from None
    if isinstance(value, list | tuple) and is_tensor(value[0]) and value[0].ndim == 1 and sizes.shape[1] == cases:
        if len(sizes) == cases and (sizes != sizes.T).any():
            raise InputError(
                "The spacing is a list of tensors that could be one per case or, as a DataLoader collates tuples, "
                "one per axis. Pass one tensor of shape (cases, axes), such as torch.stack(spacing, dim=1)."
            )
        sizes = sizes.T
    if len(sizes) not in (1, cases):
        raise InputError(f"There are {len(sizes)} spacings for {cases} cases. Give one for all cases or one for each.")
    return Spacing(sizes)


def spacing_of_affine(affine: Any, from_file: bool, volumes: Any = None) -> Spacing:
    """The lengths of the columns, which is right for oblique and permuted axes too."""
    matrices = np.array(as_lists(affine), ndmin=3)
    default = not from_file and (matrices == np.eye(matrices.shape[-1])).all()
    sizes = parse_spacing(np.linalg.norm(matrices[:, :-1, :-1], axis=1), len(matrices)).sizes
    volume = () if volumes is None else tuple(np.atleast_2d(as_lists(volumes))[0].tolist())
    return Spacing(sizes, ASSUMED if default else KNOWN, True, volume)


def spacing_in(target: Any) -> Spacing:
    """What a MONAI MetaTensor says of itself."""
    if not hasattr(target, "affine"):
        return NO_SPACING
    meta = getattr(target, "meta", {})
    return spacing_of_affine(target.affine, "original_affine" in meta, meta.get("spatial_shape"))


class Geometry(NamedTuple):
    """A batch's grid as the kernels see it: three axes, those of length 1 first, the rest in memory order."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]  # each one's place in the user's array, padded in front to three axes
    spacing: np.ndarray  # (cases, 3)
    dims: int  # of the user's array
    trust: int

    @classmethod
    def of(cls, array: Array, spacing: Spacing) -> Geometry:
        """From `(cases, channels, *spatial)`."""
        cases, _, *spatial = array.shape
        dims, padding = len(spatial), 3 - len(spatial)
        sizes = (spacing.for_slice(tuple(spatial)) if dims == 2 else spacing).sizes
        if math.prod(spatial) > MOST_VOXELS or max(spatial) > LONGEST_AXIS:
            raise InputError(
                f"The size {tuple(spatial)} is past the limit of {MOST_VOXELS:,} voxels, or of {LONGEST_AXIS:,} "
                "along one axis. Score it in parts."
            )
        shape, strides = (1,) * padding + tuple(spatial), (0,) * padding + strides_of(array)[2:]
        steps, long_axes = np.ones((cases, 3)), [axis for axis in range(3) if shape[axis] > 1]
        if len(sizes) not in (1, cases):  # a slice of a batched MetaTensor may keep every affine
            raise InputError(f"There are {len(sizes)} affines for {cases} cases. Pass `spacing` yourself.")
        if sizes.shape[1] in (1, dims) or (spacing.from_affine and sizes.shape[1] > dims):
            steps[:, padding:] = sizes[:, :dims]
        elif sizes.shape[1] == len(long_axes):
            steps[:, long_axes], dims = sizes, len(long_axes)
        else:
            raise InputError(
                f"The spacing {sizes[0].tolist()} has {sizes.shape[1]} values, but the images have the {dims} axes "
                f"{tuple(spatial)}. Give one value for each axis, and keep the batch axis first."
            )
        axes = tuple(sorted(range(3), key=lambda axis: (shape[axis] > 1, -abs(strides[axis]) * (shape[axis] > 1))))
        return cls(tuple(shape[axis] for axis in axes), axes, steps.take(axes, axis=1), dims, spacing.trust)

    def arrange(self, array: Array) -> Array:
        """A view of `(cases, channels, *spatial)` in the kernels' order."""
        array = array if array.ndim == 5 else array[:, :, None]
        return array if self.axes == (0, 1, 2) else permuted(array, (0, 1, *(2 + axis for axis in self.axes)))

    @property
    def long_axes(self) -> list[int]:
        """The kernels' axes that are not dropped, in the user's order."""
        return sorted((axis for axis in range(3) if self.shape[axis] > 1 or axis == 2), key=self.axes.__getitem__)

    @property
    def diagonal(self) -> np.ndarray:
        lengths = [size * (size > 1 or axis == 2) for axis, size in enumerate(self.shape)]
        return np.array([[math.hypot(*sorted(map(mul, steps, lengths)))] for steps in self.spacing.tolist()])

    @property
    def voxel_volume(self) -> np.ndarray:
        """In mm³, or mm² in 2D. The factors are sorted, so that the memory order changes no bit."""
        return np.array([[math.prod(sorted(steps))] for steps in self.spacing.tolist()])

    def areas(self) -> np.ndarray:
        """By case and neighbourhood, the size of DeepMind's surface element."""
        axes = tuple(self.long_axes)
        return np.stack([_areas(tuple(steps), axes) for steps in self.spacing[:, axes].tolist()])


@lru_cache(256)
def _areas(spacing: tuple[float, ...], axes: tuple[int, ...]) -> np.ndarray:
    """MONAI's table, indexed by the kernels' codes. It is not the same under a change of axes."""
    if len(axes) == 1:
        table = np.array([0.0, 1.0, 1.0, 0.0])
    else:
        from monai.metrics.utils import get_code_to_measure_table

        table = get_code_to_measure_table(spacing)[0].double().numpy()
    codes, theirs = np.arange(256), np.zeros(256, int)
    for voxel in range(2 ** len(axes)):
        ours = sum((voxel >> place & 1) << 2 - axis for place, axis in enumerate(reversed(axes)))
        theirs |= (codes >> ours & 1) << voxel
    return table[theirs]
