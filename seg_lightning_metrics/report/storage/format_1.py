"""Format 1, which release 0.1.0 wrote. It has curves in place of histograms, and no shapes, spacings or sources."""

from __future__ import annotations

import math
from typing import cast

import numpy as np

from ...classes import Classes
from ...engine.records import COUNTS, GEOMETRY, Records
from ...engine.results import Results
from ...engine.tables import CaseTable, Groups, PooledTable, Table
from ...engine.worst_cases import Picture
from ...inputs.batch import Sources
from ...inputs.spacing import Unit
from ...metrics import Metric, MetricInfo, find_metric
from ...metrics.confusion import agreement, confusion, rows_of
from .json_arrays import Json, curve_tables, metric_values, read_array

_NOT_RECORDED = "not recorded"


def decode(stored: Json) -> Results:
    protocol = stored["protocol"]
    protocol["postprocess"] = None  # release 0.1.0 had none
    if protocol["missing_distance"] == "inf":
        protocol["missing_distance"] = math.inf
    records = _records(stored)
    cases = len(records.ids)
    classes = len(records.classes.names)
    metrics = {name: _metric(name, rows, classes) for name, rows in stored["values"].items()}
    declared = [metric for metric in metrics.values() if isinstance(metric, Metric)]
    return Results(
        records=records,
        metrics=metrics,
        values={name: metric_values(stored["values"][name], metrics[name], cases, classes) for name in metrics},
        protocol=protocol,
        methods=list(dict.fromkeys(sentence for metric in declared for sentence in metric.sentences(protocol))),
        sources=dict.fromkeys(Sources._fields, _NOT_RECORDED),
        prediction_format=stored["reading"],
        notes=stored["notes"],
        failures=stored["failures"],
        stored_curves=curve_tables(stored["curves"]),
    )


def _metric(name: str, rows: Json, classes: int) -> MetricInfo:
    """Only the name was saved. If a user's metric is not declared in this process, its values tell the rest."""
    try:
        return find_metric(name)
    except ValueError:
        overall = bool(rows) and len(rows[0]) < classes
        return MetricInfo(name=name, better=0, overall=overall, pooled=name.endswith("_pooled"))


def _records(stored: Json) -> Records:
    protocol = stored["protocol"]
    cases = len(stored["cases"])
    names = tuple(stored["classes"])
    labels = tuple(tuple(protocol["classes"][name]) for name in names)
    classes = Classes(names, labels, next((name for name in names if 0 in protocol["classes"][name]), None))

    def column(name: str, *shape: int, dtype: type = np.int64) -> np.ndarray:
        return np.array(stored["counts"][name], dtype).reshape(cases, *shape)

    counts = {name: column(name, len(names)) for name in ("tp", "predicted", "reference")}
    counts["voxels"] = column("voxels")
    counts["voxel_volume"] = column("voxel_volume", dtype=float) * (1000 if protocol.get("volume_unit") == "mL" else 1)
    geometry = {
        "order": np.arange(cases),
        "dims": np.zeros(cases, int),
        "unit": np.full(cases, int(Unit.MM if protocol["unit"] == "mm" else Unit.VOXELS)),
        "shape": np.zeros((cases, 3), int),
        "spacing": np.full((cases, 3), np.nan),
    }
    tables: dict[str, Table] = {COUNTS: CaseTable(counts), GEOMETRY: CaseTable(geometry, by_class=False)}
    if any(name.startswith(("pixel_accuracy", "confusion_matrix")) for name in stored["values"]):
        tables[agreement.__name__] = CaseTable({"agreeing": column("agreeing"), "voxels": counts["voxels"]})
    if stored["confusion"] is not None:
        matrix = np.array(stored["confusion"], np.int64).reshape((len(classes.foreground.names) + 1,) * 2)
        tables[confusion.__name__] = PooledTable(
            total=cast(Groups, rows_of(matrix, classes)), in_total=list(range(cases))
        )
    pictures = {stored["cases"].index(picture["case"]): _picture(picture) for picture in stored["pictures"]}
    sources = frozenset([Sources(*[_NOT_RECORDED] * len(Sources._fields))])
    return Records(stored["cases"], classes, False, tables, sources, pictures)


def _picture(stored: Json) -> Picture:
    masks = read_array(stored["masks"]["zlib"], np.dtype(bool), stored["masks"]["shape"])
    scan = stored["scan"] and read_array(stored["scan"]["zlib"], np.dtype(np.uint8), stored["scan"]["shape"])
    return Picture(**stored | {"masks": masks, "scan": scan})
