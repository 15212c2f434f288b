"""The classes that a user declares: their names, their labels, and which one is the background."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import lru_cache
from numbers import Real
from typing import NamedTuple

from .errors import InputError
from .kernels.types import MAX_LABEL, Members

_NAMED_BACKGROUND = re.compile(r"[\W_]*(back[\W_]?ground|bg|bkg)[\W_]*", re.IGNORECASE)
_MEANS_NO_STRUCTURE = re.compile(
    r".*back[\W_]?ground.*|bg|bkg|0|none|nothing|empty|void|outside|unlabell?ed|clear label|(no|non|not)[\W_].+"
    r"|hintergrund|achtergrond|fond|fondo|fundo|sfondo|фон|背景|배경",
    re.IGNORECASE,
)


class Classes(NamedTuple):
    """Named classes. A class with several labels is a region, and regions may overlap."""

    names: tuple[str, ...]
    labels: Members
    background: str | None = None  # the name of the background, if it is one of these classes

    @classmethod
    def numbered(cls, labels: Iterable[int]) -> Classes:
        """A class for each label, named by its number."""
        labels = tuple(labels)
        names = tuple(map(str, labels))
        return cls(names, tuple((label,) for label in labels), "0" if 0 in labels else None)

    def where(self, keep: Iterable[bool]) -> Classes:
        kept = [index for index, wanted in enumerate(keep) if wanted]
        names = tuple(self.names[index] for index in kept)
        labels = tuple(self.labels[index] for index in kept)
        return Classes(names, labels, self.background if self.background in names else None)

    @property
    def foreground(self) -> Classes:
        return self.where(name != self.background for name in self.names)

    @property
    def background_is_plain(self) -> bool:
        """Whether the background has a name such as `background`. A class such as `sky` may also have label 0."""
        return self.background is not None and bool(_MEANS_NO_STRUCTURE.fullmatch(self.background))

    @property
    def all_labels(self) -> frozenset[int]:
        return frozenset().union(*self.labels)

    @property
    def softmax_channels(self) -> int:
        """The number of channels of a softmax that can predict every label."""
        return 1 + max(map(max, self.labels))

    @property
    def overlap(self) -> bool:
        return sum(map(len, self.labels)) > len(self.all_labels)

    @property
    def suggest_sigmoid(self) -> bool:
        """Whether the classes are regions or have no background, as is usual for sigmoid channels."""
        return self.background is None or any(len(labels) > 1 for labels in self.foreground.labels)


def is_sequence(value: object) -> bool:
    """Lists, tuples, ranges and the lists of configuration libraries, but not text."""
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def class_name(value: object) -> str:
    if value is None or isinstance(value, bool | list | dict) or not str(value).strip():
        raise InputError(f"{value!r} is not a class name. In YAML, put names such as no, off or null in quotes.")
    return unicodedata.normalize("NFC", str(value).strip())


def parse_classes(given: object) -> Classes:
    """Read a count, a list of names or a mapping. A single class is the foreground."""
    if isinstance(given, Classes):
        return given
    if hasattr(given, "tolist"):
        given = given.tolist()
    if isinstance(given, int) and not isinstance(given, bool):
        return _from_count(given)
    if isinstance(given, Mapping) and given:
        pairs = _pairs_of_mapping(given)
    elif isinstance(given, Sequence) and is_sequence(given) and given:
        pairs = _pairs_of_list(given)
    else:
        raise InputError(f"classes={given!r} is not a count, a list of names or a mapping from name to labels.")

    names = tuple(class_name(name) for name, _ in pairs)
    labels = tuple(_labels(name, value) for name, (_, value) in zip(names, pairs, strict=True))
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise InputError(f"The class name {repeated[0]!r} is used twice. Give each class its own name.")
    if "mean" in names:
        raise InputError("A class cannot be named 'mean', which stands for the mean over classes. Rename it.")
    return Classes(names, labels, _find_background(names, labels))


@lru_cache(16)
def _from_count(count: int) -> Classes:
    if not 0 < count <= MAX_LABEL + 1:
        raise InputError(f"classes={count} is out of range. Give a count from 1 to {MAX_LABEL + 1}.")
    return Classes.numbered(range(count) if count > 1 else [1])


def _pairs_of_mapping(given: Mapping[object, object]) -> list[tuple[object, object]]:
    """Each name with its labels. The Decathlon writes the label first."""
    label_first = all(str(key).isdecimal() and isinstance(value, str) for key, value in given.items())
    if label_first:
        return [(name, label) for label, name in given.items()]
    return list(given.items())


def _pairs_of_list(names: Sequence[object]) -> list[tuple[object, object]]:
    if all(isinstance(name, int) for name in names) and list(names) != list(range(len(names))):
        raise InputError(
            f"classes={list(names)} is a list of names, whose positions are the labels. To name labels, "
            f"give a mapping such as {{'liver': {names[-1]}}}."
        )
    first_label = 1 if len(names) == 1 else 0
    return [(name, label) for label, name in enumerate(names, start=first_label)]


def _labels(name: str, given: object) -> tuple[int, ...]:
    if isinstance(given, Sequence | Set) and not isinstance(given, str) and given:
        return tuple(sorted({_label(name, label) for label in given}))
    return (_label(name, given),)


def _label(name: str, given: object) -> int:
    if isinstance(given, str) and given.strip().isdecimal():
        given = int(given)
    if isinstance(given, bool) or not isinstance(given, Real) or given not in range(MAX_LABEL + 1):
        raise InputError(
            f"Class {name!r} has the label {given!r}. Give a whole number from 0 to {MAX_LABEL}, or a list of them."
        )
    return int(float(given))


def _find_background(names: tuple[str, ...], labels: Members) -> str | None:
    """The class with a name such as `background`, or else the class that holds label 0."""
    named = [name for name in names if _NAMED_BACKGROUND.fullmatch(name)]
    holding_zero = [name for name, own in zip(names, labels, strict=True) if 0 in own]
    plain_and_holding_zero = [name for name in holding_zero if _MEANS_NO_STRUCTURE.fullmatch(name)]
    candidates = named + plain_and_holding_zero + holding_zero
    return candidates[0] if candidates else None
