"""Format 1, which release 0.1.0 wrote. It has curves in place of histograms, and no shapes, spacings or sources."""

from __future__ import annotations

from typing import cast

import numpy as np

from ...classes import Classes
from ...engine.formulas import values_of
from ...engine.records import COUNTS, GEOMETRY, Records
from ...engine.results import Note, Results
from ...engine.tables import CaseTable, Groups, PooledTable, Table
from ...inputs.case_batch import Sources
from ...inputs.space.spacing import Unit
from ...metrics import Metric, MetricInfo, as_loaded, find_metric
from ...metrics.voxels.confusion import agreement, confusion, rows_of
from ..changes import methods_for
from .json_arrays import Json, curve_tables, read_array, read_protocol, read_values
from .slice_pictures import with_slice_pictures

_NOT_RECORDED = "not recorded"
_LONGEST_SIDE = 320  # of a picture, in pixels


def decode(stored: Json) -> Results:
    protocol = read_protocol(stored["protocol"]) | {"postprocess": None}  # release 0.1.0 had none
    records = _records(stored)
    classes = len(records.classes.names)
    metrics = {name: _metric(name, rows, classes) for name, rows in stored["values"].items()}
    results = Results(
        records=records,
        metrics=metrics,
        values=read_values(stored["values"], metrics, records),
        protocol=protocol,
        methods=methods_for(metrics, protocol, []),
        sources=dict.fromkeys(Sources._fields, _NOT_RECORDED),
        prediction_format=stored["reading"],
        notes=tuple(map(Note, stored["notes"])),
        failures=stored["failures"],
        worst_cases=len(stored["pictures"]),
        version="0.1.0",
        counts_absent_classes=True,
        stored_curves=curve_tables(stored["curves"]),
    )
    _check(results)
    return results


def _check(results: Results) -> None:
    """Format 1 has no checksum, so its parts are checked against each other."""
    if len({case for case in results.cases if isinstance(case, str)}) != len(results.cases):
        raise ValueError("the ids of the cases are not distinct texts")
    for entry in ("classes", "class_weights"):
        if list(cast(dict, results.protocol[entry])) != results.classes:
            raise ValueError(f"the protocol's {entry} do not match the report's classes")
    counts = results.counts
    in_either = counts.predicted + counts.reference - counts.tp
    if (
        (counts.tp < 0) | (counts.tp > np.minimum(counts.predicted, counts.reference)) | (in_either > counts.voxels)
    ).any():
        raise ValueError("the voxel counts contradict each other")
    for name, metric in results.metrics.items():
        if isinstance(metric, Metric) and metric.statistic.name == COUNTS:
            computed = values_of(metric, results.records, results.protocol)
            if not np.allclose(computed, results.values[name], rtol=1e-9, atol=1e-12, equal_nan=True):
                raise ValueError(f"the values of {name} do not follow from the voxel counts")


def _metric(name: str, rows: Json, classes: int) -> MetricInfo:
    """Only the name was saved. For a metric that is not declared in this process, the name and values must do."""
    try:
        declared = find_metric(name)
    except ValueError:
        overall = bool(rows) and len(rows[0]) < classes
        return MetricInfo(name=name, better=0, overall=overall, pooled=name.endswith("_pooled"))
    return as_loaded(declared.described())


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
    slices = {stored["cases"].index(picture["case"]): _slice(picture, names) for picture in stored["pictures"]}
    sources = frozenset([Sources(*[_NOT_RECORDED] * len(Sources._fields))])
    # Classes that are named by their labels, and that all occur, are what finding the labels gives.
    all_occur = (counts["predicted"] + counts["reference"]).any(axis=0).all()
    discovered = bool(all_occur) and classes == Classes.numbered(own[0] for own in labels)
    return with_slice_pictures(Records(stored["cases"], classes, discovered, tables, sources), slices, protocol["unit"])


def _slice(stored: Json, classes: tuple[str, ...]) -> Json:
    """A picture's sizes are checked before anything is unpacked, because a wrong size could fill the memory."""
    sides, layers, height, width = stored["masks"]["shape"]
    known = set(stored["classes"]) & set(classes)
    if (sides, layers) != (2, len(known)) or max(height, width) > _LONGEST_SIDE:
        raise ValueError("a picture does not fit the report")
    masks = read_array(stored["masks"]["zlib"], np.dtype(bool), stored["masks"]["shape"])
    scan = stored["scan"] and read_array(stored["scan"]["zlib"], np.dtype(np.uint8), (height, width))
    return stored | {"masks": masks, "scan": scan}
