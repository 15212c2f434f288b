"""Launching kernels, and cutting volumes into blocks."""

from __future__ import annotations

from contextlib import nullcontext
from typing import cast

import torch
import triton
import triton.language as tl


def launch(kernel: triton.JITFunction, programs: int, warps: int = 1, **arguments: torch.Tensor | int | None) -> None:
    """Run a kernel. The first argument must be a tensor, and decides the device."""
    device = cast(torch.Tensor, next(iter(arguments.values()))).get_device()
    with nullcontext() if device < 0 or device == torch.cuda.current_device() else torch.cuda.device(device):
        kernel.run(grid=(programs,), warmup=False, num_warps=warps, enable_fp_fusion=True, **arguments)


def blocks_of(size: int, block: int) -> int:
    """The number of blocks that cover `size` items."""
    return (size + block - 1) // block


def as_numbers(tensor: torch.Tensor) -> torch.Tensor:
    """Booleans as bytes, which kernels can compare with numbers."""
    return tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor


@triton.jit
def own_block(blocks: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """This program's volume, and its first voxel there. Both are 64-bit, because offsets can pass 2^31."""
    program = tl.program_id(0)
    return (program // blocks).to(tl.int64), (program % blocks).to(tl.int64) * BLOCK
