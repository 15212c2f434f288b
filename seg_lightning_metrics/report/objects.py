"""The table with a row for each lesion or instance, and the curves of detection."""

from __future__ import annotations

from collections import defaultdict
from typing import cast

import numpy as np
import pandas as pd

from ..engine.formulas import object_columns
from ..engine.results import Results
from ..engine.tables import ObjectTable
from ..metrics import Metric
from ..metrics.columns import by_class, ratio
from ..metrics.detection import Ranking, case_ranking, falling, lesion_ranking
from ..metrics.objects import ObjectRows, Status, dice_of
from .agreement import volume_unit_of
from .changes import MM3_PER_ML
from .curves import Curve
from .curves import _long_table as long_table
from .names import as_unicode

_LISTED = (Status.FOUND, Status.MISSED, Status.FALSE)
_COLUMNS = ["case", "class", "status", "volume", "centre_i", "centre_j", "centre_k", "iou", "dice", "confidence"]
_MOST_POINTS = 2000  # on a curve


def objects_of(results: Results) -> pd.DataFrame:
    """As the first metric of objects matches them, at the first level of `match_iou`."""
    listing = _first_table(results, [metric for metric in _with_formula(results) if metric.statistic.lists_objects])
    if listing is None:
        return pd.DataFrame(columns=_COLUMNS)
    metric, table = listing
    shown = np.isin(table.columns["status"][:, 0], _LISTED)
    rows = {name: column[shown] for name, column in table.columns.items()}
    status = rows["status"][:, 0]
    unit = volume_unit_of(results)

    columns = {
        "case": _names(results.cases).take(rows["case"]),
        "class": _names(results.classes).take(rows["class"]),
        "status": _names([one.name.lower() for one in _LISTED]).take(status),
        "volume": rows["volume"] / _size_of(unit, results, rows["case"]),
    }
    if "id" in rows:
        columns["id"] = rows["id"]
    for axis, indices in zip("ijk", rows["centre"].T, strict=True):
        if axis != "k" or not np.isnan(indices).all():
            columns[f"centre_{axis}"] = indices
    if "position" in rows:
        columns |= {f"centre_{axis}": positions for axis, positions in zip("xyz", rows["position"].T, strict=True)}
    columns["iou"] = rows["iou"][:, 0]
    columns["dice"] = dice_of(rows["iou"][:, 0])
    for name in ("hd95", "nsd"):
        if name in rows:
            columns[name] = np.where(status == Status.FOUND, rows[name][:, 0], np.nan)
    columns["confidence"] = _probabilities(rows["log_odds"])
    objects = pd.DataFrame(columns)
    objects.attrs = {"volume_unit": unit, "matched_as": metric.name}
    return objects


def detection_curves(results: Results) -> dict[str, pd.DataFrame]:
    """At the first level of `match_iou`. A candidate is taken if its confidence is at least the threshold."""
    listing = _first_table(results, [metric for metric in _with_formula(results) if metric.statistic.needs_confidence])
    if listing is None:
        return {}
    cases = len(results.cases)
    rows = cast(ObjectRows, object_columns(listing[1], results.records, np.ones((1, cases))))
    by_kind: dict[str, dict[str, Curve]] = defaultdict(dict)
    for name, own in zip(map(as_unicode, results.classes), by_class(rows)[0], strict=True):
        lesions = lesion_ranking(rows, own, cases, level=0)
        if not lesions.wanted.any():
            continue
        thresholds, right, wrong = _steps(lesions)
        recall = right / lesions.wanted.sum()
        by_kind["froc"][name] = {"threshold": thresholds, "fp_per_case": wrong / cases, "sensitivity": recall}
        by_kind["lesion_pr"][name] = {
            "threshold": thresholds,
            "recall": recall,
            "precision": ratio(right, right + wrong, 1.0),
        }
        thresholds, right, wrong = _steps(case_ranking(rows, own, cases, level=0))
        if wrong[-1]:
            by_kind["case_roc"][name] = {"threshold": thresholds, "fpr": wrong / wrong[-1], "tpr": right / right[-1]}
    return {kind: long_table(by_kind[kind]) for kind in sorted(by_kind)}


def _with_formula(results: Results) -> list[Metric]:
    return [metric for metric in results.metrics.values() if isinstance(metric, Metric)]


def _first_table(results: Results, metrics: list[Metric]) -> tuple[Metric, ObjectTable] | None:
    """Reports of release 0.1.0 have scores of lesions, but no table of them."""
    for metric in metrics:
        table = results.records.tables.get(metric.statistic.name)
        if isinstance(table, ObjectTable):
            return metric, table
    return None


def _names(names: list[str]) -> pd.Index:
    return pd.Index([as_unicode(name) for name in names], dtype=str)


def _size_of(unit: str, results: Results, cases: np.ndarray) -> np.ndarray | float:
    if unit == "voxels":
        return results.counts.voxel_volume[cases, 0]
    return MM3_PER_ML if unit == "mL" else 1


def _probabilities(log_odds: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-log_odds))


def _steps(ranking: Ranking) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The thresholds, with the right and the wrong ones that reach each. The first is infinite, and takes none."""
    log_odds = falling(ranking.right, ranking.wrong)
    right, wrong = ranking.counts(log_odds, np.ones((1, len(ranking.wanted))))
    # Even steps along both axes, so that many false candidates do not crowd out the lesions.
    length = (ratio(right, right[:, -1:], 0.0) + ratio(wrong, wrong[:, -1:], 0.0))[0]
    shown = np.arange(len(length))
    if len(length) > _MOST_POINTS:
        shown = np.unique(np.searchsorted(length, np.linspace(0, length[-1], _MOST_POINTS)))
    thresholds = np.concatenate([[np.inf], _probabilities(log_odds[shown])])
    return thresholds, np.concatenate([[0], right[0, shown]]), np.concatenate([[0], wrong[0, shown]])
