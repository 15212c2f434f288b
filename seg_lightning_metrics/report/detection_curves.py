"""The curves of detection: FROC, precision against recall of lesions, and the ROC of cases."""

from __future__ import annotations

from collections import defaultdict
from typing import cast

import numpy as np
import pandas as pd

from ..engine.formulas import object_columns
from ..engine.results import Results
from ..metrics.columns import ratio
from ..metrics.objects.detection import Confidences, falling, of_candidates, of_cases
from ..metrics.objects.object_pair import ObjectRows
from .curves import Curve, long_table
from .object_table import first_listing, probabilities_of
from .safe_names import as_unicode

_MOST_POINTS = 2000  # on a curve


def detection_curves(results: Results) -> dict[str, pd.DataFrame]:
    """At the first level of `match_iou`. A candidate is taken if its confidence is at least the threshold."""
    listing = first_listing(results, lambda metric: metric.needs_confidence and metric.statistic.lists_objects)
    if listing is None:
        return {}
    cases = len(results.cases)
    rows = cast(ObjectRows, object_columns(listing[1], results.records, None))
    by_kind: dict[str, dict[str, Curve]] = defaultdict(dict)
    for name, own in zip(map(as_unicode, results.classes), rows.by_class(), strict=True):
        lesions = of_candidates(rows, own, cases, level=0)
        if not lesions.wanted.any():
            continue
        thresholds, right, wrong = _steps(lesions)
        recall = right / lesions.wanted.sum()
        by_kind["froc"][name] = {"threshold": thresholds, "fp_per_case": wrong / cases, "sensitivity": recall}
        by_kind["lesion_pr"][name] = {
            "threshold": thresholds,
            "recall": recall,
            "precision": ratio(right, right + wrong, 1.0),
        }
        thresholds, right, wrong = _steps(of_cases(rows, own, cases, level=0))
        if wrong[-1]:
            by_kind["case_roc"][name] = {"threshold": thresholds, "fpr": wrong / wrong[-1], "tpr": right / right[-1]}
    return {kind: long_table(by_kind[kind]) for kind in sorted(by_kind)}


def _steps(confidences: Confidences) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The thresholds, from infinity down, and how many right and wrong candidates reach each threshold."""
    log_odds = falling(confidences.right, confidences.wrong)
    right, wrong = confidences.counts(log_odds, np.ones((1, len(confidences.wanted))))
    # Even steps along both axes, so that many false candidates do not crowd out the lesions.
    length = (ratio(right, right[:, -1:], 0.0) + ratio(wrong, wrong[:, -1:], 0.0))[0]
    shown = np.arange(len(length))
    if len(length) > _MOST_POINTS:
        shown = np.unique(np.searchsorted(length, np.linspace(0, length[-1], _MOST_POINTS)))
    thresholds = np.concatenate([[np.inf], probabilities_of(log_odds[shown])])
    return thresholds, np.concatenate([[0], right[0, shown]]), np.concatenate([[0], wrong[0, shown]])
