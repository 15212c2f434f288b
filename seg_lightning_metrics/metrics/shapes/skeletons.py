"""Metrics of thin structures."""

from __future__ import annotations

import numpy as np

from ..columns import Columns, ratio
from ..declarations import SHARE
from ..mask_pair import MaskPair
from ..registry import built_in_statistic, metric


class Skeletons(Columns):
    """By case and class, the share of each mask's skeleton that lies in the other mask."""

    pred_inside: np.ndarray
    reference_inside: np.ndarray


@built_in_statistic(columns=Skeletons, in_threads=True, uses_spacing=False)
def skeletons(pair: MaskPair) -> dict[str, float]:
    if pair.packed_pred.is_empty or pair.packed_reference.is_empty:
        return {"pred_inside": 0.0, "reference_inside": 0.0}
    pred_inside, reference_inside = _shares_in_3d(pair) if min(pair.geometry.shape) > 1 else _shares_in_2d(pair)
    return {"pred_inside": pred_inside, "reference_inside": reference_inside}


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


def _shares_in_3d(pair: MaskPair) -> tuple[float, float]:
    from ...kernels import shapes

    return shapes.skeleton_shares(pair.packed_pred, pair.packed_reference, pair.geometry.user_order)


@metric(skeletons, one_empty=0.0, value_range=SHARE, long_name="the centreline Dice")
def cldice(skeletons: Skeletons) -> np.ndarray:
    """The harmonic mean of the shares of each mask's skeleton that lie in the other mask."""
    product = skeletons.pred_inside * skeletons.reference_inside
    return ratio(2 * product, skeletons.pred_inside + skeletons.reference_inside, 0.0)
