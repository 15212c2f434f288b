"""The declaration of a metric, from which option checks, help, keys and empty-mask rules follow."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np

from ..errors import InputError, suggestion

Formula = TypeVar("Formula", bound=Callable[..., Any])


@dataclass(frozen=True)
class Metric:
    name: str
    formula: Callable[[Any], np.ndarray]  # from the statistic to values by case and class
    statistic: str  # counts, distances, histograms, lesions, components or skeletons
    better: int = 1  # 1 if higher is better, -1 if lower, 0 if neither
    unit: str = ""  # distance, volume or count
    perfect: float | None = 1.0  # under both_empty="perfect"; None if the formula stands for empty masks
    one_empty: float | str | None = None  # a value, or "missing" for the missing distance; None for the formula
    needs: str = ""  # more of the statistic: sums, tolerance, percentile or confusion
    overall: bool = False  # one value for all classes
    parameter: float | None = None  # the number in a name such as hd95
    pooled: bool = False

    @property
    def can_pool(self) -> bool:
        return self.statistic in ("counts", "histograms") and self.unit != "volume"


METRICS: dict[str, Metric] = {}
_FAMILIES = {"hd": ("hdNN", 100), "f": ("f<beta>", 100)}  # a prefix, its declaration, and its largest number


def metric(statistic: str, *names: str, **properties: Any) -> Callable[[Formula], Formula]:
    """Declare a function as a metric, under its own name or the given ones."""

    def declare(formula: Formula) -> Formula:
        for name in names or [formula.__name__]:
            METRICS[name] = Metric(name, formula, statistic, **properties)
        return formula

    return declare


@lru_cache(1024)
def find_metric(name: str) -> Metric:
    if name.endswith("_pooled") and not (plain := find_metric(name.removesuffix("_pooled"))).pooled:
        if not plain.can_pool:
            raise InputError(
                f"{plain.name!r} has no pooled form: only scores of counts or probabilities do. Use {plain.name!r}."
            )
        return replace(plain, name=name, pooled=True)
    if numbered := re.fullmatch(r"(hd|f)(\d+(?:\.\d+)?)", "hd100" if name == "hd" else name):
        (family, largest), number = _FAMILIES[numbered[1]], float(numbered[2])
        if not 0 < number <= largest:
            raise InputError(f"The number in the metric {name!r} must be above 0 and at most {largest}.")
        return replace(METRICS[family], name=name, formula=partial(METRICS[family].formula, number), parameter=number)
    if name not in METRICS or name == "f<beta>":
        raise InputError(f"There is no metric {name!r}. {suggestion(name, ['hd', 'hd95', 'f1', *METRICS])}")
    return METRICS[name]


def ratio(top: Any, bottom: Any, otherwise: float = np.nan) -> np.ndarray:
    """`top / bottom`, or a given value where the divisor is 0."""
    if np.count_nonzero(bottom) == bottom.size:
        return top / bottom
    return np.divide(top, bottom, out=np.full(np.broadcast(top, bottom).shape, otherwise), where=bottom != 0)
