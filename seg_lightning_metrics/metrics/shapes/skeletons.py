"""Metrics of thin structures."""

from __future__ import annotations

import numpy as np

from ..columns import Columns, ratio
from ..declarations import SHARE
from ..mask_pair import MaskPair
from ..registry import metric, statistic


@statistic(in_threads=True, uses_spacing=False)
def skeletons(pair: MaskPair) -> dict[str, float]:
    """The share of each mask's skeleton that lies in the other mask."""
    from ...kernels.shapes import skeleton_shares

    if pair.packed_pred.is_empty or pair.packed_reference.is_empty:
        shares = (0.0, 0.0)
    elif min(pair.geometry.shape) > 1:
        shares = skeleton_shares(pair.packed_pred, pair.packed_reference, pair.geometry.user_order)
    else:
        shares = _shares_in_2d(pair)
    return {"pred_inside": shares[0], "reference_inside": shares[1]}


def _shares_in_2d(pair: MaskPair) -> tuple[float, float]:
    from skimage.morphology import skeletonize

    def share_inside(mask: np.ndarray, other: np.ndarray) -> float:
        skeleton = skeletonize(np.ascontiguousarray(mask))
        return other[skeleton if skeleton.any() else mask].mean()

    pred, reference = pair.cropped()
    # Thinning in 3D differs from thinning in 2D, so the image's axes of length 1 are dropped.
    image_shape = [pair.geometry.shape[axis] for axis in pair.geometry.user_order][-pred.ndim :]
    flat_axes = tuple(axis for axis, size in enumerate(image_shape) if size == 1)
    pred = np.atleast_2d(pred.squeeze(flat_axes))
    reference = np.atleast_2d(reference.squeeze(flat_axes))
    return share_inside(pred, reference), share_inside(reference, pred)


@metric(skeletons, one_empty=0.0, value_range=SHARE, long_name="the centreline Dice")
def cldice(skeletons: Columns) -> np.ndarray:
    """The harmonic mean of the shares of each mask's skeleton that lie in the other mask."""
    product = skeletons.pred_inside * skeletons.reference_inside
    return ratio(2 * product, skeletons.pred_inside + skeletons.reference_inside, 0.0)
