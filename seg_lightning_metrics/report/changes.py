"""Changed copies of results, as selecting, merging and comparing need them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeGuard, cast

import numpy as np

from ..classes import Classes
from ..engine.finishing import volume_unit_in_mm
from ..engine.formulas import MM3_PER_ML, values_of, values_of_added_classes
from ..engine.records import GEOMETRY
from ..engine.results import Results
from ..engine.tables import CaseTable, Groups, ObjectTable, Placed, PooledTable, Table
from ..errors import InputError, listed
from ..inputs.space.spacing import Unit
from ..metrics import Metric, MetricInfo
from ..metrics.declarations import ScoringProtocol


def take_cases(results: Results, rows: Sequence[int]) -> Results:
    """The results of the given cases, in that order. Pooled values are not computed again."""
    values = {}
    for name, metric in results.metrics.items():
        values[name] = results.values[name] if metric.pooled else results.values[name][list(rows)]
    return replace(results, records=results.records.take(rows), values=values)


def take_metrics(results: Results, names: Sequence[str]) -> Results:
    metrics = {name: results.metrics[name] for name in names}
    return replace(
        results,
        metrics=metrics,
        values={name: results.values[name] for name in names},
        methods=methods_for(metrics, results.protocol, [results]),
        stored_intervals={name: limits for name, limits in results.stored_intervals.items() if name in metrics},
    )


def with_classes(results: Results, classes: Classes) -> Results:
    """The results with other classes, matched by name. A new class is absent from every case.

    The values of overall metrics are not computed again.
    """
    if classes.names == results.records.classes.names:
        return results
    places = np.array([classes.names.index(name) if name in classes.names else -1 for name in results.classes])
    kept = places >= 0
    old = results.records
    dropped = set(old.classes.names) - set(classes.names)
    tables = {name: _moved(table, places, len(old.ids), classes, dropped) for name, table in old.tables.items()}
    records = replace(old, classes=classes, tables=tables)

    protocol = dict(results.protocol)
    protocol["classes"] = dict(zip(classes.names, map(list, classes.labels), strict=True))
    weights = cast(dict[str, float], protocol["class_weights"])
    protocol["class_weights"] = {name: weights.get(name, 1.0) for name in classes.names}
    tolerances = protocol["tolerance"]
    if isinstance(tolerances, dict):
        protocol["tolerance"] = {name: tolerances[name] for name in classes.names if name in tolerances}

    values = dict(results.values)
    for name, metric in results.metrics.items():
        if not metric.overall:
            moved = values_of_added_classes(metric, records, protocol)
            moved[:, places[kept]] = results.values[name][:, kept]
            values[name] = moved if np.isnan(moved).any() else moved.astype(results.values[name].dtype)
    methods = methods_for(results.metrics, protocol, [results])
    return replace(results, records=records, values=values, protocol=protocol, methods=methods, stored_intervals={})


def with_pooled_values(results: Results) -> Results:
    """Compute the pooled metrics again for the present cases. A note names the metrics that must be left out."""
    values = {}
    no_formula = []
    no_rows = []
    for name, metric in results.metrics.items():
        if not metric.pooled:
            values[name] = results.values[name]
        elif not isinstance(metric, Metric):
            no_formula.append(name)
        elif metric.statistic.rows == "pooled" and not results.has_total(metric.statistic.name):
            no_rows.append(name)
        else:
            values[name] = values_of(metric, results.records, results.protocol)
    notes = []
    if no_formula:
        notes.append(f"Left out, because a saved report does not hold a user's formula: {listed(no_formula)}.")
    if no_rows:
        notes.append(f"Left out, because the histograms of exactly these cases were not kept: {listed(no_rows)}.")
    if not values:
        raise InputError(f"No metric remains. {' '.join(notes)} Score these cases again.")
    return take_metrics(replace(results.with_notes(*notes), values=values, stored_intervals={}), list(values))


def methods_for(metrics: Mapping[str, MetricInfo], protocol: ScoringProtocol, origins: Sequence[Results]) -> list[str]:
    """The sentences of the metrics, after all other sentences of `origins`, such as those on post-processing."""
    others = []
    for origin in origins:
        of_metrics = _sentences(origin.metrics, origin.protocol)
        others += [sentence for sentence in origin.methods if sentence not in of_metrics]
    return list(dict.fromkeys(others + _sentences(metrics, protocol)))


def has_formula(metric: MetricInfo) -> TypeGuard[Metric]:
    return isinstance(metric, Metric)


def _sentences(metrics: Mapping[str, MetricInfo], protocol: ScoringProtocol) -> list[str]:
    return [sentence for metric in metrics.values() if has_formula(metric) for sentence in metric.sentences(protocol)]


def _moved(table: Table, places: np.ndarray, cases: int, classes: Classes, dropped: set[str]) -> Table:
    if isinstance(table, CaseTable):
        return CaseTable.concat([Placed(table, 0, places)], cases, len(classes.names))
    if isinstance(table, ObjectTable):
        columns = table.columns | {"class": places[table.columns["class"]]}
        return ObjectTable({name: column[columns["class"] >= 0] for name, column in columns.items()})
    total: Groups = {name: rows for name, rows in table.total.items() if name not in dropped}
    return PooledTable(total=total, in_total=table.in_total, of_scores=table.of_scores)


def in_mm(results: Results) -> Results:
    """Read steps of 1 from an affine as 1 mm. Results that have no spacing at all stay in voxels."""
    geometry = results.records.columns(GEOMETRY)
    if not results.cases or results.protocol["unit"] == "mm" or (geometry["unit"] == Unit.VOXELS).any():
        return results
    protocol = results.protocol | {"unit": "mm"}
    values = dict(results.values)
    if "volume_unit" in protocol:
        protocol["volume_unit"] = volume_unit_in_mm(results.records)
        for name, metric in results.metrics.items():
            if metric.unit == "volume" and protocol["volume_unit"] == "mL":
                values[name] = values[name] / MM3_PER_ML
    return replace(results, protocol=protocol, values=values, methods=methods_for(results.metrics, protocol, [results]))
