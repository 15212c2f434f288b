"""The surface points of all cases, classes and both sides, in one pass and one sort.

Each surface has the number `2 * (case * classes + class) + side`, where the prediction is side 0. Each point has

- a key: its surface, above `key_bits` bits of Morton code. Sorting by it puts neighbours in space close together;
- a detail: its flat position on the grid, above one bit that says whether the other side has the same point, above
  eight bits for a corner's neighbourhood.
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
from .class_masks import DeviceMasks, find_layer, load_codes
from .launching import blocks_of, launch, own_block

_EDGES = tl.constexpr(types.EDGES)
_CORNERS = tl.constexpr(types.CORNERS)
_FIRST_CAPACITY = 1 << 22  # points; with more points, the pass is repeated


class Surfaces(NamedTuple):
    keys: torch.Tensor  # sorted
    order: torch.Tensor  # for each key, the index of its detail
    details: torch.Tensor
    key_bits: int
    grid: tuple[int, ...]  # the image's shape or, for corners, one more along each axis


@lru_cache(64)
def _morton_lookup(grid: tuple[int, ...], device: torch.device) -> tuple[torch.Tensor, int]:
    """Each coordinate's part of the Morton code, axis after axis, and the code's bits. Short axes use fewer bits."""
    parts = [np.zeros(size, np.int64) for size in grid]
    bits = 0
    for level in range(max(grid).bit_length()):
        for part in reversed(parts):
            if len(part) > 1 << level:
                part |= ((np.arange(len(part)) >> level) & 1) << bits
                bits += 1
    return torch.from_numpy(np.concatenate(parts)).to(device), bits


@triton.jit
def _coordinates(first: tl.tensor, height: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """The (z, y, x) of a block's positions. Only the first position needs a slow 64-bit division."""
    x = (first % width).to(tl.int32) + tl.arange(0, BLOCK)
    y = (first // width % height).to(tl.int32) + x // width
    z = (first // width // height).to(tl.int32) + y // height
    return z, y % height, x % width


@triton.jit
def _append(
    keys: tl.tensor,
    details: tl.tensor,
    length: tl.tensor,
    capacity: tl.tensor,
    wanted: tl.tensor,
    key: tl.tensor,
    detail: tl.tensor,
) -> None:
    """Append the wanted points. `length` also counts the points for which there is no room."""
    count = tl.sum(wanted.to(tl.int32), 0)
    if count > 0:
        slots = tl.atomic_add(length, count.to(tl.int64), sem="relaxed") + tl.cumsum(wanted.to(tl.int32), 0) - 1
        tl.store(keys + slots, key.to(keys.dtype.element_ty), mask=wanted & (slots < capacity))
        tl.store(details + slots, detail, mask=wanted & (slots < capacity))


@triton.jit
def _on_edge(
    start: tl.tensor,
    shift: tl.tensor,
    bits: tl.tensor,
    codes: tl.tensor,
    position: tl.tensor,
    coordinates: tl.tuple,
    sizes: tl.tuple,
    strides: tl.tuple,
) -> tl.tensor:
    """Whether a voxel of a class has a face neighbour of another class, or outside the image."""
    differs = codes != codes  # all false
    for axis in tl.static_range(3):
        if (sizes[axis] > 1) | (axis == 2):
            along = coordinates[axis]
            before = load_codes(start, shift, bits, position - strides[axis], (codes > 0) & (along > 0))
            after = load_codes(start, shift, bits, position + strides[axis], (codes > 0) & (along < sizes[axis] - 1))
            differs |= (before != codes) | (after != codes)
    return (codes > 0) & differs


@triton.jit
def _neighbourhood(around: tl.tensor, code: tl.tensor) -> tl.tensor:
    """A bit for each of a corner's eight voxels that has the code."""
    return tl.sum(tl.where(around == code[None, :], 1 << tl.arange(0, 8)[:, None], 0), 0)


@triton.jit(do_not_specialize=["capacity", "blocks", "layers", "classes", "depth", "height", "width", "key_bits"])
def _collect_points(
    pred: tl.tensor,
    reference: tl.tensor,
    morton: tl.tensor,
    keys: tl.tensor,
    details: tl.tensor,
    length: tl.tensor,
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
    """Append both sides' surface points in one block of one layer."""
    index, first = own_block(blocks, BLOCK)
    position = first + tl.arange(0, BLOCK)
    plane = height.to(tl.int64) * width
    pred_start, shift, bits = find_layer(pred, index, layers, voxels, EXCLUSIVE)
    ref_start, shift, bits = find_layer(reference, index, layers, voxels, EXCLUSIVE)
    base = 2 * (index * classes if EXCLUSIVE else index) - 2  # a point's surface is `base + 2 * code + side`
    if POINTS == _CORNERS:
        extra_z = (depth > 1).to(tl.int32)  # an axis of length 1 has no extra corner
        extra_y = (height > 1).to(tl.int32)
        z, y, x = _coordinates(first, height + extra_y, width + 1, BLOCK)
        voxel = tl.arange(0, 8)[:, None]
        near_z = z[None, :] - (voxel >> 2) * extra_z
        near_y = y[None, :] - ((voxel >> 1) & 1) * extra_y
        near_x = x[None, :] - (voxel & 1)
        inside = (near_z >= 0) & (near_z < depth) & (near_y >= 0) & (near_y < height) & (near_x >= 0) & (near_x < width)
        near = near_z * plane + near_y.to(tl.int64) * width + near_x
        pred_codes = load_codes(pred_start, shift, bits, near, inside)
        ref_codes = load_codes(ref_start, shift, bits, near, inside)
        if tl.max(tl.max(pred_codes | ref_codes, 0), 0) > 0:
            curve = tl.load(morton + z, mask=z < depth + extra_z, other=0) | tl.load(morton + depth + extra_z + y)
            curve |= tl.load(morton + depth + extra_z + height + extra_y + x)
            # Go through each side's eight voxels. The first voxel of each class appends the corner for that class.
            for turn in range(16):
                own_codes = tl.where(turn < 8, pred_codes, ref_codes)
                other_codes = tl.where(turn < 8, ref_codes, pred_codes)
                code = tl.sum(tl.where(voxel == turn % 8, own_codes, 0), 0)
                own = _neighbourhood(own_codes, code)
                other = _neighbourhood(other_codes, code)
                wanted = (code > 0) & (own != 255) & ((own & ((1 << (turn % 8)) - 1)) == 0)
                shared = ((other != 0) & (other != 255)).to(tl.int64)
                key = ((base + 2 * code + turn // 8) << key_bits) | curve
                _append(keys, details, length, capacity, wanted, key, (position << 9) | (shared << 8) | own)
    else:
        pred_codes = load_codes(pred_start, shift, bits, position, position < voxels)
        ref_codes = load_codes(ref_start, shift, bits, position, position < voxels)
        if tl.max(pred_codes | ref_codes, 0) > 0:
            z, y, x = _coordinates(first, height, width, BLOCK)
            on_pred = pred_codes > 0
            on_ref = ref_codes > 0
            if POINTS == _EDGES:
                sizes = (depth, height, width)
                strides = (plane, width, 1)
                on_pred = _on_edge(pred_start, shift, bits, pred_codes, position, (z, y, x), sizes, strides)
                on_ref = _on_edge(ref_start, shift, bits, ref_codes, position, (z, y, x), sizes, strides)
            either = on_pred | on_ref
            curve = tl.load(morton + z, mask=either, other=0) | tl.load(morton + depth + y, mask=either, other=0)
            curve |= tl.load(morton + depth + height + x, mask=either, other=0)
            detail = (position << 9) | ((on_pred & on_ref & (pred_codes == ref_codes)).to(tl.int64) << 8)
            pred_key = ((base + 2 * pred_codes) << key_bits) | curve
            _append(keys, details, length, capacity, on_pred, pred_key, detail)
            ref_key = ((base + 2 * ref_codes + 1) << key_bits) | curve
            _append(keys, details, length, capacity, on_ref, ref_key, detail)


def surfaces(pred: DeviceMasks, reference: DeviceMasks, points: int) -> Surfaces:
    """The sorted points of all surfaces."""
    cases, _, depth, height, width = pred.codes.shape
    corners = points == types.CORNERS
    grid = (depth + (depth > 1), height + (height > 1), width + 1) if corners else (depth, height, width)
    morton, key_bits = _morton_lookup(grid, pred.codes.device)
    fits_int32 = (2 * cases * pred.classes) << key_bits <= 2**31  # which sorts twice as fast
    block = 128 if corners else 512
    blocks = blocks_of(math.prod(grid), block)
    capacity = min(_FIRST_CAPACITY, 2 * cases * math.prod(grid))
    while True:
        length = pred.codes.new_zeros(1, dtype=torch.int64)
        keys = pred.codes.new_empty(capacity, dtype=torch.int32 if fits_int32 else torch.int64)
        details = pred.codes.new_empty(capacity, dtype=torch.int64)
        launch(
            _collect_points,
            programs=cases * pred.layers * blocks,
            warps=1 if corners else 4,
            pred=pred.codes,
            reference=reference.codes,
            morton=morton,
            keys=keys,
            details=details,
            length=length,
            capacity=capacity,
            voxels=depth * height * width,
            blocks=blocks,
            layers=pred.layers,
            classes=pred.classes,
            depth=depth,
            height=height,
            width=width,
            key_bits=key_bits,
            POINTS=points,
            EXCLUSIVE=pred.exclusive,
            BLOCK=block,
        )
        count = int(length.item())
        if count <= capacity:
            break
        capacity = count
    # The programs append in any order, but the keys are unique, so the sorted order is the same every time.
    sorted_keys, order = torch.sort(keys[:count])
    return Surfaces(sorted_keys, order, details, key_bits, grid)
