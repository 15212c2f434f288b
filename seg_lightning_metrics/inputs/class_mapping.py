"""Which classes are scored, and where each is found in the prediction and in the reference."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from ..classes import Classes
from ..errors import InputError, listed
from ..kernels.types import MAX_LABEL, Members
from ..options import Settings


class ClassChoice(NamedTuple):
    """The options that choose the classes."""

    declared: Classes | None
    include_background: bool | None
    ignored_labels: tuple[int, ...]

    @classmethod
    def given_by(cls, settings: Settings) -> ClassChoice:
        return cls(settings.classes, settings.include_background, settings.ignored_labels)


class ClassMapping(NamedTuple):
    """The members of a class are its labels in a label map, or its channel among masks."""

    classes: Classes  # the classes that are scored
    pred_members: Members
    reference_members: Members
    known_labels: frozenset[int]  # all that a label map may hold
    exclusive: bool  # no voxel is in two classes
    discovered: bool = False  # the classes are the labels that were found, and another batch may have others
    doubtful_background: str | None = None  # a class that is left out only because it has label 0

    @classmethod
    def of_masks(cls, classes: Classes, exclusive: bool, discovered: bool = False) -> ClassMapping:
        """The mapping of a batch that is put together from a mask for each class."""
        own = tuple((index,) for index in range(len(classes.names)))
        return cls(classes, own, own, frozenset(), exclusive, discovered)


@lru_cache(64)
def map_labels(choice: ClassChoice, channels: int) -> ClassMapping:
    """The mapping of label maps, which are given as such (one channel) or as the channels of a softmax."""
    classes = choice.declared or Classes.numbered(range(channels))
    if channels > 1 and classes.softmax_channels != channels:
        raise InputError(
            f"There are {channels} channels, but the classes ({listed(classes.names)}) need "
            f"{classes.softmax_channels} under softmax, the background included. Correct `classes`, or set "
            "activation='sigmoid' if each channel is one class."
        )
    scored = _scored(classes, choice)
    doubtful = _doubtful_background(classes, choice)
    return ClassMapping(
        scored, scored.labels, scored.labels, _known_labels(classes), not scored.overlap, False, doubtful
    )


def map_found_labels(choice: ClassChoice, found: Iterable[int]) -> ClassMapping:
    """The mapping of label maps with no declared classes."""
    return _map_found_labels(choice, frozenset(found))


@lru_cache(64)
def _map_found_labels(choice: ClassChoice, found: frozenset[int]) -> ClassMapping:
    labels = sorted(label for label in found if 0 < label <= MAX_LABEL)
    if not labels:  # the kernels need a class, so an absent one holds the place
        labels = [next(label for label in range(1, MAX_LABEL) if label not in choice.ignored_labels)]
    mapping = map_labels(choice._replace(declared=Classes.numbered([0, *labels])), 1)
    return mapping._replace(discovered=True)


@lru_cache(64)
def map_one_channel(choice: ClassChoice) -> ClassMapping:
    """The mapping of a single channel of scores, which is the one foreground class."""
    classes = choice.declared or Classes.numbered(range(2))
    if len(classes.foreground.names) != 1:
        raise InputError(
            f"The prediction is one channel of fractions, but there are {len(classes.foreground.names)} foreground "
            "classes. If these are labels made fractional by interpolation, resample them with nearest "
            "neighbours. If they are scores, give a channel for each class."
        )
    scored = _scored(classes, choice)
    decided = tuple((0,) if name == scored.background else (1,) for name in scored.names)
    doubtful = _doubtful_background(classes, choice)
    return ClassMapping(scored, decided, scored.labels, _known_labels(classes), True, False, doubtful)


@lru_cache(64)
def map_sigmoid_channels(declared: Classes | None, pred_channels: int, reference_channels: int) -> ClassMapping:
    """The mapping of sigmoid channels, each of which is scored. One side may be a label map."""
    count = max(pred_channels, reference_channels)
    classes = declared or Classes.numbered(range(count))
    scored = classes if len(classes.names) == count else classes.foreground
    if len(scored.names) != count:
        raise InputError(
            f"There are {count} sigmoid channels, but the classes are {listed(classes.names)}. "
            "Give one class for each channel."
        )
    own_channel = tuple((channel,) for channel in range(count))
    pred_members = own_channel if pred_channels > 1 else scored.labels
    reference_members = own_channel if reference_channels > 1 else scored.labels
    return ClassMapping(scored, pred_members, reference_members, _known_labels(classes), False)


def _not_ignored(classes: Classes, choice: ClassChoice) -> Classes:
    return classes.where(not set(labels) <= set(choice.ignored_labels) for labels in classes.labels)


def _doubtful_background(classes: Classes, choice: ClassChoice) -> str | None:
    not_ignored = _not_ignored(classes, choice)
    is_settled = choice.include_background is not None or not_ignored.background_is_plain
    return None if is_settled else not_ignored.background


def _scored(classes: Classes, choice: ClassChoice) -> Classes:
    not_ignored = _not_ignored(classes, choice)
    scored = not_ignored if choice.include_background else not_ignored.foreground
    if not scored.names:
        raise InputError(f"Nothing is left to score of the classes {listed(classes.names)}. Add a foreground class.")
    return scored


def _known_labels(classes: Classes) -> frozenset[int]:
    return classes.all_labels | {0}
