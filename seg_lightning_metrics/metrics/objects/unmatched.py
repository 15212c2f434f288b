"""Metrics of objects that need no one-to-one matching."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...inputs.case_batch import CaseBatch
from ..columns import Columns, ratio
from ..declarations import NOT_NEGATIVE, SHARE, Metric
from ..measuring import Arrays, case_rows, object_rows
from ..registry import metric, statistic
from .object_pair import ObjectPair, ObjectRows, Outcome, describe_objects, for_each_object_pair, is_reference


@statistic(
    batched=True, rows="object", poolable=False, lists_objects=True, uses_spacing=False, methods=describe_objects
)
def touching(batch: CaseBatch, metrics: Sequence[Metric], *, connectivity: int) -> Arrays:
    """An object is found if any of its voxels is predicted."""
    return object_rows(for_each_object_pair(batch, connectivity, lambda pair: pair.rows([pair.overlaps])))


_error_metric = partial(metric, touching, better=-1, value_range=NOT_NEGATIVE)


@_error_metric(unit="count", perfect=None, long_name="the absolute error in the number of objects")
def count_error(rows: ObjectRows) -> np.ndarray:
    """The absolute difference between the numbers of predicted and of reference objects."""
    references = rows.sum(is_reference(rows.status[:, 0]))
    predicted = rows.count() - references
    return np.abs(predicted - references)


@_error_metric(unit="volume", perfect=None, long_name="the volume of the false objects")
def fp_volume(rows: ObjectRows) -> np.ndarray:
    """The volume of the predicted objects that hold no reference voxel."""
    return rows.sum(rows.volume * (rows.status[:, 0] == Outcome.FALSE))


@_error_metric(unit="volume", long_name="the volume of the missed objects")
def fn_volume(rows: ObjectRows) -> np.ndarray:
    """The volume of the reference objects that hold no predicted voxel. It is undefined for an empty reference."""
    references = rows.sum(is_reference(rows.status[:, 0]))
    return np.where(references > 0, rows.sum(rows.volume * (rows.status[:, 0] == Outcome.MISSED)), np.nan)


@statistic(batched=True, poolable=True, uses_spacing=False, methods=describe_objects)
def territories(batch: CaseBatch, metrics: Sequence[Metric], *, connectivity: int) -> Arrays:
    """A reference object's territory is the voxels that are nearest to it. `dice` is the sum over the territories."""
    return case_rows(batch, for_each_object_pair(batch, connectivity, _dice_by_territory))


def _dice_by_territory(pair: ObjectPair) -> dict[str, float]:
    from ...kernels.editing import difference
    from ...kernels.objects import voxels_by_nearest_object

    reference = pair.reference
    if not len(pair.overlaps.shared):
        return {"dice": 0.0, "objects": reference.count}
    masks = pair.masks
    outside = difference(masks.packed_pred, masks.packed_reference)
    extra = voxels_by_nearest_object(outside, reference, masks.packed_reference, masks.geometry.user_order)
    shared = np.bincount(pair.overlaps.reference, pair.overlaps.shared, reference.count)
    return {"dice": (2 * shared / (reference.sizes + shared + extra)).sum(), "objects": reference.count}


@metric(
    territories,
    methods="For CC-Dice, each voxel belongs to the nearest reference object, by distance in voxels.",
    value_range=SHARE,
    long_name="the connected-component Dice",
)
def cc_dice(territories: Columns) -> np.ndarray:
    """The mean Dice over the territories of the reference objects, and 0 if there is none."""
    return ratio(territories.dice, territories.objects, 0.0)


@statistic(batched=True, poolable=True, uses_spacing=False, methods=describe_objects)
def best_overlaps(batch: CaseBatch, metrics: Sequence[Metric], *, connectivity: int) -> Arrays:
    """Each reference object takes the predicted one of the highest IoU. `united` includes the objects in no pair."""

    def measure(pair: ObjectPair) -> dict[str, int]:
        best_first = pair.overlaps.where(np.lexsort([-pair.iou_of(pair.overlaps), pair.overlaps.reference]))
        best = best_first.where(np.diff(best_first.reference, prepend=-1) > 0)
        times_counted = np.maximum(np.bincount(best.pred, minlength=pair.pred.count), 1)
        shared = best.shared.sum()
        return {"shared": shared, "united": pair.reference.sizes.sum() + times_counted @ pair.pred.sizes - shared}

    return case_rows(batch, for_each_object_pair(batch, connectivity, measure))


@metric(best_overlaps, value_range=SHARE, long_name="the aggregated Jaccard index")
def aji(overlaps: Columns) -> np.ndarray:
    """The aggregated Jaccard index. One predicted object may serve several reference objects."""
    return ratio(overlaps.shared, overlaps.united)
