"""The few numbers kept for each case and class."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..classes import Classes
from ..errors import InputError
from ..inputs.batch import Pair
from ..inputs.geometry import KNOWN, UNKNOWN

CASE_FIELDS = np.dtype(
    [
        ("order", np.int64),  # rows are sorted by it; where it is negative, by id
        ("voxels", np.int64),
        ("agreeing", np.int64),
        ("voxel_volume", np.float64),
        ("missing_distance", np.float64),
        ("dims", np.int8),
        ("trust", np.int8),
        ("ranked", np.bool_),  # whether its scores went into the histograms
    ]
)


@dataclass
class Records:
    ids: list[str | None]
    cases: np.ndarray  # of CASE_FIELDS
    classes: Classes
    discovered: bool  # the classes are the labels found
    columns: dict[str, np.ndarray]  # by case and class: three counts, and metrics that counts do not give

    @classmethod
    def of(cls, pair: Pair, ids: Sequence[str | None], order: Sequence[int]) -> Records:
        geometry, ranked = pair.geometry, pair.histograms is not None
        columns = dict(zip(("both", "predicted", "reference"), pair.overlap, strict=True))
        cases = np.zeros(len(ids), CASE_FIELDS)
        for metric in pair.options.metrics_for(ranked):
            if metric.needs == "confusion":
                cases["agreeing"] = np.trace(pair.confusion, axis1=1, axis2=2)
            if metric.statistic == "lesions":
                columns["lesions"] = pair.lesions.found + pair.lesions.missed + pair.lesions.false
            if (
                not metric.pooled
                and metric.statistic != "counts"
                and (statistic := getattr(pair, metric.statistic)) is not None
            ):
                columns[metric.name] = metric.formula(statistic).reshape(len(ids), -1)
        cases["order"], cases["voxels"], cases["ranked"] = order, pair.voxels[:, 0], ranked
        cases["voxel_volume"], cases["missing_distance"] = geometry.voxel_volume[:, 0], pair.missing_distance[:, 0]
        cases["dims"], cases["trust"] = geometry.dims, geometry.trust
        return cls(list(ids), cases, pair.plan.classes, pair.plan.discovered, columns)

    def take(self, rows: Sequence[int]) -> Records:
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, ids=[self.ids[row] for row in rows], cases=self.cases[rows], columns=columns)

    def fingerprints(self) -> list[tuple[int, int]]:
        """Enough of each reference to notice that two cases with one id are not the same."""
        return list(zip(self.cases["voxels"].tolist(), self.columns["reference"].sum(axis=1).tolist(), strict=True))

    @classmethod
    def join(cls, parts: Sequence[Records]) -> Records:
        """One after another. A class that a part did not find is absent from its cases."""
        if len(parts) == 1:
            return parts[0]
        cases = np.concatenate([part.cases for part in parts], dtype=CASE_FIELDS)
        ids = [name for part in parts for name in part.ids]
        if UNKNOWN in cases["trust"] and KNOWN in cases["trust"]:
            bare = int(cases["trust"].argmin())
            raise InputError(
                f"Case {ids[bare] or bare} has no spacing, but others do, so distances would mix voxels and mm. "
                "Give a spacing for every case."
            )
        classes = _union(parts)
        places = {name: place for place, name in enumerate(classes.names)}
        columns: dict[str, np.ndarray] = {}
        first = 0
        for part in parts:
            rows, first = slice(first, first + len(part.ids)), first + len(part.ids)
            own: list[int] | slice = slice(None)
            theirs: list[int] | slice = own
            if part.classes != classes:
                own = [index for index, name in enumerate(part.classes.names) if name in places]
                theirs = [places[part.classes.names[index]] for index in own]
            for name, column in part.columns.items():
                if name not in columns:
                    columns[name] = np.zeros((len(ids), len(places)), column.dtype)
                columns[name][rows, theirs] = column[:, own]
        return cls(ids, cases, classes, all(part.discovered for part in parts), columns)


def _union(parts: Sequence[Records]) -> Classes:
    """Declared classes in their order. Discovered ones by label, without those that only held a place."""
    declared = {part.classes for part in parts if not part.discovered}
    found = {pair for classes in declared for pair in zip(*classes, strict=True)}
    for part in parts:
        if part.discovered:
            present = (part.columns["predicted"] + part.columns["reference"]).any(axis=0)
            found.update(zip(*part.classes.where(present), strict=True))
    for classes in declared:
        if len(classes.names) == len(found):
            return classes
    if not found:
        return parts[0].classes
    names, labels = zip(*sorted(found, key=lambda pair: pair[::-1]), strict=True)
    return Classes(names, labels)
