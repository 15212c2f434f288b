"""Checking label maps, and listing their labels. On the device, labels need no packing."""

from __future__ import annotations

import math
import zlib
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from .. import cpu
from ..types import IGNORED, BadValueError
from .launching import as_numbers, blocks_of, launch

_INVALID = IGNORED + 1  # stands for any value that is not a label
_IGNORED_LABEL = tl.constexpr(IGNORED)
_INVALID_LABEL = tl.constexpr(_INVALID)
_BLOCK = 4096


class DeviceLabels(NamedTuple):
    """The `PackedLabels` of this back end."""

    labels: torch.Tensor
    ignore: int | None
    found: list[int]
    channels: int


@triton.jit
def load_labels(labels: tl.tensor, offsets: tl.tensor, inside: tl.tensor, ignore: tl.tensor) -> tl.tensor:
    """The labels as int32, with IGNORED for the ignore label, and a larger number for a value that is no label."""
    values = tl.load(labels + offsets, mask=inside, other=0)
    if values.dtype.primitive_bitwidth < 32:
        values = values.to(tl.float32 if values.dtype.is_floating() else tl.int32)
    in_range = (values >= 0) & (values < _IGNORED_LABEL)
    whole = tl.where(in_range, values, 0).to(tl.int32)
    whole = tl.where(in_range & (whole.to(values.dtype) == values), whole, _INVALID_LABEL)
    if ignore is not None:
        whole = tl.where(inside & (values == tl.cast(ignore, values.dtype)), _IGNORED_LABEL, whole)
    return whole


@triton.jit
def _find_labels(labels: tl.tensor, seen: tl.tensor, size: tl.tensor, ignore: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Set `seen[label]` for each label above 0.

    Thousands of stores to one byte would wait for each other, so a block's four largest labels get one store each.
    """
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    found = load_labels(labels, offsets, offsets < size, ignore)
    largest = tl.max(found, 0)
    rounds = 0
    while (largest > 0) & (rounds < 4):
        if tl.load(seen + largest, cache_modifier=".cg") == 0:
            tl.store(seen + largest, 1)
        found = tl.where(found == largest, 0, found)
        largest = tl.max(found, 0)
        rounds += 1
    if largest > 0:
        new = tl.load(seen + found, mask=found > 0, other=1, cache_modifier=".cg") == 0
        tl.store(seen + found, tl.full([BLOCK], 1, tl.int8), mask=new)


def pack_labels(labels: torch.Tensor, ignore: int | None = None, background: bool = False) -> DeviceLabels:
    """Check the labels, and list the labels found. Label 0 can always be selected, whatever `background` says."""
    values = as_numbers(labels).contiguous()
    seen = torch.zeros(_INVALID + 1, dtype=torch.bool, device=labels.device)
    launch(
        _find_labels,
        programs=blocks_of(values.numel(), _BLOCK),
        warps=4,
        labels=values,
        seen=seen.view(torch.int8),
        size=values.numel(),
        ignore=ignore,
        BLOCK=_BLOCK,
    )
    found = np.flatnonzero(seen.cpu().numpy()).tolist()
    if _INVALID in found:
        cpu.pack_labels(labels, ignore)  # this raises an error that names the case and the value
        raise BadValueError(0, math.nan)
    return DeviceLabels(values, ignore, found, channels=labels.shape[1])


def checksums(packed: DeviceLabels) -> list[int]:
    """A checksum of each case's labels. Only their sums along the axes leave the device."""
    labels = packed.labels
    # Sums in the labels' own type may wrap around, but need no converted copy of the volume.
    by_row = labels.sum(dim=4, dtype=labels.dtype).flatten(1)
    by_column = labels.sum(dim=(2, 3), dtype=labels.dtype).flatten(1)
    sums = torch.cat([by_row, by_column], dim=1).view(torch.uint8).cpu().numpy()
    return [zlib.crc32(own.data) for own in sums]
