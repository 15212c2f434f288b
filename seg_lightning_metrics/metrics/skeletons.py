"""Metrics of thin structures."""

from __future__ import annotations

import numpy as np

from .registry import metric, ratio


@metric("skeletons", one_empty=0.0)
def cldice(inside: np.ndarray) -> np.ndarray:
    """The harmonic mean of the shares of each mask's skeleton that lie in the other mask."""
    return ratio(2 * inside.prod(axis=-1), inside.sum(axis=-1), 0.0)
