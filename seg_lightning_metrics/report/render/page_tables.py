"""The small tables of a report's page."""

from __future__ import annotations

import numpy as np

from ..data import ReportData
from ..means import with_mean_column
from . import tables
from .mix_ups import MixUp
from .size_bins import bin_edges, found_and_total, reference_lesions
from .status import metrics_by_row, missed, spurious
from .tables import Grid
from .words import percent

_AGREEMENT_DIGITS = 3


def summary(report: ReportData) -> Grid:
    """The table of means, with n and the misses. A mean of another number of cases than n says so."""
    results = report.results
    headings, *rows = tables.grid(report, intervals=True)
    by_metric = {metric.name: _sizes(report, metric.name) for metric in metrics_by_row(results)}
    sizes = next(iter(by_metric.values()), [len(results.cases)] * len(rows))
    misses = _with_total(missed(results))
    false_alarms = _with_total(spurious(results))
    grid = [["class", "n", "missed", "spurious", *headings[1:]]]
    for place, (name, *cells) in enumerate(rows):
        for column, metric in enumerate(report.metrics):
            if metric in by_metric and by_metric[metric][place] not in (0, sizes[place]):
                cells[column] += f" (n = {by_metric[metric][place]})"
        grid.append([name, str(sizes[place]), str(misses[place]), str(false_alarms[place]), *cells])
    return grid


def confusion(mix_ups: list[MixUp]) -> Grid:
    rows = [["reference", "predicted as", "voxels", "of the reference class", "of the predicted class"]]
    for one in mix_ups:
        shares = [percent(one.share_of_reference), percent(one.share_of_prediction)]
        rows.append([one.reference, one.predicted, str(one.voxels), *shares])
    return rows


def lesions_by_size(report: ReportData) -> Grid:
    """The numbers of the figure `sensitivity_by_size`. It is empty if no reference has a lesion."""
    lesions = reference_lesions(report)
    if lesions.empty:
        return []
    edges = bin_edges(lesions)
    rows = [["class", f"size ({report.objects.attrs['volume_unit']})", "lesions", "found", "missed"]]
    for name, own in lesions.groupby("class", sort=False, observed=True):
        found, totals = found_and_total(own, edges)
        for place in np.flatnonzero(totals):
            sizes = f"{edges[place]:g} to under {edges[place + 1]:g}"
            counts = totals[place], found[place], totals[place] - found[place]
            rows.append([str(name), sizes, *map(str, counts)])
    return rows


def agreement(report: ReportData) -> Grid:
    unit = report.agreement["unit"].iloc[0]
    rows = [["class", f"bias ({unit})", "lower limit", "upper limit", "ICC(2,1)", "n"]]
    digits = max(_AGREEMENT_DIGITS, tables.digits_of_a_voxel(report, unit))
    for name, *volumes, icc, cases, _ in report.agreement.itertuples(index=False):
        cells = [tables.number(volume, digits) for volume in volumes]
        rows.append([name, *cells, tables.number(icc, _AGREEMENT_DIGITS), str(cases)])
    return rows


def _sizes(report: ReportData, metric: str) -> list[int]:
    """The cases in which a metric is defined: for each class, and then for the mean."""
    values = with_mean_column(report.results.values[metric], report.weights)
    return (~np.isnan(values)).sum(axis=0).tolist()


def _with_total(chosen: np.ndarray) -> list[int]:
    return [*chosen.sum(axis=0).tolist(), int(chosen.sum())]
