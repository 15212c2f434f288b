"""Reading channels where they are, with any strides, so that the scores are never copied."""

from __future__ import annotations

import torch
import triton
import triton.language as tl


def stride_arguments(scores: torch.Tensor) -> dict[str, int]:
    """The kernel arguments that describe the tensor. FLAT says that one stride steps through all voxels."""
    depth, height, width = scores.shape[2:]
    case_stride, channel_stride, z_stride, y_stride, x_stride = scores.stride()
    flat = (height == 1 or y_stride == width * x_stride) and (depth == 1 or z_stride == height * width * x_stride)
    return {
        "voxels": depth * height * width,
        # Triton compiles again for some values, such as multiples of 16. Unused arguments are therefore always 0.
        "height": 0 if flat else height,
        "width": 0 if flat else width,
        "z_stride": 0 if flat else z_stride,
        "y_stride": 0 if flat else y_stride,
        "x_stride": x_stride,
        "case_stride": case_stride,
        "channel_stride": channel_stride,
        "FLAT": flat,
    }


@triton.jit
def voxel_offsets(
    voxel: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    z_stride: tl.tensor,
    y_stride: tl.tensor,
    x_stride: tl.tensor,
    FLAT: tl.constexpr,
) -> tl.tensor:
    """Where some voxels lie in a channel."""
    if FLAT:
        return voxel * x_stride
    else:  # noqa: RET505 - Triton also compiles what follows a return
        return voxel // width // height * z_stride + voxel // width % height * y_stride + voxel % width * x_stride


@triton.jit
def load_scores(addresses: tl.tensor, inside: tl.tensor, channel: tl.tensor, channel_stride: tl.tensor) -> tl.tensor:
    """One channel's values as float32 or float64, given the voxels' addresses in channel 0."""
    values = tl.load(addresses + tl.cast(channel, tl.int64) * channel_stride, mask=inside, other=0)
    return values.to(tl.float64 if values.dtype == tl.float64 else tl.float32)
