"""Metrics of the distances between two surfaces."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..kernels.types import Distances
from .registry import metric, ratio


class Surfaces(NamedTuple):
    directed: Distances
    percents: tuple[float, ...]  # which percentiles were taken


_DISTANCE = {"unit": "distance", "better": -1, "perfect": 0.0, "one_empty": "missing"}


@metric("distances", "hdNN", needs="percentile", **_DISTANCE)
def hausdorff(percent: float, s: Surfaces) -> np.ndarray:
    """The NNth percentile of the distances. `hd` is their maximum."""
    return s.directed.percentiles[..., s.percents.index(percent)].max(axis=-1)


@metric("distances", needs="sums", **_DISTANCE)
def assd(s: Surfaces) -> np.ndarray:
    """The mean distance over both directions together."""
    return ratio(s.directed.sum.sum(axis=-1), s.directed.weight.sum(axis=-1))


@metric("distances", needs="sums", **_DISTANCE)
def masd(s: Surfaces) -> np.ndarray:
    """The mean of the two directed mean distances."""
    return ratio(s.directed.sum, s.directed.weight).mean(axis=-1)


@metric("distances", needs="sums", **_DISTANCE)
def ahd(s: Surfaces) -> np.ndarray:
    """The larger of the two directed mean distances."""
    return ratio(s.directed.sum, s.directed.weight).max(axis=-1)


@metric("distances", needs="tolerance", one_empty=0.0)
def nsd(s: Surfaces) -> np.ndarray:
    """The share of both surfaces that lies within the tolerance of the other."""
    return np.minimum(ratio(s.directed.within.sum(axis=-1), s.directed.weight.sum(axis=-1)), 1)
