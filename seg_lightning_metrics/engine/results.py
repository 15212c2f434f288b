"""`Results`: the records of all cases, with the value of each metric. A report is made from one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Literal, NamedTuple, cast

import numpy as np

from ..kernels.types import Histograms
from ..metrics import MetricInfo
from ..metrics.voxels.confusion import confusion, matrix_of
from ..metrics.voxels.counts import Counts
from ..metrics.voxels.probabilities import histograms
from ..version import __version__
from .records import Records
from .tables import CaseTable, Groups
from .worst_cases.picture import Picture

if TYPE_CHECKING:
    import pandas as pd


class Note(NamedTuple):
    """A sentence that the reader of a report should know."""

    text: str
    kind: Literal[
        "general",
        "figures",  # about curves and figures only, so a printed table leaves it out
        "selection",  # counts the cases of its own report, so it is not true of a merged one
    ] = "general"

    @classmethod
    def on_figures(cls, text: str) -> Note:
        return cls(f"Curves and figures: {text}", "figures")


@dataclass(frozen=True)
class Results:
    """Nothing edits finished results. `with_notes` and `dataclasses.replace` make a changed copy."""

    records: Records  # in their final order, and each with an id of its own
    metrics: dict[str, MetricInfo]  # each is a `Metric`, except a user's metric in a loaded report
    values: dict[str, np.ndarray]  # by metric: (cases, classes), with one row if pooled and one column if overall
    protocol: dict[str, object]  # all that two reports must share to be compared
    methods: list[str]  # the sentences of the statistics and the metrics
    sources: Mapping[str, str]
    prediction_format: str
    notes: tuple[Note, ...] = ()
    failures: Mapping[str, str] = field(default_factory=dict)  # by case: why it could not be scored
    worst_cases: int = 0  # how many of each class's worst cases were to get a picture
    drafts: tuple[str | None, ...] = ()  # by case, the temporary file of its prediction. A saved report has none
    version: str = __version__  # of the release that scored the cases
    counts_absent_classes: bool = False  # up to 0.2.0, the mean over classes included classes that are in no mask
    # What a loaded report cannot compute again:
    stored_intervals: dict[str, np.ndarray] = field(default_factory=dict)  # of users' pooled metrics
    stored_curves: dict[str, pd.DataFrame] = field(default_factory=dict)  # of format 1, which had no histograms

    def __post_init__(self) -> None:
        object.__setattr__(self, "sources", MappingProxyType(dict(self.sources)))
        object.__setattr__(self, "failures", MappingProxyType(dict(self.failures)))

    def __reduce__(self) -> tuple[object, ...]:
        """Read-only mappings cannot be pickled or copied, so they travel as dicts. A study holds results."""
        fields = vars(self) | {"sources": dict(self.sources), "failures": dict(self.failures)}
        return Results, tuple(fields.values())

    def with_notes(self, *notes: Note | str) -> Results:
        """A copy with more notes. Plain text becomes a general note, and empty text is left out."""
        added = [Note(note) if isinstance(note, str) else note for note in notes if note]
        return replace(self, notes=(*self.notes, *added)) if added else self

    def with_table(self, name: str, table: CaseTable) -> Results:
        """A copy in whose records one table is added or replaced."""
        return replace(self, records=replace(self.records, tables=self.records.tables | {name: table}))

    @property
    def cases(self) -> list[str]:
        return cast(list[str], self.records.ids)

    @property
    def classes(self) -> list[str]:
        return list(self.records.classes.names)

    @property
    def counts(self) -> Counts:
        return self.records.counts

    @property
    def missed(self) -> np.ndarray:
        """By case and class, like the next three properties."""
        return (self.counts.predicted == 0) & (self.counts.reference > 0)

    @property
    def spurious(self) -> np.ndarray:
        return (self.counts.predicted > 0) & (self.counts.reference == 0)

    @property
    def in_both_masks(self) -> np.ndarray:
        return (self.counts.predicted > 0) & (self.counts.reference > 0)

    @property
    def in_any_mask(self) -> np.ndarray:
        return self.counts.predicted + self.counts.reference > 0

    @property
    def pictures(self) -> list[Picture]:
        """At most one picture for each case and class, sorted by Dice and then by the most wrong voxels."""
        pictures = self.records.pictures
        cells = sorted(pictures, key=lambda cell: (pictures[cell].dice, -pictures[cell].wrong_voxels, cell))
        return [pictures[cell] for cell in cells]

    @property
    def histograms(self) -> Histograms | None:
        """For each class, the histogram of the scores of all cases."""
        total = self._total(histograms.__name__)
        return [total[name] for name in self.records.classes.names] if total else None

    @property
    def confusion(self) -> np.ndarray | None:
        return matrix_of(cast(dict[str, np.ndarray], self._total(confusion.__name__)), self.records.classes)

    @property
    def confusion_names(self) -> list[str]:
        """The classes of the rows and columns of `confusion`. The background is first."""
        classes = self.records.classes
        return [classes.background or "background", *classes.foreground.names]

    def has_total(self, statistic: str) -> bool:
        """Whether a pooled statistic is summed over exactly these cases."""
        table = self.records.pooled.get(statistic)
        return table is not None and len(table.in_total) == len(self.records.ids)

    def _total(self, statistic: str) -> Groups:
        return self.records.pooled[statistic].total if self.has_total(statistic) else {}
