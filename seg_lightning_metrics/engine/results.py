"""From every rank's records to the value of each metric, with the empty-mask rules applied."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..classes import Classes
from ..errors import InputError
from ..inputs.geometry import KNOWN
from ..inputs.prediction_format import Reading
from ..kernels.cpu.histograms import bins_of, pool
from ..kernels.types import Histograms
from ..metrics import Metric
from ..metrics.counts import Counts
from ..options import Options
from .pool import Pooled
from .records import CASE_FIELDS, Records
from .worst_cases import Picture

Part = tuple[Records | None, Pooled, list[tuple[int, Picture]]]
_RECORDED = ("convention", "both_empty", "missing_distance", "smooth", "ignore_index", "threshold")
_LESION_OPTIONS = ("lesion_dilation", "lesion_min_volume")


@dataclass
class Results:
    cases: list[str]
    classes: list[str]
    values: dict[str, np.ndarray]  # by metric: (cases, classes). Pooled has one row, and overall one column
    counts: Counts
    protocol: dict[str, Any]  # all that two reports must share to be compared
    reading: str = ""
    histograms: Histograms | None = None
    confusion: np.ndarray | None = None
    pictures: list[Picture] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # by case that could not be scored


def natural(text: str) -> list[Any]:
    """A sort key under which case2 comes before case10."""
    return [[int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]{1,18})", text))], text]


def with_empty_rules(
    metric: Metric, values: np.ndarray, counts: Counts, both_empty: str, absent: Any = None
) -> np.ndarray:
    """Overwrite the formula's values where both masks are empty, or else where `absent` says."""
    if metric.perfect is None:
        return values
    if absent is None:
        absent = counts.predicted + counts.reference == 0
    if metric.overall:
        absent = absent.all(axis=1, keepdims=True)
    return np.where(absent, metric.perfect if both_empty == "perfect" else np.nan, values)


def _sorted(records: Records) -> tuple[Records, list[str]]:
    """The cases in their final order, each with a name of its own."""
    order, rows = records.cases["order"], list(range(len(records.ids)))
    if len(rows) > 1:
        by_order = np.argsort(np.abs(order), kind="stable").tolist()
        if order.min() < 0:
            by_order.sort(key=lambda row: natural(records.ids[row] or ""))
        records = records if by_order == rows else records.take(by_order)
    names = [str(row) if name is None else name for row, name in enumerate(records.ids)]
    if len(taken := set(names)) < len(names):
        seen: Counter[str] = Counter()
        for row, name in enumerate(names):
            seen[name] += 1
            while seen[name] > 1 and names[row] in taken:
                names[row] = f"{name}#{seen[name]}"
                seen[name] += names[row] in taken
            taken.add(names[row])
    return records, names


def _two_level_histograms(counts: Counts, classes: Classes, reading: Reading, options: Options) -> Histograms:
    """The histograms of scores that were all 0 or 1, and were taken for masks until others told what they are."""
    odds = np.tile([-np.inf, np.inf], (len(classes.names), 1))
    if reading.pred_type == "logits":
        if reading.activation == "softmax":
            inside = np.array([len(labels) for labels in classes.labels])
            outside = (reading.channels or 0) - inside
            odds = np.log(np.stack([inside / (outside + math.e - 1), (inside + math.e - 1) / outside], axis=1))
        elif options.threshold == 0.5:
            odds[:] = 0, 1
        else:
            raise InputError("Scores of only 0 and 1 were read as masks, and later ones as logits. Set `pred_type`.")
    levels = np.empty((*counts.tp.shape, 2, 3), np.int64)
    levels[..., 0] = bins_of(odds.ravel()).reshape(odds.shape)
    levels[..., 0, 1], levels[..., 0, 2] = counts.voxels - counts.predicted, counts.reference - counts.tp
    levels[..., 1, 1], levels[..., 1, 2] = counts.predicted, counts.tp
    return [pair[pair[:, 1] > 0] for pair in levels.reshape(-1, 2, 3)]


def _no_records(options: Options) -> Records:
    classes = options.classes or Classes(("1",), ((1,),))
    classes = classes if options.include_background else classes.foreground
    names = ["both", "predicted", "reference", "lesions", *(metric.name for metric in options.metrics_for(True))]
    return Records(
        [], np.zeros(0, CASE_FIELDS), classes, True, {name: np.zeros((0, len(classes.names)), int) for name in names}
    )


