"""Statistics that are too large to keep for each case: score histograms and the confusion matrix."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import InputError, listed
from ..inputs.batch import MOST_CONFUSED_CLASSES, Pair
from ..kernels.cpu.histograms import pool
from ..kernels.types import Histograms

_OVERHEAD = 200  # bytes of an array beside its values
_BACKGROUND = ""  # no class has this name


@dataclass
class Share:
    """One case's part of the sums."""

    key: Any  # if it is not None, the case may turn out to be a repeat
    histograms: Histograms | None
    cells: np.ndarray | None = None  # of its confusion matrix: rows of (row, column, voxels)
    names: tuple[str, ...] = ()

    @classmethod
    def of(cls, pair: Pair, keys: Sequence[Any], confusion: bool) -> list[Share]:
        """With the confusion matrix if a metric needs it, or if `confusion` is wished for and there can be one."""
        count, histograms = len(pair.plan.pred), pair.histograms
        shares = [
            cls(key, histograms and histograms[case * count : (case + 1) * count]) for case, key in enumerate(keys)
        ]
        if (confusion and pair.can_confuse) or any(one.needs == "confusion" for one in pair.options.named_metrics):
            cases, *used = pair.confusion.nonzero()
            cells, names = np.column_stack([*used, pair.confusion[cases, *used]]), pair.plan.classes.foreground.names
            starts = np.searchsorted(cases, np.arange(len(keys) + 1)).tolist()
            for case, share in enumerate(shares):
                share.cells, share.names = cells[starts[case] : starts[case + 1]], names
        return shares

    @property
    def size(self) -> int:
        return sum(part.nbytes + _OVERHEAD for part in [*(self.histograms or ()), self.cells] if part is not None)


@dataclass
class Pooled:
    """Sums over cases."""

    histograms: Histograms | None = None
    confusion: dict[tuple[str, str], int] = field(default_factory=dict)  # by reference and predicted class

    def __getstate__(self) -> dict[str, Any]:
        """Narrow integers, because this is most of what a rank sends."""
        narrow = [
            [column.astype(np.min_scalar_type(column.max(initial=0))) for column in levels.T]
            for levels in self.histograms or ()
        ]
        return vars(self) | {"histograms": narrow}

    def __setstate__(self, state: dict[str, Any]) -> None:
        wide = [np.stack(columns, axis=1, dtype=np.int64, casting="unsafe") for columns in state["histograms"]]
        vars(self).update(state, histograms=wide or None)

    @classmethod
    def add_up(cls, sums: Sequence[Pooled], shares: Sequence[Share] = ()) -> Pooled:
        """The total of earlier sums and of more cases."""
        histograms = [one.histograms for ones in (sums, shares) for one in ones if one.histograms]
        confusion, cells = Counter[tuple[str, str]](), defaultdict(list)
        for one in sums:
            confusion.update(one.confusion)
        for share in shares:
            if share.cells is not None:
                cells[share.names].append(share.cells)
        for names, some in cells.items():
            rows, columns, voxels = np.concatenate(some).T
            table = np.zeros((len(names) + 1,) * 2, np.int64)
            np.add.at(table, (rows, columns), voxels)
            named, used = np.array([_BACKGROUND, *names], object), table.nonzero()
            pairs = zip(named[used[0]], named[used[1]], strict=True)
            confusion.update(dict(zip(pairs, table[used].tolist(), strict=True)))
        return cls(pool(histograms) if histograms else None, dict(confusion))

    def matrix(self, names: Sequence[str]) -> np.ndarray | None:
        """The confusion matrix of the background and the named classes."""
        if not self.confusion or len(names) > MOST_CONFUSED_CLASSES:
            return None
        places = {name: place for place, name in enumerate([_BACKGROUND, *names])}
        table = np.zeros((len(places),) * 2, np.int64)
        for (row, column), voxels in self.confusion.items():
            table[places[row], places[column]] = voxels
        return table


class Pool:
    """Adds cases up in bounded memory.

    The newest cases with keys are held back, so that one that another rank also scored can still be left out.
    """

    def __init__(self, hold_back: int = 1 << 26) -> None:
        self.hold_back = hold_back  # bytes
        self.total = Pooled()
        self.added: set[Any] = set()
        self.waiting: deque[Share] = deque()
        self.size = 0

    def add(self, share: Share) -> None:
        if not (size := share.size):
            return
        self.waiting.append(share)
        self.size += size
        if self.size > 2 * self.hold_back:
            oldest = []
            while self.waiting and (share.key is None or (self.size > self.hold_back and len(self.waiting) > 1)):
                oldest.append(self.waiting.popleft())
                self.size -= oldest[-1].size
            self.total = Pooled.add_up([self.total], oldest)
            self.added.update(one.key for one in oldest)

    def without(self, repeats: Collection[Any] = ()) -> Pooled:
        if late := self.added.intersection(repeats):
            raise InputError(
                f"The cases {listed(sorted(late))} were scored on several ranks, too early in the epoch to be taken "
                "out of the pooled curves. Give each case to one rank, as a DistributedSampler does."
            )
        waiting = [share for share in self.waiting if share.key not in repeats]
        return Pooled.add_up([self.total], waiting) if waiting else self.total
