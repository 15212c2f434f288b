"""Triton kernels. Volumes stay on the device, and each step is one launch for all cases and classes."""

from .distances import distances
from .masks import confusion, host_masks, outside, overlap, scan, select
from .scores import decide, survey

__all__ = ["confusion", "decide", "distances", "host_masks", "outside", "overlap", "scan", "select", "survey"]
