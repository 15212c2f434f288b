"""From the gathered records to `Results`: the order of the cases, the protocol, and the value of each metric."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ..classes import Classes
from ..errors import InputError, listed
from ..inputs.case_batch import Sources
from ..inputs.format.prediction_format import PredictionFormat
from ..inputs.space.spacing import Unit
from ..metrics import Metric
from ..metrics.declarations import ScoringProtocol
from ..metrics.objects.object_pair import components_in_words
from ..metrics.voxels.probabilities import histograms, histograms_of_masks
from ..options import OPTIONS, Settings
from ..options.postprocess import Checked, methods_sentence
from .collector import Gathered
from .formulas import by_case_table, values_of, values_of_pooled_rows
from .ordering import sorted_rows, unique_names
from .plan import Measurement, Plan
from .records import COUNTS, DRAFTS, GEOMETRY, Records
from .results import Results
from .tables import CaseTable, ObjectTable, PooledTable
from .worst_cases.choosing import KeptPictures

_USUAL_VOID_LABELS = (255, 65535)
_FEWEST_IDS = 10
_SMALL_LABELS = 64  # larger ones beside 255 are the grey levels of a picture


def finish(gathered: Gathered, plan: Plan, settings: Settings, worst_cases: int) -> Results:
    records = _in_final_order(gathered.records, worst_cases) if gathered.records else _no_records(settings)
    metrics = plan.metrics
    if plan.needs.histograms and not (gathered.format.has_scores or plan.needs.scores_for):
        metrics = tuple(metric for metric in metrics if not metric.statistic.needs_scores)
    elif plan.needs.histograms:
        for measurement in plan.measurements:
            records = _with_rows_of_masks(records, measurement, plan)

    protocol = _protocol(records, metrics, plan, settings)
    values = {metric.name: values_of(metric, records, protocol) for metric in metrics}
    methods = list(dict.fromkeys(sentence for metric in metrics for sentence in metric.sentences(protocol)))
    if settings.has_ids and _has_objects_without_ids(records, metrics):
        methods.append(f"In scores and masks, which hold no ids, objects are {components_in_words(protocol)}.")
    if settings.postprocess and records.ids:
        settings.check_postprocessed_classes(records.classes.names)
        methods.insert(0, _describe_postprocessing(settings.postprocess, protocol))
    failures = {str(records.ids[row]): cause for row, cause in records.failures.items()}
    drafts = tuple(records.columns(DRAFTS).get("name", ()))
    if drafts:
        records = replace(records, tables={name: table for name, table in records.tables.items() if name != DRAFTS})
    results = Results(
        records=records,
        metrics={metric.name: metric for metric in metrics},
        values=values,
        protocol=protocol,
        methods=methods,
        sources=describe_sources(records.sources, gathered.format),
        prediction_format=str(gathered.format),
        failures=failures,
        worst_cases=worst_cases,
        drafts=drafts,
    )
    return results.with_notes(*gathered.notes, _note_on_failures(failures), _note_on_ids(records, metrics))


def _note_on_failures(failures: Mapping[str, str]) -> str:
    if not failures:
        return ""
    cause = next(iter(failures.values()))
    return f"These cases could not be scored, and count as a miss of every class: {listed(failures)}. {cause}"


def _describe_postprocessing(steps: Checked, protocol: ScoringProtocol) -> str:
    sentence = methods_sentence(steps, protocol)
    usual = OPTIONS["connectivity"].default
    connectivity = protocol.get("connectivity", usual)
    if connectivity == usual or protocol.get("instances") == "ids":
        return sentence
    return f"{sentence} These components are {connectivity}-connected."


def _has_objects_without_ids(records: Records, metrics: Sequence[Metric]) -> bool:
    tables = [records.tables.get(metric.statistic.name) for metric in metrics if metric.statistic.lists_objects]
    listed_objects = [table.columns for table in tables if isinstance(table, ObjectTable)]
    return any("id" not in columns or (columns["id"] == 0).any() for columns in listed_objects)


@lru_cache(64)
def describe_sources(sources: frozenset[Sources], found: PredictionFormat) -> dict[str, str]:
    """Where each part came from. If that differs between batches, all places are named."""
    described = {part: " and ".join(sorted({getattr(one, part) for one in sources})) for part in Sources._fields}
    if sources:
        described["prediction"] += f" ({found})"
    return described


def check_void_label(results: Results) -> None:
    """Without declared classes, a label 255 beside small ones may mark voxels that nobody labelled.

    It is a class only if it is predicted like one. A prediction has a void label nowhere, or exactly where the
    reference has it.
    """
    classes = results.records.classes
    if not results.records.discovered or classes.labels[-1][0] not in _USUAL_VOID_LABELS:
        return
    label = classes.labels[-1][0]
    others = [own[0] for own in classes.foreground.labels[:-1]]
    counts = results.counts
    both, predicted, reference = (column[:, -1].sum() for column in (counts.tp, counts.predicted, counts.reference))
    is_copied = both == predicted == reference and max(others, default=0) < _SMALL_LABELS
    if others and label - 1 not in others and (is_copied or not predicted):
        raise InputError(
            f"The references hold the label {label} beside the classes {listed(others)}, and it is not predicted "
            f"as they are. If it marks voxels to leave out, set ignore_index={label}. If it is a class, name it in "
            "`classes`."
        )


def _note_on_ids(records: Records, metrics: Sequence[Metric]) -> str:
    """In id maps that are read as classes, the two sides' values hardly ever meet."""
    if not records.discovered or len(records.classes.names) < _FEWEST_IDS:
        return ""
    has_objects = any("connectivity" in metric.options for metric in metrics)
    if not has_objects or records.counts.tp.any(axis=0).mean() > 0.5:
        return ""
    return "Each value was scored as a class, and most have no overlap. If each is one object, set instances='ids'."


