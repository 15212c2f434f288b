"""Cutting channels into slabs, which are the tasks of threads, and which bound the memory of any conversion."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...types import Array
from ..jit.compiling import lean_kernel
from ..jit.lanes import BFLOAT16, FLOAT16, reads_float16
from ..jit.memory import read_only
from ..jit.simd import SQUARE, prefetch, transpose_square
from ..jit.threads import even_ranges, threads

CHUNK = 1024  # a kernel goes through its slab so many voxels at a time, to stay in the CPU's fastest cache

_SLAB_VOXELS = 1 << 21
_COPIED_SLAB_VALUES = 1 << 23  # over all channels, where the values must be converted first
_VALUES_WORTH_A_THREAD = 1 << 17
_TILE = 256  # voxels that are transposed together


class Slab(NamedTuple):
    """Several whole cases, or some rows of one, counted through all its planes. A 3D case is cut between planes."""

    first_case: int
    end_case: int
    first_row: int
    end_row: int


class SlabValues(NamedTuple):
    """A slab as kernels read it: `values[:, :, start:start + voxels]`."""

    values: np.ndarray  # (cases, channels, voxels), for `lanes.load`
    start: int
    voxels: int
    first_case: int  # in the batch
    first_voxel: int  # in its case


def _as_loadable(scores: Array) -> np.ndarray:
    """The values in host memory, in a dtype that `lanes.load` reads. For floats on the host, this is only a view."""
    if not isinstance(scores, np.ndarray):
        import torch

        tensor = scores.cpu()
        if tensor.dtype == torch.bfloat16:
            return tensor.view(torch.int16).numpy().view(BFLOAT16)
        scores = (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 2 else tensor).numpy()
    if scores.dtype == np.float16 and reads_float16():
        return scores.view(FLOAT16)
    if scores.dtype == np.bool_:
        return scores.view(np.uint8)
    return scores.astype(np.float32) if scores.itemsize == 2 else scores


def _needs_no_copy(scores: Array) -> bool:
    if isinstance(scores, np.ndarray):
        return scores.flags.c_contiguous and (scores.itemsize != 2 or (scores.dtype.kind == "f" and reads_float16()))
    return scores.is_cpu and scores.is_contiguous() and scores.element_size() == 2 and reads_float16()


@lean_kernel
def _move_channels_first(source: np.ndarray, target: np.ndarray) -> None:
    """From (cases, voxels, channels) to (cases, channels, voxels). NumPy would fetch a cache line for each value."""
    cases, voxels, channels = source.shape
    for case in range(cases):
        for first in range(0, voxels, _TILE):
            end = min(first + _TILE, voxels)
            if channels < SQUARE or voxels < SQUARE:
                for channel in range(channels):
                    for voxel in range(first, end):
                        target[case, channel, np.uint64(voxel)] = source[case, np.uint64(voxel), channel]
                continue
            upcoming = (case * voxels + end) * channels
            for first_channel in range(0, channels, SQUARE):
                channel = min(first_channel, channels - SQUARE)  # the last square overlaps the one before it
                for first_voxel in range(first, end, SQUARE):
                    voxel = min(first_voxel, voxels - SQUARE)
                    prefetch(source, upcoming, 64)
                    upcoming += 64
                    source_start = (case * voxels + voxel) * channels + channel
                    target_start = (case * channels + channel) * voxels + voxel
                    transpose_square(source, source_start, channels, target, target_start, voxels)


def _in_c_order(values: np.ndarray) -> np.ndarray:
    if values.flags.c_contiguous:
        return values
    channels_last = values.transpose(0, 2, 3, 4, 1)
    if not channels_last.flags.c_contiguous:
        return np.ascontiguousarray(values)
    cases, channels = values.shape[:2]
    ordered = np.empty((cases, channels, values[0, 0].size), values.dtype)
    _move_channels_first(read_only(channels_last.reshape(cases, -1, channels)), ordered)
    return ordered


def read_slab(scores: Array, slab: Slab) -> SlabValues:
    channels, depth, height, width = scores.shape[1:]
    first_voxel = slab.first_row * width
    part = scores[slab.first_case : slab.end_case]
    start = 0
    if _needs_no_copy(part):
        start = first_voxel
    elif depth > 1:
        part = part[:, :, slab.first_row // height : slab.end_row // height]
    else:
        part = part[:, :, :, slab.first_row : slab.end_row]
    values = read_only(_in_c_order(_as_loadable(part)).reshape(len(part), channels, -1))
    return SlabValues(values, start, slab.end_row * width - first_voxel, slab.first_case, first_voxel)


def is_worth_threads(scores: Array) -> bool:
    return math.prod(scores.shape) > _VALUES_WORTH_A_THREAD


def slabs_of(scores: Array, shared: bool = False) -> list[Slab]:
    """The slabs in the order of the cases, and enough for all threads.

    `shared` means that threads can share a slab. A case is then cut only if it is too large.
    """
    cases, _, depth, height, width = scores.shape
    voxels = depth * height * width
    workers = threads() if is_worth_threads(scores) else 1
    largest = _most_voxels(scores[:1])
    if voxels <= largest and cases >= workers:
        groups = _multiple_above(cases / max(1, _most_voxels(scores) // voxels), workers)
        return [Slab(first, end, 0, depth * height) for first, end in even_ranges(cases, groups)]
    if voxels <= largest and shared and _needs_no_copy(scores):
        return [Slab(0, cases, 0, depth * height)]
    parts = _multiple_above(voxels / largest, workers if cases < workers else 1)
    if depth > 1:
        rows = [(first * height, end * height) for first, end in even_ranges(depth, parts)]
    else:
        rows = even_ranges(height, parts)
    return [Slab(case, case + 1, first, end) for case in range(cases) for first, end in rows]


def _most_voxels(scores: Array) -> int:
    return _SLAB_VOXELS if _needs_no_copy(scores) else min(_SLAB_VOXELS, _COPIED_SLAB_VALUES // scores.shape[1])


def _multiple_above(least: float, factor: int) -> int:
    return math.ceil(least / factor) * factor
