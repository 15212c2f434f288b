"""The arrays that Python passes to kernels: inputs in host memory, and scratch memory."""

from __future__ import annotations

import threading

import numpy as np
from numpy.typing import DTypeLike

from ...types import Array

CACHE_LINE = 64  # bytes

_LARGEST_KEPT_SCRATCH = 1 << 23  # words


class _ThreadState(threading.local):
    scratch: np.ndarray | None = None


_this_thread = _ThreadState()


def on_host(array: Array) -> np.ndarray:
    """The values in host memory and C order, in a dtype that Numba reads."""
    if not isinstance(array, np.ndarray):
        is_half = array.is_floating_point() and array.element_size() < 4
        tensor = array.cpu().float() if is_half else array
        array = tensor.contiguous().cpu().numpy()
    if array.dtype == np.float16:
        return array.astype(np.float32, order="C")
    array = np.ascontiguousarray(array)
    return array.view(np.uint8) if array.dtype == np.bool_ else array


def read_only(array: np.ndarray) -> np.ndarray:
    """A read-only view. Numba would compile a kernel twice if only some of its inputs were read-only."""
    view = array.view()
    view.flags.writeable = False
    return view


def aligned(count: int, dtype: DTypeLike) -> np.ndarray:
    """An empty array that starts on a cache line, so that no vector lies across two cache lines."""
    size = count * np.dtype(dtype).itemsize
    memory = np.empty(size + CACHE_LINE, np.uint8)
    start = -memory.__array_interface__["data"][0] % CACHE_LINE
    return memory[start : start + size].view(dtype)


class scratch:
    """Lends int64 zeros, which the borrower must set back to zero. The memory is reused, because new pages are slow."""

    def __init__(self, words: int) -> None:
        self.words = words

    def __enter__(self) -> np.ndarray:
        kept = _this_thread.scratch
        _this_thread.scratch = None
        self.memory = kept if kept is not None and len(kept) >= self.words else np.zeros(self.words, np.int64)
        return self.memory[: self.words]

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        # After an error, the memory may not be zero.
        if error_type is None and len(self.memory) <= _LARGEST_KEPT_SCRATCH:
            _this_thread.scratch = self.memory
