"""Seeded resamples of the patients. Without patients, each case counts as one."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from .patients import count_patients

_SEED = 20_270_101
_DRAWS_AT_ONCE = 1 << 22
_DRAWS_IN_CACHE = 1 << 16  # counting so many at a time is twice as fast


def draws(patients: int, resamples: int) -> Iterator[np.ndarray]:
    """How often each patient is drawn in each resample, some resamples at a time."""
    generator = np.random.default_rng(_SEED)
    step = max(1, _DRAWS_AT_ONCE // patients)
    for done in range(0, resamples, step):
        drawn = np.empty((min(step, resamples - done), patients))
        for block in np.array_split(drawn, min(len(drawn), 1 + drawn.size // _DRAWS_IN_CACHE)):
            cells = generator.integers(patients, size=block.shape)
            cells += patients * np.arange(len(block))[:, None]
            block[:] = np.bincount(cells.ravel(), minlength=block.size).reshape(block.shape)
        yield drawn


def draws_of_cases(patients: np.ndarray) -> Iterator[np.ndarray]:
    """How often each case is drawn with its patient. Very large sets get fewer resamples, to save time."""
    count = count_patients(patients)
    resamples = int(np.clip(2e7 / count, 400, 2000))
    for drawn in draws(count, resamples):
        yield drawn[:, patients]
