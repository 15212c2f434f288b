"""The classes that the user declares, and where each is found in the prediction and the reference."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

from .errors import InputError, listed
from .kernels.types import MAX_LABEL, Members


class Classes(NamedTuple):
    """A class that holds label 0 is the background."""

    names: tuple[str, ...]
    labels: Members

    @classmethod
    def numbered(cls, labels: Iterable[int]) -> Classes:
        labels = tuple(labels)
        return cls(tuple(map(str, labels)), tuple((label,) for label in labels))

    def where(self, keep: Iterable[bool]) -> Classes:
        kept = [index for index, wanted in enumerate(keep) if wanted]
        return Classes(tuple(self.names[index] for index in kept), tuple(self.labels[index] for index in kept))

    @property
    def foreground(self) -> Classes:
        return self.where(0 not in labels for labels in self.labels)

    @property
    def softmax_channels(self) -> int:
        return 1 + max(map(max, self.labels))

    @property
    def overlap(self) -> bool:
        return sum(map(len, self.labels)) > len(set().union(*self.labels))

    @property
    def fit_sigmoid_only(self) -> bool:
        """Whether they are more than a plain list of labels that starts with the background."""
        return self.foreground == self or any(len(labels) > 1 for labels in self.foreground.labels)


def _label(name: str, value: Any) -> int:
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, Real) or value not in range(MAX_LABEL + 1):
        raise InputError(
            f"Class {name!r} has the label {value!r}. Give a whole number from 0 to {MAX_LABEL}, or a list of them."
        )
    return int(value)  # type: ignore[call-overload]


def class_name(value: Any) -> str:
    if value is None or isinstance(value, bool | list | dict) or not str(value).strip():
        raise InputError(f"{value!r} is no class name. In YAML, put names such as no, off or null in quotes.")
    return unicodedata.normalize("NFC", str(value).strip())


@lru_cache(16)
def _counted(count: int) -> Classes:
    if not 0 < count <= MAX_LABEL + 1:
        raise InputError(f"classes={count} is out of range. Give a count from 1 to {MAX_LABEL + 1}.")
    return Classes.numbered(range(count) if count > 1 else [1])


def parse_classes(spec: Any) -> Classes:
    """From a count, a list of names or a mapping. A class that stands alone is the foreground."""
    if isinstance(spec, Classes):
        return spec
    if hasattr(spec, "tolist"):
        spec = spec.tolist()
    if isinstance(spec, int) and not isinstance(spec, bool):
        return _counted(spec)
    if isinstance(spec, Mapping) and spec:
        pairs = list(spec.items())
        if all(str(key).isdecimal() and isinstance(value, str) for key, value in pairs):
            pairs = [(value, key) for key, value in pairs]  # label first, as the Decathlon writes it
    elif isinstance(spec, list | tuple | range) and spec:
        if all(isinstance(name, int) for name in spec) and list(spec) != list(range(len(spec))):
            raise InputError(
                f"classes={list(spec)} is a list of names, whose positions are the labels. To name labels, "
                f"give a mapping such as {{'liver': {spec[-1]}}}."
            )
        pairs = [(name, label) for label, name in enumerate(spec, start=int(len(spec) == 1))]
    else:
        raise InputError(f"classes={spec!r} is not a count, a list of names or a mapping from name to labels.")
    names = tuple(class_name(name) for name, _ in pairs)
    groups = [value if isinstance(value, list | tuple | set | range) and value else [value] for _, value in pairs]
    labels = tuple(
        tuple(sorted({_label(name, one) for one in group})) for name, group in zip(names, groups, strict=True)
    )
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"The class name {twice[0]!r} is used twice. Give each class its own name.")
    if "mean" in names:
        raise InputError("A class cannot be named 'mean', which stands for the mean over classes. Rename it.")
    return Classes(names, labels)


class Plan(NamedTuple):
    """The scored classes, and each one's members: labels in a label map, or a channel among masks."""

    classes: Classes
    pred: Members
    reference: Members
    known: frozenset[int]  # labels that a label map may hold
    exclusive: bool  # no voxel is in two classes
    discovered: bool = False  # another batch may find others


def _scored(classes: Classes, background: bool, ignore: int | None) -> Classes:
    scored = classes.where((background or 0 not in labels) and labels != (ignore,) for labels in classes.labels)
    if not scored.names:
        raise InputError(f"Nothing is left to score of the classes {listed(classes.names)}. Add a foreground class.")
    return scored


def _known(classes: Classes) -> frozenset[int]:
    return frozenset({0}.union(*classes.labels))


@lru_cache(64)
def plan_labels(declared: Classes | None, channels: int, background: bool, ignore: int | None) -> Plan:
    """For label maps, given as such (`channels` 1) or as a softmax's channels."""
    classes = declared or Classes.numbered(range(channels))
    if channels > 1 and classes.softmax_channels != channels:
        raise InputError(
            f"There are {channels} channels, but the classes ({listed(classes.names)}) need "
            f"{classes.softmax_channels} under softmax, the background included. Correct `classes`, or set "
            "activation='sigmoid' if each channel is one class."
        )
    scored = _scored(classes, background, ignore)
    return Plan(scored, scored.labels, scored.labels, _known(classes), not scored.overlap)


@lru_cache(64)
def plan_found(found: frozenset[int], background: bool, ignore: int | None) -> Plan:
    """For label maps with no declared classes. Where nothing is found, one absent class holds the place."""
    labels = sorted(label for label in found if 0 < label <= MAX_LABEL) or [2 if ignore == 1 else 1]
    return plan_labels(Classes.numbered([0, *labels]), 1, background, ignore)._replace(discovered=True)


@lru_cache(64)
def plan_binary(declared: Classes | None, background: bool, ignore: int | None) -> Plan:
    """For a single channel of scores, which is the one foreground class."""
    classes = declared or Classes.numbered(range(2))
    if len(classes.foreground.names) != 1:
        raise InputError(
            f"The prediction is one channel of fractions, but there are {len(classes.foreground.names)} foreground "
            "classes. If these are labels made fractional by interpolation, resample them with nearest "
            "neighbours. If they are scores, give a channel for each class."
        )
    scored = _scored(classes, background, ignore)
    return Plan(
        scored, tuple((int(0 not in labels),) for labels in scored.labels), scored.labels, _known(classes), True
    )


@lru_cache(64)
def plan_channels(declared: Classes | None, pred_channels: int, reference_channels: int) -> Plan:
    """For sigmoid channels, each of which is scored. One side may be a label map."""
    count = max(pred_channels, reference_channels)
    classes = declared or Classes.numbered(range(count))
    scored = classes if len(classes.names) == count else classes.foreground
    if len(scored.names) != count:
        raise InputError(
            f"There are {count} sigmoid channels, but the classes are {listed(classes.names)}. "
            "Give one class for each channel."
        )
    own = tuple((channel,) for channel in range(count))
    pred, reference = (own if channels > 1 else scored.labels for channels in (pred_channels, reference_channels))
    return Plan(scored, pred, reference, _known(classes), False)
