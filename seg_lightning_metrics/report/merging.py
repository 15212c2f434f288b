"""One report from several that hold different cases, such as the folds of a cross-validation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from ..engine.ordering import natural
from ..engine.records import GEOMETRY, Records
from ..engine.results import Note, Results
from ..engine.tables import CaseTable, ObjectTable
from ..engine.worst_cases.choosing import Candidates, ranking_distance
from ..engine.worst_cases.picture import Picture
from ..errors import InputError, listed
from ..metrics import STATISTICS, MetricInfo
from ..options import BY_CLASS_OPTIONS
from .changes import has_formula, methods_for, take_cases, with_classes, with_pooled_values
from .compatibility import Named, check_options, in_common_unit
from .stats.patients import shared_patients


def merge(named: Sequence[Named]) -> Results:
    if not named:
        raise InputError("There are no reports to merge. Give at least one.")
    failures = _still_failed([part for _, part in named])
    notes = _own_notes([part for _, part in named])
    named = [one for one in named if one.results.cases] or named[:1]  # a report without cases adds only its failures
    named = in_common_unit(named)
    parts = [part for _, part in named]
    if len(parts) == 1:
        return replace(parts[0], notes=notes, failures=failures)

    _check_cases(named)
    metrics = _shared_metrics(parts)
    _check_agreement(named, list(metrics))

    records = Records.concat(_with_shared_objects(parts, metrics))
    protocol = _protocol(parts, records)
    widened = [with_classes(part, records.classes) for part in parts]
    merged = Results(
        records=records,
        metrics=metrics,
        values={name: np.concatenate([part.values[name] for part in widened]) for name in metrics},
        protocol=protocol,
        methods=methods_for(metrics, protocol, parts),
        sources={name: _each_once(part.sources[name] for part in parts) for name in parts[0].sources},
        prediction_format=_each_once(part.prediction_format for part in parts),
        notes=notes,
        failures=failures,
        worst_cases=max(part.worst_cases for part in parts),
        version=_each_once(part.version for part in parts),
        counts_absent_classes=all(part.counts_absent_classes for part in parts),
    )
    merged = merged.with_notes(*_notes_on_what_is_lost(parts, metrics, records), _note_on_shared_patients(parts))
    merged = _sorted_by_id(merged)
    records = replace(merged.records, pictures=_worst_pictures(merged))
    return with_pooled_values(replace(merged, records=records))


def _own_notes(parts: Sequence[Results]) -> tuple[Note, ...]:
    """A note that says "in all cases" may be true of only one part."""
    counted = Counter(note for part in parts for note in dict.fromkeys(part.notes))
    total = len(parts)
    notes = []
    for note, count in counted.items():
        holds_for_all = total == 1 or (count == total and note.kind != "selection")
        notes.append(note if holds_for_all else Note(f"{note.text} (In {count} of {total} merged reports.)", note.kind))
    return tuple(notes)


def _check_cases(named: Sequence[Named]) -> None:
    counted = Counter(case for _, part in named for case in part.cases)
    repeated = [case for case, count in counted.items() if count > 1]
    if repeated:
        holders = [name for name, part in named if repeated[0] in part.cases]
        raise InputError(
            f"The cases {listed(repeated)} are in more than one report; {repeated[0]} is in {listed(holders)}. Merge "
            "reports of different cases. If the cases were only numbered, score them with ids. For several seeds or "
            "models on the same cases, use `Study`."
        )


def _shared_metrics(parts: Sequence[Results]) -> dict[str, MetricInfo]:
    """A user's formula is used only if every part has the formula. A loaded part may have used a different one."""
    metrics = {}
    for name in parts[0].metrics:
        if all(name in part.metrics for part in parts):
            metrics[name] = min((part.metrics[name] for part in parts), key=has_formula)
    if not metrics:
        scored = "; ".join(listed(part.metrics) for part in parts)
        raise InputError(f"The reports share no metric. They have: {scored}. Score all with the same metrics.")
    return metrics


def _with_shared_objects(parts: Sequence[Results], metrics: dict[str, MetricInfo]) -> list[Records]:
    """Objects stay only if every part lists them for a shared metric. Earlier formats have no lists of lesions."""
    read = {metric.statistic.name for metric in metrics.values() if has_formula(metric)}
    dropped = [
        name
        for name, statistic in STATISTICS.items()
        if statistic.lists_objects
        and not (name in read and all(isinstance(part.records.tables.get(name), ObjectTable) for part in parts))
    ]
    all_records = []
    for part in parts:
        tables = {name: table for name, table in part.records.tables.items() if name not in dropped}
        all_records.append(replace(part.records, tables=tables))
    return all_records


def _check_agreement(named: Sequence[Named], metrics: Sequence[str]) -> None:
    """Every two reports must agree. To save time, only reports that score a class in a new way serve as examples."""
    examples: list[Named] = []
    known_ways: set[tuple[str, ...]] = set()
    for part in named:
        for earlier in examples:
            _check_classes(earlier, part)
            check_options(earlier, part, metrics)
        ways = _ways_of_scoring(part.results)
        if not ways <= known_ways:
            known_ways |= ways
            examples.append(part)


