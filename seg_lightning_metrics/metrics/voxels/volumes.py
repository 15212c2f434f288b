"""Overlap that is added up over cases by volume, so that a finely sampled scan weighs no more than a coarse one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...inputs.case_batch import CaseBatch
from ..columns import Columns, ratio
from ..declarations import SHARE, Metric, ScoringProtocol
from ..registry import metric, statistic


@statistic(batched=True, poolable=True)
def volumes(batch: CaseBatch, metrics: Sequence[Metric]) -> dict[str, np.ndarray]:
    """In mm³, the overlap of the two masks, and the sum of their volumes."""
    both, predicted, reference = batch.overlap * batch.geometry.voxel_volume[:, None]
    return {"overlap": both, "total": predicted + reference}


def _describe_aggregation(protocol: ScoringProtocol) -> str:
    amounts = "physical volumes" if protocol["unit"] == "mm" else "voxels"
    return f"Aggregated Dice is computed once for each class, from the {amounts} of all cases together."


@metric(
    volumes, pooled=True, methods=_describe_aggregation, value_range=SHARE, long_name="the aggregated Dice coefficient"
)
def dice_aggregated(volumes: Columns) -> np.ndarray:
    """Twice the overlap of all cases, over the volume of all their masks."""
    return ratio(2 * volumes.overlap, volumes.total)
