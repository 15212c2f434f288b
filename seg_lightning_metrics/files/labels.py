"""Whether predictions and references number their classes alike, which only all cases together can tell."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..errors import InputError, listed
from ..kernels.types import MAX_LABEL
from ..report.report import Report

_MOST_STRAY_GREYS = 8


def parse_labels(given: Any) -> dict[int, int]:
    pairs = given.items() if isinstance(given, Mapping) else [(given, "")]
    if not all(str(label).isdecimal() and int(label) <= MAX_LABEL for pair in pairs for label in pair):
        raise InputError(f"pred_labels={given!r} is not valid. Map whole numbers to whole numbers, as in {{127: 128}}.")
    return {int(old): int(new) for old, new in pairs}


def _found(report: Report, sizes: Any) -> set[int]:
    return {int(name) for name, used in zip(report.classes, sizes.any(axis=0), strict=True) if used} - {0}


def _in_each_others_place(report: Report, ours: set[int], theirs: set[int]) -> list[tuple[int, int]]:
    """Pairs of a predicted and a reference label with a Dice above 0.5."""
    if report.confusion is None:
        return []
    predicted, referenced = report.confusion.sum(axis=0), report.confusion.sum(axis=1)
    shared = report.confusion.loc[list(map(str, theirs)), list(map(str, ours))].stack()
    return [(int(new), int(old)) for (old, new), both in shared.items() if 4 * both > referenced[old] + predicted[new]]


def renumbering(report: Report, in_pictures: bool) -> dict[int, int]:
    """The mapping between masks of 1 and of 255, if that is the difference. Other signs of a mismatch are errors."""
    counts, reading = report.results.counts, report.results.reading
    if not all(map(str.isdecimal, report.classes)) or reading.startswith(("sigmoid", "softmax")):
        return {}
    ours, theirs = _found(report, counts.predicted), _found(report, counts.reference)
    lists = [listed([0, *sorted(labels)], 30) for labels in (theirs, ours)]
    both = f"The references hold the labels {lists[0]}, but the predictions {lists[1]}."
    if in_pictures and len(ours - theirs) > _MOST_STRAY_GREYS and 255 in ours | theirs:
        raise InputError(f"{both} Threshold soft or smoothed masks first. If these are all classes, give `classes`.")
    if not (ours - theirs and theirs - ours):
        return {}
    if ours | theirs == {1, 255}:
        return {ours.pop(): theirs.pop()}
    alike = _in_each_others_place(report, ours - theirs, theirs - ours)
    if alike or not ours & theirs or (in_pictures and 255 in ours | theirs):
        new, old = min(alike, default=(min(ours - theirs), min(theirs - ours)))
        raise InputError(
            f"{both} Map the predictions' labels with pred_labels={{{new}: {old}}} (--pred-labels {new}={old}). "
            "If they do mean different classes, give `classes`."
        )
    return {}
