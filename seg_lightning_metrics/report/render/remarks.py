"""The lines that go with a report's table."""

from __future__ import annotations

import numpy as np

from ...engine.records import METADATA
from ...errors import listed
from ...inputs.csv_tables import column_key
from ..changes import ON_FIGURES, has_formula
from ..data import ReportData
from ..patients import PATIENT, count_patients, patient_names, patients_of, sample_sizes
from .status import missed, spurious
from .words import counted

FEW = 10  # cases or patients. With fewer, an interval is too wide to tell much
_LIKE_PATIENT = ("patient", "patientid", "subject", "subjectid")


def remarks(report: ReportData) -> list[str]:
    """What was scored, the notes, and the cause of each failure."""
    return [what_was_scored(report), *report.notes, *causes(report)]


def causes(report: ReportData) -> list[str]:
    return [f"Not scored: {case}: {cause}" for case, cause in report.failures.items()]


def what_was_scored(report: ReportData) -> str:
    results = report.results
    structures = counted(int(np.count_nonzero(results.counts.reference)), "structure")
    line = (
        f"{counted(len(results.cases), 'case')}, {counted(len(results.classes), 'class')}. "
        f"Missed: {missed(results).sum():,} of {structures}. Spurious: {spurious(results).sum():,}."
    )
    for metric in results.metrics.values():
        reads_tolerance = has_formula(metric) and metric.reads_tolerance
        if "convention" in metric.options and (metric.unit == "distance" or reads_tolerance):
            unit = "mm" if report.protocol["unit"] == "mm" else "voxels, as no spacing is known"
            return f"{line} Distances follow {report.protocol['convention']} and are in {unit}."
    return line


def footnotes(report: ReportData, intervals: bool) -> list[str]:
    """What a table must say wherever it is copied to."""
    notes = [note for note in report.notes if not note.startswith(ON_FIGURES)]
    return [*on_failures(report), *notes, *(on_intervals(report) if intervals else [])]


def on_failures(report: ReportData) -> list[str]:
    failed = len(report.failures)
    if not failed:
        return []
    total = counted(failed + len(report.results.cases), "case")
    return [f"Not scored: {failed:,} of {total} ({listed(report.failures)})."]


def on_intervals(report: ReportData) -> list[str]:
    """Whether the intervals are over patients, and which classes have too few cases."""
    results = report.results
    patients = patients_of(results.records)
    lines = []
    if patients is not None:
        lines.append(f"Intervals are over {counted(count_patients(patients, len(results.cases)), 'patient')}.")
        unknown = patient_names(results.records).count("")
        if unknown:
            lines.append(f"The patient is not known for {counted(unknown, 'case')}. Each such case counts as one.")
    for column in results.records.columns(METADATA) if patients is None else ():
        if column_key(column) in _LIKE_PATIENT:
            lines.append(f"Intervals are over cases. To resample patients, rename the column {column!r} to 'patient'.")
    sizes = sample_sizes(results.counts.predicted + results.counts.reference > 0, patients)
    rare = np.flatnonzero((sizes > 0) & (sizes < FEW))
    if len(rare) and len(results.cases) > 1:
        classes = listed(f"{report.classes[index]} ({sizes[index]})" for index in rare)
        lines.append(f"Too few {what_is_resampled(report)} for a useful interval: {classes}.")
    return lines


def what_is_resampled(report: ReportData) -> str:
    return "patients" if PATIENT in report.results.records.columns(METADATA) else "cases"
