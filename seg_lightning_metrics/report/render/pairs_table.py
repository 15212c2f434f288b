"""The table of paired differences as text, for the terminal and for a study's page."""

from __future__ import annotations

import math
from collections.abc import Iterable

import pandas as pd

from ...metrics import MetricInfo
from ..data import ReportData
from ..differences import on_opposed_rows
from ..ranking import ALPHA
from . import remarks, tables

_LABELS = {"p_raw": "p (raw)", "p_value": "p (Holm)", "false_win": "false win"}


def pair_rows(table: pd.DataFrame, report: ReportData, digits: int | None = None) -> tables.Grid:
    """`table` is that of `compare` or `Study.pairs`. `report` gives the units."""
    names = [column for column in ("model_a", "model_b", "class") if column in table]
    chances = [column for column in _LABELS if column in table]
    headings = [*names, "metric", "difference", "95% interval (raw)", *(_LABELS[column] for column in chances), "n"]
    rows = [headings]
    by_metric = {name: tables.digits_of(report, name) if digits is None else digits for name in report.metrics}
    for row in table.to_dict("records"):
        own_digits = by_metric[row["metric"]]
        cells = [row[column] for column in names]
        cells.append(tables.heading(report, row["metric"]))
        cells.append(tables.number(row["difference"], own_digits))
        cells.append(tables.interval(row["ci_low"], row["ci_high"], own_digits).strip() or "–")
        cells += ["–" if math.isnan(row[column]) else f"{row[column]:.2g}" for column in chances]
        rows.append([*cells, str(row["n"])])
    return rows


def name_of_tests(metrics: Iterable[MetricInfo]) -> str:
    """For use after "one-sided" or "two-sided"."""
    pooled = [metric.pooled for metric in metrics]
    if not any(pooled):
        return "Wilcoxon tests"
    return "paired bootstrap tests" if all(pooled) else "Wilcoxon tests, or paired bootstraps for pooled metrics"


def explanation(table: pd.DataFrame, report: ReportData) -> list[str]:
    tests = table["p_raw"].count()
    metrics = [report.results.metrics[name] for name in table["metric"].unique()]
    lines = [
        f"Differences are B minus A. The p-values are from two-sided {name_of_tests(metrics)}. p (Holm) is corrected "
        f"for all {tests} tests; the intervals and p (raw) are not."
    ]
    if ((table["p_value"] <= ALPHA) & (table["ci_low"] < 0) & (table["ci_high"] > 0)).any():
        lines.append(
            "Some tests are significant although the interval holds 0. A Wilcoxon test looks only at ranks, and a "
            "bootstrap only at these cases. The interval is of the score, which misses can decide, even ones too rare "
            "to show in these cases."
        )
    if "false_win" in table:
        lines.append("False win is the chance that the model with the better mean is not the better one.")
    if table.attrs["unpaired"]:
        lines.append(
            f"{table.attrs['unpaired']} values are defined for only one model of a pair, as for a spurious class, and "
            "are left out."
        )
    if table.attrs["opposed"]:
        lines.append(on_opposed_rows(table))
    return lines + remarks.on_intervals(report)
