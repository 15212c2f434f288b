"""Percentiles of weighted values, without sorting them."""

from __future__ import annotations

import numpy as np

from ...types import AREA_SLACK
from ..jit.compiling import helper, lean_helper

_BUCKETS = 256


@lean_helper
def percentile_position(share: float, total: float, by_area: bool) -> tuple[float, float, float]:
    """The two cumulative weights between which a percentile lies, and how far it is towards the second.

    Points of equal weight are interpolated as NumPy does. Areas are not interpolated, as in DeepMind's code.
    """
    if by_area:
        weight = share * total * AREA_SLACK
        return weight, weight, 0.0
    position = share * (total - 1)
    return np.floor(position) + 1, np.ceil(position) + 1, position - np.floor(position)


@helper
def value_at(rows: np.ndarray, cumulative_weight: float) -> float:
    """The least value at which the cumulative weight is reached, among rows of (value, weight).

    Each round sorts the values into buckets and keeps one bucket. That has no branch which the CPU would mispredict.
    """
    weights = np.empty(_BUCKETS)
    kept = np.empty((len(rows), 2))
    while True:
        low = np.inf
        high = -np.inf
        for row in range(len(rows)):
            low = min(low, rows[row, 0])
            high = max(high, rows[row, 0])
        if not low < high:
            return low
        scale = (_BUCKETS - 0.5) / (high - low)
        for bucket in range(_BUCKETS):
            weights[bucket] = 0
        for row in range(len(rows)):
            weights[np.uint64((rows[row, 0] - low) * scale)] += rows[row, 1]
        bucket = 0
        while bucket < _BUCKETS - 1 and (weights[bucket] < cumulative_weight or weights[bucket] == 0):
            cumulative_weight -= weights[bucket]
            bucket += 1
        count = 0
        for row in range(len(rows)):
            value = rows[row, 0]
            weight = rows[row, 1]
            kept[count, 0] = value
            kept[count, 1] = weight
            count += np.int64((value - low) * scale) == bucket
        rows = kept[:count]
