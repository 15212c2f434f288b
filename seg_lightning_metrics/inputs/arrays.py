"""NumPy arrays and tensors alike, without importing torch, and the kernels that suit them."""

from __future__ import annotations

import os
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np

from ..errors import InputError
from ..kernels import cpu
from ..kernels.types import Array


def is_tensor(value: Any) -> bool:
    return hasattr(value, "is_cuda")


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)


def is_float(array: Array) -> bool:
    return array.is_floating_point() if is_tensor(array) else array.dtype.kind == "f"


def precision_of(array: Array) -> int:
    """The bits of a whole number that the array's dtype keeps."""
    if not is_float(array) or array.itemsize > 2:
        return 64
    return 8 if "bfloat16" in str(array.dtype) else 11


def plain(value: Any, role: str) -> Array:
    """An array with no metadata or gradient. A host tensor becomes a NumPy view, unless it is half precision."""
    if is_tensor(value):
        import torch

        value = value.as_subclass(torch.Tensor).detach()
        if not value.is_cpu or (value.is_floating_point() and value.element_size() < 4):
            return value
        value = value.numpy()
    try:
        array = np.asarray(value)
    except ValueError:  # ragged
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise InputError(f"The {role} is a {type(value).__name__} that holds no array of real numbers. Pass a tensor.")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def permuted(array: Array, axes: tuple[int, ...]) -> Array:
    return array.permute(axes) if is_tensor(array) else array.transpose(axes)


def strides_of(array: Array) -> tuple[int, ...]:
    return array.stride() if is_tensor(array) else array.strides


@cache
def _cuda_kernels() -> ModuleType | None:
    import torch

    if torch.version.hip or not find_spec("triton"):
        return None
    from ..kernels import cuda

    return cuda


def kernels_for(backend: str, pred: Array, target: Array) -> tuple[Any, Array, Array]:
    """The kernels to run, and both arrays where those kernels read them."""
    devices = [array.device for array in (pred, target) if is_tensor(array) and array.is_cuda]
    if backend == "cpu" or (backend == "auto" and not (devices and _cuda_kernels())):
        return cpu, pred, target
    import torch

    interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    if not _cuda_kernels() or not (interpreted or torch.cuda.is_available()):
        raise InputError("backend='cuda' needs an NVIDIA GPU and Triton. Install them, or use backend='auto'.")
    device = devices[0] if devices else "cpu" if interpreted else "cuda"
    pred, target = (
        (array if is_tensor(array) else torch.from_numpy(array.copy())).to(device) for array in (pred, target)
    )
    return _cuda_kernels(), pred, target
