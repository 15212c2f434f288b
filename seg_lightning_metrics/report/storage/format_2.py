"""Format 2: the values as readable lists, and the records from which reports can be cut and merged."""

from __future__ import annotations

import math

import numpy as np

from ...engine.records import Records
from ...engine.results import Results
from ...metrics import MetricInfo, find_metric
from ...version import __version__
from ..data import ReportData
from .json_arrays import Json, compress, curve_tables, decompress, metric_values, to_lists


def encode(report: ReportData) -> dict[str, Json]:
    results = report.results
    protocol = dict(results.protocol)
    if protocol["missing_distance"] == math.inf:
        protocol["missing_distance"] = "inf"
    without_formula = [name for name, metric in results.metrics.items() if metric.pooled and not metric.built_in]
    return {
        "written_by": f"seg_lightning_metrics {__version__}",
        "protocol": protocol,
        "methods": results.methods,
        "sources": results.sources,
        "prediction_format": results.prediction_format,
        "notes": results.notes,
        "failures": results.failures,
        "classes": results.classes,
        "cases": results.cases,
        "metrics": {name: metric.as_dict() for name, metric in results.metrics.items()},
        "values": {name: to_lists(values) for name, values in results.values.items()},
        "intervals": {name: to_lists(_intervals(report, name)) for name in without_formula},
        "curves": {
            kind: {column: to_lists(table[column].to_numpy()) for column in table}
            for kind, table in results.stored_curves.items()
        },
        "records": compress({part: value for part, value in results.records.to_plain().items() if part != "ids"}),
    }


def decode(stored: Json) -> Results:
    protocol = stored["protocol"]
    if protocol["missing_distance"] == "inf":
        protocol["missing_distance"] = math.inf
    records = Records.from_plain(decompress(stored["records"]) | {"ids": stored["cases"]})
    metrics = {name: _metric(name, info) for name, info in stored["metrics"].items()}
    cases = len(records.ids)
    classes = len(records.classes.names)
    return Results(
        records=records,
        metrics=metrics,
        values={name: metric_values(stored["values"][name], metrics[name], cases, classes) for name in metrics},
        protocol=protocol,
        methods=stored["methods"],
        sources=stored["sources"],
        prediction_format=stored["prediction_format"],
        notes=stored["notes"],
        failures=stored["failures"],
        stored_intervals={name: np.array(intervals, float) for name, intervals in stored["intervals"].items()},
        stored_curves=curve_tables(stored["curves"]),
    )


def _intervals(report: ReportData, metric: str) -> np.ndarray:
    rows = report.summary[report.summary["metric"] == metric]
    return rows[["ci_low", "ci_high"]].to_numpy().T


def _metric(name: str, info: Json) -> MetricInfo:
    """A user's formula is never looked up: one of the same name in this process may be another."""
    described = MetricInfo(name=name, **info | {"options": tuple(info["options"])})
    try:
        declared = find_metric(name) if described.built_in else described
    except ValueError:  # a later release wrote the report, and has this metric
        return described
    return declared if declared.built_in else described
