"""Checking labels, turning them into class codes, and counting."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from .. import cpu, types
from ..types import BadValueError, Members
from .runtime import as_numbers, blocks_of, codes_at, launch, layer_of, place, tally

_IGNORED = tl.constexpr(types.IGNORED)
_BLOCK = 512
_WIDE_BLOCK = 4096
_CELLS_AT_ONCE = 1 << 21  # of confusion matrices, at 8 bytes each


class DeviceLabels(NamedTuple):
    labels: torch.Tensor
    ignore: int | None
    found: list[int]
    channels: int


class DeviceMasks(NamedTuple):
    """Exclusive classes are one plane of `class + 1`. Others are a bit each, eight to a plane."""

    volume: torch.Tensor  # (cases, planes, depth, height, width)
    classes: int
    exclusive: bool

    @property
    def cases(self) -> int:
        return len(self.volume)

    @property
    def layers(self) -> int:
        return 1 if self.exclusive else self.classes


class DeviceIgnored(NamedTuple):
    volume: torch.Tensor
    counts: np.ndarray  # by case


@triton.jit
def _labels_at(labels: tl.tensor, offsets: tl.tensor, inside: tl.tensor, ignore: tl.tensor) -> tl.tuple:
    """The labels, with the ignore label as IGNORED and a bad value as IGNORED + 1."""
    values = tl.load(labels + offsets, mask=inside, other=0)
    if values.dtype.primitive_bitwidth < 32:
        values = values.to(tl.float32 if values.dtype.is_floating() else tl.int32)
    in_range = (values >= 0) & (values < _IGNORED)
    whole = tl.where(in_range, values, 0).to(tl.int32)
    whole = tl.where(in_range & (whole.to(values.dtype) == values), whole, _IGNORED + 1)
    if ignore is not None:
        whole = tl.where(inside & (values == tl.cast(ignore, values.dtype)), _IGNORED, whole)
    return whole


@triton.jit
def _find(labels: tl.tensor, seen: tl.tensor, size: tl.tensor, ignore: tl.tensor, BLOCK: tl.constexpr) -> None:
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    found = _labels_at(labels, offsets, offsets < size, ignore)
    top, rounds = tl.max(found, 0), 0
    while (top > 0) & (rounds < 4):  # thousands of stores to one byte would queue up
        if tl.load(seen + top, cache_modifier=".cg") == 0:
            tl.store(seen + top, 1)
        found = tl.where(found == top, 0, found)
        top, rounds = tl.max(found, 0), rounds + 1
    if top > 0:
        new = tl.load(seen + found, mask=found > 0, other=1, cache_modifier=".cg") == 0
        tl.store(seen + found, tl.full([BLOCK], 1, tl.int8), mask=new)


def pack_labels(labels: torch.Tensor, ignore: int | None = None, background: bool = False) -> DeviceLabels:
    """Check the labels, and list those found."""
    source = DeviceLabels(as_numbers(labels).contiguous(), ignore, [], labels.shape[1])
    seen = torch.zeros(types.IGNORED + 2, dtype=torch.bool, device=labels.device)
    programs = blocks_of(labels.numel(), _WIDE_BLOCK)
    launch(
        _find, programs, source.labels, seen.view(torch.int8), labels.numel(), source.ignore, warps=4, BLOCK=_WIDE_BLOCK
    )
    found = np.flatnonzero(seen.cpu().numpy()).tolist()
    if types.IGNORED + 1 in found:
        cpu.pack_labels(labels, ignore)  # which names the case and the value
        raise BadValueError(0, math.nan)
    return source._replace(found=found)


def ignored_voxels(packed: DeviceLabels) -> DeviceIgnored | None:
    """The voxels that have the ignore label."""
    if packed.ignore is None or types.IGNORED not in packed.found:
        return None
    masks = DeviceMasks(as_numbers(packed.labels == packed.ignore), 1, True)
    return DeviceIgnored(masks.volume, overlap(masks, masks)[0, :, 0])


@triton.jit(do_not_specialize=["blocks", "planes", "entries"])
def _encode(
    labels: tl.tensor,
    table: tl.tensor,
    hidden: tl.tensor,
    volume: tl.tensor,
    voxels: tl.tensor,
    blocks: tl.tensor,
    planes: tl.tensor,
    entries: tl.tensor,
    ignore: tl.tensor,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`entries` is the length of a plane's table of codes or, with CHANNELS, the number of channels."""
    index, first = place(blocks, BLOCK)
    offsets, case, plane = first + tl.arange(0, BLOCK), index // planes, index % planes
    inside = offsets < voxels
    if CHANNELS:
        codes = tl.zeros([BLOCK], tl.int32)
        for bit in tl.static_range(8):
            channel = 8 * plane + bit
            values = tl.load(
                labels + (case * entries + channel) * voxels + offsets,
                mask=offsets < tl.where(channel < entries, voxels, 0),
                other=0,
            )
            codes |= (values != 0).to(tl.int32) << bit
    else:
        found = _labels_at(labels + case * voxels, offsets, inside, ignore)
        codes = tl.load(table + plane * entries + found, mask=(found > 0) & (found < entries), other=0)
        codes = tl.where(found == 0, tl.load(table + plane * entries), codes)
    if hidden is not None:
        codes = tl.where(tl.load(hidden + case * voxels + offsets, mask=inside, other=0) != 0, 0, codes)
    tl.store(volume + index * voxels + offsets, codes.to(volume.dtype.element_ty), mask=inside)


