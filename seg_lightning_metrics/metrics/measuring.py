"""Call a statistic's function on a batch, and bring the results into the form of the statistic's rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import cast

import numpy as np

from ..errors import InputError
from ..inputs.case_batch import CaseBatch
from ..options import PerClass
from .declarations import Metric, Statistic
from .mask_pair import MaskPair

Cell = tuple[int, int]  # a case and a class
Arrays = dict[str, np.ndarray]
Measured = Arrays | list[Arrays]  # columns or, for pooled rows, each case's rows by class

_WORK_WORTH_A_THREAD = 500
_AXES_OF_LISTED_COLUMNS = {"status": 2, "iou": 2, "centre": 2, "volume": 1, "log_odds": 1}


def measure(
    statistic: Statistic, batch: CaseBatch, metrics: Sequence[Metric], options: Mapping[str, object]
) -> Measured | None:
    """None if there is nothing to measure: all masks are empty, or the batch has no scores for the statistic."""
    if statistic.batched:
        measured = cast("Measured | None", statistic.function(batch, metrics, **options))
    else:
        measured = _measure_pairs(statistic, batch, options)
    if measured is not None and not statistic.built_in:  # the check would slow small cases down
        _check_form(statistic, batch, measured)
    return measured


def needed_columns(metrics: Sequence[Metric], *costly: str) -> set[str]:
    """The costly columns that at least one of the metrics may read."""
    return {column for metric in metrics for column in costly if metric.may_read(column)}


def _check_form(statistic: Statistic, batch: CaseBatch, measured: Measured) -> None:
    if not _fits_batch(statistic, batch, measured):
        raise InputError(f"The statistic {statistic.name!r} must return values by case and class. See `batched`.")
    if statistic.lists_objects and isinstance(measured, dict):
        for name, axes in _AXES_OF_LISTED_COLUMNS.items():
            if name not in measured or measured[name].ndim != axes:
                raise InputError(f"The statistic {statistic.name!r} lists objects. Return {name!r} as a {axes}D array.")


def _fits_batch(statistic: Statistic, batch: CaseBatch, measured: Measured) -> bool:
    shape = (len(batch.voxels), len(batch.classes.names))
    if not isinstance(measured, dict):
        return statistic.rows == "pooled" and len(measured) == shape[0]
    if statistic.rows == "object":
        return "case" in measured and "class" in measured
    shapes = {getattr(column, "shape", ())[:2] for column in measured.values()}
    return statistic.rows == "case" and shapes <= {shape, shape[:1]}


def _measure_pairs(statistic: Statistic, batch: CaseBatch, options: Mapping[str, object]) -> Measured | None:
    def measure_pair(cell: Cell, pair: MaskPair) -> object:
        own = {name: for_pair(value, batch.classes.names, pair) for name, value in options.items()}
        return statistic.function(pair, **own)

    results = for_each_pair(batch, measure_pair, statistic.in_threads)
    if statistic.rows == "pooled":
        return _pooled_rows(statistic, batch, results)
    if not results:
        return None
    columns = {cell: _checked_columns(statistic, result) for cell, result in results.items()}
    if len({frozenset(own) for own in columns.values()}) > 1:
        raise InputError(
            f"The statistic {statistic.name!r} returns other names for some masks. Always return the same."
        )
    if statistic.rows == "case":
        return case_rows(batch, columns)
    _check_object_columns(statistic, columns)
    return object_rows(columns)


def for_each_pair[Result](
    batch: CaseBatch, function: Callable[[Cell, MaskPair], Result], in_threads: bool, at_least_one: bool = False
) -> dict[Cell, Result]:
    """The function's result by case and class, where at least one mask is not empty.

    With `at_least_one`, a batch of only empty masks gives the result of its first pair.
    """
    from ..kernels import host

    preds, references = map(host.split_masks, batch.host_masks)
    present = host.present_masks(*batch.host_masks).tolist() or [0] * at_least_one
    classes = len(batch.classes.names)

    def call(index: int) -> Result:
        cell = divmod(index, classes)
        return function(cell, MaskPair(batch, *cell, preds[index], references[index]))

    work = sum(preds[index].work + references[index].work for index in present)
    results = host.map_threads(call, present, in_threads and work > _WORK_WORTH_A_THREAD * len(preds))
    return {divmod(index, classes): result for index, result in zip(present, results, strict=True)}


def case_rows(batch: CaseBatch, columns: Mapping[Cell, Mapping[str, object]]) -> Arrays:
    """Arrays by case and class, with 0 where there is no result."""
    cases, classes = np.array(list(columns)).T
    arrays = {}
    for name in next(iter(columns.values())):
        values = np.array([own[name] for own in columns.values()])
        arrays[name] = np.zeros((len(batch.voxels), len(batch.classes.names), *values.shape[1:]), values.dtype)
        arrays[name][cases, classes] = values
    return arrays


def for_pair(value: object, names: tuple[str, ...], pair: MaskPair) -> object:
    """An option's value for one case and class."""
    if not isinstance(value, PerClass):
        return value
    number = value.for_classes(names, needed=[pair.class_name])[names.index(pair.class_name)]
    return float(number * pair.geometry.smallest_steps[0] if value.in_voxels else number)


