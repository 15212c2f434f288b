"""How well the predicted volumes agree with those of the references."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ...engine.formulas import MM3_PER_ML
from ...engine.records import GEOMETRY
from ...engine.results import Results
from ...errors import InputError
from ..safe_names import as_unicode
from .patients import patients_of

_NORMAL_95 = 1.96  # as Bland and Altman round it


def volumes_of(results: Results) -> tuple[np.ndarray, np.ndarray]:
    """The predicted and the reference volumes, by case and class. They are NaN where a class is left out."""
    counts = results.counts
    unit = volume_unit_of(results)
    if unit != "voxels" and {2, 3} <= set(results.records.columns(GEOMETRY)["dims"].tolist()):
        raise InputError("Some cases are 2D and some 3D, so volumes would mix mm² and mL. `select` one kind.")
    voxel = 1.0 if unit == "voxels" else counts.voxel_volume / (MM3_PER_ML if unit == "mL" else 1)
    counted = results.in_any_mask | (results.protocol["both_empty"] == "perfect")
    if results.protocol.get("empty_reference") == "skip":
        counted &= counts.reference > 0
    counted &= counts.voxels > 0  # there are none where a class was not annotated
    predicted = np.where(counted, counts.predicted * voxel, np.nan)
    reference = np.where(counted, counts.reference * voxel, np.nan)
    return predicted, reference


def agreement_of(results: Results) -> pd.DataFrame:
    all_predicted, all_references = volumes_of(results)
    unit = volume_unit_of(results)
    patients = patients_of(results.records)
    rows = []
    for name, predicted, reference in zip(results.classes, all_predicted.T, all_references.T, strict=True):
        defined = ~np.isnan(predicted)
        errors = (predicted - reference)[defined]
        bias = errors.mean() if len(errors) else np.nan
        margin = _NORMAL_95 * _standard_deviation(errors, patients[defined])
        icc = _icc(predicted[defined], reference[defined])
        rows.append([as_unicode(name), bias, bias - margin, bias + margin, icc, len(errors), unit])
    return pd.DataFrame(rows, columns=["class", "bias", "lower_limit", "upper_limit", "icc", "n", "unit"])


def _standard_deviation(errors: np.ndarray, patients: np.ndarray) -> float:
    """The SD of one case's error, from the variances between and within patients (Bland and Altman, 2007)."""
    _, patients, sizes = np.unique(patients, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return np.nan
    means = np.bincount(patients, errors) / sizes
    within = ((errors - means[patients]) ** 2).sum() / max(len(errors) - len(sizes), 1)
    mean_square = (sizes * (means - errors.mean()) ** 2).sum() / (len(sizes) - 1)
    typical_size = (len(errors) - (sizes**2).sum() / len(errors)) / (len(sizes) - 1)
    between = max(mean_square - within, 0) / typical_size
    return float(np.sqrt(between + within))


def _icc(predicted: np.ndarray, reference: np.ndarray) -> float:
    """Shrout and Fleiss's ICC(2,1) of two raters, from the mean squares of a two-way analysis of variance."""
    cases = len(predicted)
    if cases < 2:
        return np.nan
    differences = predicted - reference
    between_cases = np.var(predicted + reference, ddof=1) / 2
    between_raters = cases * differences.mean() ** 2 / 2
    residual = np.var(differences, ddof=1) / 2
    total = between_cases + residual + 2 * (between_raters - residual) / cases
    return float((between_cases - residual) / total) if total else np.nan


def volume_unit_of(results: Results) -> str:
    if results.protocol["unit"] != "mm":
        return "voxels"
    if "volume_unit" in results.protocol:
        return str(results.protocol["volume_unit"])
    return results.records.volume_unit or "mm³ (mm² in 2D)"
