"""Metrics of objects that are matched one to one, such as cells or metastases."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np

from ...inputs.case_batch import CaseBatch
from ...inputs.space.geometry import at_least
from ...options import PerClass
from ..columns import ratio
from ..declarations import NOT_NEGATIVE, SHARE, Metric, ScoringProtocol
from ..measuring import Arrays, for_pair, needed_columns, object_rows
from ..registry import metric, statistic
from ..shapes.surfaces import TIE, describe_distances, describe_tolerance, request_for, share_within, unread_options
from .matching import MatchIou, describe_matching, levels_of, match
from .object_pair import (
    ObjectPair,
    ObjectRows,
    Outcome,
    count_of,
    describe_objects,
    dice_of,
    for_each_object_pair,
    is_reference,
    volume_words,
)

if TYPE_CHECKING:
    from ...kernels.objects import Links

_LEAST_DICE_BY_SIZE = 0.1  # of a pair that counts for the F1 of large or of small objects


class Instances(ObjectRows):
    """The rows of `instances`. Each column of distances is there only if a metric reads it."""

    hd95: np.ndarray  # 2D: of a found object and its partner; else the distance of a miss
    nsd: np.ndarray  # 2D: of a found object and its partner; else 0


def _unread_options(reader: Metric, protocol: ScoringProtocol) -> set[str]:
    """A mean over the matched pairs takes objects of every size."""
    unread = unread_options(reader, protocol)
    if "instance_means" in reader.options and protocol["instance_means"] == "matched":
        unread.add("large_volume")
    return unread


@statistic(
    batched=True,
    rows="object",
    lists_objects=True,
    uses_spacing=False,
    methods=[describe_objects, describe_matching],
    unread_options=_unread_options,
)
def instances(
    batch: CaseBatch,
    metrics: Sequence[Metric],
    *,
    connectivity: int,
    match_iou: MatchIou,
    matching: str,
    convention: str,
    tolerance: PerClass,
    missing_distance: float | str,
) -> Arrays:
    needed = needed_columns(metrics, "hd95", "within")

    def measure(pair: ObjectPair) -> Arrays:
        levels = [match(pair, least_iou, matching) for least_iou in levels_of(match_iou)]
        rows = pair.rows(levels)
        if not needed:
            return rows
        has_tolerance = "within" in needed and pair.reference.count and pair.pred.count
        own_tolerance = cast(float, for_pair(tolerance, batch.classes.names, pair.masks)) if has_tolerance else None
        hd95, nsd = _distances(pair, levels, convention, own_tolerance)
        if "hd95" in needed:
            rows["hd95"] = np.where(rows["status"] == Outcome.FOUND, hd95, pair.distance_of_a_miss(missing_distance))
        if "within" in needed:
            rows["nsd"] = nsd
        return rows

    return object_rows(for_each_object_pair(batch, connectivity, measure))


def _distances(pair: ObjectPair, levels: list[Links], convention: str, tolerance: float | None) -> np.ndarray:
    """HD95 and NSD, by row and level. A pair that several levels share is measured once."""
    from ...kernels.objects import linked_distances

    geometry = pair.masks.geometry
    request = request_for(geometry, convention, [95])
    if tolerance is not None:
        request = request._replace(tolerance=np.array([tolerance * TIE]))
    values = np.zeros((2, pair.reference.count + pair.pred.count, len(levels)))
    measured_with = np.full(pair.reference.count, -1)
    latest = np.zeros((2, pair.reference.count))
    for level, links in enumerate(levels):
        new = links.where(measured_with[links.reference] != links.pred)
        found = linked_distances(pair.pred, pair.reference, new, geometry.spacing, request)
        measured_with[new.reference] = new.pred
        latest[0, new.reference] = found.percentiles[new.reference, :, 0].max(axis=1)
        latest[1, new.reference] = share_within(found.weight[new.reference], found.within[new.reference], convention)
        values[:, links.reference, level] = latest[:, links.reference]
    return values


def _counts(rows: Instances) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """TP, FP and FN, by case, class and level."""
    return count_of(rows, Outcome.FOUND), count_of(rows, Outcome.FALSE), count_of(rows, Outcome.MISSED)


def _over_levels(values: np.ndarray) -> np.ndarray:
    return values.mean(axis=-1)


_count_metric = partial(metric, instances, unit="count", perfect=None, needs=(), value_range=NOT_NEGATIVE)


@_count_metric(long_name="the number of matched objects")
def instance_tp(rows: Instances) -> np.ndarray:
    """Matched pairs of objects."""
    return _over_levels(count_of(rows, Outcome.FOUND))


@_count_metric(better=-1, long_name="the number of false objects")
def instance_fp(rows: Instances) -> np.ndarray:
    """Predicted objects without a partner."""
    return _over_levels(count_of(rows, Outcome.FALSE))


@_count_metric(better=-1, long_name="the number of missed objects")
def instance_fn(rows: Instances) -> np.ndarray:
    """Reference objects without a partner."""
    return _over_levels(count_of(rows, Outcome.MISSED))


_share_metric = partial(metric, instances, needs=(), value_range=SHARE)


@_share_metric(long_name="the instance-wise precision")
def instance_precision(rows: Instances) -> np.ndarray:
    """TP / (TP + FP) of objects, and 0 where none is predicted."""
    tp, fp, _ = _counts(rows)
    return _over_levels(ratio(tp, tp + fp, 0.0))


@_share_metric(long_name="the instance-wise recall")
def instance_recall(rows: Instances) -> np.ndarray:
    """TP / (TP + FN) of objects."""
    tp, _, fn = _counts(rows)
    return _over_levels(ratio(tp, tp + fn))


@_share_metric(long_name="the instance-wise F1 score")
def instance_f1(rows: Instances) -> np.ndarray:
    """2 TP / (2 TP + FP + FN) of objects. It is also called recognition quality."""
    tp, fp, fn = _counts(rows)
    return _over_levels(ratio(2 * tp, 2 * tp + fp + fn))


@_share_metric(long_name="the objects' TP / (TP + FP + FN)")
def cell_ap(rows: Instances) -> np.ndarray:
    """TP / (TP + FP + FN) of objects, which Cellpose calls average precision and StarDist accuracy."""
    tp, fp, fn = _counts(rows)
    return _over_levels(ratio(tp, tp + fp + fn))


@_share_metric(long_name="the segmentation quality")
def sq(rows: Instances) -> np.ndarray:
    """Segmentation quality: the mean IoU of the matched pairs, and 0 if there is none."""
    return _over_levels(ratio(rows.sum(rows.iou), count_of(rows, Outcome.FOUND), 0.0))


@_share_metric(long_name="the panoptic quality")
def pq(rows: Instances) -> np.ndarray:
    """Panoptic quality: the summed IoU of the matched pairs over TP + FP / 2 + FN / 2."""
    tp, fp, fn = _counts(rows)
    return _over_levels(ratio(2 * rows.sum(rows.iou), 2 * tp + fp + fn))


def _is_large_reference(rows: Instances, large_volume: float) -> np.ndarray:
    return is_reference(rows.status) & at_least(rows.volume[:, None], large_volume)


def _mean_of(rows: Instances, values: np.ndarray, instance_means: str, large_volume: float) -> np.ndarray:
    """The mean of `values`, in which an object without a partner has the value of a miss."""

    def mean_over(counted: np.ndarray) -> np.ndarray:
        return ratio(rows.sum(np.where(counted, values, 0)), rows.sum(counted))

    is_false = rows.status == Outcome.FALSE
    if instance_means == "large":
        is_large = _is_large_reference(rows, large_volume)
        return _over_levels(np.where(rows.sum(is_large) > 0, mean_over(is_large | is_false), np.nan))
    of_pairs = mean_over(rows.status == Outcome.FOUND)
    without_pairs = mean_over(is_false | (rows.status == Outcome.MISSED))
    return _over_levels(np.where(np.isnan(of_pairs), without_pairs, of_pairs))


def _describe_means(protocol: ScoringProtocol) -> str:
    if protocol["instance_means"] == "matched":
        return "Scores of instances are means over the matched pairs, or those of a miss if there is none."
    return (
        f"Scores of instances are means over the false objects and the reference objects of {_large(protocol)}, where "
        "an object without a partner scores as a miss."
    )


def _describe_unmatched(protocol: ScoringProtocol) -> str:
    distance = protocol["unmatched_distance"]
    where = "no pair is matched" if protocol["instance_means"] == "matched" else "an object has no partner"
    if distance is None:
        return f"Where {where}, the HD95 of instances is that of an empty mask."
    return f"Where {where}, the HD95 of instances is {'infinite' if distance == 'inf' else f'{distance:g}'}."


def _large(protocol: ScoringProtocol) -> str:
    return f"at least {volume_words(protocol['large_volume'], protocol)}"


@_share_metric(uses_spacing=True, methods=_describe_means, long_name="the instance-wise Dice coefficient")
def instance_dice(rows: Instances, *, instance_means: str, large_volume: float) -> np.ndarray:
    """The mean Dice of the objects."""
    return _mean_of(rows, dice_of(rows.iou), instance_means, large_volume)


@metric(
    instances,
    unit="distance",
    better=-1,
    needs=["hd95"],
    methods=[_describe_means, describe_distances, _describe_unmatched],
    value_range=NOT_NEGATIVE,
    long_name="the 95th percentile of the instance-wise Hausdorff distance",
)
def instance_hd95(
    rows: Instances, *, instance_means: str, large_volume: float, unmatched_distance: float | str | None
) -> np.ndarray:
    """The mean HD95 of the objects."""
    distances = rows.hd95
    if unmatched_distance is not None:
        distances = np.where(rows.status == Outcome.FOUND, distances, float(unmatched_distance))
    return _mean_of(rows, distances, instance_means, large_volume)


@metric(
    instances,
    needs=["within"],
    methods=[_describe_means, describe_distances, describe_tolerance],
    value_range=SHARE,
    long_name="the instance-wise normalised surface Dice",
)
def instance_nsd(rows: Instances, *, instance_means: str, large_volume: float) -> np.ndarray:
    """The mean NSD of the objects."""
    return _mean_of(rows, rows.nsd, instance_means, large_volume)


def _f1_among(rows: Instances, counted: np.ndarray) -> np.ndarray:
    """F1 of the `counted` reference objects against all false objects. It is NaN where no object is counted."""
    references = rows.sum(counted)
    tp = rows.sum(counted & (dice_of(rows.iou) >= _LEAST_DICE_BY_SIZE))
    f1 = ratio(2 * tp, tp + references + count_of(rows, Outcome.FALSE))
    return _over_levels(np.where(references > 0, f1, np.nan))


def _describe_sizes(protocol: ScoringProtocol) -> str:
    return (
        f"A reference object of {_large(protocol)} is large. For the F1 by size, a pair needs a Dice of "
        f"{_LEAST_DICE_BY_SIZE}, and all false objects count."
    )


@_share_metric(uses_spacing=True, methods=_describe_sizes, long_name="the F1 score of large objects")
def large_instance_f1(rows: Instances, *, large_volume: float) -> np.ndarray:
    """F1 of the large reference objects, as in BraTS 2026."""
    return _f1_among(rows, _is_large_reference(rows, large_volume))


@_share_metric(uses_spacing=True, methods=_describe_sizes, long_name="the F1 score of small objects")
def small_instance_f1(rows: Instances, *, large_volume: float) -> np.ndarray:
    """F1 of the small reference objects, as in BraTS 2026."""
    return _f1_among(rows, is_reference(rows.status) & ~_is_large_reference(rows, large_volume))
