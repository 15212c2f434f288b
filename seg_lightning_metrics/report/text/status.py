"""What happened to each class in each case, and which of these rows a table keeps if it has no room for all."""

from __future__ import annotations

import warnings
from enum import IntEnum

import numpy as np

from ...engine.records import GEOMETRY
from ...engine.results import Results
from ...metrics import MetricInfo
from ...metrics.columns import ratio

_FENCE = 3  # interquartile ranges beyond the quartile: Tukey's "far out"
_LEAST_PEERS = 5  # cases. A class with fewer is compared with all classes
_LEAST_SHARE_GAP = 0.1
_LEAST_VOXEL_GAP = 2
_FAULT_WEIGHT = 10  # a table keeps this many rows with a fault for each row without one


class Status(IntEnum):
    """What happened to one class in one case. The worst status is first."""

    MISSED = 0
    SPURIOUS = 1
    NO_OVERLAP = 2
    OUTLIER = 3
    FOUND = 4
    ABSENT = 5
    NOT_ANNOTATED = 6

    @property
    def word(self) -> str:
        return self.name.lower().replace("_", " ")


def metrics_by_row(results: Results) -> list[MetricInfo]:
    """The metrics that have a value for each case and class."""
    return [metric for metric in results.metrics.values() if not metric.pooled and not metric.overall]


def outliers(results: Results) -> dict[str, np.ndarray]:
    """By metric: each value's distance from the median, divided by the fence's. Values within the fence get 0."""
    found = {}
    for metric in metrics_by_row(results):
        if metric.better and metric.unit in ("", "distance"):  # counts and volumes follow the structure's size
            found[metric.name] = _beyond_fence(results, metric)
    return found


def statuses(results: Results, by_metric: dict[str, np.ndarray]) -> np.ndarray:
    """The `Status` of each case and class. `by_metric` is the result of `outliers`."""
    counts = results.counts
    status = np.full(counts.tp.shape, Status.FOUND, np.uint8)
    for excess in by_metric.values():
        status[excess > 0] = Status.OUTLIER
    status[counts.tp == 0] = Status.NO_OVERLAP
    status[~results.in_any_mask] = Status.ABSENT
    status[np.broadcast_to(counts.voxels == 0, status.shape)] = Status.NOT_ANNOTATED
    status[results.missed] = Status.MISSED
    status[results.spurious] = Status.SPURIOUS
    return status


def worst_rows(results: Results, status: np.ndarray, most: int) -> np.ndarray:
    """The numbers of at most `most` rows of `Report.cases`, by status and then from the lowest Dice up.

    Each class keeps its worst cases by every metric, so neither a class nor a metric can crowd out another.
    """
    rows = np.arange(status.size)
    if status.size > most:
        rows = np.sort(np.argpartition(_turns(results, status).ravel(), most)[:most])
    counts = results.counts
    dice = ratio(2 * counts.tp, counts.predicted + counts.reference).ravel()
    return rows[np.lexsort([dice[rows], status.ravel()[rows]])]


def rows_of_pictures(results: Results) -> list[int]:
    """For each picture, the number of its row in `Report.cases`."""
    cases = {case: index for index, case in enumerate(results.cases)}
    classes = {name: index for index, name in enumerate(results.classes)}
    return [cases[picture.case] * len(classes) + classes[picture.class_name] for picture in results.pictures]


def _beyond_fence(results: Results, metric: MetricInfo) -> np.ndarray:
    """Where the values hardly vary, the fence stays far enough from the median for the gap to matter."""
    errors = np.where(results.in_both_masks, -metric.better * results.values[metric.name], np.nan)
    if np.isnan(errors).all():
        return np.zeros(errors.shape)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a class may be infinite, or undefined
        quartiles = np.nanpercentile(errors, [25, 50, 75], axis=0)
        has_few = (~np.isnan(errors)).sum(axis=0) < _LEAST_PEERS
        if has_few.any():
            quartiles[:, has_few] = np.nanpercentile(errors, [25, 50, 75])[:, None]
        lower, median, upper = quartiles
        least_gap = np.asarray(_LEAST_SHARE_GAP)
        if metric.unit == "distance":
            voxel = np.median(results.records.columns(GEOMETRY)["spacing"], axis=1, keepdims=True)
            least_gap = np.fmax(abs(median), _LEAST_VOXEL_GAP * voxel)
        excess = (errors - median) / np.fmax(upper - median + _FENCE * (upper - lower), least_gap)
    return np.where(excess > 1, excess, 0)


def _turns(results: Results, status: np.ndarray) -> np.ndarray:
    """Rows with a low turn are kept first. Misses queue apart, or they would hide all other large distances."""
    turns = np.full(status.shape, np.inf)
    for kind in (Status.FOUND, Status.NO_OVERLAP, Status.SPURIOUS, Status.MISSED):
        chosen = status == kind
        turns[chosen] = chosen.cumsum(axis=0)[chosen] - 1 + (len(status) if kind == Status.FOUND else 0)
    has_both = results.in_both_masks
    for metric in results.metrics.values():
        if metric.pooled:
            continue
        values = np.where(has_both, results.values[metric.name], np.nan)
        for sign in [metric.better] if metric.better else [1, -1]:
            turns = np.fmin(turns, _ranks(sign * values))
    turns[status < Status.FOUND] /= _FAULT_WEIGHT
    turns.ravel()[rows_of_pictures(results)] = -1
    return turns


def _ranks(values: np.ndarray) -> np.ndarray:
    """The ranks within each class, from the lowest value up. An undefined value has no rank."""
    ranks = np.empty(values.T.shape)
    without_nan = np.ascontiguousarray(np.fmin(values, np.inf).T)  # NumPy's fast sort takes no NaN
    np.put_along_axis(ranks, np.argsort(without_nan), np.arange(len(values)), axis=1)
    return np.where(np.isnan(values), np.nan, ranks.T)
