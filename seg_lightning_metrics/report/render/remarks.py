"""The lines that go with a report's table."""

from __future__ import annotations

import numpy as np

from ...engine.records import METADATA
from ...errors import listed
from ..changes import ON_FIGURES
from ..data import ReportData
from ..patients import PATIENT, count_patients, patient_names, patients_of, sample_sizes

FEW = 10  # cases or patients. With fewer, an interval is too wide to tell much


def remarks(report: ReportData) -> list[str]:
    """What was scored, the notes, and the cause of each failure."""
    counts = report.results.counts
    cases = len(report.results.cases)
    missed = int(((counts.predicted == 0) & (counts.reference > 0)).sum())
    spurious = int(((counts.predicted > 0) & (counts.reference == 0)).sum())
    line = f"{cases} {'case' if cases == 1 else 'cases'}; {missed} missed, {spurious} spurious."
    for metric in report.results.metrics.values():
        if "convention" in metric.options and (metric.unit == "distance" or "tolerance" in metric.options):
            unit = "mm" if report.protocol["unit"] == "mm" else "voxels, as no spacing is known"
            line += f" Distances follow {report.protocol['convention']} and are in {unit}."
            break
    return [line, *report.notes, *(f"Not scored: {case}: {cause}" for case, cause in report.failures.items())]


def footnotes(report: ReportData, intervals: bool) -> list[str]:
    """What a table must say wherever it is copied to."""
    notes = [note for note in report.notes if not note.startswith(ON_FIGURES)]
    return [*on_failures(report), *notes, *(on_intervals(report) if intervals else [])]


def on_failures(report: ReportData) -> list[str]:
    failed = len(report.failures)
    if not failed:
        return []
    return [f"Not scored: {failed} of {failed + len(report.results.cases)} cases ({listed(report.failures)})."]


def on_intervals(report: ReportData) -> list[str]:
    """Whether the intervals are over patients, and which classes have too few cases."""
    results = report.results
    patients = patients_of(results.records)
    lines = []
    if patients is not None:
        lines.append(f"Intervals are over {count_patients(patients, len(results.cases))} patients.")
        unknown = patient_names(results.records).count("")
        if unknown:
            lines.append(f"{unknown} cases have no patient, and each of them counts as one.")
    sizes = sample_sizes(results.counts.predicted + results.counts.reference > 0, patients)
    rare = np.flatnonzero((sizes > 0) & (sizes < FEW))
    if len(rare):
        classes = listed(f"{report.classes[index]} ({sizes[index]})" for index in rare)
        lines.append(f"Too few {what_is_resampled(report)} for a useful interval: {classes}.")
    return lines


def what_is_resampled(report: ReportData) -> str:
    return "patients" if PATIENT in report.results.records.columns(METADATA) else "cases"
