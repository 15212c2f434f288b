"""`MaskPair`, which is what a statistic is given."""

from __future__ import annotations

from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from ..inputs.case_batch import CaseBatch
from ..inputs.space.geometry import diagonals
from .voxels.probabilities import probability_of_bins

if TYPE_CHECKING:
    from ..kernels.host import Mask


def _host() -> ModuleType:
    """The module is imported late, because it loads Numba, which would make `--help` slow."""
    from ..kernels import host

    return host


class MaskPair:
    """The predicted and the reference mask of one class in one case.

    The arrays have the axes of the arrays that were scored, without the batch and channel axes. For files, the order
    is (z, y, x). Ignored voxels are in neither mask. Each array is made when it is first read.

    Attributes:
        class_name: The name of the class.
        case_id: The id of the case, or None.
        spacing: The size of a voxel along each axis, in mm if a spacing is known, else 1.

    Example:
        >>> from seg_lightning_metrics import evaluate, metric, statistic
        >>> @statistic()
        ... def height(pair: MaskPair):
        ...     return {"mm": pair.pred.any(axis=1).sum() * pair.spacing[0]}
        >>> @metric(height, unit="distance", better=0, perfect=None)
        ... def predicted_height(height):
        ...     return height.mm
        >>> labels = [[[0, 1, 0], [0, 1, 1], [0, 0, 0]]]
        >>> evaluate(labels, labels, spacing=(2.5, 1), metrics=["predicted_height"]).scalars["predicted_height/1"]
        5.0
    """

    def __init__(self, batch: CaseBatch, case: int, class_index: int, pred: Mask, reference: Mask) -> None:
        self.geometry = batch.geometry._replace(spacing=batch.geometry.spacing[case : case + 1])
        self.packed_pred = pred
        self.packed_reference = reference
        self.class_name = batch.classes.names[class_index]
        self.case_id = batch.cases.ids[case]
        steps = self.geometry.spacing[0, self.geometry.user_order]
        self.spacing: tuple[float, ...] = tuple(steps[-self.geometry.array_dims :].tolist())
        self._bins = batch.histograms[case * len(batch.classes.names) + class_index] if batch.histograms else None

    @classmethod
    def of_batch(cls, batch: CaseBatch) -> list[list[MaskPair]]:
        """For a statistic with `batched=True`: the pairs of its batch, by case and class."""
        masks = zip(*map(_host().split_masks, batch.host_masks), strict=True)
        classes = range(len(batch.classes.names))
        return [[cls(batch, case, index, *next(masks)) for index in classes] for case in range(len(batch.voxels))]

    @cached_property
    def pred(self) -> np.ndarray:
        """The predicted mask, as booleans."""
        return self._in_user_order(_host().dense_mask(self.packed_pred))

    @cached_property
    def reference(self) -> np.ndarray:
        """The reference mask, as booleans."""
        return self._in_user_order(_host().dense_mask(self.packed_reference))

    @cached_property
    def pred_components(self) -> np.ndarray:
        """The prediction's 26-connected components (8 in 2D), labelled from 1 in no particular order."""
        return self._components(self.packed_pred)

    @cached_property
    def reference_components(self) -> np.ndarray:
        """The reference's components, labelled as `pred_components` are."""
        return self._components(self.packed_reference)

    @property
    def histogram(self) -> np.ndarray | None:
        """For a statistic with `needs_scores=True`: rows of a probability, its voxels, and its reference voxels.

        Each row stands for a narrow bin of probabilities. The histogram is None for a case without scores, such as a
        failed case or a missing file.
        """
        if self._bins is None:
            return None
        return np.column_stack([probability_of_bins()[self._bins[:, 0]], self._bins[:, 1:]])

    @property
    def voxel_volume(self) -> float:
        """The volume of one voxel, in mm³, or mm² in 2D."""
        return float(self.geometry.voxel_volume[0])

    @property
    def diagonal(self) -> float:
        """The length of the image's diagonal."""
        return float(diagonals(np.array([self.geometry.shape]), self.geometry.spacing)[0])

    def cropped(self, margin: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Both masks, cut to the box that holds them plus `margin` voxels. This saves time for small structures."""
        host = _host()
        corners = host.corner_voxels([self.packed_pred, self.packed_reference])
        starts = np.maximum(corners[:, 0].min(axis=0) - margin, 0)
        ends = corners[:, 1].max(axis=0) + 1 + margin
        both = tuple(map(slice, starts, ends))
        pred = host.dense_mask(self.packed_pred, both)
        reference = host.dense_mask(self.packed_reference, both)
        return self._in_user_order(pred), self._in_user_order(reference)

    def _components(self, mask: Mask) -> np.ndarray:
        from ..kernels.objects import components, dense_objects

        return self._in_user_order(dense_objects(components(mask)))

    def _in_user_order(self, array: np.ndarray) -> np.ndarray:
        array = array.transpose(self.geometry.user_order)
        return array[0] if self.geometry.array_dims == 2 else array
