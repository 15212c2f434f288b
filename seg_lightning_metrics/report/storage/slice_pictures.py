"""The pictures of formats 1 and 2: one slice of a case, with all its classes. Each class becomes a picture."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...engine.records import Records
from ...engine.worst_cases.picture import GREYS, Picture, Plane
from ...kernels.host import IN_OUTLINE, IN_PREDICTION, IN_REFERENCE
from .json_arrays import Json

_MARGIN = 12  # pixels


def with_slice_pictures(records: Records, slices: Mapping[int, Json], unit: str) -> Records:
    """`slices` is by the case's row, and its arrays are already unpacked."""
    counts = records.counts
    pictures = {}
    for row, stored in slices.items():
        for layer, name in enumerate(stored["classes"]):
            cell = row, records.classes.names.index(name)
            if not counts.predicted[cell] + counts.reference[cell]:
                raise ValueError("a picture shows a class that its case does not have")
            pictures[row, name] = Picture(
                case=str(records.ids[row]),
                class_name=name,
                tp=int(counts.tp[cell]),
                predicted=int(counts.predicted[cell]),
                reference=int(counts.reference[cell]),
                planes=[_plane(stored, layer)],
                in_mm=unit == "mm",
                note=_note(stored, unit),
            )
    return replace(records, pictures=pictures)


def _plane(stored: Json, layer: int) -> Plane:
    pred, reference = stored["masks"][:, layer]
    flags = (pred * IN_PREDICTION | reference * (IN_REFERENCE | IN_OUTLINE)).astype(np.uint8)
    shown = np.argwhere(flags)
    mark = None
    if stored["mark"] and stored["mark_class"] == stored["classes"][layer] and not stored["mark_offset"]:
        mark = np.clip(np.rint(stored["mark"]).astype(int), 0, np.subtract(flags.shape, 1))
        shown = np.vstack([shown, mark])
    if not len(shown):  # the class lies between the pixels that were kept
        shown = np.array([(0, 0), flags.shape])
    start = np.maximum(shown.min(axis=0) - _MARGIN, 0)
    crop = tuple(map(slice, start, shown.max(axis=0) + _MARGIN + 1))
    return Plane(
        title=stored["where"],
        flags=flags[crop],
        pixel=tuple(stored["pixel"]),
        mark=None if mark is None else tuple((mark - start).tolist()),
        scan=None if stored["scan"] is None else stored["scan"][crop] // (256 // GREYS),
    )


def _note(stored: Json, unit: str) -> str:
    note = (
        f"An earlier release kept only {stored['where']}, where the case has most errors. " if stored["where"] else ""
    )
    if stored["mark"]:
        distance = f"{stored['mark_distance']:.1f} {unit}"
        where = "another slice" if stored["mark_offset"] else "this slice"
        note += f"The case's largest distance, {distance}, is that of class {stored['mark_class']} in {where}."
    return note.strip()
