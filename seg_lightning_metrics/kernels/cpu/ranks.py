"""Percentiles of weighted values, without sorting them."""

from __future__ import annotations

import numpy as np

from ..types import AREA_SLACK
from .compiling import helper


@helper
def marks(share: float, total: float, by_area: bool) -> tuple[float, float, float]:
    """The two cumulative weights between which a percentile lies, and how far it is towards the second."""
    if by_area:
        return share * total * AREA_SLACK, share * total * AREA_SLACK, 0.0
    position = share * (total - 1)
    return np.floor(position) + 1, np.ceil(position) + 1, position - np.floor(position)


@helper
def value_at(rows: np.ndarray, mark: float) -> float:
    """The least value whose cumulative weight reaches `mark`, among rows of (value, weight).

    Each round keeps one of 256 buckets, so that the work has no unpredictable branch.
    """
    weights, kept = np.empty(256), np.empty((len(rows), 2))
    while True:
        low, high = np.inf, -np.inf
        for row in range(len(rows)):
            low, high = min(low, rows[row, 0]), max(high, rows[row, 0])
        if not low < high:
            return low
        scale = 255.5 / (high - low)
        for bucket in range(256):
            weights[bucket] = 0
        for row in range(len(rows)):
            weights[int((rows[row, 0] - low) * scale)] += rows[row, 1]
        bucket = 0
        while bucket < 255 and (weights[bucket] < mark or weights[bucket] == 0):
            mark -= weights[bucket]
            bucket += 1
        count = 0
        for row in range(len(rows)):
            value, weight = rows[row, 0], rows[row, 1]
            kept[count, 0], kept[count, 1] = value, weight
            count += int((value - low) * scale) == bucket
        rows = kept[:count]
