"""The aggregated Jaccard index, whose pairs are not one to one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...inputs.case_batch import CaseBatch
from ..columns import Columns, ratio
from ..declarations import SHARE, Metric
from ..measuring import Arrays, case_rows
from ..registry import metric, statistic
from .object_pair import ObjectPair, describe_objects, for_each_object_pair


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
