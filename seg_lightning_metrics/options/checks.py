"""Checks of single values. Each returns the value in its standard form, or raises an error that gives the remedy."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import cast

import numpy as np

from ..classes import class_name, is_sequence
from ..errors import InputError, suggestion

Check = Callable[[object], object]

MOST_IOU_LEVELS = 101


def as_lists(value: object) -> object:
    """Nested lists, from any sequences, arrays, or tensors on any device."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, float | int):  # numbers are the usual input, and the next check is slow
        return value
    if isinstance(value, Sequence) and is_sequence(value):
        return [as_lists(item) for item in value]
    return value


def number(value: object, highest: float = math.inf, allow_infinity: bool = False) -> float:
    """Text is accepted too, because YAML reads 1e-5 and inf as text."""
    try:
        parsed = math.nan if isinstance(value, bool) else float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        parsed = math.nan
    if 0 <= parsed <= highest and (allow_infinity or math.isfinite(parsed)):
        return parsed
    if math.isinf(highest):
        raise InputError("Give a number of at least 0.")
    raise InputError(f"Give a number from 0 to {highest}.")


def whole_number(lowest: int, highest: int, otherwise: str = "") -> Check:
    def check(value: object) -> int:
        if isinstance(value, bool) or not isinstance(value, Integral) or not lowest <= int(value) <= highest:
            raise InputError(f"Give a whole number from {lowest} to {highest}{otherwise}.")
        return int(value)

    return check


def count_or_all(highest: int) -> Check:
    check_count = whole_number(0, highest, otherwise=", or 'all'")
    return lambda value: "all" if isinstance(value, str) and value.lower() == "all" else check_count(value)


def one_of(*choices: object) -> Check:
    def check(value: object) -> object:
        if isinstance(value, str):
            value = int(value) if value.isdecimal() else value.lower()
        if not isinstance(value, str | int) or value not in choices:
            raise InputError(suggestion(str(value), map(str, choices)))
        return choices[choices.index(value)]

    return check


def labels(value: object) -> tuple[int, ...]:
    """One label or several. A label may be negative, as the ignore label -100 is."""
    value = as_lists(sorted(value) if isinstance(value, set | frozenset) else value)
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, int) and not isinstance(item, bool) for item in items):
        raise InputError("Give a whole number, or a list of them.")
    return tuple(sorted(set(cast(list[int], items))))


def probability(value: object) -> float:
    parsed = number(value, highest=1)
    if parsed == 1:
        raise InputError("Give a probability below 1.")
    return parsed


def iou_levels(value: object) -> float | list[float]:
    """The levels are rounded, so that 0.6000000000000001 from `np.arange` still takes an IoU of 3 / 5."""
    value = as_lists(value)
    levels = [round(number(item, highest=1), 12) for item in (value if isinstance(value, list) else [value])]
    if not 0 < len(levels) <= MOST_IOU_LEVELS or len(set(levels)) < len(levels):
        raise InputError(f"Give a number from 0 to 1, or a list of at most {MOST_IOU_LEVELS} different ones.")
    return levels if len(levels) > 1 else levels[0]


def distance_or_infinity(value: object) -> float | str:
    """Infinity stays text, which JSON can hold."""
    distance = number(value, allow_infinity=True)
    return distance if math.isfinite(distance) else "inf"


def distance_or_diagonal(value: object) -> float | str:
    return "diagonal" if value == "diagonal" else number(value, allow_infinity=True)


def number_by_class(value: object) -> float | tuple[float, ...] | dict[str, float]:
    if isinstance(value, Mapping):
        return {class_name(name): number(item) for name, item in value.items()}
    value = as_lists(value)
    if isinstance(value, list):
        return tuple(map(number, value))
    return number(value)


def tolerance(value: object) -> object:
    return "voxel" if isinstance(value, str) and value.lower() == "voxel" else number_by_class(value)


def metric_names(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        value = value.replace(",", " ").split()
    if not isinstance(value, Sequence) or not value:
        raise InputError("Give a list of metric names.")
    return tuple(dict.fromkeys(str(name).strip().lower() for name in value))


def voxel_sizes(value: object) -> np.ndarray:
    """One size, a size for each axis, or a size for each case and axis."""
    parts = value if isinstance(value, list | tuple) else [value]
    if any("float16" in str(part.dtype) for part in parts if hasattr(part, "dtype")):
        raise InputError("It is in half precision, which rounds 0.7 to 0.6992. Keep it in float32 or float64.")
    try:
        sizes = np.array(as_lists(value), float)
    except (TypeError, ValueError):
        sizes = np.array(math.nan)
    if sizes.ndim > 2 or not sizes.size or not all(1e-9 <= size <= 1e9 for size in sizes.ravel().tolist()):
        raise InputError("Give a positive size in mm for each axis, for all cases or for each case.")
    return sizes


def spacing(value: object) -> object:
    return voxel_sizes(value).tolist()


def plain_data(value: object) -> object:
    """The value as it comes back from a saved report, so that saving does not change a protocol."""

    def convert(item: object) -> object:
        if isinstance(item, Mapping):
            return dict(item)
        if hasattr(item, "tolist") or is_sequence(item):
            return as_lists(item)
        raise TypeError

    try:
        return json.loads(json.dumps(value, default=convert, allow_nan=False))
    except (TypeError, ValueError):
        raise InputError("Use finite numbers, text, lists and mappings, which a report can save.") from None


def mapping_of_plain_data(value: object) -> object:
    if not isinstance(value, Mapping):
        raise InputError("Give a mapping from an option's name to its value.")
    return plain_data(value)
