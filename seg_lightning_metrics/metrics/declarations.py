"""What is known about a statistic and about a metric. Option checks, the protocol and reports follow from this."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from typing import Literal

import numpy as np

from .columns import Columns

Rows = Literal["case", "object", "pooled"]
MetricUnit = Literal["", "distance", "volume", "count"]
ScoringProtocol = Mapping[str, object]  # everything that decides a report's numbers, by name
Sentence = str | Callable[[ScoringProtocol], str]  # for the methods paragraph. {name} is an entry of the protocol
Formula = Callable[..., np.ndarray]
Range = tuple[float, float]  # the lowest and the highest value

SHARE: Range = (0.0, 1.0)
NOT_NEGATIVE: Range = (0.0, math.inf)
ANY_NUMBER: Range = (-math.inf, math.inf)


@dataclass(frozen=True, eq=False, kw_only=True)
class Statistic:
    """Numbers that are measured on the masks while a batch is at hand. `statistic` explains the fields."""

    name: str
    function: Callable[..., object]
    options: Mapping[str, object]  # the function's keyword-only parameters, with their defaults
    built_in: bool
    rows: Rows
    methods: tuple[Sentence, ...]
    poolable: bool
    uses_spacing: bool
    needs_scores: bool
    batched: bool
    in_threads: bool
    lists_objects: bool
    prepare: Callable[..., Columns] | None
    is_miss: Callable[..., np.ndarray] | None
    is_absent: Callable[..., np.ndarray] | None
    unread_options: Callable[[Metric, ScoringProtocol], Collection[str]] | None


@dataclass(frozen=True, eq=False, kw_only=True)
class MetricInfo:
    """All that a report needs to show a metric. Reports save this, so they open without the declaration."""

    name: str
    long_name: str = ""  # as a sentence names it: "the Dice coefficient"
    description: str = ""
    better: int = 1  # 1 if higher is better, -1 if lower is, 0 if neither
    unit: MetricUnit = ""
    value_range: Range = ANY_NUMBER
    perfect: float | None = None  # under both_empty="perfect"; None if the formula holds for empty masks
    one_empty: float | Literal["missing"] | None = None  # for a miss or a spurious class; None if the formula holds
    overall: bool = False  # one value for all classes together
    pooled: bool = False  # one value for all cases together
    options: tuple[str, ...] = ()  # the options of the formula and of its statistic
    built_in: bool = False

    def as_dict(self) -> dict[str, object]:
        return {entry.name: getattr(self, entry.name) for entry in fields(MetricInfo) if entry.name != "name"}


@dataclass(frozen=True, eq=False, kw_only=True)
class Metric(MetricInfo):
    """A formula over a statistic."""

    statistic: Statistic
    formula: Formula
    formula_options: Mapping[str, object]  # as `Statistic.options`
    formula_uses_spacing: bool
    needs: tuple[str, ...] | None  # the costly columns that the formula reads; None for all
    percentile: float | None
    methods: tuple[Sentence, ...]

    def asks_for(self, column: str) -> bool:
        """Whether the declaration names the column in `needs`."""
        return column in (self.needs or ())

    def may_read(self, column: str) -> bool:
        return self.needs is None or column in self.needs

    @property
    def reads_tolerance(self) -> bool:
        return self.asks_for("within")

    @property
    def needs_confidence(self) -> bool:
        return self.asks_for("log_odds")

    @property
    def uses_spacing(self) -> bool:
        has_length = self.unit in ("distance", "volume") or self.one_empty == "missing"
        return self.statistic.uses_spacing or self.formula_uses_spacing or has_length or self.reads_tolerance

    def options_read(self, protocol: ScoringProtocol) -> set[str]:
        """The options that can change the metric's values, with `both_empty` and `missing_distance`."""
        options = set(self.options)
        if self.statistic.unread_options:
            options -= set(self.statistic.unread_options(self, protocol))
        if self.perfect is not None:
            options.add("both_empty")
        if self.one_empty == "missing":
            options.add("missing_distance")
        return options

    def described(self) -> MetricInfo:
        """The metric without its formula."""
        return MetricInfo(**{entry.name: getattr(self, entry.name) for entry in fields(MetricInfo)})

    def sentences(self, protocol: ScoringProtocol) -> list[str]:
        """What the methods paragraph says about the metric and its statistic."""
        declared = filter(None, self.statistic.methods + self.methods)
        return [one.format_map(protocol) if isinstance(one, str) else one(protocol) for one in declared]
