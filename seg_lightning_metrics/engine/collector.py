"""Keeps the records of one process, without repeats and in bounded memory, and joins those of all processes."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from ..errors import InputError, listed
from ..inputs.format.prediction_format import PredictionFormat
from .fingerprints import Fingerprint
from .processes import Processes
from .records import GEOMETRY, Records
from .repeats import ProcessCases, SeenCase, UnnamedCases, find_repeats, repeats_between
from .tables import CaseTable
from .worst_cases.choosing import KeptPictures

SEPARATE_BYTES = 1 << 26  # of the newest cases' pooled rows, which stay separate because they may be padding


class ScoredBatch(NamedTuple):
    """All that is kept of one batch, which is none of its input."""

    records: Records
    format: PredictionFormat
    keys: Sequence[Hashable] | None = None
    fingerprints: Sequence[Fingerprint] = ()


class Gathered(NamedTuple):
    records: Records | None  # None if there are no cases
    format: PredictionFormat
    notes: tuple[str, ...] = ()


class Collector:
    def __init__(self, worst_cases: int = 0) -> None:
        self.format = PredictionFormat()
        self.separate_limit = SEPARATE_BYTES
        self.worst = KeptPictures(worst_cases)
        self._parts: list[Records] = []
        self._kept = 0
        self._seen: dict[Hashable, SeenCase] = {}
        self._unnamed = UnnamedCases()
        self._separate: list[tuple[int, int]] = []  # the first row and the bytes of each batch that is not summed yet
        self._separate_bytes = 0

    def add(self, batches: Sequence[ScoredBatch], overruling: PredictionFormat | None = None) -> None:
        """Keep the cases that were not seen before. After an error, nothing of these batches is kept.

        Their formats must fit those of the earlier cases, unless one is given that overrules them all.
        """
        merged = overruling or reduce(PredictionFormat.merge, (batch.format for batch in batches), self.format)
        if any(batch.keys is not None for batch in batches):
            new_records = self._without_repeats(batches)
        else:
            new_records = [batch.records for batch in batches]
        self.format = merged
        for batch, records in zip(batches, new_records, strict=True):
            if batch.keys is None and batch.fingerprints:
                self._unnamed.add(batch.fingerprints)
            if records.ids:
                self._keep(records)

    def merge(self, other: Collector, order_offset: int) -> None:
        """Add another collector's cases, to be sorted after these."""
        records = other._own_records()
        if records is None:
            return
        geometry = records.columns(GEOMETRY)
        moved = CaseTable(geometry | {"order": geometry["order"] + order_offset}, by_class=False)
        records = replace(records, tables=records.tables | {GEOMETRY: moved})
        keyed = {case.row: case for case in other._seen.values()}
        batch = ScoredBatch(
            records,
            other.format,
            keys=[keyed[row].key if row in keyed else None for row in range(len(records.ids))],
            fingerprints=[
                keyed[row].fingerprint if row in keyed else _NO_FINGERPRINT for row in range(len(records.ids))
            ],
        )
        self.add([batch])

    def gather(self, processes: Processes, unread: Collection[str] = ()) -> Gathered:
        """The records of all processes, each of which must call this. Nothing that is kept changes.

        The rows of the pooled tables that are named in `unread` are neither added up nor sent.
        """
        own = self._own_records()
        if own and unread:
            own = own.without_pooled_rows(unread)
        if processes.size == 1:
            return Gathered(own and own.summed(), self.format)
        cases = ProcessCases(self._kept, list(self._seen.values()), self._unnamed, _summed_rows(own))
        formats, everyone = zip(*processes.gather((self.format, cases)), strict=True)
        merged = reduce(PredictionFormat.merge, formats)
        repeats = repeats_between(everyone)
        sent = processes.gather_results(lambda: own and _without_rows(own, repeats.rows[processes.rank]).summed())
        parts = [part for part in sent if part and part.ids]
        return Gathered(Records.concat(parts) if parts else None, merged, (repeats.note,))

    def count_repeats(self, keys: Sequence[Hashable]) -> int:
        """How many of the cases with these keys may turn out to be repeats."""
        return len(keys) - sum(key not in self._seen for key in set(keys))

    def _without_repeats(self, batches: Sequence[ScoredBatch]) -> list[Records]:
        seen = ChainMap[Hashable, SeenCase]({}, self._seen)
        new_records = []
        kept = self._kept
        for batch in batches:
            orders = batch.records.columns(GEOMETRY)["order"].tolist()
            repeats = set()
            for row, key in enumerate(batch.keys or [None] * len(orders)):
                is_repeat = key is not None and any(
                    find_repeats([SeenCase(key, batch.fingerprints[row], kept, orders[row])], seen)
                )
                if is_repeat:
                    repeats.add(row)
                else:
                    kept += 1
            new_records.append(_without_rows(batch.records, repeats))
        self._seen.update(seen.maps[0])
        return new_records

    def _keep(self, records: Records) -> None:
        if records.pictures:
            self.worst.add(records.pictures, records.case_keys, self._kept)
            records = replace(records, pictures={})
        size = sum(table.separate_bytes for table in records.pooled.values())
        if size:
            self._separate.append((self._kept, size))
            self._separate_bytes += size
        self._parts.append(records)
        self._kept += len(records.ids)
        if self._separate_bytes > 2 * self.separate_limit:
            self._sum_oldest()

    def _sum_oldest(self) -> None:
        """The newest batch always stays separate."""
        oldest = 0
        while self._separate_bytes > self.separate_limit and oldest < len(self._separate) - 1:
            self._separate_bytes -= self._separate[oldest][1]
            oldest += 1
        del self._separate[:oldest]
        self._parts = [Records.concat(self._parts).summed(before=self._separate[0][0])]

    def _own_records(self) -> Records | None:
        if not self._parts:
            return None
        records = Records.concat(self._parts)
        return replace(records, pictures=self.worst.pictures) if self.worst.pictures else records


_NO_FINGERPRINT = Fingerprint(0, 0, b"", 0, 0)


def _summed_rows(records: Records | None) -> frozenset[int]:
    tables = records.pooled.values() if records else ()
    return frozenset(row for table in tables for row in table.in_total)


def _without_rows(records: Records, rows: set[int]) -> Records:
    if not rows:
        return records
    summed = _summed_rows(records)
    if summed & rows and not summed <= rows:
        names = sorted(str(records.ids[row] or row) for row in summed & rows)
        raise InputError(
            f"The cases {listed(names)} were scored twice, too early in the epoch to be taken out of the pooled "
            "curves. Give each case to one rank, as a DistributedSampler does."
        )
    return records.take([row for row in range(len(records.ids)) if row not in rows])
