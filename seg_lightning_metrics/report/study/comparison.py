"""Whether one model is better than another on the same cases."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from ..report import Report

if TYPE_CHECKING:
    import pandas as pd


def compare(
    a: Report,
    b: Report,
    *,
    metrics: str | Iterable[str] | None = None,
    classes: str | int | Iterable[str | int] | None = None,
    test: Literal["t", "wilcoxon"] = "t",
) -> pd.DataFrame:
    """Compare two models on the same cases, which are paired by their ids.

    If either report has a `patient` column, the intervals and the tests are over patients.

    Args:
        a: The report of the first model.
        b: The report of the second model. Both must have the same cases and references, and agree in the spacings
            and options that the compared metrics depend on.
        metrics: The metrics to compare. By default, all shared metrics, except any that is better in neither
            direction, such as `reference_volume`, or that keeps no cases to pair, such as `auc_pooled`.
        classes: The classes to compare. By default, all.
        test: 't' for the paired t-test, which always agrees with the interval, or 'wilcoxon' for the signed-rank test.

    Returns:
        A row for each metric and class, and for the class `mean`. `difference` is the mean of b - a over `n` cases.
        `ci_low` to `ci_high` is its paired 95% t interval. `p_raw` is the two-sided p-value, and `p_value` adds
        Holm's correction over the metric's classes; the row `mean` is a family of its own. A class that is rightly
        absent counts as perfect against a spurious one. `attrs["unpaired"]` counts other values that only one report
        defines, which are left out. If a difference favours the model with the worse mean, there is a warning, and
        `attrs["opposed"]` names the rows. For a pooled metric, `difference` is b's value minus a's, and the
        interval and the t-test have the standard error of a paired bootstrap.

    Raises:
        InputError: If the reports cannot be compared. The message names the difference.

    Example:
        >>> from seg_lightning_metrics import evaluate
        >>> target = [[[1, 1, 1]], [[1, 1, 1]]]
        >>> a = evaluate([[[1, 0, 0]], [[0, 0, 1]]], target, metrics=["dice"])
        >>> b = evaluate(target, target, metrics=["dice"])
        >>> compare(a, b)["difference"].tolist()
        [0.5, 0.5]
    """
    from ..compatibility import Named
    from ..stats.differences import Differences, on_opposed_rows
    from ..stats.pooled import require_tests
    from ..stats.significance import COLUMNS
    from .alignment import align

    first, second = align([Named("a", a.results), Named("b", b.results)], metrics, classes, may_differ=["threshold"])
    models = [[first], [second]]
    require_tests(models, named=metrics is not None)
    table = Differences(models, test).table()[COLUMNS]
    if table.attrs["opposed"]:
        warnings.warn(on_opposed_rows(table), stacklevel=2)
    return table
