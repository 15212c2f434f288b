"""The areas of DeepMind's surface elements."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from ..inputs.geometry import Geometry


def surface_areas(geometry: Geometry) -> np.ndarray:
    """For each case, the area for each of the 256 patterns of a 2x2x2 neighbourhood."""
    axes = tuple(geometry.long_axes)
    return np.stack([_areas(tuple(steps), axes) for steps in geometry.spacing[:, axes].tolist()])


@lru_cache(256)
def _areas(spacing: tuple[float, ...], axes: tuple[int, ...]) -> np.ndarray:
    """MONAI's table changes with the order of the axes. So it is made in the user's order, then reindexed."""
    if len(axes) == 1:
        table = np.array([0.0, 1.0, 1.0, 0.0])
    else:
        from monai.metrics.utils import get_code_to_measure_table

        table = get_code_to_measure_table(spacing)[0].double().numpy()
    kernel_patterns = np.arange(256)
    table_patterns = np.zeros(256, int)
    for table_bit in range(2 ** len(axes)):
        kernel_bit = sum(((table_bit >> place) & 1) << (2 - axis) for place, axis in enumerate(reversed(axes)))
        table_patterns |= ((kernel_patterns >> kernel_bit) & 1) << table_bit
    return table[table_patterns]
