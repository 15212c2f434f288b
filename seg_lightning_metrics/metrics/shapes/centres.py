"""How far apart the centres of two masks lie."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...inputs.case_batch import CaseBatch
from ..columns import Columns
from ..declarations import NOT_NEGATIVE, Metric, ScoringProtocol
from ..registry import metric, statistic
from ..voxels.counts import one_is_empty


def _describe_centres(protocol: ScoringProtocol) -> str:
    missing = protocol["missing_distance"]
    return (
        f"The distance between centres of mass is in {protocol['unit']}, "
        f"and is {'the image diagonal' if missing == 'diagonal' else missing} where one mask is empty."
    )


@statistic(batched=True, is_miss=one_is_empty, methods=_describe_centres)
def centres(batch: CaseBatch, metrics: Sequence[Metric]) -> dict[str, np.ndarray]:
    from ...kernels import shapes

    pred, reference = map(shapes.centres_of_mass, batch.host_masks)
    offsets = (pred - reference) * batch.geometry.spacing[:, None]
    in_user_order = offsets[..., batch.geometry.user_order]  # so that the memory order changes no bit of the sum
    return {"distance": np.linalg.norm(in_user_order, axis=-1)}


@metric(
    centres, unit="distance", better=-1, value_range=NOT_NEGATIVE, long_name="the distance between the centres of mass"
)
def centre_distance(centres: Columns) -> np.ndarray:
    """The distance between the two masks' centres of mass."""
    return centres.distance
