"""Launching kernels, and the device functions that they share."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import torch
import triton
import triton.language as tl


def launch(kernel: Any, programs: int, *arguments: Any, warps: int = 1, **constants: Any) -> None:
    """The first argument is a tensor, on whose device the kernel runs."""
    device = arguments[0].get_device()
    with nullcontext() if device < 0 or device == torch.cuda.current_device() else torch.cuda.device(device):
        kernel.run(*arguments, grid=(programs,), warmup=False, num_warps=warps, enable_fp_fusion=True, **constants)


def blocks_of(size: int, block: int) -> int:
    return -(-size // block)


def as_numbers(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor


@triton.jit
def place(blocks: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """This program's volume, and its first voxel there. Both are 64-bit, as offsets pass 2^31."""
    program = tl.program_id(0)
    return (program // blocks).to(tl.int64), (program % blocks).to(tl.int64) * BLOCK


@triton.jit
def tally(table: tl.tensor, keys: tl.tensor, ROUNDS: tl.constexpr) -> None:
    """Count each key that is not negative. The first few distinct keys cost one atomic addition each."""
    leader = tl.max(keys, 0)
    rounds = 0
    while (leader >= 0) & (rounds < ROUNDS):
        same = keys == leader
        tl.atomic_add(table + leader, tl.sum(same.to(tl.int32), 0).to(table.dtype.element_ty), sem="relaxed")
        keys = tl.where(same, -1, keys)
        leader = tl.max(keys, 0)
        rounds += 1
    if leader >= 0:
        tl.atomic_add(table + keys, tl.full(keys.shape, 1, table.dtype.element_ty), mask=keys >= 0, sem="relaxed")


@triton.jit
def layer_of(
    volume: tl.tensor, index: tl.tensor, layers: tl.tensor, voxels: tl.tensor, EXCLUSIVE: tl.constexpr
) -> tl.tuple:
    """For `case * layers + layer`: where its values start, and the shift and mask that give its codes.

    A code is 0 outside every class. Exclusive classes share one layer; others have a bit each.
    """
    if EXCLUSIVE:
        return volume + index * voxels, 0, 0x1FFFF
    else:  # noqa: RET505 - Triton compiles what follows a return
        layer = index % layers
        return volume + (index // layers * ((layers + 7) // 8) + layer // 8) * voxels, (layer % 8).to(tl.int32), 1


@triton.jit
def codes_at(start: tl.tensor, shift: tl.tensor, bits: tl.tensor, offsets: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return (tl.load(start + offsets, mask=inside, other=0).to(tl.int32) >> shift) & bits
