"""Sorting packed labels into a mask for each case and class."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...lookups import flatten
from ...types import Members
from ..jit.compiling import kernel, lean_helper
from .bit_layout import BitLayout
from .packing import HostIgnored, HostLabels


class HostMasks(NamedTuple):
    """The `Masks` of this back end. Mask `i = case * classes + class` has `words[starts[i]:starts[i + 1]]`."""

    starts: np.ndarray
    words: np.ndarray  # rows of (word, bits), with the words rising within each mask
    cases: int
    layout: BitLayout

    @property
    def classes(self) -> int:
        return (len(self.starts) - 1) // self.cases

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.layout.shape


@lru_cache(64)
def _classes_by_member(members: Members) -> tuple[np.ndarray, np.ndarray]:
    """`starts` and `classes`, such that label or channel `i` is in `classes[starts[i]:starts[i + 1]]`."""
    class_starts, flat = flatten(members)
    classes = np.repeat(np.arange(len(members)), np.diff(class_starts))
    starts = np.concatenate([[0], np.cumsum(np.bincount(flat))])
    return starts, classes[np.argsort(flat, kind="stable")]


@lru_cache(64)
def _class_of_labels(members: Members) -> np.ndarray | None:
    """The class of each label, or -1. The result is None unless each class is one label of its own."""
    _, labels = flatten(members)
    if any(len(own) != 1 for own in members) or len(set(members)) < len(members):
        return None
    classes = np.full(labels.max(initial=0) + 2, -1)  # the last entry is for all greater labels
    classes[labels] = np.arange(len(labels))
    return classes


@lean_helper
def _counts_to_starts(slots: np.ndarray) -> int:
    """Replace each mask's count by the sum of the earlier counts, and return the total. No mask uses slot 0."""
    total = 0
    slots[0] = 0
    for slot in range(1, len(slots)):
        count = slots[slot]
        slots[slot] = total
        total += count
    return total


@kernel
def _sort_by_label(
    entries: np.ndarray, class_of_label: np.ndarray, cases: int, classes: int, volume_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """A faster `_sort_by_mask` for the usual case, in which each entry goes unchanged into at most one mask."""
    ends = np.zeros(cases * classes + 1, np.int64)
    slots = np.empty(len(entries), np.uint32)  # unsigned indices need no test for their sign
    case = 0
    for entry in range(len(entries)):
        while entries[entry, 1] >= (case + 1) * volume_size:
            case += 1
        index = class_of_label[np.uint64(min(entries[entry, 0], len(class_of_label) - 1))]
        slots[entry] = case * classes + index + 1 if index >= 0 else 0
        ends[slots[entry]] += 1
    total = _counts_to_starts(ends)
    words = np.empty((total, 2), np.int64)
    volume_start = 0
    for entry in range(len(entries)):
        while entries[entry, 1] >= volume_start + volume_size:
            volume_start += volume_size
        slot = slots[entry]
        if slot:
            row = np.uint64(ends[slot])
            ends[slot] += 1
            words[row, 0] = entries[entry, 1] - volume_start
            words[row, 1] = entries[entry, 2]
    return ends, words


@kernel
def _sort_by_mask(
    entries: np.ndarray,
    member_starts: np.ndarray,
    member_classes: np.ndarray,
    ignored: np.ndarray,
    cases: int,
    channels: int,
    classes: int,
    volume_size: int,
) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort that also joins the labels of a region. The first round counts, and the second fills.

    Mask `i` uses slot `i + 1` of `ends`, so that `ends` finally holds where each mask starts. `ignored` may be empty.
    """
    ends = np.zeros(cases * classes + 1, np.int64)
    words = np.empty((0, 2), np.int64)
    for filling in range(2):
        last_word = np.zeros(len(ends), np.int64)
        case = 0
        channel = 0
        volume_start = 0
        for entry in range(len(entries)):
            member = entries[entry, 0]
            word = entries[entry, 1] - volume_start
            bits = entries[entry, 2]
            if word >= volume_size:
                volume = entries[entry, 1] // volume_size
                case = volume // channels
                channel = volume % channels
                volume_start = volume * volume_size
                word = entries[entry, 1] - volume_start
            if channels > 1:
                member = channel
            if len(ignored):
                bits &= ~ignored[case * volume_size + word]
            if member >= len(member_starts) - 1 or not bits:
                continue
            for position in range(member_starts[member], member_starts[member + 1]):
                slot = case * classes + member_classes[position] + 1
                if last_word[slot] != word:
                    last_word[slot] = word
                    if filling:
                        words[ends[slot], 0] = word
                        words[ends[slot], 1] = bits
                    ends[slot] += 1
                elif filling:
                    words[ends[slot] - 1, 1] |= bits
        if not filling:
            words = np.empty((_counts_to_starts(ends), 2), np.int64)
    return ends, words


def select_masks(
    packed: HostLabels, members: Members, ignored: HostIgnored | None = None, exclusive: bool = False
) -> HostMasks:
    """A mask for each case and class: the union of some labels, or one channel where there are several.

    Only the CUDA back end stores `exclusive` classes in another way.
    """
    class_of_label = _class_of_labels(members)
    if class_of_label is not None and packed.channels == 1 and ignored is None:
        starts, words = _sort_by_label(packed.entries, class_of_label, packed.cases, len(members), packed.layout.size)
        return HostMasks(starts, words, packed.cases, packed.layout)
    member_starts, member_classes = _classes_by_member(members)
    starts, words = _sort_by_mask(
        packed.entries,
        member_starts,
        member_classes,
        np.empty(0, np.int64) if ignored is None else ignored.bits,
        packed.cases,
        packed.channels,
        len(members),
        packed.layout.size,
    )
    return HostMasks(starts, words, packed.cases, packed.layout)


def to_host(masks: HostMasks) -> HostMasks:
    return masks
