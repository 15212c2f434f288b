"""The table with a row for each lesion or instance."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd

from ..engine.formulas import MM3_PER_ML
from ..engine.results import Results
from ..engine.tables import ObjectTable
from ..metrics import Metric
from ..metrics.objects.object_pair import Outcome, dice_of
from .safe_names import text_index
from .stats.agreement import volume_unit_of

_LISTED = (Outcome.FOUND, Outcome.MISSED, Outcome.FALSE)
_COLUMNS = ["case", "class", "status", "volume", "centre_i", "centre_j", "centre_k", "iou", "dice", "confidence"]


def objects_of(results: Results) -> pd.DataFrame:
    """As the first metric of objects matches them, at the first level of `match_iou`."""
    listing = first_listing(results, lambda metric: metric.statistic.lists_objects)
    if listing is None:
        return pd.DataFrame(columns=_COLUMNS)
    metric, table = listing
    shown = np.isin(table.columns["status"][:, 0], _LISTED)
    rows = {name: column[shown] for name, column in table.columns.items()}
    status = rows["status"][:, 0]
    unit = volume_unit_of(results)

    columns = {
        "case": text_index(results.cases).take(rows["case"]),
        "class": text_index(results.classes).take(rows["class"]),
        "status": text_index([one.name.lower() for one in _LISTED]).take(status),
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
            columns[name] = np.where(status == Outcome.FOUND, rows[name][:, 0], np.nan)
    columns["confidence"] = probabilities_of(rows["log_odds"])
    objects = pd.DataFrame(columns)
    objects.attrs = {"volume_unit": unit, "matched_as": metric}
    return objects


def first_listing(results: Results, is_wanted: Callable[[Metric], bool]) -> tuple[str, ObjectTable] | None:
    """The first metric that is wanted, and its table. Earlier formats have scores of lesions, but no table."""
    for name, metric in results.metrics.items():
        if isinstance(metric, Metric) and is_wanted(metric):
            table = results.records.tables.get(metric.statistic.name)
            if isinstance(table, ObjectTable):
                return name, table
    return None


def _size_of(unit: str, results: Results, cases: np.ndarray) -> np.ndarray | float:
    if unit == "voxels":
        return results.counts.voxel_volume[cases, 0]
    return MM3_PER_ML if unit == "mL" else 1


def probabilities_of(log_odds: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-log_odds))
