"""The surface points of all cases, classes and both sides, in one pass and one sort.

A segment is one side of one class of one case: `2 * (case * classes + class) + side`.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from .. import types
from .masks import DeviceMasks
from .runtime import blocks_of, codes_at, launch, layer_of, place

_EDGES, _CORNERS = tl.constexpr(types.EDGES), tl.constexpr(types.CORNERS)
_FIRST_CAPACITY = 1 << 22  # points; where there are more, the pass runs again


class Surfaces(NamedTuple):
    keys: torch.Tensor  # sorted: the segment, then `bits` bits of Morton code
    order: torch.Tensor  # each key's place in `details`
    details: torch.Tensor  # the flat place on the grid, a bit for lying on both surfaces, 8 of neighbourhood
    bits: int
    grid: tuple[int, ...]


@lru_cache(64)
def _morton(grid: tuple[int, ...], device: torch.device) -> tuple[torch.Tensor, int]:
    """Each coordinate's share of the Morton code, axis after axis. A short axis stops taking bits."""
    shares, bits = [np.zeros(size, np.int64) for size in grid], 0
    for level in range(max(grid).bit_length()):
        for share in reversed(shares):
            if len(share) > 1 << level:
                share |= (np.arange(len(share)) >> level & 1) << bits
                bits += 1
    return torch.from_numpy(np.concatenate(shares)).to(device), bits


