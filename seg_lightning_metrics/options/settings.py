"""Options after they have been checked, with the preset and the defaults filled in."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from importlib import resources
from typing import Literal, NamedTuple, cast

import numpy as np

from ..classes import Classes
from ..errors import InputError, listed, suggestion
from .declarations import BY_CLASS_OPTIONS, OPTIONS, Options
from .postprocess import Checked

_DEFAULTS = {name: option.default for name, option in OPTIONS.items()}
_DEFAULT_PICTURES = 3
_PLAIN_TYPES = (str, int, float, bool, type(None))
ALL_CASES = 2**31 - 1  # the count that stands for worst_cases="all"


class PerClass(NamedTuple):
    """An option that has a number for each class, such as `tolerance`."""

    option: str
    value: float | tuple[float, ...] | dict[str, float] | Literal["voxel"]
    declared: tuple[str, ...]  # the names in the option `classes`

    @property
    def in_voxels(self) -> bool:
        """Whether the numbers are multiples of each case's smallest spacing."""
        return self.value == "voxel"

    @property
    def differs_by_class(self) -> bool:
        return isinstance(self.value, tuple | dict)

    def for_classes(self, names: tuple[str, ...], needed: Sequence[str]) -> np.ndarray:
        """The number for each of the scored classes. A class that is not `needed` and has no number gets 0."""
        if isinstance(self.value, float):
            return np.full(len(names), self.value)
        by_name = self.by_name(names) if needed else {}
        missing = [name for name in needed if name not in by_name]
        if missing:
            raise InputError(f"`{self.option}` has no value for {listed(missing)}. Give one for each class.")
        return np.array([by_name.get(name, 0.0) for name in names])

    def by_name(self, names: tuple[str, ...]) -> dict[str, float]:
        """The numbers that are given, where `names` are the scored classes."""
        if isinstance(self.value, float | str):
            return dict.fromkeys(names, 1.0 if self.in_voxels else float(self.value))
        if isinstance(self.value, dict):
            _check_class_names(self.option, self.value, names, self.declared)
            return self.value
        for candidates in (names, self.declared):
            if len(self.value) == len(candidates):
                return dict(zip(candidates, self.value, strict=True))
        raise InputError(
            f"`{self.option}` has {len(self.value)} values for the classes {listed(names)}. Give one for each class. "
            "If the cases hold different labels, give a mapping from name to value, or name all labels in `classes`."
        )


def _check_class_names(option: str, given: Iterable[str], names: tuple[str, ...], declared: tuple[str, ...]) -> None:
    known = {*names, *declared}
    for name in given:
        may_be_found_later = not declared and name.isdecimal()
        if name not in known and not may_be_found_later:
            raise InputError(f"`{option}` names {name!r}, which is not a class. The classes are {listed(names)}.")


@dataclass(frozen=True, eq=False)
class Settings:
    """The result of `Settings.of`. The fields after `options` are options whose checked form has a narrower type."""

    options: Options  # every option has a value
    classes: Classes | None
    metrics: tuple[str, ...]  # empty if the user named no metrics
    ignored_labels: tuple[int, ...]
    include_background: bool | None  # None if the option was not given
    threshold: float
    tolerance: PerClass
    class_weights: PerClass
    postprocess: Checked | None
    connectivity: int
    chosen: frozenset[str]  # the options that the user set to other values than their defaults

    @classmethod
    def of(cls, given: Mapping[str, object]) -> Settings:
        """Check the options that a user wrote. None stands for an option that was not given."""
        return _checked_once(pickle.dumps(given)) if _is_plain(given) else _checked(given)

    def replace(self, **changes: object) -> Settings:
        """A copy with some options changed. None resets an option."""
        kept = {**self.options, "classes": self.classes, "include_background": self.include_background, "preset": None}
        return replace(Settings.of(kept | changes), chosen=frozenset())

    def same_as(self, other: Settings) -> bool:
        return self.options == other.options

    def value(self, name: str) -> object:
        """An option's value as statistics and metrics get it."""
        if name in BY_CLASS_OPTIONS:
            return getattr(self, name)
        return self.options.get(name)

    def check_postprocessed_classes(self, names: tuple[str, ...]) -> None:
        """Refuse steps for a class that does not exist. `names` are the scored classes."""
        if not isinstance(self.postprocess, dict):
            return
        declared = self.classes.foreground.names if self.classes else ()
        _check_class_names("postprocess", self.postprocess, declared or names, declared)

    @property
    def has_ids(self) -> bool:
        return self.options["instances"] == "ids"

    @property
    def worst_cases_to_show(self) -> int:
        """`worst_cases` for the callback and for files, whose reports people look at."""
        return _DEFAULT_PICTURES if self.options["worst_cases"] is None else self.worst_cases

    @property
    def worst_cases(self) -> int:
        given = self.options["worst_cases"]
        return ALL_CASES if given == "all" else given or 0


