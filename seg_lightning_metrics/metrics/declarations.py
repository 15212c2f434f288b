"""What is known about a statistic and about a metric. Option checks, the protocol and the reports follow from it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Literal

import numpy as np

from .columns import Columns

if TYPE_CHECKING:
    from ..kernels.types import Histograms

Rows = Literal["case", "object", "pooled"]
MetricUnit = Literal["", "distance", "volume", "count"]
ScoringProtocol = Mapping[str, object]  # everything that decides a report's numbers, by name
Sentence = (
    str | Callable[[ScoringProtocol], str]
)  # for the methods paragraph; in text, {name} is an entry of the protocol
Formula = Callable[..., np.ndarray]
Range = tuple[float, float]  # the lowest and the highest value

SHARE: Range = (0.0, 1.0)
NOT_NEGATIVE: Range = (0.0, math.inf)
ANY_NUMBER: Range = (-math.inf, math.inf)


@dataclass(frozen=True, eq=False)
class Statistic:
    """Numbers that are measured on the masks while a batch is at hand, and kept for the metrics."""

    name: str
    function: Callable[..., object]
    options: Mapping[str, object]  # its keyword-only parameters, with the defaults of those that are its own
    rows: Rows = "case"
    methods: Sentence | tuple[Sentence, ...] = ""
    poolable: bool = False  # the sum over cases means something
    uses_spacing: bool = True

    # The rest is for the package's own statistics.
    batched: bool = False  # the function takes a whole `CaseBatch` and the metrics that read it
    in_threads: bool = False
    columns: type[Columns] = Columns
    from_objects: Callable[..., Columns] | None = None  # what its formulas get in place of its rows
    lists_objects: bool = False  # its rows are those of `ObjectPair.rows`, so `Report.objects` can show them
    needs_confidence: bool = False  # it ranks objects by their scores
    needs_both_masks: bool = False  # it is undefined where one mask is empty
    is_absent: Callable[..., np.ndarray] | None = None  # where a class counts as absent, if not where masks are empty
    also_keep: tuple[str, ...] = ()  # statistics that the report must have too
    # For a statistic of scores: its rows for cases whose prediction is a mask, from their counts.
    from_masks: Callable[[Columns], Histograms] | None = None

    @property
    def needs_scores(self) -> bool:
        return self.from_masks is not None


@dataclass(frozen=True, eq=False, kw_only=True)
class MetricInfo:
    """All that a report needs to show a metric. It is saved, so a report opens where the metric is not declared."""

    name: str
    long_name: str = ""  # as a sentence names it: "the Dice coefficient"
    description: str = ""
    better: int = 1  # 1 if higher is better, -1 if lower is, 0 if neither
    unit: MetricUnit = ""
    value_range: Range = ANY_NUMBER
    perfect: float | None = None  # under both_empty="perfect"; None if the formula holds for empty masks
    one_empty: float | Literal["missing"] | None = None  # for a miss or a spurious class; None if the formula holds
    overall: bool = False  # it has one value for all classes together
    pooled: bool = False  # it has one value for all cases together
    options: tuple[str, ...] = ()  # those that it and its statistic read
    built_in: bool = False

    def as_dict(self) -> dict[str, object]:
        return {entry.name: getattr(self, entry.name) for entry in fields(MetricInfo) if entry.name != "name"}


@dataclass(frozen=True, eq=False, kw_only=True)
class Metric(MetricInfo):
    """A formula over a statistic."""

    statistic: Statistic
    formula: Formula
    formula_options: Mapping[str, object] = field(default_factory=dict)  # as `Statistic.options`
    needs: tuple[str, ...] | None = None  # the costly columns that it reads; None for all
    percentile: float | None = None
    methods: tuple[Sentence, ...] = ()

    @property
    def can_pool(self) -> bool:
        return self.statistic.poolable and self.unit != "volume"

    @property
    def reads_tolerance(self) -> bool:
        return "within" in (self.needs or ())

    @property
    def uses_spacing(self) -> bool:
        reads_sizes = self.reads_tolerance or "large_volume" in self.formula_options
        has_length = self.unit in ("distance", "volume") or self.one_empty == "missing"
        return self.statistic.uses_spacing or has_length or reads_sizes

    def described(self) -> MetricInfo:
        """Without its formula."""
        return MetricInfo(**{entry.name: getattr(self, entry.name) for entry in fields(MetricInfo)})

    def sentences(self, protocol: ScoringProtocol) -> list[str]:
        """What the methods paragraph says about it and its statistic."""
        of_statistic = self.statistic.methods
        declared = filter(None, (*(of_statistic if isinstance(of_statistic, tuple) else [of_statistic]), *self.methods))
        return [one.format_map(protocol) if isinstance(one, str) else one(protocol) for one in declared]
