"""Triton kernels. Volumes stay on the device, and each step is one launch for all cases and classes."""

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
