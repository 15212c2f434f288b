"""What the CPU and CUDA kernels take and give."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

if TYPE_CHECKING:
    import torch

    Array: TypeAlias = np.ndarray | torch.Tensor
else:
    Array = Any  # torch takes seconds to import, so only type checkers see the real alias

Members = tuple[tuple[int, ...], ...]  # the labels, or the channels, of each class
Histograms = list[np.ndarray]  # by case and class: rows of (bin, voxels, voxels in the reference), bins rising

MAX_LABEL = 65_535
IGNORED = MAX_LABEL + 1  # stands for the ignore label among the labels found, whatever its value

# A score's bin is the float32 pattern of |log-odds| + BIN_FLOOR, cut to 12 mantissa bits, with the sign.
BINS = 1 << 18
BIN_SHIFT = 11
BIN_FLOOR = 2.0**-12
BIN_CEILING = 1e6
BIN_BASE = int(np.float32(BIN_FLOOR).view(np.int32)) - (1 << BIN_SHIFT - 1)  # rounds to nearest
LOGIT_LIMIT = 1e30  # infinite logits are clamped, so that their differences are numbers

# Which points make a surface.
EDGES, CORNERS, VOXELS = range(3)
# A share of an area that is reached but for rounding is reached.
AREA_SLACK = 1 - 1e-10


class BadValueError(Exception):
    """A voxel that is no label, or a score that is NaN."""

    def __init__(self, case: int, value: float) -> None:
        super().__init__(case, value)
        self.case, self.value = case, value


class ValueSummary(NamedTuple):
    """The range of some channels' values, and of their sums at a voxel."""

    low: float
    high: float
    fractional: bool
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

    softmax: bool
    logits: bool
    cut: float = 0.0  # without softmax, a score above it is foreground


class DistanceRequest(NamedTuple):
    """What is wanted of the distances. The less it is, the fewer need to be exact."""

    points: int
    percentiles: tuple[float, ...] = ()  # as shares of 1
    pooled: bool = False  # one percentile over both directions
    sums: bool = False
    tolerance: np.ndarray | None = None  # by class
    areas: np.ndarray | None = None  # for CORNERS, by case and 2x2x2 neighbourhood


class Distances(NamedTuple):
    """By case, class and direction (prediction to reference first). Undefined where a mask is empty."""

    weight: np.ndarray  # points, or area
    sum: np.ndarray
    within: np.ndarray  # the weight within the tolerance
    percentiles: np.ndarray  # with a last axis in the order of the request

    @classmethod
    def of(cls, table: np.ndarray) -> Distances:
        return cls(table[..., 0], table[..., 1], table[..., 2], table[..., 3:])


def log_odds_of(bins: np.ndarray) -> np.ndarray:
    """The middle of each bin."""
    steps = bins - BINS // 2
    pattern = (np.abs(steps) << BIN_SHIFT) + np.float32(BIN_FLOOR).view(np.int32)
    return np.sign(steps) * (pattern.astype(np.int32).view(np.float32).astype(np.float64) - BIN_FLOOR)


def nearest_offsets(
    shape: tuple[int, ...], spacing: tuple[float, ...], count: int, reach: int
) -> tuple[np.ndarray, np.ndarray]:
    """The (z, y, x) and the length of every offset in a ball of up to about `count` voxels, shortest first."""
    kept, steps = np.array([shape[0] > 1, shape[1] > 1, True]), np.array(spacing)
    radius = min((count / 4 * steps[kept].prod()) ** (1 / kept.sum()), reach * steps[kept].min())
    limits = (radius / steps * kept).astype(int)
    offsets = np.indices(2 * limits + 1).reshape(3, -1).T - limits
    lengths = np.sqrt(((offsets * steps) ** 2).sum(axis=1))
    order = np.argsort(lengths, kind="stable")[: np.count_nonzero(lengths < radius)]
    return offsets[order], lengths[order]


def flatten(members: Members) -> tuple[np.ndarray, np.ndarray]:
    """Where each class's members start, and the members."""
    starts = np.cumsum([0, *map(len, members)])
    return starts, np.array([member for group in members for member in group], np.int64)
