"""Format 4: the values, the records from which reports can be cut and merged, and a checksum."""

from __future__ import annotations

import hashlib
import json
import math

import numpy as np

from ...engine.records import Records
from ...engine.results import Note, Results
from ...metrics import MetricInfo, as_loaded
from ...metrics.declarations import ANY_NUMBER
from ..changes import has_formula
from ..stats.estimates import interval_of
from ..stats.means import weights_of
from .json_arrays import Json, compress, curve_tables, decompress, read_protocol, read_values, to_lists

_MOST_READABLE = 100_000  # values of one metric. More are compressed, because reading so much text takes seconds
_NUMBERS = ("perfect", "one_empty")


def encode(results: Results) -> dict[str, Json]:
    protocol = dict(results.protocol)
    if protocol["missing_distance"] == math.inf:
        protocol["missing_distance"] = "inf"
    metrics = {name: _plain_metric(metric) for name, metric in results.metrics.items()}
    loaded = [_metric(name, plain) for name, plain in metrics.items()]
    without_formula = [metric.name for metric in loaded if metric.pooled and not has_formula(metric)]
    intervals = {name: interval_of([results], name, weights_of(results)) for name in without_formula}
    stored = {
        "format_version": 4,
        "written_by": f"seg_lightning_metrics {results.version}",
        "protocol": protocol,
        "methods": results.methods,
        "sources": dict(results.sources),
        "prediction_format": results.prediction_format,
        "notes": [note._asdict() for note in results.notes],
        "failures": dict(results.failures),
        "worst_cases": results.worst_cases,
        "counts_absent_classes": results.counts_absent_classes,
        "classes": results.classes,
        "cases": results.cases,
        "metrics": metrics,
        "values": {
            name: to_lists(values) if values.size <= _MOST_READABLE else compress(values)
            for name, values in results.values.items()
        },
        "intervals": {name: to_lists(limits) for name, limits in intervals.items()},
        "curves": {
            kind: {column: to_lists(table[column].to_numpy()) for column in table}
            for kind, table in results.stored_curves.items()
        },
        "records": compress({part: value for part, value in results.records.to_plain().items() if part != "ids"}),
    }
    return stored | {"checksum": _checksum(stored)}


def decode(stored: Json) -> Results:
    verify_checksum(stored)
    return with_records(stored, Records.from_plain(decompress(stored["records"]) | {"ids": stored["cases"]}))


def verify_checksum(stored: Json) -> None:
    if stored.pop("checksum") != _checksum(stored):
        raise ValueError("its content does not match its checksum")


def with_records(stored: Json, records: Records) -> Results:
    metrics = {name: _metric(name, info) for name, info in stored["metrics"].items()}
    return Results(
        records=records,
        metrics=metrics,
        values=read_values(stored["values"], metrics, records),
        protocol=read_protocol(stored["protocol"]),
        methods=stored["methods"],
        sources=stored["sources"],
        prediction_format=stored["prediction_format"],
        notes=tuple(Note(**note) for note in stored["notes"]),
        failures=stored["failures"],
        worst_cases=stored["worst_cases"],
        version=stored["written_by"].removeprefix("seg_lightning_metrics "),
        counts_absent_classes=stored["counts_absent_classes"],
        stored_intervals={name: np.array(intervals, float) for name, intervals in stored["intervals"].items()},
        stored_curves=curve_tables(stored["curves"]),
    )


def _checksum(stored: Json) -> str:
    """The checksum shows an edit or damage, but not a change in white space. It is not a signature."""
    return hashlib.sha256(json.dumps(stored).encode()).hexdigest()


def _plain_metric(metric: MetricInfo) -> Json:
    """JSON has neither infinity nor NaN, so these numbers are written as text."""
    plain = metric.as_dict() | {"value_range": [str(limit) for limit in metric.value_range]}
    return plain | {key: str(plain[key]) for key in _NUMBERS if plain[key] is not None}


def _metric(name: str, plain: Json) -> MetricInfo:
    """A field that an earlier format lacks gets its default."""
    info = plain | {key: float(plain[key]) for key in _NUMBERS if plain.get(key) not in (None, "missing")}
    info["options"] = tuple(plain["options"])
    info["value_range"] = tuple(map(float, plain.get("value_range", ANY_NUMBER)))
    return as_loaded(MetricInfo(name=name, **info))
