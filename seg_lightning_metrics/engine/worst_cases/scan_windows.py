"""From the values of a scan to the greys of a picture."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .picture import GREYS

_MOST_SAMPLES = 30_000
_AIR = (-1100, -700)  # in Hounsfield units


class Window(NamedTuple):
    low: float  # shown as black
    high: float  # shown as white
    name: str = ""

    def greys(self, values: np.ndarray) -> np.ndarray:
        """NaN is black."""
        shares = (values.astype(np.float32) - self.low) / (self.high - self.low or 1)
        return np.fmin(np.fmax(shares * GREYS, 0), GREYS - 1).astype(np.uint8)


_LUNG = Window(-1350, 150, "lung")
_SOFT_TISSUE = Window(-160, 240, "soft tissue")
_BONE = Window(-500, 1300, "bone")


def window_of_scan(scan: np.ndarray) -> Window | None:
    """Nearly the whole range of the values, without an empty background. None for a CT, which has air and water."""
    step = math.ceil((scan.size / _MOST_SAMPLES) ** (1 / max(1, sum(size > 1 for size in scan.shape))))
    values = scan[::step, ::step, ::step].astype(float).ravel()
    values = values[np.isfinite(values)]
    if not len(values):
        return Window(0, 1)
    has_air = np.mean((values > _AIR[0]) & (values < _AIR[1])) > 0.005
    has_water = np.mean((values > _SOFT_TISSUE.low) & (values < _SOFT_TISSUE.high)) > 0.005
    if has_air and has_water:
        return None
    foreground = values[values > values.min()]
    low = np.percentile(values, 0.5)
    high = np.percentile(foreground, 99.5) if len(foreground) else low
    return Window(float(low), float(high))


def ct_window(structure: Sequence[np.ndarray]) -> Window:
    """The usual window for the tissue that the structure's values show."""
    values = np.sort(np.concatenate(structure))
    middle = values[len(values) // 2] if len(values) else 0
    if middle < -400:
        return _LUNG
    return _BONE if middle > 200 else _SOFT_TISSUE
