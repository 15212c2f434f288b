"""Cases of one patient are not independent. With a `patient` column, statistics count patients and not cases."""

from __future__ import annotations

import math

import numpy as np

from ..engine.records import METADATA, Records
from ..metrics.columns import ratio

PATIENT = "patient"

Patients = np.ndarray | None  # each case's patient, numbered from 0. None if every case stands alone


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
    if PATIENT not in records.columns(METADATA):
        return None
    numbers: dict[str | int, int] = {}
    patients = []
    for row, patient in enumerate(patient_names(records)):
        patients.append(numbers.setdefault(patient or row, len(numbers)))
    return np.array(patients, int)


def patients_of_runs(patients: Patients, cases: int, runs: int) -> Patients:
    """For the cases of several runs, one run after another. All values of one case are drawn together."""
    if runs == 1:
        return patients
    return np.tile(np.arange(cases) if patients is None else patients, runs)


def count_patients(patients: Patients, cases: int) -> int:
    return cases if patients is None else int(patients.max(initial=-1)) + 1


def sum_by_patient(values: np.ndarray, patients: Patients) -> np.ndarray:
    """From `(cases, columns)` to `(patients, columns)`."""
    if patients is None:
        return values
    sums = np.zeros((count_patients(patients, len(values)), values.shape[1]))
    with np.errstate(invalid="ignore"):  # a patient may have infinite differences of both signs
        np.add.at(sums, patients, values)
    return sums


def mean_by_patient(values: np.ndarray, patients: Patients) -> np.ndarray:
    """The mean over those of a patient's cases in which the value is defined."""
    if patients is None:
        return values
    defined = ~np.isnan(values)
    return ratio(sum_by_patient(np.where(defined, values, 0), patients), sum_by_patient(defined, patients))


def sample_sizes(defined: np.ndarray, patients: Patients) -> np.ndarray:
    """For each column, the number of patients for whom it is defined."""
    return (sum_by_patient(defined, patients) > 0).sum(axis=0)
