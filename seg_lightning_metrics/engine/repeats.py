"""Find the cases that were scored more than once, so that each counts once.

Cases with keys are repeats if their keys are equal. Without keys, only their content and their place can tell.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterable, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..errors import InputError
from .fingerprints import Fingerprint

_MOST_ROWS_OF_AN_ITEM = 64  # crops that one item of a data set may be collated into


class DatasetIndex(NamedTuple):
    """The key of a case that has no id."""

    item: int
    row: int = 0


class SeenCase(NamedTuple):
    key: Hashable
    fingerprint: Fingerprint
    row: int  # in its process's records
    order: int
    may_be_padding: bool = False  # the case is the last of its process


def find_repeats(cases: Iterable[SeenCase], seen: MutableMapping[Hashable, SeenCase]) -> list[bool]:
    """For each case, whether its key was seen before. New keys are added to `seen`."""
    repeats = []
    for case in cases:
        earlier = seen.setdefault(case.key, case)
        if earlier is not case:
            _require_same(earlier, case)
        repeats.append(earlier is not case)
    return repeats


def _require_same(first: SeenCase, second: SeenCase) -> None:
    if first.fingerprint.matches(second.fingerprint):
        return
    same_reference = first.fingerprint.has_reference_of(second.fingerprint)
    if same_reference and first.fingerprint.reference_voxels and (first.may_be_padding or second.may_be_padding):
        return  # padding, from a network that is random even in validation
    part = "predictions" if same_reference else "references"
    if isinstance(first.key, DatasetIndex):
        raise InputError(
            f"The processes have different {part} for item {first.key.item} of their data sets, so the sampler's "
            "position does not tell which cases are repeats. Add a unique 'case_id' to each item, or name one with "
            "`case_id_key`."
        )
    raise InputError(
        f"Two cases with different {part} have the id {first.key!r}. Give each case, crop or slice an id of its own, "
        "or give no ids (in the callback, set case_id_key=False)."
    )


@dataclass
class UnnamedCases:
    """What one process remembers of its cases without keys: those at both ends, and a checksum of all."""

    count: int = 0
    checksum: int = 0
    first: list[Fingerprint] = field(default_factory=list)
    last: deque[Fingerprint] = field(default_factory=lambda: deque(maxlen=_MOST_ROWS_OF_AN_ITEM))

    def add(self, fingerprints: Sequence[Fingerprint]) -> None:
        self.count += len(fingerprints)
        # Unlike the kernels' checksums, the counts are equal on a process that has fallen back to the CPU.
        for fingerprint in fingerprints:
            self.checksum = hash((self.checksum, fingerprint.reference_voxels))
        self.first.extend(fingerprints[: _MOST_ROWS_OF_AN_ITEM - len(self.first)])
        self.last.extend(fingerprints)

    def copies(self, other: UnnamedCases) -> bool:
        """Whether both processes saw the same cases, as under tensor parallelism."""
        if (self.count, self.checksum) != (other.count, other.checksum):
            return False
        pairs = zip([*self.first, *self.last], [*other.first, *other.last], strict=True)
        return all(own.matches(theirs) for own, theirs in pairs) and any(one.is_distinctive for one in self.first)


class ProcessCases(NamedTuple):
    """What a process tells the others about its cases."""

    kept: int  # the number of its records
    keyed: list[SeenCase]
    unnamed: UnnamedCases
    summed: frozenset[int]  # the rows that are in a pooled total, and can only be dropped all together


class Repeats(NamedTuple):
    rows: list[set[int]]  # to drop, by rank
    note: str = ""  # if padding can be neither shown nor ruled out


def repeats_between(processes: Sequence[ProcessCases]) -> Repeats:
    """Every process comes to the same answer."""
    if all(process.unnamed.count == process.kept for process in processes):
        return _repeats_by_content([process.unnamed for process in processes])
    rows: list[set[int]] = [set() for _ in processes]
    earlier_keys: set[Hashable] = set()
    ranked = []
    for rank, process in enumerate(processes):
        keys = {case.key for case in process.keyed}
        is_copy = keys <= earlier_keys and len(keys) == process.kept
        earlier_keys |= keys
        for case in process.keyed:
            # The copy that counts is one that is hard to drop, else the first.
            priority = is_copy, case.row not in process.summed, abs(case.order), rank
            ranked.append((priority, rank, case._replace(may_be_padding=case.row == process.kept - 1)))
    ranked.sort(key=lambda entry: entry[0])
    repeats = find_repeats((case for _, _, case in ranked), {})
    for (_, rank, case), is_repeat in zip(ranked, repeats, strict=True):
        if is_repeat:
            rows[rank].add(case.row)
    return Repeats(rows)


def _repeats_by_content(processes: Sequence[UnnamedCases]) -> Repeats:
    rows: list[set[int]] = [set() for _ in processes]
    originals: list[int] = []
    for rank, process in enumerate(processes):
        if any(process.copies(processes[original]) for original in originals):
            rows[rank] = set(range(process.count))
        else:
            originals.append(rank)

    shards = [processes[rank] for rank in originals]
    count = shards[0].count
    if any(shard.count != count for shard in shards):  # padding would have made them equal
        return Repeats(rows)
    doubtful = False
    for item_rows in range(1, min(count, _MOST_ROWS_OF_AN_ITEM) + 1):
        for padded in range(len(shards) - 1 if count % item_rows == 0 else 0, 0, -1):
            pairs = _padding_pairs(shards, padded, item_rows)
            if not all(last.has_reference_of(first) for last, first in pairs):
                continue
            matching = all(last.matches(first) for last, first in pairs)
            if matching and any(last.is_distinctive for last, _ in pairs):
                for rank in originals[-padded:]:
                    rows[rank] = set(range(count - item_rows, count))
                return Repeats(rows)
            doubtful |= matching or all(last.reference_voxels for last, _ in pairs)
    note = (
        "The last case of a process has the same reference as the first case of another. It may be the sampler's "
        "padding, but the predictions do not show that, so it was counted. Pass `case_id` to be sure."
    )
    return Repeats(rows, note if doubtful else "")


def _padding_pairs(
    shards: Sequence[UnnamedCases], padded: int, item_rows: int
) -> list[tuple[Fingerprint, Fingerprint]]:
    """A DistributedSampler pads the last item of the highest ranks with the first item of the lowest.

    These pairs of rows must be equal if the highest `padded` ranks are padded.
    """
    real_items = len(shards) * (shards[0].count // item_rows) - padded
    pairs: list[tuple[Fingerprint, Fingerprint]] = []
    for place, shard in enumerate(shards[-padded:]):
        original = shards[place % real_items]
        pairs.extend(zip(list(shard.last)[-item_rows:], original.first[:item_rows], strict=True))
    return pairs
