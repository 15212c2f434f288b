"""Where a class is in only one of the two masks. A mean hides these cases, so they are printed beside it."""

from __future__ import annotations

import numpy as np

from ..engine.results import Results


def missed(results: Results) -> np.ndarray:
    """By case and class."""
    return (results.counts.predicted == 0) & (results.counts.reference > 0)


def spurious(results: Results) -> np.ndarray:
    return (results.counts.predicted > 0) & (results.counts.reference == 0)


def count_by_class(chosen: np.ndarray) -> np.ndarray:
    """The number of cases for each class, and then their total, which goes with the mean over classes."""
    return np.append(chosen.sum(axis=0), chosen.sum())
