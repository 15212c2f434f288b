"""Two-sided tests of differences, and the table in which they are corrected."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from scipy import stats

from ...engine.results import Results
from .estimates import Estimate
from .means import MEAN, row_names

Test = Literal["t", "wilcoxon"]

COLUMNS = ["class", "metric", "difference", "ci_low", "ci_high", "p_value", "n", "p_raw"]


def signed_rank_test(columns: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Wilcoxon's p-value for each column, and the sign that the ranks favour. The mean may have the other sign."""
    p_values = np.full(len(columns), np.nan)
    directions = np.zeros(len(columns))
    for place, column in enumerate(columns):
        defined = column[~np.isnan(column)]
        nonzero = defined[defined != 0]  # SciPy would count the zeros when it chooses its exact method
        if len(nonzero):
            p_values[place] = stats.wilcoxon(nonzero).pvalue
            directions[place] = np.sign(stats.rankdata(np.abs(nonzero)) @ np.sign(nonzero))
        elif len(defined):
            p_values[place] = 1
    return p_values, directions


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's step-down correction. NaN stands for no test, and stays."""
    count = np.count_nonzero(~np.isnan(p_values))
    smallest_first = np.argsort(p_values)[:count]
    scaled = p_values[smallest_first] * np.arange(count, 0, -1)
    corrected = np.full(len(p_values), np.nan)
    corrected[smallest_first] = np.minimum(np.maximum.accumulate(scaled), 1)
    return corrected


def rows_of(results: Results, metric: str, difference: Estimate, **more: np.ndarray) -> pd.DataFrame:
    """The rows of one metric, with the t-test. `more` adds columns, or replaces those of the test."""
    classes = row_names(results, metric)
    low, high = difference.interval
    columns = {"difference": difference.value, "ci_low": low, "ci_high": high}
    columns |= {"p_raw": difference.p_value, "direction": np.sign(difference.value), **more}
    rows = {name: values[-len(classes) :] for name, values in columns.items()}
    return pd.DataFrame({"class": classes, "metric": metric, **rows})


def corrected(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """One table, with `p_value`. Each metric has two families of tests: the means over classes, and the classes."""
    table = pd.concat(tables, ignore_index=True)
    families = table.groupby([table["metric"], table["class"] == MEAN])["p_raw"]
    return table.assign(p_value=families.transform(lambda p_values: holm(p_values.to_numpy())))