@triton.jit
def _coordinates(first: tl.tensor, height: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """Of a block's places. Only the first needs a 64-bit division."""
    x = (first % width).to(tl.int32) + tl.arange(0, BLOCK)
    y = (first // width % height).to(tl.int32) + x // width
    return (first // width // height).to(tl.int32) + y // height, y % height, x % width


@triton.jit
def _emit(
    keys: tl.tensor,
    details: tl.tensor,
    cursor: tl.tensor,
    capacity: tl.tensor,
    wanted: tl.tensor,
    key: tl.tensor,
    detail: tl.tensor,
) -> None:
    count = tl.sum(wanted.to(tl.int32), 0)
    if count > 0:
        slots = tl.atomic_add(cursor, count.to(tl.int64), sem="relaxed") + tl.cumsum(wanted.to(tl.int32), 0) - 1
        tl.store(keys + slots, key.to(keys.dtype.element_ty), mask=wanted & (slots < capacity))
        tl.store(details + slots, detail, mask=wanted & (slots < capacity))


@triton.jit
def _on_edge(
    start: tl.tensor,
    shift: tl.tensor,
    bits: tl.tensor,
    own: tl.tensor,
    at: tl.tensor,
    places: tl.tuple,
    sizes: tl.tuple,
    steps: tl.tuple,
) -> tl.tensor:
    """Whether a face neighbour is of another class, or outside the image."""
    differs = own != own
    for axis in tl.static_range(3):
        if (sizes[axis] > 1) | (axis == 2):
            before = codes_at(start, shift, bits, at - steps[axis], (own > 0) & (places[axis] > 0))
            after = codes_at(start, shift, bits, at + steps[axis], (own > 0) & (places[axis] < sizes[axis] - 1))
            differs |= (before != own) | (after != own)
    return (own > 0) & differs


@triton.jit
def _neighbourhood(around: tl.tensor, code: tl.tensor) -> tl.tensor:
    """Which of a corner's eight voxels have the code."""
    return tl.sum(tl.where(around == code[None, :], 1 << tl.arange(0, 8)[:, None], 0), 0)


@triton.jit(do_not_specialize=["capacity", "blocks", "layers", "classes", "depth", "height", "width", "key_bits"])
def _collect(
    pred: tl.tensor,
    reference: tl.tensor,
    morton: tl.tensor,
    keys: tl.tensor,
    details: tl.tensor,
    cursor: tl.tensor,
    capacity: tl.tensor,
    voxels: tl.tensor,
    blocks: tl.tensor,
    layers: tl.tensor,
    classes: tl.tensor,
    depth: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    key_bits: tl.tensor,
    POINTS: tl.constexpr,
    EXCLUSIVE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    index, first = place(blocks, BLOCK)
    at, plane = first + tl.arange(0, BLOCK), height.to(tl.int64) * width
    predicted, shift, bits = layer_of(pred, index, layers, voxels, EXCLUSIVE)
    referenced, shift, bits = layer_of(reference, index, layers, voxels, EXCLUSIVE)
    base = 2 * (index * classes if EXCLUSIVE else index) - 2  # the segment of code 0
    if POINTS == _CORNERS:
        deep, tall = (depth > 1).to(tl.int32), (height > 1).to(tl.int32)  # a dropped axis has no extra corner
        z, y, x = _coordinates(first, height + tall, width + 1, BLOCK)
        voxel = tl.arange(0, 8)[:, None]
        near_z, near_y, near_x = (
            z[None, :] - (voxel >> 2) * deep,
            y[None, :] - (voxel >> 1 & 1) * tall,
            x[None, :] - (voxel & 1),
        )
        inside = (near_z >= 0) & (near_z < depth) & (near_y >= 0) & (near_y < height) & (near_x >= 0) & (near_x < width)
        near = near_z * plane + near_y.to(tl.int64) * width + near_x
        ours, theirs = codes_at(predicted, shift, bits, near, inside), codes_at(referenced, shift, bits, near, inside)
        if tl.max(tl.max(ours | theirs, 0), 0) > 0:
            curve = tl.load(morton + z, mask=z < depth + deep, other=0) | tl.load(morton + depth + deep + y)
            curve |= tl.load(morton + depth + deep + height + tall + x)
            for turn in range(16):  # each side's eight voxels; the first of a class among them emits its corner
                own, other = tl.where(turn < 8, ours, theirs), tl.where(turn < 8, theirs, ours)
                code = tl.sum(tl.where(voxel == turn % 8, own, 0), 0)
                shape, other_shape = _neighbourhood(own, code), _neighbourhood(other, code)
                wanted = (code > 0) & (shape != 255) & ((shape & ((1 << turn % 8) - 1)) == 0)
                shared = ((other_shape != 0) & (other_shape != 255)).to(tl.int64)
                key = (base + 2 * code + turn // 8) << key_bits | curve
                _emit(keys, details, cursor, capacity, wanted, key, at << 9 | shared << 8 | shape)
    else:
        ours, theirs = (
            codes_at(predicted, shift, bits, at, at < voxels),
            codes_at(referenced, shift, bits, at, at < voxels),
        )
        if tl.max(ours | theirs, 0) > 0:
            z, y, x = _coordinates(first, height, width, BLOCK)
            on_ours, on_theirs = ours > 0, theirs > 0
            if POINTS == _EDGES:
                sizes, steps = (depth, height, width), (plane, width, 1)
                on_ours = _on_edge(predicted, shift, bits, ours, at, (z, y, x), sizes, steps)
                on_theirs = _on_edge(referenced, shift, bits, theirs, at, (z, y, x), sizes, steps)
            either = on_ours | on_theirs
            curve = tl.load(morton + z, mask=either, other=0) | tl.load(morton + depth + y, mask=either, other=0)
            curve |= tl.load(morton + depth + height + x, mask=either, other=0)
            detail = at << 9 | (on_ours & on_theirs & (ours == theirs)).to(tl.int64) << 8
            _emit(keys, details, cursor, capacity, on_ours, (base + 2 * ours) << key_bits | curve, detail)
            _emit(keys, details, cursor, capacity, on_theirs, (base + 2 * theirs + 1) << key_bits | curve, detail)


def surfaces(pred: DeviceMasks, reference: DeviceMasks, points: int) -> Surfaces:
    volume = pred.volume
    cases, _, *shape = volume.shape
    corners = points == types.CORNERS
    grid = tuple(size + (corners and (size > 1 or axis == 2)) for axis, size in enumerate(shape))
    (morton, bits), block = _morton(grid, volume.device), 128 if corners else 512
    narrow = 2 * cases * pred.classes << bits <= 2**31  # half the bits, half the sorting
    blocks, count = blocks_of(math.prod(grid), block), min(_FIRST_CAPACITY, 2 * cases * math.prod(grid))
    capacity = -1
    while count > capacity:
        capacity, cursor = count, volume.new_zeros(1, dtype=torch.int64)
        keys = volume.new_empty(capacity, dtype=torch.int32 if narrow else torch.int64)
        details = volume.new_empty(capacity, dtype=torch.int64)
        sizes = capacity, math.prod(shape), blocks, pred.layers, pred.classes, *shape, bits
        arguments = volume, reference.volume, morton, keys, details, cursor, *sizes
        launch(
            _collect,
            cases * pred.layers * blocks,
            *arguments,
            warps=1 if corners else 4,
            POINTS=points,
            EXCLUSIVE=pred.exclusive,
            BLOCK=block,
        )
        count = int(cursor.item())
    # The atomic cursor orders points by chance, but the keys are unique, so the sorted order repeats.
    return Surfaces(*torch.sort(keys[:count]), details, bits, grid)
