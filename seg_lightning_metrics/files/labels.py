"""Whether predictions and references number their classes alike, which only all cases together can tell."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..errors import InputError, listed
from ..inputs.batch import CaseBatch
from ..kernels.types import MAX_LABEL
from ..report.report import Report

SWAP_1_AND_255 = {1: 255, 255: 1}
_MOST_STRAY_GREYS = 8


class FoundLabels(NamedTuple):
    """The labels other than 0 that each side holds."""

    pred: frozenset[int] = frozenset()
    reference: frozenset[int] = frozenset()

    @classmethod
    def of(cls, batch: CaseBatch) -> FoundLabels:
        _, predicted, referenced = (batch.overlap.sum(axis=1) > 0).tolist()
        return cls(batch.classes.where(predicted).all_labels - {0}, batch.classes.where(referenced).all_labels - {0})

    def union(self, *others: FoundLabels) -> FoundLabels:
        pred = self.pred.union(*(other.pred for other in others))
        return FoundLabels(pred, self.reference.union(*(other.reference for other in others)))

    @property
    def allow_swap(self) -> bool:
        """Whether one side could be masks of 1, and the other masks of 255."""
        return any(self.pred <= {ours} and self.reference <= {theirs} for ours, theirs in SWAP_1_AND_255.items())

    @property
    def differ_by_swap(self) -> bool:
        return self.allow_swap and bool(self.pred and self.reference)


def parse_labels(given: object) -> dict[int, int]:
    pairs = given.items() if isinstance(given, Mapping) else [(given, "")]
    if not all(str(label).isdecimal() and int(str(label)) <= MAX_LABEL for pair in pairs for label in pair):
        raise InputError(f"pred_labels={given!r} is not valid. Map whole numbers to whole numbers, as in {{127: 128}}.")
    return {int(str(old)): int(str(new)) for old, new in pairs}


def _found(report: Report, sizes: np.ndarray) -> set[int]:
    return {int(name) for name, used in zip(report.classes, sizes.sum(axis=0), strict=True) if used} - {0}


def _in_each_others_place(report: Report, ours: set[int], theirs: set[int]) -> list[tuple[int, int]]:
    """Pairs of a predicted and a reference label with a Dice above 0.5."""
    if report.confusion is None:
        return []
    predicted, referenced = report.confusion.sum(axis=0), report.confusion.sum(axis=1)
    shared = report.confusion.loc[list(map(str, theirs)), list(map(str, ours))].stack()
    return [(int(new), int(old)) for (old, new), both in shared.items() if 4 * both > referenced[old] + predicted[new]]


def check_numbering(report: Report, in_pictures: bool) -> None:
    """Refuse labels that seem to be numbered differently on the two sides."""
    counts = report.results.counts
    if not report.results.records.discovered:
        return
    ours, theirs = _found(report, counts.predicted), _found(report, counts.reference)
    lists = [listed([0, *sorted(labels)], 30) for labels in (theirs, ours)]
    both = f"The references hold the labels {lists[0]}, but the predictions {lists[1]}."
    if in_pictures and len(ours - theirs) > _MOST_STRAY_GREYS and 255 in ours | theirs:
        raise InputError(f"{both} Threshold soft or smoothed masks first. If these are all classes, give `classes`.")
    if not (ours - theirs and theirs - ours):
        return
    alike = _in_each_others_place(report, ours - theirs, theirs - ours)
    if alike or not ours & theirs or (in_pictures and 255 in ours | theirs):
        new, old = min(alike, default=(min(ours - theirs), min(theirs - ours)))
        raise InputError(
            f"{both} Map the predictions' labels with pred_labels={{{new}: {old}}} (--pred-labels {new}={old}). "
            "If they do mean different classes, give `classes`."
        )
