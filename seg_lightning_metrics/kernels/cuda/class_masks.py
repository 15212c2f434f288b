"""Turning labels into masks, which are stored as volumes of class codes.

Classes that exclude each other share one layer, in which a voxel's code is `class + 1`. Other classes have a layer
each, in which the code is 1; eight such layers are the bits of one volume of bytes. Code 0 is in no class.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from .. import cpu
from ..cpu.masks.class_masks import HostMasks
from ..types import Members
from .launching import blocks_of, launch, own_block
from .packing import DeviceLabels, load_labels

_BLOCK = 4096


class DeviceMasks(NamedTuple):
    """The `Masks` of this back end."""

    codes: torch.Tensor  # (cases, volumes, depth, height, width)
    classes: int
    exclusive: bool

    @property
    def cases(self) -> int:
        return len(self.codes)

    @property
    def layers(self) -> int:
        return 1 if self.exclusive else self.classes


class DeviceIgnored(NamedTuple):
    """The `IgnoredVoxels` of this back end."""

    volume: torch.Tensor  # a byte for each voxel, 1 where it is ignored
    counts: np.ndarray  # by case


@triton.jit
def find_layer(
    codes: tl.tensor, index: tl.tensor, layers: tl.tensor, voxels: tl.tensor, EXCLUSIVE: tl.constexpr
) -> tl.tuple:
    """For `index = case * layers + layer`, the first three arguments of `load_codes`."""
    if EXCLUSIVE:
        return codes + index * voxels, 0, 0x1FFFF
    else:  # noqa: RET505 - Triton also compiles what follows a return
        layer = index % layers
        volume = index // layers * ((layers + 7) // 8) + layer // 8
        return codes + volume * voxels, (layer % 8).to(tl.int32), 1


@triton.jit
def load_codes(start: tl.tensor, shift: tl.tensor, bits: tl.tensor, offsets: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """The codes of some voxels of a layer. They are 0 where `inside` is false."""
    return (tl.load(start + offsets, mask=inside, other=0).to(tl.int32) >> shift) & bits


@triton.jit(do_not_specialize=["blocks", "volumes", "entries"])
def _encode(
    labels: tl.tensor,
    lookup: tl.tensor,
    ignored: tl.tensor,
    output: tl.tensor,
    voxels: tl.tensor,
    blocks: tl.tensor,
    volumes: tl.tensor,
    entries: tl.tensor,
    ignore: tl.tensor,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Write one block's codes. `entries` is the length of a row of `lookup` or, with CHANNELS, the channel count."""
    index, first = own_block(blocks, BLOCK)
    offsets = first + tl.arange(0, BLOCK)
    case = index // volumes
    volume = index % volumes
    inside = offsets < voxels
    if CHANNELS:
        codes = tl.zeros([BLOCK], tl.int32)
        for bit in tl.static_range(8):
            channel = 8 * volume + bit
            values = tl.load(
                labels + (case * entries + channel) * voxels + offsets,
                mask=offsets < tl.where(channel < entries, voxels, 0),
                other=0,
            )
            codes |= (values != 0).to(tl.int32) << bit
    else:
        found = load_labels(labels + case * voxels, offsets, inside, ignore)
        codes = tl.load(lookup + volume * entries + found, mask=(found > 0) & (found < entries), other=0)
        codes = tl.where(found == 0, tl.load(lookup + volume * entries), codes)  # one load serves all the background
    if ignored is not None:
        codes = tl.where(tl.load(ignored + case * voxels + offsets, mask=inside, other=0) != 0, 0, codes)
    tl.store(output + index * voxels + offsets, codes.to(output.dtype.element_ty), mask=inside)


@lru_cache(64)
def _code_lookup(members: Members, exclusive: bool, device: torch.device) -> torch.Tensor:
    """The code to store, by volume and label."""
    volumes = 1 if exclusive else blocks_of(len(members), 8)
    lookup = np.zeros((volumes, max(map(max, members)) + 1), np.int32)
    for index, labels in enumerate(members):
        if exclusive:
            lookup[0, labels] |= index + 1
        else:
            lookup[index // 8, labels] |= 1 << (index % 8)
    return torch.from_numpy(lookup).to(device)


def select_masks(
    packed: DeviceLabels, members: Members, ignored: DeviceIgnored | None = None, exclusive: bool = False
) -> DeviceMasks:
    """A mask for each case and class: the union of some labels, or one channel where there are several."""
    cases, channels, *shape = packed.labels.shape
    lookup = _code_lookup(members, exclusive, packed.labels.device)
    volumes, lookup_length = lookup.shape
    voxels = math.prod(shape)
    blocks = blocks_of(voxels, _BLOCK)
    dtype = torch.int32 if exclusive and len(members) > 255 else torch.uint8
    codes = packed.labels.new_empty((cases, volumes, *shape), dtype=dtype)
    launch(
        _encode,
        programs=cases * volumes * blocks,
        warps=8,
        labels=packed.labels,
        lookup=lookup,
        ignored=None if ignored is None else ignored.volume,
        output=codes,
        voxels=voxels,
        blocks=blocks,
        volumes=volumes,
        entries=channels if channels > 1 else lookup_length,
        ignore=packed.ignore,
        CHANNELS=channels > 1,
        BLOCK=_BLOCK,
    )
    return DeviceMasks(codes, len(members), exclusive)


def to_host(masks: DeviceMasks) -> HostMasks:
    """The masks in the form that the CPU back end reads."""
    labels = masks.codes.cpu().numpy()
    members: Members
    if masks.exclusive:
        members = tuple((index + 1,) for index in range(masks.classes))
    elif masks.classes <= 8:  # each byte is a label, and a class is the region of the labels that have its bit
        members = tuple(tuple(byte for byte in range(256) if byte & (1 << bit)) for bit in range(masks.classes))
    else:
        labels = np.unpackbits(labels, axis=1, count=masks.classes, bitorder="little")
        members = tuple((channel,) for channel in range(masks.classes))
    return cpu.select_masks(cpu.pack_labels(labels), members)
