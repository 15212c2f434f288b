"""The three kinds of table that records are made of. Each can be cut, joined and turned into plain data."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np

from ..kernels.host import add_histograms
from ..metrics.measuring import join_objects, sum_by_key

PlainData = Mapping[str, object]  # text, numbers, lists, dicts and arrays
Groups = dict[Hashable, np.ndarray]  # by class, rows of a key and its amounts

_ARRAY_OVERHEAD = 200  # bytes of an array beside its values


class Placed[TableT](NamedTuple):
    """A table with its place in a larger one."""

    table: TableT
    first_case: int
    class_places: np.ndarray | None  # the new index of each class, or -1 to drop it. None keeps all indices


@dataclass(slots=True)
class CaseTable:
    """Arrays with a row for each case. If `by_class`, axis 1 of an array that has one runs over the classes."""

    columns: dict[str, np.ndarray]
    by_class: bool = True

    def take(self, rows: np.ndarray, cases: int) -> CaseTable:
        return CaseTable({name: column[rows] for name, column in self.columns.items()}, self.by_class)

    @classmethod
    def concat(cls, parts: Sequence[Placed[CaseTable]], cases: int, classes: int) -> CaseTable:
        """A column or a class that a part lacks is 0 for its cases, or None among objects."""
        by_class = parts[0].table.by_class
        by_name = defaultdict(list)
        for part in parts:
            for name, column in part.table.columns.items():
                by_name[name].append((part, column))
        joined = {}
        for name, pieces in by_name.items():
            example = max((column for _, column in pieces), key=np.ndim)
            has_classes = by_class and example.ndim > 1
            shape = (cases, classes, *example.shape[2:]) if has_classes else (cases, *example.shape[1:])
            dtype = np.result_type(*{column.dtype for _, column in pieces})
            joined[name] = np.full(shape, None) if dtype.kind == "O" else np.zeros(shape, dtype)
            for part, column in pieces:
                rows = slice(part.first_case, part.first_case + len(column))
                if column.ndim < example.ndim:  # the same for all classes
                    joined[name][rows] = column[:, None]
                elif has_classes and part.class_places is not None:
                    kept = part.class_places >= 0
                    joined[name][rows, part.class_places[kept]] = column[:, kept]
                else:
                    joined[name][rows] = column
        return cls(joined, by_class)

    def to_plain(self) -> PlainData:
        return {"rows": "case", "by_class": self.by_class, "columns": _narrowed(self.columns)}


@dataclass(slots=True)
class ObjectTable:
    """Arrays with an entry for each object. The columns `case` and `class` are indices."""

    columns: dict[str, np.ndarray]

    def take(self, rows: np.ndarray, cases: int) -> ObjectTable:
        new_case = _new_places(rows, cases)[self.columns["case"]]
        kept = np.flatnonzero(new_case >= 0)
        kept = kept[np.argsort(new_case[kept], kind="stable")]
        return ObjectTable({name: column[kept] for name, column in self.columns.items()} | {"case": new_case[kept]})

    @classmethod
    def concat(cls, parts: Sequence[Placed[ObjectTable]], cases: int, classes: int) -> ObjectTable:
        moved = []
        for part in parts:
            columns = dict(part.table.columns)
            columns["case"] = columns["case"] + part.first_case
            if part.class_places is not None:
                columns["class"] = part.class_places[columns["class"]]
            moved.append(columns)
        return cls(join_objects(moved))

    def to_plain(self) -> PlainData:
        return {"rows": "object", "columns": _narrowed(self.columns)}


@dataclass(slots=True)
class PooledTable:
    """Sums over cases, for statistics that are too large to keep for each case.

    A case stays separate until `summed` adds it to the total. Only until then can it be taken out again.
    """

    separate: dict[int, Groups] = field(default_factory=dict)  # by case
    total: Groups = field(default_factory=dict)
    in_total: list[int] = field(default_factory=list)  # the cases in it
    of_scores: bool = False  # the rows are score histograms, which a kernel can add up

    @property
    def separate_bytes(self) -> int:
        return sum(map(bytes_of, self.separate.values()))

    def summed(self, before: int | None = None) -> PooledTable:
        """This table with its cases added to the total: all cases, or the rows before `before`."""
        added = [case for case in self.separate if before is None or case < before]
        if not added:
            return self
        total = _add_groups([self.total, *(self.separate[case] for case in added)], self.of_scores)
        separate = {} if before is None else {case: own for case, own in self.separate.items() if case >= before}
        return PooledTable(separate, total, self.in_total + added, self.of_scores)

    def take(self, rows: np.ndarray, cases: int) -> PooledTable:
        """If only some of the total's cases are taken, the total is dropped, and the result lacks those cases."""
        places = _new_places(rows, cases).tolist()
        separate = {places[case]: own for case, own in self.separate.items() if places[case] >= 0}
        in_total = sorted(places[case] for case in self.in_total)
        if in_total and in_total[0] < 0:
            return PooledTable(separate, of_scores=self.of_scores)
        return PooledTable(separate, self.total, in_total, self.of_scores)

    @classmethod
    def concat(cls, parts: Sequence[Placed[PooledTable]], cases: int, classes: int) -> PooledTable:
        separate = {part.first_case + case: own for part in parts for case, own in part.table.separate.items()}
        in_total = [part.first_case + case for part in parts for case in part.table.in_total]
        of_scores = parts[0].table.of_scores
        return cls(separate, _add_groups([part.table.total for part in parts], of_scores), in_total, of_scores)

    def to_plain(self) -> PlainData:
        return {
            "rows": "pooled",
            "of_scores": self.of_scores,
            "separate": [[case, _groups_to_plain(own)] for case, own in self.separate.items()],
            "total": _groups_to_plain(self.total),
            "in_total": _narrow(np.sort(np.array(self.in_total, int))),
        }