def _ways_of_scoring(results: Results) -> set[tuple[str, ...]]:
    """For each class, everything that `_check_classes` and `check_options` read, as text."""
    protocol = results.protocol
    by_class = {name: value for name in ("classes", *BY_CLASS_OPTIONS) if isinstance(value := protocol[name], dict)}
    others = {name: value for name, value in protocol.items() if name not in by_class}
    metrics = [(name, metric.as_dict(), has_formula(metric)) for name, metric in results.metrics.items()]
    shared = repr((others, metrics, results.records.discovered))
    return {(shared, name, *(repr(values.get(name)) for values in by_class.values())) for name in results.classes}


def _check_classes(first: Named, second: Named) -> None:
    """Classes that were found in the data may differ: a label that a fold lacks is absent from its cases."""
    for one, other in ((first, second), (second, first)):
        own = cast(dict[str, list[int]], one.results.protocol["classes"])
        others = cast(dict[str, list[int]], other.results.protocol["classes"])
        for name, labels in others.items():
            may_be_absent = one.results.records.discovered and name == listed(labels) != "0"
            if own.get(name, labels if may_be_absent else None) != labels:
                raise InputError(
                    f"{one.name} and {other.name} differ in classes: {own} against {others}. Score both with the same "
                    "`classes`, or `select` the classes that they share."
                )


def _protocol(parts: Sequence[Results], records: Records) -> dict[str, object]:
    """The protocol of the merged report. The parts already agree in every option that the metrics read."""
    protocol = dict(parts[0].protocol)
    names = records.classes.names
    protocol["classes"] = dict(zip(names, map(list, records.classes.labels), strict=True))
    if any(part.protocol["unit"] != "mm" for part in parts):
        protocol["unit"] = "voxels"
    if any(part.protocol["preset"] != protocol["preset"] for part in parts):
        protocol["preset"] = None
    for option in BY_CLASS_OPTIONS:
        if any(isinstance(part.protocol[option], dict) for part in parts):
            by_name: dict[str, object] = {}
            for part in parts:
                given = part.protocol[option]
                by_name |= given if isinstance(given, dict) else dict.fromkeys(part.classes, given)
            protocol[option] = {name: by_name[name] for name in names if name in by_name}
    return protocol


def _notes_on_what_is_lost(
    parts: Sequence[Results], metrics: dict[str, MetricInfo], records: Records
) -> list[Note | str]:
    notes: list[Note | str] = []
    lost = list(dict.fromkeys(name for part in parts for name in part.metrics if name not in metrics))
    if lost:
        notes.append(f"Left out, because only some of the merged reports have them: {listed(lost)}.")
    if any(_lists_objects(part.records) for part in parts) and not _lists_objects(records):
        notes.append(Note.on_figures("the table of objects is left out, because only some merged reports have one."))
    with_matrix = [part.confusion is not None for part in parts]
    if any(with_matrix) and not all(with_matrix):
        notes.append(Note.on_figures("the confusion matrix is left out, because only some merged reports have one."))
    with_histograms = [bool(part.histograms) for part in parts]
    if any(part.stored_curves for part in parts):
        notes.append(Note.on_figures("the curves are left out, because reports of release 0.1.0 hold no histograms."))
    elif any(with_histograms) and not all(with_histograms):
        notes.append(Note.on_figures("the curves are left out, because only some merged reports have them."))
    need_formula = [metric for metric in metrics.values() if metric.perfect is None and not metric.overall]
    unknown = [metric.name for metric in need_formula if not has_formula(metric)]
    if unknown and any(set(records.classes.names) - set(part.classes) for part in parts):
        notes.append(f"Undefined where a merged report lacks a class, as its formula was not saved: {listed(unknown)}.")
    return notes


def _lists_objects(records: Records) -> bool:
    return any(statistic.lists_objects and name in records.tables for name, statistic in STATISTICS.items())


def _note_on_shared_patients(parts: Sequence[Results]) -> str:
    """In a cross-validation, a patient in two folds was in the training data of a model that was tested on them."""
    shared = shared_patients(parts)
    return f"These patients have cases in more than one of the merged reports: {listed(shared)}." if shared else ""


def _each_once(texts: Iterable[str]) -> str:
    return " and ".join(sorted(set(texts)))


def _still_failed(parts: Sequence[Results]) -> dict[str, str]:
    """A case that one report could not score may have been scored in another."""
    scored = {case for part in parts for case in part.cases if case not in part.failures}
    return {case: cause for part in parts for case, cause in part.failures.items() if case not in scored}


def _sorted_by_id(results: Results) -> Results:
    """The cases are sorted, so that the order of the reports does not matter."""
    cases = results.cases
    results = take_cases(results, sorted(range(len(cases)), key=lambda row: natural(cases[row])))
    geometry = results.records.columns(GEOMETRY) | {"order": np.arange(len(cases))}
    return results.with_table(GEOMETRY, CaseTable(geometry, by_class=False))


def _worst_pictures(results: Results) -> dict[tuple[int, str], Picture]:
    """The pictures that one run over all cases would have kept, as far as the parts have them."""
    pictures = results.records.pictures
    if not pictures:
        return {}
    metric = ranking_distance(results.metrics.values())
    distances = None if metric is None else results.values[metric.name]
    candidates = Candidates.of_table(results.counts, distances, results.classes)
    worst = candidates.take(candidates.are_worst(results.records.case_keys, results.worst_cases))
    cells = zip(worst.case.tolist(), worst.class_name, strict=True)
    return {cell: pictures[cell] for cell in cells if cell in pictures}
