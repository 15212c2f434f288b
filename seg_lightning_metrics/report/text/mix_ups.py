"""Which classes are taken for each other, from the confusion matrix. Its first row and column are the background."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...engine.results import Results
from ...metrics.columns import ratio
from .words import class_in_words, percent

_MOST_SIZE_RATIO = 2  # between a swapped structure and the one whose label it got
# The share of a swapped structure that still has its own label. Whole swaps are tried first, because paired organs
# have similar sizes, so that any poor case looks like a partial swap.
_MOST_FOUND = (0.05, 0.5)


class MixUp(NamedTuple):
    """The voxels of one reference class that were predicted as another class."""

    reference: str
    predicted: str
    voxels: int
    share_of_reference: float
    share_of_prediction: float
    between_structures: bool  # neither is the background

    def in_words(self) -> str:
        share = percent(self.share_of_reference)
        return f"{share} of {class_in_words(self.reference)} is predicted as {class_in_words(self.predicted)}"


def shares(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell as a share of its reference class, and as a share of its predicted class."""
    return ratio(matrix, matrix.sum(axis=1, keepdims=True), 0.0), ratio(matrix, matrix.sum(axis=0), 0.0)


def mix_ups(results: Results) -> list[MixUp]:
    """The wrong cells of the confusion matrix, with the largest share first."""
    matrix = results.confusion
    if matrix is None:
        return []
    names = results.confusion_names
    of_reference, of_prediction = shares(matrix)
    found = []
    for row, column in np.argwhere(matrix).tolist():
        if row != column:
            cell = row, column
            voxels = int(matrix[cell])
            found.append(
                MixUp(names[row], names[column], voxels, of_reference[cell], of_prediction[cell], 0 not in cell)
            )
    return sorted(found, key=lambda one: -max(one.share_of_reference, one.share_of_prediction))


def swaps(results: Results) -> list[tuple[str, str, list[str]]]:
    """Each two classes that have each other's label, and the cases in which they do. The most cases come first.

    The matrix is a sum over all cases, so the cases are found by their counts: both classes are mostly wrong, and each
    has about the other's size. The matrix must then hold at least half of their voxels, in both directions.
    """
    if (matrix := results.confusion) is None:
        return []
    names = results.confusion_names[1:]
    columns = [results.classes.index(name) for name in names]
    counts = results.counts
    predicted = counts.predicted[:, columns]
    reference = counts.reference[:, columns]
    found_shares = np.where(results.in_both_masks, ratio(counts.tp, counts.reference), 1)[:, columns]
    between = matrix[1:, 1:]
    found = []
    for first, second in np.argwhere(np.triu((between > 0) & (between.T > 0), 1)).tolist():
        pair = [first, second]
        for most_found in _MOST_FOUND:
            cases = np.flatnonzero((found_shares[:, pair] < most_found).all(axis=1))
            sizes = predicted[cases][:, pair] / reference[cases][:, pair[::-1]]
            cases = cases[(np.maximum(sizes, 1 / sizes) <= _MOST_SIZE_RATIO).all(axis=1)]
            if len(cases) and (2 * between[pair, pair[::-1]] >= reference[cases][:, pair].sum(axis=0)).all():
                found.append((names[first], names[second], [results.cases[case] for case in cases]))
                break
    return sorted(found, key=lambda swap: -len(swap[2]))