Table = CaseTable | ObjectTable | PooledTable


def table_from_plain(plain: PlainData) -> Table:
    if plain["rows"] == "pooled":
        separate = {case: _groups_from_plain(own) for case, own in cast(list, plain["separate"])}
        in_total = cast(np.ndarray, plain["in_total"]).tolist()
        total = _groups_from_plain(cast(Mapping, plain["total"]))
        return PooledTable(separate, total, in_total, bool(plain["of_scores"]))
    columns = {name: _widen(column) for name, column in cast(Mapping, plain["columns"]).items()}
    return ObjectTable(columns) if plain["rows"] == "object" else CaseTable(columns, bool(plain["by_class"]))


def bytes_of(groups: Groups) -> int:
    return sum(rows.nbytes + _ARRAY_OVERHEAD for rows in groups.values())


def _new_places(rows: np.ndarray, cases: int) -> np.ndarray:
    """For each case, its place among the rows that are taken, or -1."""
    places = np.full(cases, -1)
    places[rows] = np.arange(len(rows))
    return places


def _add_groups(parts: Sequence[Groups], of_scores: bool) -> Groups:
    by_group = defaultdict(list)
    for part in parts:
        for group, rows in part.items():
            by_group[group].append(rows)
    if not of_scores:
        return {group: sum_by_key(own) for group, own in by_group.items()}
    if len({len(own) for own in by_group.values()}) == 1:  # then one call lets threads share the classes
        sums = add_histograms(list(map(list, zip(*by_group.values(), strict=True))))
        return dict(zip(by_group, sums, strict=True))
    return {group: add_histograms([[rows] for rows in own])[0] for group, own in by_group.items()}


def _narrow(array: np.ndarray) -> np.ndarray:
    """Whole numbers in the smallest type that holds them. Whole numbers are most of what is sent and saved."""
    if array.dtype.kind != "i":
        return array
    largest = max(-int(array.min(initial=0)), int(array.max(initial=0)))
    return array.astype(np.min_scalar_type(-largest - 1))


def _narrowed(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: _narrow(column) for name, column in columns.items()}


def _widen(array: np.ndarray) -> np.ndarray:
    return array.astype(np.int64) if array.dtype.kind == "i" else array


def _groups_to_plain(groups: Groups) -> dict[Hashable, list[np.ndarray]]:
    """Column by column. The keys are kept as the steps between them, which are small."""
    return {
        group: [_narrow(np.diff(rows[:, 0], prepend=0)), *map(_narrow, rows[:, 1:].T)] for group, rows in groups.items()
    }


def _groups_from_plain(plain: Mapping[Hashable, Sequence[np.ndarray]]) -> Groups:
    return {
        group: np.column_stack([np.cumsum(_widen(steps)), *map(_widen, amounts)])
        for group, (steps, *amounts) in plain.items()
    }
