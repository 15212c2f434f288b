"""What a metric's formula is given, and a division for writing formulas."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..errors import InputError, listed


class Columns:
    """The values of a statistic, as a metric's formula gets them.

    Each name that the statistic returned is an attribute: an array with a row for each case and a column for each
    class. The array is 0 where neither mask holds the class.

    Example:
        >>> from seg_lightning_metrics import evaluate, metric
        >>> @metric("counts", unit="count", better=-1, perfect=None)
        ... def wrong_voxels(counts: Columns):
        ...     return counts.predicted + counts.reference - 2 * counts.tp
        >>> evaluate([[[1, 1, 0]]], [[[0, 1, 1]]], metrics=["wrong_voxels"]).scalars["wrong_voxels/1"]
        2.0
    """

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        vars(self).update(arrays)

    def __getattr__(self, name: str) -> np.ndarray:
        if name.startswith("_"):
            raise AttributeError(name)
        raise InputError(
            f"A metric reads the column {name!r}, but its statistic has only {listed(vars(self))}. Correct the name, "
            "or leave `needs` out of the metric's declaration."
        )


class ObjectColumns(Columns):
    """The values of a statistic with `rows="object"`. Each attribute has one entry for each object of all cases.

    A formula adds them up by case and class with `sum` and `count`.

    Example:
        >>> from seg_lightning_metrics import evaluate, metric, ratio, statistic
        >>> @statistic(rows="object")
        ... def predicted_parts(pair):
        ...     return {"size": np.bincount(pair.pred_components.ravel())[1:]}
        >>> @metric(predicted_parts, better=0, perfect=None)
        ... def mean_part_size(parts: ObjectColumns):
        ...     return ratio(parts.sum(parts.size), parts.count())
        >>> evaluate([[[1, 1, 0, 1]]], [[[1, 1, 1, 1]]], metrics=["mean_part_size"]).scalars["mean_part_size/1"]
        1.5
    """

    def __init__(
        self, arrays: Mapping[str, np.ndarray], cells: np.ndarray, shape: tuple[int, int], weights: np.ndarray | None
    ) -> None:
        super().__init__(arrays)
        self._weights = weights  # for a pooled metric: how often each case counts
        self._cells = cells  # case * classes + class
        self._starts = np.flatnonzero(np.diff(cells, prepend=-1))  # a cell's objects mostly follow each other
        self._shape = shape

    def sum(self, values: np.ndarray) -> np.ndarray:
        """By case and class, the sum of a value that each object has. Several values for each give a last axis."""
        values = np.asarray(values)
        sums = np.zeros((self._shape[0] * self._shape[1], *values.shape[1:]))
        if len(values):
            np.add.at(sums, self._cells[self._starts], np.add.reduceat(values, self._starts, dtype=float))
        sums = sums.reshape(self._shape + values.shape[1:])
        return sums if self._weights is None else weighted_sums(self._weights, sums)

    def count(self) -> np.ndarray:
        """By case and class, the number of objects."""
        return self.sum(np.ones(len(self._cells)))

    def by_class(self) -> list[np.ndarray]:
        """For a pooled metric that is no sum: the rows of each class."""
        classes = self._shape[1]
        return [np.flatnonzero(self._cells % classes == index) for index in range(classes)]

    def case_weights(self) -> np.ndarray:
        """For a pooled metric: how often each case counts, with a row for each bootstrap sample."""
        return np.ones((1, self._shape[0])) if self._weights is None else self._weights


class NoColumns(ObjectColumns):
    """Stands in for a statistic that was never measured, because every mask was empty. Every column is 0."""

    def __init__(self, shape: tuple[int, int], by_object: bool) -> None:
        super().__init__({}, np.zeros(0, int), shape, None)
        self._zeros = np.zeros(0 if by_object else shape)

    def __getattr__(self, name: str) -> np.ndarray:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._zeros


def weighted_sums(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row of `weights`, the sum over the first axis of `values`. Sums of whole numbers stay exact."""
    is_infinite = np.isinf(values)
    if not is_infinite.any():
        return np.tensordot(weights, values, 1)
    # Infinities are counted apart, because a weight of 0 would turn them into NaN.
    signs = np.tensordot(weights, np.sign(values) * is_infinite, 1)
    finite = np.tensordot(weights, np.where(is_infinite, 0, values), 1)
    return np.where(signs, np.copysign(np.inf, signs), finite)


def ratio(numerator: np.ndarray | float, denominator: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    """Divide without a warning, for use in a metric's formula.

    Args:
        numerator: An array or a number.
        denominator: An array.
        otherwise: The result where the denominator is 0. NaN is left out of every mean.

    Example:
        >>> ratio(np.array([1, 0]), np.array([4, 0]), otherwise=1.0).tolist()
        [0.25, 1.0]
    """
    if np.count_nonzero(denominator) == denominator.size:
        return numerator / denominator
    result = np.full(np.broadcast(numerator, denominator).shape, otherwise)
    return np.divide(numerator, denominator, out=result, where=denominator != 0)
