"""Cases of one patient are not independent. With a `patient` column, statistics count patients and not cases."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable

import numpy as np

from ...engine.records import METADATA, Records
from ...engine.results import Results
from ...metrics.columns import ratio

PATIENT = "patient"

Patients = np.ndarray  # each case's patient, numbered from 0 in the order of their first cases


def patient_names(records: Records) -> list[str]:
    """By case, or nothing without that column. The name is empty where it is not known."""
    names = []
    for patient in records.columns(METADATA).get(PATIENT, ()):
        is_missing = patient is None or (isinstance(patient, float) and math.isnan(patient))
        if isinstance(patient, float) and patient.is_integer():  # one gap turns a column of pandas into floats
            patient = int(patient)
        names.append("" if is_missing else str(patient))
    return names


def patients_of(records: Records) -> Patients:
    """A case whose patient is not known counts as a patient of its own."""
    if not has_patients(records):
        return np.arange(len(records.ids))
    numbers: dict[str | int, int] = {}
    patients = []
    for row, patient in enumerate(patient_names(records)):
        patients.append(numbers.setdefault(patient or row, len(numbers)))
    return np.array(patients, int)


def has_patients(records: Records) -> bool:
    return PATIENT in records.columns(METADATA)


def shared_patients(parts: Iterable[Results]) -> list[str]:
    """Those who have cases in more than one part."""
    counted = Counter(patient for part in parts for patient in set(patient_names(part.records)) if patient)
    return sorted(patient for patient, count in counted.items() if count > 1)


def count_patients(patients: Patients) -> int:
    return int(patients.max(initial=-1)) + 1


def sum_by_patient(values: np.ndarray, patients: Patients) -> np.ndarray:
    """From `(cases, columns)` to `(patients, columns)`."""
    if count_patients(patients) == len(values):
        return values
    sums = np.zeros((count_patients(patients), values.shape[1]))
    with np.errstate(invalid="ignore"):  # a patient may have infinite differences of both signs
        np.add.at(sums, patients, values)
    return sums


def mean_by_patient(values: np.ndarray, patients: Patients) -> np.ndarray:
    """The mean over those of a patient's cases in which the value is defined."""
    defined = ~np.isnan(values)
    return ratio(sum_by_patient(np.where(defined, values, 0), patients), sum_by_patient(defined, patients))


def sample_sizes(defined: np.ndarray, patients: Patients) -> np.ndarray:
    """For each column, the number of patients for whom it is defined."""
    return (sum_by_patient(defined, patients) > 0).sum(axis=0)
