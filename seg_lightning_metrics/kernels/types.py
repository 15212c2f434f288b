"""The arguments and results of the CPU and CUDA kernels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import torch

    type Array = np.ndarray | torch.Tensor
else:
    Array = Any  # torch takes seconds to import, so only type checkers see the real alias

Members = tuple[tuple[int, ...], ...]  # the labels, or the channels, of each class
Histograms = list[np.ndarray]  # by case and class: rows of (bin, voxels, voxels in the reference), bins rising

MAX_LABEL = 65_535
IGNORED = MAX_LABEL + 1  # stands for the ignore label among the labels found, whatever its value

# Scores are counted in bins of their log-odds. A bin is the float32 bit pattern of |log-odds| + BIN_FLOOR, rounded to
# 12 bits of mantissa, with the sign of the log-odds. The bins are thus equally fine, in relative terms, at any size.
BINS = 1 << 18
BIN_SHIFT = 11  # the bits of mantissa that are dropped
BIN_FLOOR = 2.0**-12
BIN_CEILING = 1e6
BIN_BASE = int(np.float32(BIN_FLOOR).view(np.int32)) - (1 << (BIN_SHIFT - 1))  # half a bin less rounds to nearest
LOGIT_LIMIT = 1e30  # infinite logits are clamped, so that their differences are not NaN

# Which points make a surface.
EDGES = 0  # the voxels that have a face neighbour outside the mask
CORNERS = 1  # the corners between voxels inside and outside the mask, weighted by area
VOXELS = 2  # all voxels of the mask

# A sum of areas that misses a percentile's share only through rounding counts as reaching it.
AREA_SLACK = 1 - 1e-10


class BadValueError(Exception):
    """A voxel that is not a valid label, or a score that is NaN."""

    def __init__(self, case: int, value: float) -> None:
        super().__init__(case, value)
        self.case = case
        self.value = value


class ValueSummary(NamedTuple):
    """The range of some channels' values, and of their sums at a voxel."""

    low: float
    high: float
    fractional: bool  # whether any value is not a whole number
    least_sum: float
    most_sum: float

    @property
    def in_unit_range(self) -> bool:
        return self.low >= 0 and self.high <= 1

    @property
    def binary(self) -> bool:
        return self.in_unit_range and not self.fractional


class DecisionRule(NamedTuple):
    """How scores become labels."""

    softmax: bool  # the best channel wins; otherwise each channel is its own mask
    logits: bool  # otherwise the scores are probabilities
    cut: float = 0.0  # without softmax, a score above it is foreground


class DistanceRequest(NamedTuple):
    """Which summaries of the distances are wanted. Distances that cannot change a summary are not computed exactly."""

    points: int  # EDGES, CORNERS or VOXELS
    percentiles: tuple[float, ...] = ()  # as shares of 1
    pooled: bool = False  # one percentile over both directions
    sums: bool = False
    tolerance: np.ndarray | None = None  # by class
    areas: np.ndarray | None = None  # for CORNERS, by case and 2x2x2 neighbourhood


class DistanceSummaries(NamedTuple):
    """By case, class and direction (prediction to reference first). Undefined where a mask is empty."""

    weight: np.ndarray  # the number of points, or their area
    sum: np.ndarray  # of the weighted distances
    within: np.ndarray  # the weight within the tolerance
    percentiles: np.ndarray  # with a last axis in the order of the request

    @classmethod
    def of(cls, summaries: np.ndarray) -> DistanceSummaries:
        """From an array whose last axis holds the fields in order."""
        return cls(summaries[..., 0], summaries[..., 1], summaries[..., 2], summaries[..., 3:])


def log_odds_of(bins: np.ndarray) -> np.ndarray:
    """The log-odds at the middle of each bin."""
    steps = bins - BINS // 2
    pattern = (np.abs(steps) << BIN_SHIFT) + np.float32(BIN_FLOOR).view(np.int32)
    size = pattern.astype(np.int32).view(np.float32).astype(np.float64) - BIN_FLOOR
    return np.sign(steps) * size
