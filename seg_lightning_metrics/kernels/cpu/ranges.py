"""A replacement for `np.arange` in kernels, which takes Numba about three times as long to compile."""

from __future__ import annotations

import numpy as np

from .arrays import empty
from .compiling import helper


@helper
def indices(count: int) -> np.ndarray:
    """The numbers from 0 to `count - 1`."""
    numbers = empty(count, np.int64)
    for index in range(count):
        numbers[index] = index
    return numbers
