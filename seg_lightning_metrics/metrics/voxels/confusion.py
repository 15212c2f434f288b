"""The confusion matrix, and the metrics of how many voxels have the right class."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from ...classes import Classes
from ...errors import InputError
from ...inputs.case_batch import CaseBatch
from ...kernels.types import MAX_LABEL
from ..columns import Columns, ratio
from ..declarations import NOT_NEGATIVE, SHARE, Metric
from ..registry import metric, statistic

MOST_CLASSES = 1024
ALL_CLASSES = ""  # the one group of the confusion's pooled rows; no class has this name
_CODES = MAX_LABEL + 2  # a class's code is its first label plus 1, and the background's is 0


def _can_confuse(batch: CaseBatch) -> bool:
    return batch.mapping.exclusive and len(batch.classes.names) <= MOST_CLASSES


def _codes(classes: Classes) -> np.ndarray:
    """Codes follow from labels, so batches that found other labels agree on them. The last code is for no class."""
    pairs = zip(classes.names, classes.labels, strict=True)
    return np.array([*(0 if name == classes.background else labels[0] + 1 for name, labels in pairs), 0])


def _cells(batch: CaseBatch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The case, key and voxels of each cell that is in use. Key 0 is the background in both."""
    cases, reference, predicted, voxels = batch.confused_voxels.T
    codes = _codes(batch.classes)
    count = len(batch.voxels)
    in_no_mask = batch.voxels - np.bincount(cases, voxels, count).astype(np.int64)
    cases = np.concatenate([cases, np.arange(count)])
    keys = np.concatenate([codes[reference] * _CODES + codes[predicted], np.zeros(count, np.int64)])
    return cases, keys, np.concatenate([voxels, in_no_mask])


@statistic(batched=True, rows="pooled", uses_spacing=False)
def confusion(batch: CaseBatch, metrics: Sequence[Metric]) -> list[dict[str, np.ndarray]] | None:
    """Rows of (key, voxels), where the key holds the reference's class and the predicted one."""
    if not _can_confuse(batch):
        return None
    cases, keys, voxels = _cells(batch)
    order = np.argsort(cases, kind="stable")
    rows = np.column_stack([keys, voxels])[order]
    ends = np.cumsum(np.bincount(cases)).tolist()
    return [{ALL_CLASSES: rows[start:end]} for start, end in zip([0, *ends], ends, strict=False)]


def matrix_of(rows: Mapping[str, np.ndarray], classes: Classes) -> np.ndarray | None:
    """The pooled rows as a matrix of voxels. Its first row and column are the background."""
    foreground = classes.foreground
    if ALL_CLASSES not in rows or len(foreground.names) > MOST_CLASSES:
        return None
    place_of_code = np.zeros(_CODES, int)
    place_of_code[_codes(foreground)[:-1]] = np.arange(1, len(foreground.names) + 1)
    keys, voxels = rows[ALL_CLASSES].T
    reference, predicted = np.divmod(keys, _CODES)
    matrix = np.zeros((len(foreground.names) + 1,) * 2, np.int64)
    np.add.at(matrix, (place_of_code[reference], place_of_code[predicted]), voxels)
    return matrix


def rows_of(matrix: np.ndarray, classes: Classes) -> dict[str, np.ndarray]:
    """The reverse of `matrix_of`."""
    codes = np.roll(_codes(classes.foreground), 1)
    reference, predicted = matrix.nonzero()
    keys = codes[reference] * _CODES + codes[predicted]
    return {ALL_CLASSES: np.column_stack([keys, matrix[reference, predicted]])[np.argsort(keys)]}


@statistic(batched=True, poolable=True, uses_spacing=False)
def agreement(batch: CaseBatch, metrics: Sequence[Metric]) -> dict[str, np.ndarray]:
    """By case, the voxels that have the same class in both masks. The background counts as a class."""
    if not _can_confuse(batch):
        raise InputError(
            f"pixel_accuracy and the confusion matrix need at most {MOST_CLASSES} classes that exclude each other. "
            "For regions and sigmoid channels, use `accuracy`."
        )
    cases, keys, voxels = _cells(batch)
    same_class = keys // _CODES == keys % _CODES
    return {"agreeing": np.bincount(cases, voxels * same_class).astype(np.int64), "voxels": batch.voxels}


_agreement_metric = partial(metric, agreement, needs=["confusion"], overall=True, perfect=None)


@_agreement_metric(value_range=SHARE, long_name="the pixel accuracy")
def pixel_accuracy(agreement: Columns) -> np.ndarray:
    """The share of voxels with the right class, the background included."""
    return ratio(agreement.agreeing, agreement.voxels)


@_agreement_metric(
    unit="count", better=-1, value_range=NOT_NEGATIVE, long_name="the number of voxels with a wrong class"
)
def confusion_matrix(agreement: Columns) -> np.ndarray:
    """The voxels off the diagonal of the confusion matrix."""
    return agreement.voxels - agreement.agreeing
