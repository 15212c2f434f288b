"""Small operations that work on NumPy arrays and on tensors alike, without importing torch."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from operator import or_
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from ..errors import InputError
from ..kernels.backend import is_tensor, usable_tensor
from ..kernels.types import Array

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

type Images = Array | Sequence[Array] | ArrayLike  # a batch, or a list of cases whose sizes may differ


def is_array(value: object) -> TypeGuard[Array]:
    return isinstance(value, np.ndarray) or is_tensor(value)


def is_case_list(value: object) -> TypeGuard[Sequence[Array]]:
    return isinstance(value, list | tuple) and len(value) > 0 and is_array(value[0])


def is_float(array: Array) -> bool:
    return array.dtype.kind == "f" if isinstance(array, np.ndarray) else array.is_floating_point()


def exact_bits(array: Array) -> int:
    """How many bits of a whole number the array's dtype keeps."""
    if not is_float(array) or array.itemsize > 2:
        return 64
    return 8 if "bfloat16" in str(array.dtype) else 11


def plain_array(value: object, role: str) -> Array:
    """The values with no metadata or gradient. A CPU tensor becomes a NumPy view, unless it is in half precision."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf" and value.dtype.isnative:
        return value
    if is_tensor(value):
        import torch

        tensor = value.as_subclass(torch.Tensor).detach()
        if not tensor.is_cpu or (tensor.is_floating_point() and tensor.element_size() < 4):
            return usable_tensor(tensor)
        value = tensor.numpy()
    try:
        array = np.asarray(value)
    except ValueError:  # lists of different lengths
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise InputError(f"The {role} is a {type(value).__name__} that holds no array of real numbers. Pass a tensor.")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def permuted(array: Array, axes: tuple[int, ...]) -> Array:
    return array.transpose(axes) if isinstance(array, np.ndarray) else array.permute(axes)


def strides_of(array: Array) -> tuple[int, ...]:
    return array.strides if isinstance(array, np.ndarray) else array.stride()


def copy_of(array: Array) -> Array:
    return array.copy(order="K") if isinstance(array, np.ndarray) else array.clone()


def in_full_precision(array: Array) -> Array:
    """Half precision as float32. Other arrays stay as they are."""
    if exact_bits(array) == 64:
        return array
    return array.astype(np.float32) if isinstance(array, np.ndarray) else array.float()


def equal_to(array: Array, label: int) -> Array:
    """Where the array holds the label. torch would wrap -100 around to 156 for an array of bytes."""
    if is_tensor(array) and not is_float(array):
        import torch

        limits = torch.iinfo(torch.uint8 if array.dtype == torch.bool else array.dtype)
        if not limits.min <= label <= limits.max:
            return torch.zeros_like(array, dtype=torch.bool)
    return array == label


def equal_to_any(array: Array, labels: Iterable[int]) -> Array:
    return reduce(or_, (equal_to(array, label) for label in labels))


def sample_values(array: Array, count: int) -> np.ndarray:
    """For each case, up to `count` values as float32. Their places depend only on the shape of a case."""
    places = _sample_places(tuple(array.shape[1:]), count)
    index: tuple = (slice(None), *places)
    return _as_float32(array[index])


def sample_voxels(array: Array, count: int) -> np.ndarray:
    """As `sample_values`, but with all channels of each voxel: `(cases, channels, count)`."""
    places = _sample_places(tuple(array.shape[2:]), count)
    index: tuple = (slice(None), slice(None), *places)
    return _as_float32(array[index])


def _as_float32(values: Array) -> np.ndarray:
    return values.astype(np.float32) if isinstance(values, np.ndarray) else values.float().cpu().numpy()


@lru_cache(64)
def _sample_places(shape: tuple[int, ...], count: int) -> tuple[np.ndarray, ...]:
    size = math.prod(shape)
    places = np.arange(size) if size <= count else np.sort(np.random.default_rng(0).integers(size, size=count))
    return np.unravel_index(places, shape)
