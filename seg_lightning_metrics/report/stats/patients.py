"""Cases of one patient are not independent. With a `patient` column, statistics count and resample patients."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from ...engine.records import METADATA, Records
from ...engine.results import Results
from ...metrics.columns import ratio

PATIENT = "patient"
_SEED = 20_270_101
_DRAWS_AT_ONCE = 1 << 22
_DRAWS_IN_CACHE = 1 << 16  # counting so many at a time is twice as fast

Patients = np.ndarray  # each case's patient, numbered from 0 in the order of their first cases


def patient_names(records: Records) -> list[str]:
    """Each case's patient, or empty text for an unknown patient. Without the column, the list is empty."""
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
    """The patients who have cases in more than one part."""
    counted = Counter(patient for part in parts for patient in set(patient_names(part.records)) if patient)
    return sorted(patient for patient, count in counted.items() if count > 1)


def count_patients(patients: Patients) -> int:
    return int(patients.max(initial=-1)) + 1


def sum_by_patient(values: np.ndarray, patients: Patients) -> np.ndarray:
    """Add up `(cases, columns)` to `(patients, columns)`."""
    if count_patients(patients) == len(values):
        return values
    sums = np.zeros((count_patients(patients), values.shape[1]))
    with np.errstate(invalid="ignore"):  # a patient may have infinite differences of both signs
        np.add.at(sums, patients, values)
    return sums


def mean_by_patient(values: np.ndarray, patients: Patients) -> np.ndarray:
    """Each patient's mean, over the cases in which the value is defined."""
    defined = ~np.isnan(values)
    return ratio(sum_by_patient(np.where(defined, values, 0), patients), sum_by_patient(defined, patients))


def sample_sizes(defined: np.ndarray, patients: Patients) -> np.ndarray:
    """For each column, the number of patients who have a defined value."""
    return (sum_by_patient(defined, patients) > 0).sum(axis=0)


def draws(patients: int, resamples: int) -> Iterator[np.ndarray]:
    """How often each patient is drawn in each resample, some resamples at a time."""
    generator = np.random.default_rng(_SEED)
    step = max(1, _DRAWS_AT_ONCE // patients)
    for done in range(0, resamples, step):
        drawn = np.empty((min(step, resamples - done), patients))
        for block in np.array_split(drawn, min(len(drawn), 1 + drawn.size // _DRAWS_IN_CACHE)):
            cells = generator.integers(patients, size=block.shape)
            cells += patients * np.arange(len(block))[:, None]
            block[:] = np.bincount(cells.ravel(), minlength=block.size).reshape(block.shape)
        yield drawn


def draws_of_cases(patients: np.ndarray) -> Iterator[np.ndarray]:
    """How often each case is drawn with its patient. Very large sets get fewer resamples, to save time."""
    count = count_patients(patients)
    resamples = int(np.clip(2e7 / count, 400, 2000))
    for drawn in draws(count, resamples):
        yield drawn[:, patients]
