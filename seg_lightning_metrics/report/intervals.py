"""95% intervals by a seeded bootstrap over cases."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..metrics.columns import ratio
from .means import mean_over_classes

_SEED = 20_270_101
_WEIGHTS_AT_ONCE = 1 << 22


def canonical_order(reference: np.ndarray, *tables: np.ndarray) -> np.ndarray:
    """An order of the cases that follows from their numbers alone, and so not from ranks or batches."""
    mixers = np.sqrt(np.arange(2, 2 + reference.shape[1]))
    keys = [
        (np.nan_to_num(table, nan=-1, posinf=-2, neginf=-3) * mixers[: table.shape[1]]).sum(axis=1)
        for table in (*tables, reference)
    ]
    return np.lexsort(keys)


def resample(cases: int, statistic: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The statistic of each resample. It gets `(resamples, cases)` counts of how often each case was drawn."""
    generator, rounds = np.random.default_rng(_SEED), int(np.clip(2e7 / cases, 400, 2000))
    step, found = max(1, _WEIGHTS_AT_ONCE // cases), []
    for done in range(0, rounds, step):
        some = min(step, rounds - done)
        drawn = generator.integers(cases, size=(some, cases)) + cases * np.arange(some)[:, None]
        found.append(statistic(np.bincount(drawn.ravel(), minlength=some * cases).reshape(some, cases).astype(float)))
    return np.concatenate(found)


def resampled_means(values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The statistic that gives each column's mean over the cases in which it is defined."""
    finite, defined = np.where(np.isfinite(values), values, 0.0), (values == values).astype(float)
    infinite = np.isinf(values) * np.sign(np.nan_to_num(values)) if np.isinf(values).any() else None

    def means(drawn: np.ndarray) -> np.ndarray:
        found = ratio(drawn @ finite, drawn @ defined)
        return found if infinite is None else np.where(signs := drawn @ infinite, np.copysign(np.inf, signs), found)

    return means


def bounds(resampled: np.ndarray, weights: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Low and high for each column of `(resamples, classes)`, then for their mean. `sizes` are the cases of each.

    A plain percentile interval is too narrow for few cases, so the percentiles are widened as a t interval is.
    """
    from scipy.special import ndtr, stdtrit

    ordered = np.sort(np.column_stack([resampled, mean_over_classes(resampled, weights)]), axis=0)
    enough = np.maximum(sizes, 2)
    tail = ndtr(np.sqrt(enough / (enough - 1)) * stdtrit(enough - 1, 0.025))
    last = np.maximum((ordered == ordered).sum(axis=0) - 1, 0)
    rows = np.floor(tail * last).astype(int)
    return np.where(sizes > 1, np.take_along_axis(ordered, np.stack([rows, last - rows]), axis=0), np.nan)
