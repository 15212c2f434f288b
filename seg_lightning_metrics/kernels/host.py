"""Operations on masks in host memory. Importing this module imports Numba.

Shapes, boxes, voxels and spacings are in the kernels' order: (depth, height, width).
"""

from .cpu.jit.memory import on_host
from .cpu.jit.threads import alone, map_threads, threads
from .cpu.masks.class_masks import HostMasks
from .cpu.masks.inspection import (
    IN_OUTLINE,
    IN_PREDICTION,
    IN_REFERENCE,
    corner_voxels,
    error_centre,
    far_point,
    planes_through,
)
from .cpu.masks.single_masks import Mask, copy_mask, dense_mask, join_masks, present_masks, split_masks, stack_masks
from .cpu.scores.histograms import add_histograms, bins_of, calibration_sums, ranking_sums