def _numbers(statistic: Statistic, value: object) -> np.ndarray:
    """The value in a wide type, so that sums over cases cannot overflow or round."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise InputError(f"The statistic {statistic.name!r} returned {value!r}. Return numbers.")
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64)


def _checked_columns(statistic: Statistic, result: object) -> Arrays:
    if not isinstance(result, Mapping) or not result:
        raise InputError(f"The statistic {statistic.name!r} returned {result!r}. Return a dict from names to numbers.")
    return {str(name): _numbers(statistic, value) for name, value in result.items()}


def _check_object_columns(statistic: Statistic, columns: Mapping[Cell, Arrays]) -> None:
    names = list(next(iter(columns.values())))
    lengths = [{len(values) if values.ndim else -1 for values in own.values()} for own in columns.values()]
    if any(len(own) > 1 or -1 in own for own in lengths) or {"case", "class", "sum", "count"} & set(names):
        raise InputError(
            f"The statistic {statistic.name!r} must return arrays of one length, with an entry for each object. "
            "The names case, class, sum and count are taken."
        )


def object_rows(columns: Mapping[Cell, Arrays]) -> Arrays:
    """The objects of all cases and classes, one after another."""
    parts = list(columns.values())
    cases, classes = np.repeat(list(columns), [_length(part) for part in parts], axis=0).T
    return join_objects(parts) | {"case": cases, "class": classes}


def join_objects(parts: Sequence[Arrays]) -> Arrays:
    """Where a part lacks a column, such as the position of a case without an affine, the values are NaN."""
    if len(parts) == 1:
        return parts[0]
    joined = {}
    for name, example in {name: column for part in parts for name, column in part.items()}.items():
        pieces = [
            part[name] if name in part else np.full((_length(part), *example.shape[1:]), np.nan) for part in parts
        ]
        joined[name] = np.concatenate(pieces)
    return joined


def _length(columns: Arrays) -> int:
    return len(next(iter(columns.values())))


def _pooled_rows(statistic: Statistic, batch: CaseBatch, results: Mapping[Cell, object]) -> list[Arrays]:
    by_case: list[Arrays] = [{} for _ in batch.voxels]
    for (case, class_index), result in results.items():
        rows = _numbers(statistic, result)
        if rows.ndim != 2 or rows.shape[1] < 2:
            raise InputError(
                f"The statistic {statistic.name!r} must return a 2D array: a key, then amounts, in each row."
            )
        by_case[case][batch.classes.names[class_index]] = sum_by_key([rows])
    return by_case


def sum_by_key(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Add up the rows that have the same first value. The result is sorted by that key, and has no row of zeros."""
    rows = np.concatenate(parts)
    if not len(rows):
        return rows
    # Only sums of floats depend on their order, and a stable sort is several times slower.
    rows = rows.take(np.argsort(rows[:, 0], kind="stable" if rows.dtype.kind == "f" else None), axis=0)
    starts = np.flatnonzero(np.diff(rows[:, 0], prepend=rows[0, 0] - 1))
    sums = np.add.reduceat(rows[:, 1:], starts)
    return np.column_stack([rows[starts, 0], sums])[sums.any(axis=1)]
