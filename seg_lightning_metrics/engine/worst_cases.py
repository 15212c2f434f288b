"""One small slice of a case that shows what went wrong."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..inputs.batch import Pair
from ..kernels.cpu.distances import distances_and_places
from ..kernels.cpu.masks import Masks
from ..kernels.cpu.runtime import on_host
from ..kernels.types import EDGES, Array, Request

_LONGEST_SIDE = 320  # pixels


@dataclass
class Picture:
    case: str
    dice: float  # the mean over the case's classes
    where: str  # which slice this is
    pixel: tuple[float, float]  # height and width, in the distance unit
    classes: list[str]
    masks: np.ndarray  # (2, classes, height, width): the prediction's, then the reference's
    scan: np.ndarray | None = None
    mark: tuple[float, float] | None = None  # the row and column of the largest surface distance
    mark_class: str = ""
    mark_distance: float = 0.0
    mark_offset: int = 0  # slices from this one


def _words(masks: Masks, index: int) -> np.ndarray:
    return masks.words[masks.starts[index] : masks.starts[index + 1]]


def _errors_by_slice(pred: Masks, reference: Masks, axis: int) -> np.ndarray:
    layout, volume = pred.layout, np.zeros(pred.layout.size, np.int64)
    errors = np.zeros(max(layout.shape[axis], 64 * layout.row), np.int64)
    for index in np.flatnonzero(np.diff(pred.starts + reference.starts)).tolist():
        sides = _words(pred, index).T, _words(reference, index).T
        for words, bits in sides:
            volume[words] ^= bits
        for words, _ in sides:
            wrong, places = volume[words], layout.voxel_of(64 * words)[axis]
            volume[words] = 0
            if axis < 2:
                np.add.at(errors, places, np.bitwise_count(wrong.view(np.uint64)).astype(np.int64))
                continue
            for x in np.unique(places):
                errors[x : x + 64] += (
                    np.unpackbits(wrong[places == x].view(np.uint8), bitorder="little").reshape(-1, 64).sum(0, np.int64)
                )
    return errors


def _span(places: np.ndarray, size: int) -> np.ndarray:
    """The voxels to show along one axis: around the given places, thinned to fit."""
    low, high = (int(places.min()), int(places.max()) + 1) if len(places) else (0, size)
    margin = max(6, (high - low) // 8)
    low, high = max(0, low - margin), min(size, high + margin)
    return np.arange(low, high, -(-(high - low) // _LONGEST_SIDE))


def picture_of(pair: Pair, case: int, name: str, dice: float, image: Array | None) -> Picture:
    """The slice with the most wrong voxels, across the coarsest axis. `image` is in the kernels' axis order."""
    geometry, names = pair.geometry, pair.plan.classes.names
    own = slice(case * len(names), (case + 1) * len(names) + 1)
    pred, reference = sides = [masks._replace(starts=masks.starts[own].copy(), cases=1) for masks in pair.host_masks]
    layout, spacing = pred.layout, geometry.spacing[case]
    axis = (
        0
        if layout.depth == 1
        else max(range(3), key=lambda one: (round(spacing[one], 3), -layout.shape[one], -geometry.axes[one]))
    )
    level = int(_errors_by_slice(pred, reference, axis).argmax())
    shown = sorted({0, 1, 2} - {axis}, key=geometry.axes.__getitem__)

    directed, farthest = distances_and_places(pred, reference, spacing[None], Request(EDGES, (1.0,)))
    worst = np.unravel_index(directed.percentiles[..., 0].argmax(), farthest.shape)
    distance = float(directed.percentiles[..., 0][worst])
    mark = layout.voxel_of(farthest[worst])

    def in_slice(masks: Masks, index: int) -> np.ndarray:
        """The first and last voxel of each word's part of the slice."""
        words, bits = _words(masks, index).T
        z, y, x = voxels = layout.voxel_of(64 * words)
        if axis == 2:
            return voxels[:, (x == level & ~63) & (bits >> (level & 63) & 1 == 1)]
        keep = voxels[axis] == level
        z, y, x, bits = z[keep], y[keep], x[keep], bits[keep].view(np.uint64)
        first, last = np.bitwise_count(~bits & (bits - 1)), np.log2(bits).astype(int)
        return np.hstack([[z, y, x + first], [z, y, x + last]])

    present = np.flatnonzero(np.diff(pred.starts + reference.starts)).tolist()
    found = {index: np.hstack([in_slice(masks, index) for masks in sides]) for index in present}
    visible = [index for index, voxels in found.items() if voxels.size]
    extent = np.hstack([*found.values(), mark[:, None] if distance else np.empty((3, 0), int)])
    rows, columns = (_span(extent[one], layout.shape[one]) for one in shown)
    grid = np.full((3, len(rows), len(columns)), level)
    grid[shown[0]], grid[shown[1]] = rows[:, None], columns
    words = layout.origin + grid[0] * layout.plane + grid[1] * layout.row + (grid[2] >> 6)
    volume, masks = np.zeros(layout.size, np.int64), np.zeros((2, len(visible), *words.shape), bool)
    for side, place in np.ndindex(masks.shape[:2]):
        where, bits = _words(sides[side], visible[place]).T
        volume[where] = bits
        masks[side, place] = volume[words] >> (grid[2] & 63) & 1
        volume[where] = 0

    steps = [int(span[1] - span[0]) if len(span) > 1 else 1 for span in (rows, columns)]
    picture = Picture(
        name,
        dice,
        f"slice {level} of axis {geometry.axes[axis]}" if layout.depth > 1 else "",
        (steps[0] * float(spacing[shown[0]]), steps[1] * float(spacing[shown[1]])),
        [names[index] for index in visible],
        masks,
    )
    if image is not None:
        pixels = np.nan_to_num(on_host(image[case, 0][tuple(grid)]).astype(float))
        low, high = np.percentile(pixels, [1, 99])
        picture.scan = (np.clip((pixels - low) / (high - low or 1), 0, 1) * 255).astype(np.uint8)
    if distance:
        picture.mark = float(mark[shown[0]] - rows[0]) / steps[0], float(mark[shown[1]] - columns[0]) / steps[1]
        picture.mark_class, picture.mark_distance = names[worst[1]], distance
        picture.mark_offset = int(mark[axis]) - level
    return picture