def _is_plain(value: object) -> bool:
    """Whether the value is only text and numbers, perhaps in lists and dicts."""
    if type(value) is dict:
        return all(map(_is_plain, value.items()))
    if type(value) is list or type(value) is tuple:
        return all(map(_is_plain, value))
    return type(value) in _PLAIN_TYPES


@lru_cache(64)
def _checked_once(pickled: bytes) -> Settings:
    """On a small case, checking the options takes longer than the distances. A pickle tells 1 from 1.0 and True."""
    return _checked(pickle.loads(pickled))


def _checked(given: Mapping[str, object]) -> Settings:
    values = _check_each(given)
    chosen = frozenset(name for name, value in values.items() if value != _DEFAULTS[name])
    if "preset" in values:
        values = _read_preset(values["preset"]) | values
    classes = cast(Classes | None, values.get("classes"))
    ignored_labels = cast(tuple[int, ...], values.get("ignore_index", ()))
    if classes and isinstance(given.get("classes"), Mapping) and "ignore" in classes.names:  # as in nnU-Net
        ignored_labels = tuple(sorted({*ignored_labels, *classes.labels[classes.names.index("ignore")]}))
        classes = classes.where(name != "ignore" for name in classes.names)

    if values.get("instances") == "ids":
        classes = _one_class(classes)

    filled = _DEFAULTS | values
    filled["ignore_index"] = ignored_labels[0] if len(ignored_labels) == 1 else list(ignored_labels) or None
    declared = classes.names if classes else ()
    return Settings(
        options=cast(Options, filled),
        classes=classes,
        metrics=cast(tuple[str, ...], values.get("metrics", ())),
        ignored_labels=ignored_labels,
        include_background=cast(bool | None, values.get("include_background")),
        threshold=cast(float, filled["threshold"]),
        tolerance=PerClass("tolerance", cast(float, filled["tolerance"]), declared),
        class_weights=PerClass("class_weights", cast(float, filled["class_weights"]), declared),
        postprocess=cast(Checked | None, filled["postprocess"]),
        connectivity=cast(int, filled["connectivity"]),
        chosen=chosen,
    )


def _one_class(declared: Classes | None) -> Classes:
    """The classes of id maps, once they are turned into masks of 0 and 1."""
    if declared is None:
        return Classes.numbered([0, 1])
    names = declared.foreground.names
    if len(names) != 1:
        raise InputError(
            f"With instances='ids', all objects are one class, but the classes are {listed(names)}. Name only that "
            "class, as in classes=['cell']."
        )
    background = declared.background or "background"
    return Classes((background, *names), ((0,), (1,)), background)


def _check_each(given: Mapping[str, object]) -> dict[str, object]:
    values = {}
    for name, value in given.items():
        if name not in OPTIONS:
            raise InputError(
                f"There is no option {name!r}. {suggestion(str(name), OPTIONS)} "
                "The options of your own statistics go into `statistic_options`."
            )
        check = OPTIONS[name].check
        if value is None or check is None:
            continue
        try:
            values[name] = check(value)
        except InputError as error:
            if name == "classes":  # these messages already name the class
                raise
            raise InputError(f"{name}={value!r} is not valid. {error}") from None
    return values


@cache
def _read_preset(name: str) -> dict[str, object]:
    import yaml

    path = resources.files(__package__) / "presets" / f"{name}.yaml"
    return _check_each(yaml.safe_load(path.read_bytes()))
