"""Small lookups that both back ends build with NumPy before they call a kernel."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from .types import Members


def nearest_offsets(
    shape: tuple[int, ...], spacing: tuple[float, ...], count: int, reach: int
) -> tuple[np.ndarray, np.ndarray]:
    """The (z, y, x) and the length of every offset in a ball of up to about `count` voxels, shortest first.

    No offset goes more than `reach` voxels along an axis.
    """
    steps = np.array(spacing)
    used_axes = np.array([shape[0] > 1, shape[1] > 1, True])
    radius_for_count = (count / 4 * steps[used_axes].prod()) ** (1 / used_axes.sum())
    radius = min(radius_for_count, reach * steps[used_axes].min())
    limits = (radius / steps * used_axes).astype(int)
    offsets = np.indices(2 * limits + 1).reshape(3, -1).T - limits
    lengths = np.sqrt(((offsets * steps) ** 2).sum(axis=1))
    order = np.argsort(lengths, kind="stable")[: np.count_nonzero(lengths < radius)]
    return offsets[order], lengths[order]


def flatten(members: Members) -> tuple[np.ndarray, np.ndarray]:
    """`starts` and `flat`, such that `flat[starts[i]:starts[i + 1]]` are the members of class `i`."""
    starts = np.cumsum([0, *map(len, members)])
    flat = np.array([member for group in members for member in group], np.int64)
    return starts, flat


@lru_cache(64)
def channel_lists(members: Members, channels: int) -> tuple[np.ndarray, np.ndarray]:
    """Two flattened lists for each class: its channels, and all other channels.

    The second list is empty for a single channel among many, whose log-odds come from the softmax's totals.
    """
    lists = []
    for own in members:
        lists_others = len(own) > 1 or channels == 2
        lists += [own, tuple(sorted(set(range(channels)) - set(own))) if lists_others else ()]
    return flatten(tuple(lists))