def _in_final_order(records: Records, worst_cases: int) -> Records:
    if len(records.ids) > 1:
        rows = sorted_rows(records.ids, records.columns(GEOMETRY)["order"])
        if rows != list(range(len(rows))):
            records = records.take(rows)
    names = unique_names(records.ids)
    pictures = {}
    if records.pictures:
        worst = KeptPictures(worst_cases)
        worst.add(records.pictures, records.case_keys)
        pictures = {cell: replace(picture, case=str(names[cell[0]])) for cell, picture in worst.pictures.items()}
    return Records(names, records.classes, records.discovered, records.tables, records.sources, pictures)


def _no_records(settings: Settings) -> Records:
    classes = settings.classes or Classes.numbered([1])
    classes = classes if settings.include_background else classes.foreground
    by_class = np.zeros((0, len(classes.names)), int)
    by_case = np.zeros(0, int)
    by_axis = np.zeros((0, 3), int)
    counts = {"tp": by_class, "predicted": by_class, "reference": by_class, "voxels": by_case, "voxel_volume": by_case}
    geometry = {"order": by_case, "dims": by_case, "unit": by_case, "shape": by_axis, "spacing": by_axis}
    return Records([], classes, False, {COUNTS: CaseTable(counts), GEOMETRY: CaseTable(geometry, by_class=False)})


def _with_rows_of_masks(records: Records, measurement: Measurement, plan: Plan) -> Records:
    """Add the histograms of scores for the cases whose prediction is a mask, such as a missing file or a failure."""
    statistic = measurement.statistic
    table = records.pooled.get(statistic.name, PooledTable())
    if statistic.function is not histograms or (table.in_total and len(table.in_total) == len(records.ids)):
        return records
    names = records.classes.names
    lacking = sorted(set(range(len(records.ids))) - set(table.in_total))
    rows = histograms_of_masks(records.take(lacking).counts)
    added = [
        dict(zip(names, rows[start : start + len(names)], strict=True)) for start in range(0, len(rows), len(names))
    ]

    by_case = {}
    for metric in measurement.metrics:
        if not metric.pooled:
            values = records.columns(by_case_table(statistic)).get(metric.name)
            by_case[metric.name] = np.zeros((len(records.ids), len(names))) if values is None else values.copy()
            by_case[metric.name][lacking] = values_of_pooled_rows(metric, added, names, plan.protocol)
    separate = dict(zip(lacking, added, strict=True))
    total = table.total or dict.fromkeys(names, np.empty((0, 3), np.int64))
    whole = PooledTable(separate, total, table.in_total, of_scores=True).summed()  # type: ignore[arg-type]
    return replace(
        records, tables=records.tables | {statistic.name: whole, by_case_table(statistic): CaseTable(by_case)}
    )


def _protocol(records: Records, metrics: Sequence[Metric], plan: Plan, settings: Settings) -> dict[str, object]:
    names = records.classes.names
    in_mm = _is_in_mm(records, plan.needs.spacing)
    protocol: dict[str, object] = {
        "classes": dict(zip(names, map(list, records.classes.labels), strict=True)),
        "unit": "mm" if in_mm else "voxels",
        **plan.protocol,
    }
    given_weights = settings.class_weights.by_name(names)
    weights = {name: given_weights.get(name, 1.0) for name in names}
    if not any(weights.values()):
        raise InputError("All `class_weights` are 0. Give at least one class a weight.")
    protocol["class_weights"] = weights
    if settings.tolerance.differs_by_class:
        tolerances = settings.tolerance.by_name(names)
        protocol["tolerance"] = {name: tolerances[name] for name in names if name in tolerances}
    if any(metric.unit == "volume" for metric in metrics):
        protocol["volume_unit"] = volume_unit_in_mm(records) if in_mm else "voxels"
    return protocol


def _is_in_mm(records: Records, needs_spacing: bool) -> bool:
    units = records.columns(GEOMETRY)["unit"].tolist()
    if Unit.MM not in units:
        return False
    if Unit.VOXELS in units and needs_spacing:
        raise InputError(
            f"Case {records.ids[units.index(Unit.VOXELS)]} has no spacing, but others do, so distances would mix "
            "voxels and mm. Give a spacing for every case."
        )
    return Unit.VOXELS not in units


def volume_unit_in_mm(records: Records) -> str:
    unit = records.volume_unit
    if unit is None:
        raise InputError("Some cases are 2D and some 3D, so volumes would mix mm² and mL. Score them apart.")
    return unit
