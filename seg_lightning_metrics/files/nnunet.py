"""nnU-Net's `summary.json`, for the programs that read it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..classes import is_sequence
from ..metrics.columns import ratio
from ..report.report import Report
from ..report.stats.means import class_means
from ..report.writing import write_whole
from .layout.case_files import CaseFiles, Parts


def _class_keys(report: Report, given_classes: object) -> list[str]:
    """nnU-Net writes a label as `1`, and a region that is given as a list as `(1, 3)` or `(3,)`."""
    classes = report.results.records.classes
    if len(set(classes.labels)) < len(classes.labels):  # named structures have no labels of their own
        return list(classes.names)
    has_regions = any(len(labels) > 1 for labels in classes.labels)
    keys = []
    for name, labels in zip(classes.names, classes.labels, strict=True):
        given = given_classes.get(name) if isinstance(given_classes, Mapping) else None
        if isinstance(given, Sequence) and is_sequence(given):
            keys.append(str(tuple(map(int, given))))
        else:
            keys.append(str(labels) if len(labels) > 1 or (has_regions and given is None) else str(labels[0]))
    return keys


def _columns(report: Report) -> dict[str, np.ndarray]:
    """Each column as `(cases, classes)`. nnU-Net's own columns follow nnU-Net's rules for empty masks, not ours."""
    counts = report.results.counts
    union = counts.predicted + counts.reference - counts.tp
    columns = {
        "Dice": ratio(2 * counts.tp, counts.predicted + counts.reference),
        "IoU": ratio(counts.tp, union),
        "TP": counts.tp,
        "FP": counts.predicted - counts.tp,
        "FN": counts.reference - counts.tp,
        "TN": counts.voxels - union,
        "n_pred": counts.predicted,
        "n_ref": counts.reference,
    }
    if (counts.voxels == 0).any():  # a structure that was not annotated
        columns = {name: np.where(counts.voxels == 0, np.nan, values) for name, values in columns.items()}
    for name, metric in report.results.metrics.items():
        if not (metric.pooled or metric.overall or name in ("dice", "iou", "tp", "fp", "fn", "tn")):
            columns[name] = report.results.values[name]
    return columns


def _path_of(parts: Parts) -> str | None:
    if not parts:
        return None
    return str(parts[0].path if len(parts) == 1 else parts[0].path.parent)


def write_summary(path: Path, report: Report, cases: Sequence[CaseFiles], given_classes: object) -> None:
    """`given_classes` is the option `classes` as the user wrote it."""
    keys = _class_keys(report, given_classes)
    columns = _columns(report)
    means = {name: class_means(values) for name, values in columns.items()}
    foreground = [name != report.results.records.classes.background for name in report.classes]
    by_name = {case.name: case for case in cases}

    def by_class(values: Mapping[str, np.ndarray]) -> dict[str, dict[str, float]]:
        return {key: {name: own[index].item() for name, own in values.items()} for index, key in enumerate(keys)}

    summary = {
        "foreground_mean": {name: float(values[foreground].mean()) for name, values in means.items()},
        "mean": by_class(means),
        "metric_per_case": [
            {
                "metrics": by_class({name: values[row] for name, values in columns.items()}),
                "prediction_file": _path_of(by_name[case].pred),
                "reference_file": _path_of(by_name[case].reference),
            }
            for row, case in enumerate(report.results.cases)
        ],
    }
    write_whole(path, json.dumps(summary, indent=4, sort_keys=True))
