"""Metrics that weigh each lesion alike, whatever its size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ...errors import InputError
from ...inputs.case_batch import CaseBatch
from ...inputs.space.geometry import at_most, diagonal_axes_of
from ..columns import Columns, ratio
from ..declarations import NOT_NEGATIVE, SHARE, Metric, ScoringProtocol
from ..measuring import Arrays, object_rows
from ..registry import metric, statistic
from ..shapes.surfaces import describe_distances, request_for, unread_options
from .object_pair import (
    ObjectPair,
    ObjectRows,
    Outcome,
    count_of,
    describe_objects,
    dice_of,
    for_each_object_pair,
    volume_words,
)

if TYPE_CHECKING:
    from ...kernels.objects import Links


class Lesions(Columns):
    """By case and class, matched as in BraTS 2023."""

    found: np.ndarray
    missed: np.ndarray
    false: np.ndarray  # predicted components that meet no lesion
    dice: np.ndarray  # the sum over the lesions found
    hd95: np.ndarray  # the sum over the found, missed and false ones


def _add_up(rows: ObjectRows) -> Lesions:
    statuses = {"found": Outcome.FOUND, "missed": Outcome.MISSED, "false": Outcome.FALSE}
    sums = {name: count_of(rows, status) for name, status in statuses.items()}
    sums["dice"] = rows.sum(dice_of(rows.iou))
    if "hd95" in vars(rows):
        sums["hd95"] = rows.sum(rows.hd95)
    return Lesions({name: by_level[..., 0] for name, by_level in sums.items()})


def _total(lesions: Lesions) -> np.ndarray:
    return lesions.found + lesions.missed + lesions.false


def _has_no_lesion(lesions: Lesions) -> np.ndarray:
    """A reference may hold only lesions that are too small to count."""
    return _total(lesions) == 0


def _describe_lesions(protocol: ScoringProtocol) -> str:
    dilations = protocol["lesion_dilation"]
    least = protocol["lesion_min_volume"]
    left_out = f", and those of at most {volume_words(least, protocol)} are left out" if least else ""
    return (
        f"Lesions are matched as in BraTS 2023, with {dilations} {'dilation' if dilations == 1 else 'dilations'}"
        f"{left_out}. A missed or false lesion scores as an empty mask does."
    )


@statistic(
    batched=True,
    rows="object",
    lists_objects=True,
    prepare=_add_up,
    is_absent=_has_no_lesion,
    unread_options=unread_options,
    methods=[describe_objects, _describe_lesions],
)
def lesions(
    batch: CaseBatch,
    metrics: Sequence[Metric],
    *,
    connectivity: int,
    lesion_dilation: int,
    lesion_min_volume: float,
    convention: str,
    missing_distance: float | str,
) -> Arrays:
    if batch.reference_ids or batch.pred_ids:
        raise InputError(
            f"{metrics[0].name} joins objects that are near each other, so it cannot keep ids apart. With "
            "instances='ids', use instance_f1, instance_dice and the like."
        )
    with_distances = any(reader.may_read("hd95") for reader in metrics)
    diagonal_axes = diagonal_axes_of(connectivity, batch.geometry)

    def measure(components: ObjectPair) -> Arrays:
        pair, links = _join_and_link(components, lesion_dilation, diagonal_axes)
        rows = pair.rows([links])
        is_too_small = at_most(pair.reference.sizes * pair.masks.voxel_volume, lesion_min_volume)
        too_small = np.flatnonzero(is_too_small)
        rows["status"][too_small] = Outcome.LEFT_OUT
        rows["iou"][too_small] = 0
        if with_distances:
            is_error = np.isin(rows["status"], [Outcome.MISSED, Outcome.FALSE])
            rows["hd95"] = np.where(is_error, pair.distance_of_a_miss(missing_distance), 0.0)
            rows["hd95"][: pair.reference.count, 0] += _hd95(
                pair, links.where(~is_too_small[links.reference]), convention
            )
        return rows

    return object_rows(for_each_object_pair(batch, connectivity, measure))


def _join_and_link(pair: ObjectPair, dilations: int, diagonal_axes: int) -> tuple[ObjectPair, Links]:
    """The pair with lesions as its reference objects, and a link where a predicted object meets a dilated lesion."""
    from ...kernels.objects import join_nearby, object_overlaps

    if not dilations:
        return pair, pair.overlaps
    reference = pair.reference
    lesion_of, dilated = join_nearby(pair.masks.packed_reference, reference, dilations, diagonal_axes)
    lesions = replace(reference, count=dilated.count, owners=lesion_of[reference.owners])
    links = object_overlaps(dilated, pair.pred)
    keys = links.reference * pair.pred.count + links.pred
    link_of_overlap = np.searchsorted(keys, lesion_of[pair.overlaps.reference] * pair.pred.count + pair.overlaps.pred)
    links = links._replace(shared=np.bincount(link_of_overlap, pair.overlaps.shared, len(keys)))
    return replace(pair, reference=lesions, overlaps=links.where(links.shared > 0)), links


def _hd95(pair: ObjectPair, links: Links, convention: str) -> np.ndarray:
    from ...kernels.objects import linked_percentiles

    geometry = pair.masks.geometry
    return linked_percentiles(
        pair.pred, pair.reference, links, geometry.spacing, request_for(geometry, convention, [95])
    )


_count_metric = partial(metric, lesions, unit="count", perfect=None, needs=(), value_range=NOT_NEGATIVE)


@_count_metric(long_name="the number of lesions found")
def lesion_tp(lesions: Lesions) -> np.ndarray:
    """Reference lesions that the prediction meets."""
    return lesions.found


@_count_metric(better=-1, long_name="the number of false lesions")
def lesion_fp(lesions: Lesions) -> np.ndarray:
    """Predicted components that meet no lesion."""
    return lesions.false


@_count_metric(better=-1, long_name="the number of missed lesions")
def lesion_fn(lesions: Lesions) -> np.ndarray:
    """Reference lesions that the prediction misses."""
    return lesions.missed


@metric(lesions, needs=(), value_range=SHARE, long_name="the lesion-wise Dice coefficient")
def lesion_dice(lesions: Lesions) -> np.ndarray:
    """The mean Dice of the lesions. A miss or a false positive scores 0."""
    return ratio(lesions.dice, _total(lesions))


@metric(
    lesions,
    unit="distance",
    better=-1,
    needs=["hd95"],
    methods=describe_distances,
    value_range=NOT_NEGATIVE,
    long_name="the 95th percentile of the lesion-wise Hausdorff distance",
)
def lesion_hd95(lesions: Lesions) -> np.ndarray:
    """The mean HD95 of the lesions. A miss or a false positive scores the missing distance."""
    return ratio(lesions.hd95, _total(lesions))


@metric(lesions, needs=(), value_range=SHARE, long_name="the lesion-wise precision")
def lesion_precision(lesions: Lesions) -> np.ndarray:
    """TP / (TP + FP) of lesions, and 0 where none is predicted."""
    return ratio(lesions.found, lesions.found + lesions.false, 0.0)


@metric(lesions, needs=(), value_range=SHARE, long_name="the lesion-wise recall")
def lesion_recall(lesions: Lesions) -> np.ndarray:
    """TP / (TP + FN) of lesions."""
    return ratio(lesions.found, lesions.found + lesions.missed)


@metric(lesions, needs=(), value_range=SHARE, long_name="the lesion-wise F1 score")
def lesion_f1(lesions: Lesions) -> np.ndarray:
    """2 TP / (2 TP + FP + FN) of lesions."""
    return ratio(2 * lesions.found, lesions.found + _total(lesions))
