"""The small tables of a report's page."""

from __future__ import annotations

import numpy as np

from ..report_data import ReportData
from ..stats.means import count_by_class
from ..text import tabulation
from ..text.mix_ups import MixUp
from ..text.size_bins import bin_edges, found_and_total, reference_lesions
from ..text.status import metrics_by_row
from ..text.tabulation import Cells
from ..text.words import percent

_AGREEMENT_DIGITS = 3


def summary(report: ReportData) -> Cells:
    """The table of means, with n and the misses. A mean over another number of cases shows its own n."""
    headings, *rows = tabulation.means_table(report, intervals=True)
    all_sizes = report.summary.groupby("metric")["n"].agg(list)
    by_metric = {metric.name: all_sizes[metric.name] for metric in metrics_by_row(report.results)}
    sizes = next(iter(by_metric.values()), [len(report.results.cases)] * len(rows))
    misses = count_by_class(report.results.missed)
    false_alarms = count_by_class(report.results.spurious)
    table = [["class", "n", "missed", "spurious", *headings[1:]]]
    for place, (name, *cells) in enumerate(rows):
        for column, metric in enumerate(report.metrics):
            if metric in by_metric and by_metric[metric][place] not in (0, sizes[place]):
                cells[column] += f" (n = {by_metric[metric][place]})"
        table.append([name, str(sizes[place]), str(misses[place]), str(false_alarms[place]), *cells])
    return table


def confusion(mix_ups: list[MixUp]) -> Cells:
    rows = [["reference", "predicted as", "voxels", "of the reference class", "of the predicted class"]]
    for one in mix_ups:
        shares = [percent(one.share_of_reference), percent(one.share_of_prediction)]
        rows.append([one.reference, one.predicted, str(one.voxels), *shares])
    return rows


def lesions_by_size(report: ReportData) -> Cells:
    """The numbers of the figure `sensitivity_by_size`. The table is empty if no reference has a lesion."""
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


def agreement(report: ReportData) -> Cells:
    unit = report.agreement["unit"].iloc[0]
    rows = [["class", f"bias ({unit})", "lower limit", "upper limit", "ICC(2,1)", "n"]]
    digits = max(_AGREEMENT_DIGITS, tabulation.digits_of_a_voxel(report, unit))
    for name, *volumes, icc, cases, _ in report.agreement.itertuples(index=False):
        cells = [tabulation.number(volume, digits) for volume in volumes]
        rows.append([name, *cells, tabulation.number(icc, _AGREEMENT_DIGITS), str(cases)])
    return rows
