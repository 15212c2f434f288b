"""Records: the named tables that are kept of some cases. Batches, processes and saved reports all use them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from ..classes import Classes
from ..inputs.case_batch import CaseBatch, Sources
from ..metrics.voxels.counts import Counts
from .tables import CaseTable, Groups, Placed, PlainData, PooledTable, Table, table_from_plain
from .worst_cases.choosing import CaseKey, case_key
from .worst_cases.picture import Picture

# Each statistic has a table of its name. Other tables have a space in their names, unlike any function.
COUNTS = "counts"
GEOMETRY = "case geometry"
METADATA = "case metadata"
DRAFTS = "case drafts"
FAILURES = "case failures"

_NO_ROWS: Groups = {}


@dataclass(slots=True)
class Records:
    ids: list[str | None]
    classes: Classes
    discovered: bool  # the classes are the labels that were found
    tables: dict[str, Table]
    sources: frozenset[Sources] = frozenset()
    pictures: dict[tuple[int, str], Picture] = field(default_factory=dict)  # by the case's row and the class's name

    @classmethod
    def of(cls, batch: CaseBatch, tables: Mapping[str, Table]) -> Records:
        """The given tables, beside what the batch says about its cases."""
        cases = batch.cases
        geometry = batch.geometry
        user_order = geometry.user_order
        described = [geometry.dims, geometry.unit, *(geometry.shape[axis] for axis in user_order)]
        numbers = np.array([[order, *described] for order in cases.order])
        columns = {
            "order": numbers[:, 0],
            "dims": numbers[:, 1],
            "unit": numbers[:, 2],
            "shape": numbers[:, 3:],  # in the order of the user's axes, padded in front to three
            "spacing": geometry.spacing.take(user_order, axis=1),
        }
        own: dict[str, Table] = {GEOMETRY: CaseTable(columns, by_class=False), **tables}
        if cases.metadata:
            metadata = {name: object_array(values) for name, values in cases.metadata.items()}
            own[METADATA] = CaseTable(metadata, by_class=False)
        if cases.failure:
            own[FAILURES] = CaseTable({"cause": object_array([cases.failure] * len(cases.ids))}, by_class=False)
        return cls(list(cases.ids), batch.classes, batch.mapping.discovered, own, frozenset([cases.sources]))

    def columns(self, table: str) -> dict[str, np.ndarray]:
        """The columns of a table by case. There are none if there is no such table."""
        found = self.tables.get(table)
        return found.columns if isinstance(found, CaseTable) else {}

    @property
    def counts(self) -> Counts:
        return Counts(by_case_and_class(self.columns(COUNTS)))

    @property
    def failures(self) -> dict[int, str]:
        """For the row of each failed case, why its prediction could not be scored."""
        return {row: cause for row, cause in enumerate(self.columns(FAILURES).get("cause", ())) if cause}

    @property
    def volume_unit(self) -> str | None:
        """The unit of volumes, for spacings in mm. None for 2D and 3D cases together, for no cases, and in format 1."""
        dims = set(self.columns(GEOMETRY)["dims"].tolist())
        if (2 in dims) == (3 in dims):
            return None
        return "mL" if 3 in dims else "mm²"

    @property
    def case_keys(self) -> list[CaseKey]:
        return list(map(case_key, self.ids, self.columns(GEOMETRY)["order"].tolist()))

    @property
    def pooled(self) -> dict[str, PooledTable]:
        return {name: table for name, table in self.tables.items() if isinstance(table, PooledTable)}

    def summed(self, before: int | None = None) -> Records:
        """These records with the pooled tables added up: over all cases, or over the rows before `before`."""
        pooled = self.pooled
        if not pooled:
            return self
        return replace(self, tables=self.tables | {name: table.summed(before) for name, table in pooled.items()})

    def without_pooled_rows(self, names: Collection[str]) -> Records:
        """The named pooled tables keep only their lists of cases, so that nothing is left to add up."""
        emptied = {
            name: replace(table, separate=dict.fromkeys(table.separate, _NO_ROWS), total=_NO_ROWS)
            for name, table in self.pooled.items()
            if name in names
        }
        return replace(self, tables=self.tables | emptied)

    def take(self, rows: Sequence[int] | np.ndarray) -> Records:
        """Some of the cases, in the given order."""
        rows = np.asarray(rows, int)
        tables = {name: table.take(rows, len(self.ids)) for name, table in self.tables.items()}
        places = {row: place for place, row in enumerate(rows.tolist())} if self.pictures else {}
        pictures = {(places[row], name): picture for (row, name), picture in self.pictures.items() if row in places}
        return replace(self, ids=[self.ids[row] for row in rows.tolist()], tables=tables, pictures=pictures)

    @classmethod
    def concat(cls, parts: Sequence[Records]) -> Records:
        """The cases of all parts, one after another. A class that a part did not find is absent from its cases."""
        if len(parts) == 1:
            return parts[0]
        classes = _all_classes(parts)
        places = {name: place for place, name in enumerate(classes.names)}
        ids: list[str | None] = []
        pictures = {}
        placed = defaultdict(list)
        for part in parts:
            moved = None
            if part.classes != classes:
                moved = np.array([places.get(name, -1) for name in part.classes.names])
            for name, table in part.tables.items():
                placed[name].append(Placed(table, len(ids), moved))
            pictures.update({(len(ids) + row, name): picture for (row, name), picture in part.pictures.items()})
            ids.extend(part.ids)
        tables = {
            name: cast(Callable[..., Table], pieces[0].table.concat)(pieces, len(ids), len(places))
            for name, pieces in sorted(placed.items())
        }
        sources = frozenset().union(*(part.sources for part in parts))
        return cls(ids, classes, all(part.discovered for part in parts), tables, sources, pictures)

    def to_plain(self) -> PlainData:
        """The form in which records are sent to other processes and saved."""
        return {
            "ids": self.ids,
            "classes": self.classes._asdict(),
            "discovered": self.discovered,
            "sources": [sources._asdict() for sources in sorted(self.sources)],
            "tables": {name: self.tables[name].to_plain() for name in sorted(self.tables)},
            "pictures": [[row, self.pictures[row, name].to_plain()] for row, name in sorted(self.pictures)],
        }

    @classmethod
    def from_plain(cls, plain: PlainData) -> Records:
        classes = cast(Mapping, plain["classes"])
        return cls(
            ids=cast(list, plain["ids"]),
            classes=Classes(tuple(classes["names"]), tuple(map(tuple, classes["labels"])), classes["background"]),
            discovered=bool(plain["discovered"]),
            tables={name: table_from_plain(table) for name, table in cast(Mapping, plain["tables"]).items()},
            sources=frozenset(Sources(**sources) for sources in cast(list, plain["sources"])),
            pictures={(row, one["class_name"]): Picture.from_plain(one) for row, one in cast(list, plain["pictures"])},
        )

    def __reduce__(self) -> tuple[object, ...]:
        return Records.from_plain, (self.to_plain(),)


def object_array(values: Sequence[object]) -> np.ndarray:
    """One entry for each value, even if the values are sequences."""
    return np.fromiter(values, object, len(values))


def by_case_and_class(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Columns that are the same for all classes get a class axis of length 1."""
    return {name: column[:, None] if column.ndim == 1 else column for name, column in columns.items()}


def _all_classes(parts: Sequence[Records]) -> Classes:
    """Declared classes keep their order. Found ones are sorted by label, without those that only held a place."""
    declared = {part.classes for part in parts if not part.discovered}
    contributions = list(declared)
    for part in parts:
        if part.discovered:
            counts = part.columns(COUNTS)
            contributions.append(part.classes.where((counts["predicted"] + counts["reference"]).any(axis=0).tolist()))
    found = {pair for classes in contributions for pair in zip(classes.labels, classes.names, strict=True)}
    for classes in declared:
        if len(classes.names) == len(found):
            return classes
    if not found:
        return parts[0].classes
    labels, names = zip(*sorted(found), strict=True)
    return Classes(names, labels, next((one.background for one in contributions if one.background), None))
