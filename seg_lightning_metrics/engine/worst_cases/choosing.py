"""Which cases of each class get a picture. The choice does not depend on the order in which the cases come."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from ...metrics import MetricInfo
from ...metrics.columns import Columns
from ...options.settings import ALL_CASES
from ..ordering import natural
from .picture import Picture

CaseKey = tuple[object, ...]  # among cases that are equally bad, the one with the lowest key is shown

_MISSED = 0
_SPURIOUS = 1
_FOUND = 2


def case_key(case_id: str | None, order: int) -> CaseKey:
    return natural(case_id or ""), abs(order)


def ranking_distance[MetricT: MetricInfo](metrics: Iterable[MetricT]) -> MetricT | None:
    """The first distance by case and class that declares a percentile or, if none does, the first other distance."""
    distances = [
        one for one in metrics if one.unit == "distance" and one.better < 0 and not (one.pooled or one.overall)
    ]
    return min(distances, key=lambda metric: getattr(metric, "percentile", None) is None, default=None)


class Candidates(NamedTuple):
    """Pairs of masks that could get a picture. Each array has an entry for each pair."""

    case: np.ndarray  # an index into a list of cases
    class_name: np.ndarray
    tp: np.ndarray
    predicted: np.ndarray
    reference: np.ndarray
    distance: np.ndarray  # NaN if no distance is measured, or if a mask is empty

    @classmethod
    def of_table(cls, counts: Columns, distances: np.ndarray | None, class_names: Sequence[str]) -> Candidates:
        """All pairs that hold a voxel, from arrays by case and class."""
        cells = np.nonzero(counts.predicted + counts.reference)
        predicted = counts.predicted[cells]
        reference = counts.reference[cells]
        distance = np.full(len(predicted), np.nan) if distances is None else distances[cells]
        distance = np.where((predicted > 0) & (reference > 0) & np.isfinite(distance), distance, np.nan)
        names = np.array(class_names, object)[cells[1]]
        return cls(cells[0], names, counts.tp[cells], predicted, reference, distance)

    @classmethod
    def of_pictures(cls, pictures: Sequence[Picture], cases: Sequence[int]) -> Candidates:
        return cls(
            np.array(cases, int),
            np.array([picture.class_name for picture in pictures], object),
            np.array([picture.tp for picture in pictures], int),
            np.array([picture.predicted for picture in pictures], int),
            np.array([picture.reference for picture in pictures], int),
            np.array([picture.distance for picture in pictures], float),
        )

    def take(self, rows: np.ndarray) -> Candidates:
        return Candidates(*(column[rows] for column in self))

    def are_worst(self, case_keys: Sequence[CaseKey], count: int) -> np.ndarray:
        """Whether each pair is among the `count` worst of its class by Dice, or among the `count` worst by distance.

        Missed and spurious structures all have a Dice of 0. The two kinds take turns, so that both are shown.
        Within each kind, the largest structure comes first.
        """
        if count >= ALL_CASES:
            return np.ones(len(self.case), bool)
        numbers = {name: number for number, name in enumerate(set(self.class_name))}
        classes = np.fromiter(map(numbers.__getitem__, self.class_name), int, len(self.case))
        cases = np.argsort(sorted(range(len(case_keys)), key=case_keys.__getitem__))[self.case]
        sizes = self.predicted + self.reference
        wrong = sizes - 2 * self.tp
        dice = 2 * self.tp / sizes
        kinds = np.where(self.predicted == 0, _MISSED, np.where(self.reference == 0, _SPURIOUS, _FOUND))

        turns = _places_within(3 * classes + kinds, dice, -wrong, cases)
        by_dice = _places_within(classes, kinds == _FOUND, turns, kinds)
        by_distance = _places_within(classes, -self.distance, dice, -wrong, cases)  # NaN sorts last
        return (wrong > 0) & ((by_dice < count) | ((by_distance < count) & (self.distance > 0)))


def _places_within(groups: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """Each row's place in its group, from 0, if the rows are sorted by the first key, then the second, and so on."""
    order = np.lexsort((*reversed(keys), groups))
    in_order = groups[order]
    places = np.empty(len(order), int)
    places[order] = np.arange(len(order)) - np.searchsorted(in_order, in_order)
    return places


class KeptPictures:
    """The pictures of the worst cases so far. Threads may call `would_keep` while another adds pictures."""

    def __init__(self, per_class: int) -> None:
        self.per_class = per_class
        self.pictures: dict[tuple[int, str], Picture] = {}  # by the case's row and the class's name
        self._rivals = _NO_RIVALS  # in the order of `pictures`, and always replaced as a whole

    def would_keep(self, new: Candidates, case_keys: Sequence[CaseKey], repeats: int = 0) -> np.ndarray:
        """Whether each new pair would be among the worst. Up to `repeats` of the new cases may yet be dropped."""
        everyone, all_keys = self._rivals.joined(new, case_keys)
        return everyone.are_worst(all_keys, self.per_class + repeats)[len(everyone.case) - len(new.case) :]

    def add(self, new: Mapping[tuple[int, str], Picture], case_keys: Sequence[CaseKey], first_row: int = 0) -> None:
        """`case_keys` has an entry for each row of the new pictures' records, which start at `first_row`."""
        self.pictures.update({(first_row + row, name): picture for (row, name), picture in new.items()})
        if self.per_class == ALL_CASES:
            return
        candidates = Candidates.of_pictures(list(new.values()), [row for row, _ in new])
        everyone, all_keys = self._rivals.joined(candidates, case_keys)
        is_kept = everyone.are_worst(all_keys, self.per_class)
        self.pictures = dict(compress(self.pictures.items(), is_kept.tolist()))
        kept = everyone.take(is_kept)
        cases, places = np.unique(kept.case, return_inverse=True)
        self._rivals = _Rivals(kept._replace(case=places), [all_keys[case] for case in cases.tolist()])


class _Rivals(NamedTuple):
    candidates: Candidates
    case_keys: list[CaseKey]

    def joined(self, new: Candidates, case_keys: Sequence[CaseKey]) -> _Rivals:
        new = new._replace(case=new.case + len(self.case_keys))
        everyone = Candidates(*map(np.concatenate, zip(self.candidates, new, strict=True)))
        return _Rivals(everyone, [*self.case_keys, *case_keys])


_NO_RIVALS = _Rivals(Candidates.of_pictures([], []), [])