@lru_cache(64)
def _code_table(members: Members, exclusive: bool, device: torch.device) -> torch.Tensor:
    table = np.zeros((1 if exclusive else blocks_of(len(members), 8), max(map(max, members)) + 1), np.int32)
    for index, labels in enumerate(members):
        table[0 if exclusive else index // 8, labels] |= index + 1 if exclusive else 1 << index % 8
    return torch.from_numpy(table).to(device)


def _encoded(source: DeviceLabels, table: torch.Tensor, ignored: DeviceIgnored | None, wide: bool) -> torch.Tensor:
    cases, channels, *shape = source.labels.shape
    voxels, planes = math.prod(shape), len(table)
    volume = source.labels.new_empty((cases, planes, *shape), dtype=torch.int32 if wide else torch.uint8)
    blocks, entries = blocks_of(voxels, _WIDE_BLOCK), channels if channels > 1 else table.shape[1]
    arguments = source.labels, table, ignored and ignored.volume, volume, voxels, blocks, planes, entries, source.ignore
    launch(_encode, cases * planes * blocks, *arguments, warps=8, CHANNELS=channels > 1, BLOCK=_WIDE_BLOCK)
    return volume


def select_masks(
    packed: DeviceLabels, members: Members, ignored: DeviceIgnored | None = None, exclusive: bool = False
) -> DeviceMasks:
    """A mask for each case and class: the union of some labels, or one channel where there are several."""
    table = _code_table(members, exclusive, packed.labels.device)
    return DeviceMasks(_encoded(packed, table, ignored, exclusive and len(members) > 255), len(members), exclusive)


def to_host(masks: DeviceMasks) -> cpu.masks.HostMasks:
    volume = masks.volume.cpu().numpy()
    if masks.exclusive:
        return cpu.select_masks(cpu.pack_labels(volume), tuple((index + 1,) for index in range(masks.classes)))
    if masks.classes <= 8:
        return cpu.select_masks(
            cpu.pack_labels(volume), tuple(tuple(v for v in range(256) if v >> bit & 1) for bit in range(masks.classes))
        )
    channels = np.unpackbits(volume, axis=1, count=masks.classes, bitorder="little")
    return cpu.select_masks(cpu.pack_labels(channels), tuple((index,) for index in range(masks.classes)))


@triton.jit(do_not_specialize=["blocks", "layers", "classes"])
def _count(
    pred: tl.tensor,
    reference: tl.tensor,
    table: tl.tensor,
    voxels: tl.tensor,
    blocks: tl.tensor,
    layers: tl.tensor,
    classes: tl.tensor,
    EXCLUSIVE: tl.constexpr,
    PAIRS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Three counts for each class or, with PAIRS, one for each pair of `classes` codes."""
    index, first = place(blocks, BLOCK)
    offsets = first + tl.arange(0, BLOCK)
    start, shift, bits = layer_of(pred, index, layers, voxels, EXCLUSIVE)
    predicted = codes_at(start, shift, bits, offsets, offsets < voxels)
    start, shift, bits = layer_of(reference, index, layers, voxels, EXCLUSIVE)
    referenced = codes_at(start, shift, bits, offsets, offsets < voxels)
    if tl.max(predicted | referenced, 0) > 0:
        if PAIRS:
            tally(
                table + index * classes * classes,
                tl.where((predicted | referenced) > 0, referenced * classes + predicted, -1),
                16,
            )
        else:
            own = table + 3 * (index * classes if EXCLUSIVE else index)
            tally(own, tl.where(predicted == referenced, 3 * predicted - 3, -1), 8)
            tally(own + 1, tl.where(predicted != referenced, 3 * predicted - 3, -1), 8)
            tally(own + 2, tl.where(predicted != referenced, 3 * referenced - 3, -1), 8)


def _counted(pred: DeviceMasks, reference: DeviceMasks, pairs: bool) -> np.ndarray:
    cases, voxels = len(pred.volume), math.prod(pred.volume.shape[2:])
    table = pred.volume.new_zeros((cases, pred.classes, pred.classes if pairs else 3), dtype=torch.int64)
    blocks = blocks_of(voxels, _BLOCK)
    arguments = pred.volume, reference.volume, table, voxels, blocks, pred.layers, pred.classes
    launch(_count, cases * pred.layers * blocks, *arguments, EXCLUSIVE=pred.exclusive, PAIRS=pairs, BLOCK=_BLOCK)
    return table.cpu().numpy()


def overlap(pred: DeviceMasks, reference: DeviceMasks) -> np.ndarray:
    """The voxels in both, in the prediction and in the reference, as `(3, cases, classes)`."""
    counts = _counted(pred, reference, pairs=False).transpose(2, 0, 1).copy()
    counts[1:] += counts[0]
    return counts


def confusion(pred: DeviceMasks, reference: DeviceMasks) -> np.ndarray:
    """Rows of (case, reference class, predicted class, voxels), for classes that exclude each other."""
    codes = pred.classes + 1  # code 0 is in no class
    cases_at_once = _CELLS_AT_ONCE // codes**2
    if not (cases_at_once and pred.exclusive and reference.exclusive):
        return cpu.confusion(to_host(pred), to_host(reference))
    parts = []
    for first in range(0, pred.cases, cases_at_once):
        group = slice(first, first + cases_at_once)
        table = _counted(
            DeviceMasks(pred.volume[group], codes, exclusive=True),
            DeviceMasks(reference.volume[group], codes, exclusive=True),
            pairs=True,
        )
        cells = np.column_stack([np.argwhere(table), table[table != 0]])
        parts.append(cells + np.array([first, -1, -1, 0]))
    return np.concatenate(parts)
