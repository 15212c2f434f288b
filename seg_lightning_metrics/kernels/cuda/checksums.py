"""A checksum of each case's labels. Only their sums along the axes leave the device."""

from __future__ import annotations

import zlib

import torch

from .packing import DeviceLabels


def checksums(packed: DeviceLabels) -> list[int]:
    labels = packed.labels
    # Sums in the labels' own type may wrap around, but need no converted copy of the volume.
    by_row = labels.sum(dim=4, dtype=labels.dtype).flatten(1)
    by_column = labels.sum(dim=(2, 3), dtype=labels.dtype).flatten(1)
    sums = torch.cat([by_row, by_column], dim=1).view(torch.uint8).cpu().numpy()
    return [zlib.crc32(own.data) for own in sums]
