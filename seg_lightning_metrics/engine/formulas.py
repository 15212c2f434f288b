"""Apply a metric's formula to records, and then the rules for empty masks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from ..errors import InputError
from ..inputs.space.geometry import diagonals
from ..metrics import Metric, MetricInfo, Statistic
from ..metrics.columns import Columns, NoColumns, ObjectColumns, weighted_sums
from ..metrics.declarations import ScoringProtocol
from ..metrics.voxels.counts import Counts, one_is_empty
from ..options import BY_CLASS_OPTIONS
from .records import COUNTS, GEOMETRY, Records, by_case_and_class
from .tables import CaseTable, ObjectTable

MM3_PER_ML = 1000


def by_case_table(statistic: Statistic) -> str:
    """The table that holds the metrics by case of a pooled statistic."""
    return f"{statistic.name} by case"


def values_of(
    metric: Metric, records: Records, protocol: ScoringProtocol, weights: np.ndarray | None = None
) -> np.ndarray:
    """The values by case and class. A pooled metric has one row, and an overall metric one column.

    `weights` is for the bootstrap of a pooled metric. Each of its rows says how often each case counts.
    """
    if metric.pooled and weights is None:
        weights = np.ones((1, len(records.ids)), np.int64)
    classes = len(records.classes.names)
    shape = (len(records.ids) if weights is None else len(weights), 1 if metric.overall else classes)
    if not records.ids:
        return np.zeros(shape, np.int64) if metric.unit == "count" else np.full(shape, np.nan)

    statistic = metric.statistic
    columns = None
    if statistic.rows != "pooled":
        columns = _columns(statistic, records, weights)
        values = _checked(metric, metric.formula(columns, **_arguments(metric, records.classes.names, protocol)), shape)
    elif metric.pooled:
        table = records.pooled.get(statistic.name)
        values = values_of_pooled_rows(metric, [table.total if table else {}], records.classes.names, protocol)
    else:
        values = records.columns(by_case_table(statistic))[metric.name]

    tp = records.columns(COUNTS)["tp"]
    may_be_empty = weights is not None or np.count_nonzero(tp) < tp.size
    if may_be_empty and metric.one_empty is not None and not metric.overall:
        values = _where_missed(metric, values, records, protocol, weights)
    if statistic.is_absent:
        values = _where_absent(metric, values, statistic.is_absent(columns), protocol)
    elif may_be_empty:
        values = _where_absent(metric, values, _both_are_empty(records, weights), protocol)
    values = _with_rules_of_cases(metric, values, records, protocol, weights)

    if metric.unit == "volume" and protocol["volume_unit"] == "mL":
        return values / MM3_PER_ML
    is_whole = metric.unit == "count" and (values.dtype.kind != "f" or (values == np.rint(values)).all())
    return values.astype(np.int64 if is_whole else np.float64, copy=False)


def values_of_added_classes(metric: MetricInfo, records: Records, protocol: ScoringProtocol) -> np.ndarray:
    """Values by case and class. They are right only for classes that were added to the records, and are in no mask."""
    if metric.perfect is None and isinstance(metric, Metric) and not metric.statistic.needs_scores:
        return values_of(metric, records, protocol).astype(float)
    weights = np.ones((1, len(records.ids))) if metric.pooled else None
    shape = (1 if metric.pooled else len(records.ids), len(records.classes.names))
    values = _where_absent(metric, np.full(shape, np.nan), np.full(shape, True), protocol)
    return _with_rules_of_cases(metric, values, records, protocol, weights)


def perfect_where_absent(
    metric: MetricInfo, values: np.ndarray, records: Records, weights: np.ndarray | None = None
) -> np.ndarray:
    """The values of `values_of`, with the perfect value wherever a class is rightly absent."""
    if metric.perfect is None or not np.isnan(values).any():
        return values
    if metric.pooled and weights is None:
        weights = np.ones((1, len(records.ids)))
    if isinstance(metric, Metric) and metric.statistic.is_absent and metric.statistic.name in records.tables:
        absent = metric.statistic.is_absent(_columns(metric.statistic, records, weights))
    else:
        absent = _both_are_empty(records, weights)
    return np.where(np.isnan(values), _where_absent(metric, values, absent, {"both_empty": "perfect"}), values)


def values_of_pooled_rows(
    metric: Metric,
    cases: Sequence[Mapping],
    names: tuple[str, ...],
    protocol: ScoringProtocol,
) -> np.ndarray:
    """The values from each case's rows by class. A class without rows gets 0, before the rules for empty masks."""
    places = [
        index for index, (case, name) in enumerate((case, name) for case in cases for name in names) if name in case
    ]
    rows = [case[name] for case in cases for name in names if name in case]
    values = np.zeros(len(cases) * len(names))
    if rows:
        values[places] = _checked(metric, metric.formula(rows, **_arguments(metric, names, protocol)), (len(rows),))
    return values.reshape(len(cases), len(names))


