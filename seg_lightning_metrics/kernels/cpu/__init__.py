"""Numba kernels. One pass packs the labels into bits, and later work follows the masks, not the volume."""

from .distances import distances
from .masks import confusion, host_masks, outside, overlap, scan, select
from .scores import decide, survey

__all__ = ["confusion", "decide", "distances", "host_masks", "outside", "overlap", "scan", "select", "survey"]
