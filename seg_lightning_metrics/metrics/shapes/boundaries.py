"""The overlap of two masks near their edges."""

from __future__ import annotations

import numpy as np

from ..columns import Columns, ratio
from ..declarations import SHARE
from ..mask_pair import MaskPair
from ..registry import metric, statistic


@statistic(
    in_threads=True,
    poolable=True,
    uses_spacing=False,
    methods="For boundary IoU, the width of the band inside each mask's edge, in voxels, is {boundary_width}.",
)
def bands(pair: MaskPair, *, boundary_width: int) -> dict[str, int]:
    """The voxels in the bands that lie just inside the masks' edges."""
    from ...kernels import shapes

    both, either = shapes.band_overlap(pair.packed_pred, pair.packed_reference, boundary_width)
    return {"both": both, "either": either}


@metric(bands, value_range=SHARE, long_name="the boundary IoU")
def boundary_iou(bands: Columns) -> np.ndarray:
    """The IoU of the bands that lie just inside the two masks' edges."""
    return ratio(bands.both, bands.either)
