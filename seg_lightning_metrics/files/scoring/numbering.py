"""Whether predictions and references number their classes alike. Only all cases together can tell."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from ...engine.results import Results
from ...errors import InputError, listed
from ...kernels.types import MAX_LABEL
from ..case_names import name_key
from .observations import Observations

_MOST_UNKNOWN_GREYS = 8
_ONE_CLASS = "If they are one class, give classes=['background', 'foreground'] (--classes background,foreground)."


def parse_labels(given: object) -> dict[int, int]:
    pairs = given.items() if isinstance(given, Mapping) else [(given, "")]
    texts = [[str(label).removesuffix(".0") for label in pair] for pair in pairs]
    if not all(text.isdecimal() and int(text) <= MAX_LABEL for pair in texts for text in pair):
        raise InputError(f"pred_labels={given!r} is not valid. Map whole numbers to whole numbers, as in {{127: 128}}.")
    return {int(old): int(new) for old, new in texts}


def check_thresholds(observations: Sequence[Observations]) -> None:
    """A threshold or a division by 255 must not have emptied files that hold small labels."""
    kinds = {kind for own in observations for kind in own.kinds}
    for role in ("reference", "prediction"):
        if (role, "erased") in kinds and (role, "soft") not in kinds:
            raise InputError(
                f"The {role}s hold only small values, which look like labels, but were read as greys from 0 to 255. "
                "Leave out `threshold` and `pred_type`. If they are faint probabilities, save them as floats."
            )
    if ("prediction", "soft") in kinds and ("prediction", "mask of 1") in kinds:
        raise InputError(
            "Some predictions are greys and others hold only 0 and 1, which could be a mask or nearly black. "
            "If all are probabilities, set pred_type='probabilities'. Otherwise save the masks as 0 and 255."
        )


def check_class_names(results: Results, observations: Sequence[Observations]) -> None:
    """Without `classes`, all cases must have named their classes in the same way."""
    names = results.classes
    repeated = [name for name, count in Counter(map(name_key, names)).items() if count > 1]
    if repeated:
        raise InputError(
            f"The headers give {repeated[0]!r} different labels or spellings in different cases. Give `classes`."
        )
    has_numbers_and_names = len(set(map(str.isdecimal, names))) > 1
    if has_numbers_and_names and len({own.by_name for own in observations}) > 1:
        raise InputError(
            f"Some cases name their classes and others only number them: {listed(names)}. "
            "Give `classes` with the label of each name."
        )


def check_1_and_255(results: Results, observations: Sequence[Observations]) -> None:
    has_other_labels = any(kind == "other labels" for own in observations for _, kind in own.kinds)
    if has_other_labels and any(own.matched_1_with_255 for own in observations):
        raise InputError(
            "In some cases a mask of 1 stands against a mask of 255, but other cases hold more labels "
            f"({listed(results.classes)}). Give `classes` or `pred_labels`, or set ignore_index=255."
        )
    if not has_other_labels and {"1", "255"} <= set(results.classes):
        raise InputError(f"Some masks hold 1 and others 255. {_ONE_CLASS} If they are two, name both in `classes`.")


def _labels_in(results: Results, sizes: np.ndarray) -> set[int]:
    used = sizes.sum(axis=0) > 0
    return {labels[0] for labels, is_used in zip(results.records.classes.labels, used, strict=True) if is_used} - {0}


def _suggested_mapping(results: Results) -> dict[int, int]:
    """For each predicted label, the reference label with which its Dice over all cases is above 0.5."""
    confusion = results.confusion
    if confusion is None:
        return {}
    labels = [0, *(own[0] for own in results.records.classes.foreground.labels)]
    sizes = confusion.sum(axis=1, keepdims=True) + confusion.sum(axis=0, keepdims=True)
    dice = 2 * confusion / np.maximum(sizes, 1)
    best = dice[1:, 1:].argmax(axis=0) + 1
    return {labels[column]: labels[row] for column, row in enumerate(best.tolist(), start=1) if dice[row, column] > 0.5}


def _as_option(mapping: Mapping[int, int]) -> str:
    flag = ",".join(f"{old}={new}" for old, new in mapping.items())
    return f"pred_labels={dict(mapping)} (--pred-labels {flag})"


def check_numbering(results: Results, in_bitmaps: bool) -> list[str]:
    """Refuse labels that seem to be renumbered. If labels of both sides only seem swapped, return a note."""
    predicted = _labels_in(results, results.counts.predicted)
    reference = _labels_in(results, results.counts.reference)
    only_predicted = predicted - reference
    only_reference = reference - predicted
    both = (
        f"The references hold the labels {listed([0, *sorted(reference)], 30)}, "
        f"but the predictions {listed([0, *sorted(predicted)], 30)}."
    )
    are_greys = in_bitmaps and 255 in predicted | reference
    if are_greys and len(only_predicted) > _MOST_UNKNOWN_GREYS and len(reference) == 1:
        raise InputError(
            f"{both} For soft or smoothed masks, set threshold=0.5 or pred_type='probabilities'. "
            "If these are all classes, give `classes`."
        )
    suggested = _suggested_mapping(results)
    moved = {old: new for old, new in suggested.items() if old != new}
    is_renumbered = any(old in only_predicted or new in only_reference for old, new in moved.items())
    if only_predicted and only_reference and (is_renumbered or are_greys or not predicted & reference):
        left_over = sorted(only_predicted - set(suggested)), sorted(only_reference - set(suggested.values()))
        if len(left_over[0]) == len(left_over[1]) or not moved:  # the overlap says nothing, so keep their order
            moved |= dict(zip(*left_over, strict=False))
        raise InputError(
            f"{both} If they are renumbered, set {_as_option(dict(sorted(moved.items())))}. "
            "If they do mean different classes, give `classes`."
        )
    if moved:
        return [f"Some predicted labels lie on other labels. If they are renumbered, set {_as_option(moved)}."]
    return []
