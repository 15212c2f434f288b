"""Sorting packed labels into a mask for each case and class."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..tables import flatten
from ..types import Members
from .arrays import empty, zeros
from .compiling import kernel
from .layout import Layout
from .packing import HostIgnored, HostLabels, ignored_bits


class HostMasks(NamedTuple):
    """The `Masks` of this back end. Mask `i = case * classes + class` has `words[starts[i]:starts[i + 1]]`."""

    starts: np.ndarray
    words: np.ndarray  # rows of (word, bits), with the words rising within each mask
    cases: int
    layout: Layout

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

    Mask `i` uses slot `i + 1` of `ends`, so that `ends` finally holds where each mask starts.
    """
    ends = zeros(cases * classes + 1, np.int64)
    words = empty((0, 2), np.int64)
    for filling in range(2):
        last_word = zeros(len(ends), np.int64)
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
            total = 0
            for slot in range(len(ends)):
                count = ends[slot]
                ends[slot] = total
                total += count
            words = empty((total, 2), np.int64)
    return ends, words


def select_masks(
    packed: HostLabels, members: Members, ignored: HostIgnored | None = None, exclusive: bool = False
) -> HostMasks:
    """A mask for each case and class: the union of some labels, or one channel where there are several.

    Only the CUDA back end stores `exclusive` classes in another way.
    """
    member_starts, member_classes = _classes_by_member(members)
    starts, words = _sort_by_mask(
        packed.entries,
        member_starts,
        member_classes,
        ignored_bits(ignored),
        packed.cases,
        packed.channels,
        len(members),
        packed.layout.size,
    )
    return HostMasks(starts, words, packed.cases, packed.layout)


def to_host(masks: HostMasks) -> HostMasks:
    return masks
