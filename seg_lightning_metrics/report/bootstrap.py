"""A seeded bootstrap, and the 95% limits of a mean that follow from it. Without patients, each case counts as one."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.special import ndtr, stdtrit

from ..metrics.columns import ratio, weighted_sums
from .patients import Patients, sum_by_patient

# It gets `(resamples, patients)`, how often each patient was drawn, and gives a row for each resample.
Estimator = Callable[[np.ndarray], np.ndarray]

_SEED = 20_270_101
_DRAWS_AT_ONCE = 1 << 22
_DRAWS_IN_CACHE = 1 << 16  # counting so many at a time is twice as fast
_TAIL = 0.025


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


def resample(patients: int, estimators: Sequence[Estimator]) -> list[np.ndarray]:
    """What each estimator gives in each resample. Very large sets get fewer resamples, to save time."""
    resamples = int(np.clip(2e7 / patients, 400, 2000))
    parts = [[estimator(drawn) for estimator in estimators] for drawn in draws(patients, resamples)]
    return [np.concatenate(estimates) for estimates in zip(*parts, strict=True)]


def order_by_content(*tables: np.ndarray) -> np.ndarray:
    """An order of the rows that follows from their numbers alone. So intervals do not depend on ranks or batches."""
    factors = np.sqrt(np.arange(2, 2 + tables[0].shape[1]))
    keys = [(np.nan_to_num(table, nan=-1, posinf=-2, neginf=-3) * factors).sum(axis=1) for table in tables]
    return np.lexsort(keys)


def mean_estimator(values: np.ndarray, patients: Patients, keep_order: bool = False) -> Estimator:
    """The mean of each column, over the cases in which it is defined.

    With `keep_order`, the estimators of several tables draw the same patients.
    """
    sums = sum_by_patient(np.where(np.isnan(values), 0.0, values), patients)
    sums[np.isnan(sums)] = 0  # infinite differences of both signs cancel out
    counts = sum_by_patient(~np.isnan(values), patients).astype(float)
    order = slice(None) if keep_order else order_by_content(counts, sums)
    sums = sums[order]
    counts = counts[order]
    if (counts == counts[:, :1]).all():  # then one column does for all, which halves the work
        counts = counts[:, :1]
    return lambda drawn: ratio(weighted_sums(drawn, sums), drawn @ counts)


def limits_of(scores: np.ndarray, resampled: np.ndarray, weights: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A row of lower and a row of upper limits, for each class and then for the mean over classes.

    Each limit is the wider of two. The t interval holds for few cases, and the percentiles follow a skewed score.

    Args:
        scores: By class, then their mean.
        resampled: `(resamples, scores)`.
        weights: Of the classes.
        sizes: The number of patients behind each score.
    """
    resampled = resampled.T.copy()
    deviations = _standard_deviations(resampled)
    multipliers = _multipliers(deviations, weights, sizes)
    margins = multipliers * deviations

    resampled.sort()
    last = np.maximum((~np.isnan(resampled)).sum(axis=1) - 1, 0)
    tail = np.floor(ndtr(-multipliers) * last).astype(int)
    columns = np.arange(len(scores))
    low = np.fmin(resampled[columns, tail], scores - margins)
    high = np.fmax(resampled[columns, last - tail], scores + margins)
    return np.where(sizes > 1, [low, high], np.nan)


def patients_behind(resampled: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`sizes`, but lower where a pooled score rests on fewer patients, as a recall does on those with a lesion.

    About exp(-k) of the resamples lack all of k patients, and the score is undefined in them.
    """
    undefined = np.isnan(resampled).mean(axis=0)
    with np.errstate(divide="ignore"):
        return np.minimum(sizes, np.rint(-np.log(undefined))).astype(int)


def t_statistics(scores: np.ndarray, resampled: np.ndarray, weights: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For the arguments of `limits_of`: Student's t, which is significant where the t interval does not hold 0."""
    with np.errstate(divide="ignore", invalid="ignore"):  # a score may be constant or infinite
        deviations = _standard_deviations(resampled.T)
        margins = _multipliers(deviations, weights, sizes) * deviations
        return np.where(scores == 0, 0, scores / margins * -stdtrit(sizes - 1, _TAIL))


def without_empty_intervals(limits: np.ndarray) -> np.ndarray:
    """Values that are all the same say nothing about their spread. An interval of no width would claim certainty."""
    low, high = limits
    return np.where(np.isclose(low, high, rtol=1e-12, atol=1e-12), np.nan, limits)


def _standard_deviations(resampled: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a class may be infinite, or never defined
        return np.nanstd(resampled, axis=1) if np.isnan(resampled).any() else resampled.std(axis=1)


def _multipliers(deviations: np.ndarray, weights: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """How many of the bootstrap's standard deviations a t interval reaches to each side."""
    counted = np.maximum(sizes, 2)
    multipliers = -stdtrit(counted - 1, _TAIL) * np.sqrt(counted / (counted - 1))
    if len(sizes) == 2:  # a single class is its own mean
        return multipliers
    # The mean over classes is only as sure as its rare classes. Each counts by its share of the variance.
    variances = np.nan_to_num(deviations[:-1], posinf=0) ** 2
    class_sizes = sizes[:-1]
    if (class_sizes > 1).any():  # a class with one case is taken to vary as much as the others do
        variances[class_sizes == 1] = np.mean((variances * class_sizes)[class_sizes > 1])
    shares = weights**2 * variances
    if shares.any():
        multipliers[-1] = np.sqrt(np.average(multipliers[:-1] ** 2, weights=shares))
    return multipliers