def _protocol(records: Records, metrics: Sequence[Metric], options: Options) -> dict[str, Any]:
    names, in_mm, dims = (
        records.classes.names,
        KNOWN in records.cases["trust"].tolist(),
        set(records.cases["dims"].tolist()),
    )
    protocol: dict[str, Any] = {
        "classes": dict(zip(names, map(list, records.classes.labels), strict=True)),
        "unit": "mm" if in_mm else "voxels",
    }
    protocol |= {name: getattr(options, name) for name in _RECORDED}
    protocol["class_weights"] = dict(zip(names, options.by_class("class_weights", names, 1.0).tolist(), strict=True))
    if not any(protocol["class_weights"].values()):
        raise InputError("All `class_weights` are 0. Give at least one class a weight.")
    protocol["tolerance"] = options.tolerance
    if not isinstance(options.tolerance, float):
        tolerances = zip(names, options.by_class("tolerance", names, -1).tolist(), strict=True)
        protocol["tolerance"] = {name: tolerance for name, tolerance in tolerances if tolerance >= 0}
    if any(metric.unit == "volume" for metric in metrics):
        if in_mm and len(dims) > 1:
            raise InputError("Some cases are 2D and some 3D, so volumes would mix mm² and mL. Score them apart.")
        protocol["volume_unit"] = "voxels" if not in_mm else "mL" if 3 in dims else "mm²"
    if any(metric.statistic == "lesions" for metric in metrics):
        protocol |= {name: getattr(options, name) for name in _LESION_OPTIONS}
    return protocol | {"preset": options.preset}


def _counts(records: Records, protocol: dict[str, Any]) -> Counts:
    columns, cases = records.columns, records.cases[:, None]
    volume = cases["voxel_volume"] / (1000 if protocol.get("volume_unit") == "mL" else 1)
    sizes = columns["both"], columns["predicted"], columns["reference"]
    return Counts(*sizes, cases["voxels"], cases["agreeing"], volume, protocol["smooth"])


def _values(
    metric: Metric, records: Records, counts: Counts, histograms: Histograms | None, both_empty: str
) -> np.ndarray:
    if metric.pooled:
        counts = counts.pool(np.ones((1, len(records.ids)), np.int64))
    if metric.statistic == "counts":
        values = metric.formula(counts)
    else:
        values = metric.formula(histograms)[None] if metric.pooled else records.columns[metric.name]
    if metric.statistic == "lesions":
        values = with_empty_rules(metric, values, counts, both_empty, records.columns["lesions"] == 0)
    elif np.count_nonzero(counts.tp) < counts.tp.size:  # else no mask is empty
        if metric.one_empty is not None:
            worst = records.cases["missing_distance"][:, None] if metric.one_empty == "missing" else metric.one_empty
            values = np.where((counts.predicted == 0) | (counts.reference == 0), worst, values)
        values = with_empty_rules(metric, values, counts, both_empty)
    return values.astype(np.int64 if metric.unit == "count" else np.float64, copy=False)


def finish(parts: Sequence[Part], reading: Reading, options: Options, worst_cases: int) -> Results:
    """Join the ranks' parts. Ties in order go to the lower rank, as a DistributedSampler deals the cases."""
    some = [records for records, _, _ in parts if records]
    records, names = _sorted(Records.join(some) if some else _no_records(options))
    classes, metrics = records.classes, options.metrics_for(reading.has_scores)
    protocol = _protocol(records, metrics, options)
    counts = _counts(records, protocol)
    pooled = parts[0][1] if len(parts) == 1 else Pooled.add_up([part[1] for part in parts])

    histograms, ranking = pooled.histograms, [metric for metric in metrics if metric.statistic == "histograms"]
    if ranking and (len(late := np.flatnonzero(~records.cases["ranked"])) or not names):
        masks, count = _two_level_histograms(counts.take(late), classes, reading, options), len(classes.names)
        records = replace(records, columns=dict(records.columns))
        for metric in ranking:
            records.columns[metric.name] = records.columns.get(metric.name, counts.tp).astype(float)
            records.columns[metric.name][late] = metric.formula(masks).reshape(len(late), count)
        by_case = [masks[first : first + count] for first in range(0, len(masks), count)]
        histograms = pool([histograms or [np.empty((0, 3), np.int64)] * count, *by_case])

    # A matrix that some cases had no part in would mislead.
    whole = pooled.confusion and sum(pooled.confusion.values()) == counts.voxels.sum()
    return Results(
        names,
        list(classes.names),
        {metric.name: _values(metric, records, counts, histograms, options.both_empty) for metric in metrics},
        counts,
        protocol,
        str(reading),
        histograms,
        pooled.matrix(classes.foreground.names) if whole else None,
        _worst(parts, records, names, worst_cases),
    )


def _worst(parts: Sequence[Part], records: Records, names: list[str], count: int) -> list[Picture]:
    """The worst pictures of all ranks, under their cases' final names."""
    pictures = [(order, rank, picture) for rank, part in enumerate(parts) for order, picture in part[2]]
    named = []
    for order, rank, picture in pictures:
        rows = [
            row for row in np.flatnonzero(records.cases["order"] == order) if (records.ids[row] or "") == picture.case
        ]
        before = sum(1 for other, _, _ in parts[:rank] if other and not picture.case and order in other.cases["order"])
        named.append((picture.dice, rows[before], replace(picture, case=names[rows[before]])))
    return [picture for _, _, picture in sorted(named, key=lambda entry: entry[:2])[:count]]
