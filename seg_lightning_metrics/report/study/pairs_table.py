"""The table of paired differences as text, for the terminal and for a study's page."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd

from ..report_data import ReportData
from ..stats.differences import on_opposed_rows
from ..text import remarks, tabulation
from ..text.method_names import on_tests
from .study_data import StudyData

_LABELS = {"p_raw": "p (raw)", "p_value": "p (Holm)"}


def pair_rows(table: pd.DataFrame, report: ReportData, digits: int | None = None) -> tabulation.Cells:
    """`table` comes from `compare` or `Study.pairs`. `report` gives the units."""
    names = [column for column in ("model_a", "model_b", "class") if column in table]
    headings = [*names, "metric", "difference", "95% interval (raw)", *_LABELS.values(), "n"]
    rows = [headings]
    by_metric = {name: tabulation.digits_of(report, name) if digits is None else digits for name in report.metrics}
    for row in table.to_dict("records"):
        own_digits = by_metric[row["metric"]]
        cells = [row[column] for column in names]
        cells.append(tabulation.heading(report, row["metric"]))
        cells.append(tabulation.number(row["difference"], own_digits))
        cells.append(tabulation.interval(row["ci_low"], row["ci_high"], own_digits).strip() or "–")
        cells += ["–" if math.isnan(row[column]) else f"{row[column]:.2g}" for column in _LABELS]
        rows.append([*cells, str(row["n"])])
    return rows


def explanation(study: StudyData) -> list[str]:
    table = study.pairs
    metrics = [study.first.results.metrics[name] for name in table["metric"].unique()]
    lines = ["Differences are B minus A. The intervals and p (raw) are not corrected.", on_tests(metrics, study.test)]
    if study.test == "wilcoxon":
        lines.append(
            "A Wilcoxon test is about the ranks of the differences, and the interval about their mean. So the two can "
            "disagree, as when a model wins most cases but has some misses."
        )
    if (np.isinf(table["difference"]) & table["p_raw"].isna()).any():
        lines.append("An infinite difference has no interval and no t-test. Give `missing_distance` a number.")
    if table.attrs["unpaired"]:
        lines.append(f"{table.attrs['unpaired']} values are defined for only one model of a pair, and are left out.")
    if table.attrs["opposed"]:
        lines.append(on_opposed_rows(table))
    return lines + on_absent_classes(study) + remarks.on_intervals(study.first)


def on_absent_classes(study: StudyData) -> list[str]:
    """The rule for pairing, if any model has a spurious class."""
    if not study.summary["spurious"].any() or study.first.protocol.get("empty_reference") == "skip":
        return []
    return ["In a comparison, a class that is rightly absent counts as perfect against a spurious one."]
