"""Cutting channels into slabs, which are the tasks of threads, and which bound the memory of any conversion."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..types import Array
from .runtime import even_ranges, on_host, read_only, threads

CHUNK = 2048  # a kernel goes through its slab so many voxels at a time, to stay in the CPU's fastest cache

_SLAB_VOXELS = 1 << 20
_COPIED_SLAB_VALUES = 1 << 23  # over all channels, where the values must be converted first
_VALUES_WORTH_A_THREAD = 1 << 17


def _needs_no_copy(case: Array) -> bool:
    return isinstance(case, np.ndarray) and case.flags.c_contiguous and case.dtype != np.float16


class Slab(NamedTuple):
    """Some rows of one case, counted through all its planes. A 3D case is cut only between planes."""

    case: int
    first_row: int
    end_row: int

    def read(self, scores: Array) -> tuple[np.ndarray, int, int]:
        """`(channels, voxels)` values, and the start and end of the slab in them."""
        channels, depth, height, width = scores.shape[1:]
        part = scores[self.case]
        if _needs_no_copy(part):
            start = self.first_row * width
        elif depth > 1:
            part = part[:, self.first_row // height : self.end_row // height]
            start = 0
        else:
            part = part[:, :, self.first_row : self.end_row]
            start = 0
        values = read_only(on_host(part).reshape(channels, -1))
        return values, start, start + (self.end_row - self.first_row) * width


def slabs_of(scores: Array) -> tuple[list[Slab], bool]:
    """The slabs of one case after another, and whether they are worth threads."""
    cases, channels, depth, height, width = scores.shape
    voxels = depth * height * width
    parallel = cases * channels * voxels > _VALUES_WORTH_A_THREAD
    largest = _SLAB_VOXELS if _needs_no_copy(scores[0]) else min(_SLAB_VOXELS, _COPIED_SLAB_VALUES // channels)
    count = math.ceil(voxels / largest)
    if parallel and cases < threads():
        count = math.ceil(count / threads()) * threads()
    if depth > 1:
        rows = [(first * height, end * height) for first, end in even_ranges(depth, count)]
    else:
        rows = even_ranges(height, count)
    return [Slab(case, first, end) for case in range(cases) for first, end in rows], parallel