def _columns(statistic: Statistic, records: Records, weights: np.ndarray | None) -> Columns:
    table = records.tables.get(statistic.name)
    if isinstance(table, ObjectTable):
        columns: Columns = object_columns(table, records, weights)
    elif isinstance(table, CaseTable):
        columns = Columns(_by_case_or_pooled(table.columns, weights))
        if statistic.rows == "object":  # earlier formats saved the prepared sums in place of the objects
            return columns
    else:
        shape = (len(records.ids if weights is None else weights), len(records.classes.names))
        return NoColumns(shape, by_object=statistic.rows == "object" and not statistic.prepare)
    return statistic.prepare(columns) if statistic.prepare else columns


def object_columns(table: ObjectTable, records: Records, weights: np.ndarray | None) -> ObjectColumns:
    classes = len(records.classes.names)
    cells = table.columns["case"] * classes + table.columns["class"]
    return ObjectColumns(table.columns, cells, (len(records.ids), classes), weights)


def _by_case_or_pooled(columns: Mapping[str, np.ndarray], weights: np.ndarray | None) -> dict[str, np.ndarray]:
    by_case = by_case_and_class(columns)
    return by_case if weights is None else {name: weighted_sums(weights, column) for name, column in by_case.items()}


def _arguments(metric: Metric, names: tuple[str, ...], protocol: ScoringProtocol) -> dict[str, object]:
    """A formula's options. They are taken from the protocol, so a formula cannot read an option that is not saved."""
    arguments = {}
    for option in metric.formula_options:
        value = protocol[option]
        if option in BY_CLASS_OPTIONS and isinstance(value, dict):
            value = np.array([value.get(name, np.nan) for name in names])
        arguments[option] = value
    return arguments


def _checked(metric: Metric, values: object, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(values)
    if array.shape == shape:
        return array
    if array.shape == (shape[0], 1) and len(shape) == 2:  # the same for every class
        return np.broadcast_to(array, shape)
    raise InputError(
        f"The formula of {metric.name!r} returned the shape {array.shape}, but {shape} is needed. Return an array "
        "with a value for each case and class."
    )


def _where_missed(
    metric: Metric, values: np.ndarray, records: Records, protocol: ScoringProtocol, weights: np.ndarray | None
) -> np.ndarray:
    counts = Counts(_by_case_or_pooled(records.columns(COUNTS), weights))
    is_miss = metric.statistic.is_miss or one_is_empty
    return np.where((counts.tp == 0) & is_miss(counts, protocol), _value_of_a_miss(metric, records, protocol), values)


def _both_are_empty(records: Records, weights: np.ndarray | None) -> np.ndarray:
    counts = records.columns(COUNTS)
    voxels = counts["predicted"] + counts["reference"]
    return (voxels if weights is None else weights @ voxels) == 0


def _with_failures(
    metric: MetricInfo, values: np.ndarray, rows: list[int], records: Records, protocol: ScoringProtocol
) -> np.ndarray:
    """Every class of these cases gets the metric's worst value, or the value of a miss if there is no worst."""
    lowest, highest = metric.value_range
    worst = {1: lowest, -1: highest, 0: np.inf}[metric.better]
    if np.isinf(worst) and metric.one_empty is None:  # the empty prediction's value stands
        return values
    has_failed = np.isin(np.arange(len(values)), rows)[:, None]
    return np.where(has_failed, _value_of_a_miss(metric, records, protocol) if np.isinf(worst) else worst, values)


def _value_of_a_miss(metric: MetricInfo, records: Records, protocol: ScoringProtocol) -> np.ndarray | float:
    if metric.one_empty != "missing":
        return cast(float, metric.one_empty)
    if protocol["missing_distance"] != "diagonal":
        return cast(float, protocol["missing_distance"])
    geometry = records.columns(GEOMETRY)
    by_case = diagonals(geometry["shape"], geometry["spacing"])
    return by_case.max(initial=0) if metric.pooled else by_case[:, None]


def _where_absent(metric: MetricInfo, values: np.ndarray, absent: np.ndarray, protocol: ScoringProtocol) -> np.ndarray:
    if metric.perfect is None:
        return values
    if metric.overall:
        absent = np.all(absent, axis=1, keepdims=True)
    return np.where(absent, metric.perfect if protocol["both_empty"] == "perfect" else np.nan, values)


def _with_rules_of_cases(
    metric: MetricInfo, values: np.ndarray, records: Records, protocol: ScoringProtocol, weights: np.ndarray | None
) -> np.ndarray:
    """Apply the rules for `empty_reference`, for failed cases, and for classes that are not annotated."""
    counts = records.columns(COUNTS)
    if protocol.get("empty_reference") == "skip" and metric.perfect is not None and not metric.pooled:
        no_reference = counts["reference"] == 0
        values = np.where(no_reference.all(axis=1, keepdims=True) if metric.overall else no_reference, np.nan, values)
    if not metric.pooled and (failures := records.failures):
        values = _with_failures(metric, values, list(failures), records, protocol)
    if counts["voxels"].ndim == 2 and not metric.overall:  # a class without voxels was not annotated
        annotated_voxels = counts["voxels"] if weights is None else weights @ counts["voxels"]
        values = np.where(annotated_voxels == 0, np.nan, values)
    return values
