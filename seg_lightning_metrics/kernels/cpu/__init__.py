"""Numba kernels. One pass packs the labels into bits, and later work follows the masks, not the volume."""

from .checksums import checksums
from .distances import distances
from .masks import confusion, ignored_voxels, overlap, pack_labels, select_masks, to_host
from .scores import apply_rule, summarize_values

__all__ = [
    "apply_rule",
    "checksums",
    "confusion",
    "distances",
    "ignored_voxels",
    "overlap",
    "pack_labels",
    "select_masks",
    "summarize_values",
    "to_host",
]
