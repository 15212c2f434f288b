"""The lines that go with a report's table."""

from __future__ import annotations

import numpy as np

from ...engine.records import METADATA
from ...engine.results import Results
from ...errors import listed
from ...inputs.csv_rows import column_key
from ..changes import has_formula
from ..report_data import ReportData
from ..stats.patients import count_patients, has_patients, patient_names, patients_of, sample_sizes
from .words import class_in_words, counted

FEW = 30  # cases or patients. With fewer, the intervals of skewed values hold their mean less often than they claim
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
        f"Missed: {results.missed.sum():,} of {structures}. Spurious: {results.spurious.sum():,}."
    )
    for metric in results.metrics.values():
        reads_tolerance = has_formula(metric) and metric.reads_tolerance
        if "convention" in metric.options and (metric.unit == "distance" or reads_tolerance):
            unit = "mm" if report.protocol["unit"] == "mm" else "voxels, as no spacing is known"
            return f"{line} Distances follow {report.protocol['convention']} and are in {unit}."
    return line


def footnotes(report: ReportData, intervals: bool) -> list[str]:
    """What a table must say wherever the table is copied to."""
    notes = [note.text for note in report.results.notes if note.kind != "figures"]
    return [*on_failures(report), *notes, *(on_intervals(report) if intervals else [])]


def on_failures(report: ReportData) -> list[str]:
    failed = len(report.failures)
    if not failed:
        return []
    total = counted(len({*report.failures, *report.results.cases}), "case")  # a failure may count as a missed case
    return [f"Not scored: {failed:,} of {total} ({listed(report.failures)})."]


def on_intervals(report: ReportData) -> list[str]:
    """Whether the intervals are over patients, and whether there are too few."""
    records = report.results.records
    if not has_patients(records):
        advice = "Intervals are over cases. To resample patients, rename the column {!r} to 'patient'."
        lines = [advice.format(column) for column in records.columns(METADATA) if column_key(column) in _LIKE_PATIENT]
        return lines + _on_few(report.results, "cases")
    lines = [f"Intervals are over {counted(count_patients(patients_of(records)), 'patient')}."]
    unknown = patient_names(records).count("")
    if unknown:
        lines.append(f"The patient is not known for {counted(unknown, 'case')}. Each such case counts as one.")
    return lines + _on_few(report.results, "patients")


def _on_few(results: Results, unit: str) -> list[str]:
    """A warning if the report has few cases or patients, or else if some of its classes have few."""
    sentence = "With fewer than {} {}, an interval is approximate, and a rare failure may not have shown."
    patients = patients_of(results.records)
    if count_patients(patients) < FEW:
        return [sentence.format(FEW, unit)] if len(results.cases) > 1 else []
    sizes = sample_sizes(results.in_any_mask, patients)
    by_class = zip(results.classes, sizes, strict=True)
    rare = listed(f"{class_in_words(name)}: {size}" for name, size in by_class if 0 < size < FEW)
    return [sentence.format(FEW, f"{unit} ({rare})")] if rare else []
