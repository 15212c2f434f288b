"""One small slice of a case that shows what went wrong."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..inputs.batch import CaseBatch
from ..inputs.geometry import Geometry
from ..kernels import host
from ..kernels.types import Array

_LONGEST_SIDE = 320  # pixels


@dataclass
class Picture:
    case: str
    dice: float  # the mean over the case's classes
    where: str  # which slice this is
    pixel: tuple[float, float]  # height and width, in the distance unit
    classes: list[str]
    masks: np.ndarray  # (2, classes, height, width): the prediction's, then the reference's
    scan: np.ndarray | None = None  # in bytes
    mark: tuple[float, float] | None = None  # the row and column of the largest surface distance
    mark_class: str = ""
    mark_distance: float = 0.0
    mark_offset: int = 0  # how many slices the mark is from this one

    def __post_init__(self) -> None:
        """JSON turns tuples into lists."""
        self.pixel = self.pixel[0], self.pixel[1]
        self.mark = self.mark and (self.mark[0], self.mark[1])


def picture_of(batch: CaseBatch, case: int, dice: float) -> Picture:
    """The slice with the most wrong voxels, across the coarsest axis."""
    geometry = batch.geometry
    spacing = geometry.spacing[case]
    names = batch.classes.names
    own = slice(case * len(names), (case + 1) * len(names))
    pred, reference = (host.split_masks(masks)[own] for masks in batch.host_masks)

    across = _coarsest_axis(geometry, spacing)
    level = int(host.errors_by_slice(pred, reference, across).argmax())
    down, along = (axis for axis in geometry.user_order if axis != across)
    distance, farthest_class, farthest = host.farthest_point(pred, reference, spacing)

    extents = {
        index: np.hstack([host.slice_extent(masks[index], across, level) for masks in (pred, reference)])
        for index in range(len(names))
        if not (pred[index].is_empty and reference[index].is_empty)
    }
    visible = [index for index, extent in extents.items() if extent.size]
    to_show = np.hstack([*extents.values(), farthest[:, None] if distance else np.empty((3, 0), int)])
    rows = _shown_voxels(to_show[down], geometry.shape[down])
    columns = _shown_voxels(to_show[along], geometry.shape[along])
    voxels = np.full((3, len(rows), len(columns)), level)
    voxels[down] = np.array(rows)[:, None]
    voxels[along] = columns

    picture = Picture(
        case=batch.cases.ids[case] or "",
        dice=dice,
        where=f"slice {level} of axis {geometry.axes[across]}" if geometry.shape[0] > 1 else "",
        pixel=(rows.step * float(spacing[down]), columns.step * float(spacing[along])),
        classes=[names[index] for index in visible],
        masks=np.stack([host.sample_masks([masks[index] for index in visible], voxels) for masks in (pred, reference)]),
    )
    if batch.image is not None:
        picture.scan = _in_bytes(batch.image[case, 0][tuple(voxels)])
    if distance:
        picture.mark = (
            float(farthest[down] - rows.start) / rows.step,
            float(farthest[along] - columns.start) / columns.step,
        )
        picture.mark_class = names[farthest_class]
        picture.mark_distance = distance
        picture.mark_offset = int(farthest[across]) - level
    return picture


def _coarsest_axis(geometry: Geometry, spacing: np.ndarray) -> int:
    """Among equally coarse axes, the shortest. A 2D image has only one slice."""
    if geometry.shape[0] == 1:
        return 0
    return max(range(3), key=lambda axis: (round(spacing[axis], 3), -geometry.shape[axis], -geometry.axes[axis]))


def _shown_voxels(places: np.ndarray, size: int) -> range:
    """Along one axis: the given places with a margin, and with gaps if they would be too many."""
    start = int(places.min()) if len(places) else 0
    end = int(places.max()) + 1 if len(places) else size
    margin = max(6, (end - start) // 8)
    start = max(0, start - margin)
    end = min(size, end + margin)
    return range(start, end, math.ceil((end - start) / _LONGEST_SIDE))


def _in_bytes(pixels: Array) -> np.ndarray:
    """From the 1st to the 99th percentile."""
    values = np.nan_to_num(host.on_host(pixels).astype(float))
    low, high = np.percentile(values, [1, 99])
    return (np.clip((values - low) / (high - low or 1), 0, 1) * 255).astype(np.uint8)
