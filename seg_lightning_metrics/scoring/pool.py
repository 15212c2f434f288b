"""Statistics that are too large to keep for each case: score histograms and the confusion matrix."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..kernels.cpu.histograms import pool
from ..kernels.types import Histograms
from .errors import InputError, listed
from .pair import Pair

_ONLY = np.zeros(1, np.int64)
_BACKGROUND = ""  # no class has this name


@dataclass
class Pooled:
    """Sums over cases."""

    histograms: Histograms | None = None
    confusion: Counter[tuple[str, str]] = field(default_factory=Counter)  # by reference and predicted class

    def __getstate__(self) -> dict[str, Any]:
        """Narrow integers, because this is most of what a rank sends."""
        if self.histograms is None:
            return vars(self)
        starts, levels = self.histograms
        columns = [column.astype(np.min_scalar_type(column.max(initial=0))) for column in levels.T]
        return vars(self) | {"histograms": (starts, columns)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if state["histograms"] is not None:
            starts, columns = state["histograms"]
            self.histograms = Histograms(starts, np.stack(columns, axis=1, dtype=np.int64, casting="unsafe"))

    @classmethod
    def add_up(cls, sums: Sequence[Pooled], batches: Sequence[tuple[Share, np.ndarray]] = ()) -> Pooled:
        """The total of earlier sums and of some cases of each batch."""
        parts = [(one.histograms, _ONLY) for one in sums if one.histograms]
        classes = len(parts[0][0].starts) - 1 if parts else 0
        total = cls()
        for one in sums:
            total.confusion.update(one.confusion)
        cells: dict[tuple[str, ...], list[np.ndarray]] = {}
        for share, cases in batches:
            if share.histograms:
                parts.append((share.histograms, cases))
                classes = (len(share.histograms.starts) - 1) // len(share.keys)
            if share.cells is not None:
                whole = len(cases) == len(share.keys)
                cells.setdefault(share.names, []).append(
                    share.cells if whole else share.cells[np.isin(share.cells[:, 0], cases)]
                )
        for names, some in cells.items():
            _, rows, columns, voxels = np.concatenate(some).T
            table = np.zeros((len(names) + 1,) * 2, np.int64)
            np.add.at(table, (rows, columns), voxels)
            named, used = np.array([_BACKGROUND, *names], object), table.nonzero()
            pairs = zip(named[used[0]], named[used[1]], strict=True)
            total.confusion.update(dict(zip(pairs, table[used].tolist(), strict=True)))
        total.histograms = pool(parts, classes) if parts else None
        return total

    def matrix(self, names: Sequence[str]) -> np.ndarray | None:
        """The confusion matrix of the background and the named classes."""
        if not self.confusion:
            return None
        places = {name: place for place, name in enumerate([_BACKGROUND, *names])}
        table = np.zeros((len(places),) * 2, np.int64)
        for (row, column), voxels in self.confusion.items():
            table[places[row], places[column]] = voxels
        return table


@dataclass
class Share:
    """One batch's part of the sums, still case by case."""

    keys: list[Any]  # by case; a key that is not None may turn out to be a repeat
    histograms: Histograms | None
    cells: np.ndarray | None = None  # of the confusion matrices: rows of (case, row, column, voxels)
    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, pair: Pair, keys: list[Any], confusion: bool) -> Share:
        """With the confusion matrix if a metric needs it, or if `confusion` is wished for and there can be one."""
        if not (confusion and pair.can_confuse) and all(one.needs != "confusion" for one in pair.options.named_metrics):
            return cls(keys, pair.histograms)
        used = pair.confusion.nonzero()
        return cls(
            keys, pair.histograms, np.stack([*used, pair.confusion[used]], axis=1), pair.plan.classes.foreground.names
        )

    @property
    def size(self) -> int:
        return (self.histograms.levels.nbytes if self.histograms else 0) + getattr(self.cells, "nbytes", 0)


class Pool:
    """Adds batches up in bounded memory.

    The newest cases with keys are held back, so that one that another rank also scored can still be left out.
    """

    def __init__(self, hold_back: int = 1 << 26) -> None:
        self.hold_back = hold_back  # bytes
        self.total = Pooled()
        self.added: set[Any] = set()
        self.waiting: list[tuple[Share, np.ndarray]] = []
        self.size = 0

    def add(self, share: Share, cases: Sequence[int]) -> None:
        if not share.size or not cases:
            return
        self.waiting.append((share, np.array(cases, np.int64)))
        self.size += share.size + 1000
        if self.size > 2 * self.hold_back:
            keep = self.hold_back if share.keys[0] is not None else -1
            count = 0
            while count < len(self.waiting) - (keep > 0) and self.size > keep:
                self.size -= self.waiting[count][0].size + 1000
                count += 1
            oldest, self.waiting = self.waiting[:count], self.waiting[count:]
            self.total = Pooled.add_up([self.total], oldest)
            self.added.update(one.keys[case] for one, some in oldest for case in some)

    def without(self, repeats: Collection[Any] = ()) -> Pooled:
        if late := self.added.intersection(repeats):
            raise InputError(
                f"The cases {listed(sorted(late))} were scored on several ranks, too early in the epoch to be taken "
                "out of the pooled curves. Give each case to one rank, as a DistributedSampler does."
            )
        waiting = self.waiting
        if repeats:
            waiting = [(share, cases[[share.keys[case] not in repeats for case in cases]]) for share, cases in waiting]
        return Pooled.add_up([self.total], waiting) if waiting else self.total
