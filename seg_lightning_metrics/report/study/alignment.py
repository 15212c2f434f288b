"""Bring the reports of several models to the same cases, classes and metrics, or say why that is not possible."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...classes import Classes
from ...engine.ordering import natural
from ...engine.records import METADATA
from ...engine.results import Results
from ...engine.tables import CaseTable
from ...errors import InputError, listed
from ..changes import take_cases, take_metrics, with_classes
from ..compatibility import Named, check_grids, check_options, check_references, chosen_metrics, in_common_unit
from ..selection import Names, find_names, select
from ..stats.means import given_weights
from ..stats.patients import PATIENT, has_patients, patients_of


def align(
    named: Sequence[Named], metrics: Names | None, classes: Names | None, may_differ: Sequence[str]
) -> list[Results]:
    """Each report with its cases sorted by id. A label that only some models predict is a class of all.

    `may_differ` are the options that count as part of a model.
    """
    named = in_common_unit(named)
    all_results = [one.results for one in named]
    chosen = chosen_metrics(named, metrics)
    all_classes = _all_classes(all_results)
    if classes is not None:
        classes = find_names(classes, all_classes.names, "class")

    aligned: list[Named] = []
    for one in named:
        results = take_cases(take_metrics(one.results, chosen), _rows_in_order(named[0], one))
        if aligned:
            check_options(named[0], Named(one.name, results), chosen, ignored=may_differ)
        results = select(with_classes(results, all_classes), None, classes, None)
        aligned.append(Named(one.name, results))

    kept = chosen_metrics(aligned, chosen if metrics is not None else None)  # choosing classes may have cost some
    aligned = [Named(name, take_metrics(results, kept)) for name, results in aligned]
    for index, one in enumerate(aligned):
        check_references(aligned[0], one)
        for earlier in aligned[:index]:  # not only the first, which may be of format 1 and have no spacings
            check_grids(earlier, one, kept)
    return _with_shared_entries(aligned, all_results)


def _all_classes(all_results: Sequence[Results]) -> Classes:
    labels: dict[str, tuple[int, ...]] = {}
    for results in all_results:
        classes = results.records.classes
        labels |= dict(zip(classes.names, classes.labels, strict=True))
    return Classes(tuple(labels), tuple(labels.values()), all_results[0].records.classes.background)


def _rows_in_order(first: Named, other: Named) -> list[int]:
    """The other report's rows by id, after checking that both reports have equal cases."""
    rows = {case: row for row, case in enumerate(other.results.cases)}
    cases = set(first.results.cases)
    if cases != rows.keys():
        raise InputError(
            f"The reports differ in cases. Only in {first.name}: {listed(sorted(cases - rows.keys())) or 'none'}. "
            f"Only in {other.name}: {listed(sorted(rows.keys() - cases)) or 'none'}. Score the same cases, or `select` "
            "those that both have."
        )
    if not cases:
        raise InputError(f"{first.name} has no scored case. See its `failures`.")
    return [rows[case] for case in sorted(cases, key=natural)]


def _with_shared_entries(aligned: Sequence[Named], originals: Sequence[Results]) -> list[Results]:
    """The patients, and the weight of a stray label, hold for all reports even if only one report has them."""
    weights: dict[str, float] = {}
    for original in originals:
        weights.update(zip(original.classes, given_weights(original.protocol).tolist(), strict=True))
    with_patients = [one for one in aligned if has_patients(one.results.records)]
    for one in with_patients[1:]:
        if np.any(patients_of(one.results.records) != patients_of(with_patients[0].results.records)):
            raise InputError(
                f"{with_patients[0].name} and {one.name} give the cases to different patients. Join the same "
                "metadata to both."
            )
    shared = []
    for _, results in aligned:
        if with_patients:
            patients = with_patients[0].results.records.columns(METADATA)[PATIENT]
            if not has_patients(results.records):
                results = replace(results, stored_intervals={})  # the saved intervals were over cases
            results = results.with_table(METADATA, CaseTable({PATIENT: patients}, by_class=False))
        protocol = results.protocol | {"class_weights": {name: weights[name] for name in results.classes}}
        shared.append(replace(results, protocol=protocol))
    return shared
