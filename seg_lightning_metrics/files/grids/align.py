"""Bringing a prediction and its reference onto one grid."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from ...errors import InputError
from ...kernels.backend import is_tensor
from ...kernels.types import Array
from ..volume import Grid, Volume
from . import relations
from .relations import Placement, index_map

GeometryChoice = Literal["check", "index", "physical"]
RESAMPLED = "Resampled to the reference's grid by nearest neighbours"
EXTENDED = "The reference's grid was extended with background, to hold all of both masks"
OTHER_FIELD_OF_VIEW = "The two files have different fields of view, and were aligned by their headers"
_NUDGE = 1e-3  # voxels: a centre halfway between two voxels takes the later one, however the headers were rounded


class Aligned(NamedTuple):
    array: Array  # (channels, *shape)
    outside: Array | None = None  # for scores: true where their own grid does not reach

    def filled(self, value: float) -> np.ndarray:
        """The array of a file, with `value` where the file's own grid does not reach."""
        array = np.asarray(self.array)
        if self.outside is not None:
            array[:, self.outside] = value
        return array


class Reach(NamedTuple):
    """Which voxels take part in resampling, if transforms have cropped or padded the image."""

    source: tuple[slice, ...]  # the voxels of the old grid that are used
    rim: np.ndarray  # (dims, 2): for how many voxels the border of `source` is repeated, before and after
    target: tuple[slice, ...]  # the voxels of the new grid that may get a value


def _nearest(array: np.ndarray, mapping: np.ndarray, shape: tuple[int, ...], fill: int) -> np.ndarray:
    import SimpleITK as sitk

    transform = sitk.AffineTransform(mapping[::-1, -2::-1].ravel().tolist(), (mapping[::-1, -1] + _NUDGE).tolist())
    image = sitk.GetImageFromArray(array.astype(np.uint8 if array.dtype == bool else array.dtype.newbyteorder("=")))
    resampled = sitk.Resample(image, shape[::-1], transform, sitk.sitkNearestNeighbor, defaultPixelValue=fill)
    return sitk.GetArrayFromImage(resampled)


def _nearest_within(
    reach: Reach | None, array: np.ndarray, mapping: np.ndarray, shape: tuple[int, ...], fill: int
) -> np.ndarray:
    if reach is None:
        return _nearest(array, mapping, shape, fill)
    with_rim = np.pad(array[reach.source], reach.rim, mode="edge")
    shifted = mapping.copy()
    shifted[:, -1] += reach.rim[:, 0] - [part.start for part in reach.source]
    resampled = _nearest(with_rim, shifted, shape, fill)
    within = np.full_like(resampled, fill)
    within[reach.target] = resampled[reach.target]
    return within


def _is_label_map(array: Array) -> bool:
    return not is_tensor(array) and len(array) == 1 and array.dtype.kind != "f"


def resample(
    array: Array, mapping: np.ndarray, shape: tuple[int, ...], background: int = 0, reach: Reach | None = None
) -> Aligned:
    """Resample by nearest neighbours. No label is invented, and the argmax of scores moves with its voxel."""
    if _is_label_map(array):
        return Aligned(_nearest_within(reach, np.asarray(array[0]), mapping, shape, background)[None])
    count = math.prod(array.shape[1:])
    numbered = np.arange(count, dtype=np.int32 if count < 2**31 else np.int64).reshape(array.shape[1:])
    indices: Array = _nearest_within(reach, numbered, mapping, shape, -1)
    if is_tensor(array):
        import torch

        indices = torch.from_numpy(indices).to(array.device)
    outside = indices < 0
    return Aligned(array.reshape(len(array), -1)[:, indices], outside if outside.any() else None)


def _pasted(array: np.ndarray, place: Placement, grid: Grid, background: int) -> Aligned:
    """Copy an array into a grid whose voxels coincide with the array's voxels."""
    turned = place.turn(array)
    if place.covers(grid):
        return Aligned(turned)
    starts = np.clip(place.start, 0, grid.shape)
    stops = np.clip(np.add(place.start, place.shape), 0, grid.shape)
    block = tuple(map(slice, starts, stops))
    pasted = np.zeros((len(array), *grid.shape), array.dtype)
    if not _is_label_map(array):  # as in `resample`, any real voxel stands in until the kind of the scores is known
        pasted[:] = array[(slice(None), *[slice(1)] * len(grid.shape))]
    elif background:
        pasted.fill(background)
    if (stops > starts).all():
        pasted[(slice(None), *block)] = turned[(slice(None), *map(slice, starts - place.start, stops - place.start))]
    if _is_label_map(array) or tuple(stops - starts) == grid.shape:
        return Aligned(pasted)
    outside = np.ones(grid.shape, bool)
    outside[block] = False
    return Aligned(pasted, outside)


def on_grid(volume: Volume, grid: Grid, background: int = 0) -> Aligned:
    """The volume's array on another grid. Both grids must have a position."""
    if relations.is_same(volume.grid, grid):
        return Aligned(volume.array)
    if place := relations.placement(volume.grid, grid):
        return _pasted(volume.array, place, grid, background)
    return resample(volume.array, index_map(volume.grid.matrix, grid.matrix), grid.shape, background)


def _in_the_shape_of(unplaced: Volume, other: Volume) -> np.ndarray:
    """The array of a file that has no position in space, in the shape of the other file."""
    array = unplaced.array
    shape = other.grid.shape
    wanted = [size for size in shape if size > 1]
    own = [size for size in unplaced.grid.shape if size > 1]
    may_be_reversed = not unplaced.grid.ordered and other.grid.placed
    if may_be_reversed and own == wanted == wanted[::-1] and len(wanted) > 1:
        raise InputError(
            f"A NumPy array of the shape {unplaced.grid.shape} could be in SimpleITK's axis order or in nibabel's. "
            "Save it with a header, or set geometry='index' for SimpleITK's (z, y, x)."
        )
    if own == wanted:
        return array.reshape(len(array), *shape)
    if may_be_reversed and own[::-1] == wanted:
        return array.transpose(0, *range(array.ndim - 1, 0, -1)).reshape(len(array), *shape)
    if not unplaced.grid.ordered and len(array) == 1 and unplaced.grid.shape[1:] == shape:  # channels of a 2D image
        return array[0]
    raise InputError(
        f"The sizes differ: {unplaced.grid} against {other.grid}. One file has no position in its header, so it cannot "
        "be resampled. Save both at one size."
    )


def _by_shape(pred: Volume, reference: Volume) -> tuple[Aligned, Volume]:
    """Align two files by shape alone, because one has no position, or their numbers of axes differ."""
    pred_dims = len(pred.grid.shape)
    dims = len(reference.grid.shape)
    may_hold_channels = dims > pred_dims and not reference.grid.ordered
    if not reference.grid.placed and (pred.grid.placed or may_hold_channels):
        grid = Grid(pred.grid.shape, reference.grid.affine if dims == pred_dims else None, placed=False)
        return Aligned(pred.array), replace(reference, array=_in_the_shape_of(reference, pred), grid=grid)
    return Aligned(_in_the_shape_of(pred, reference)), reference


def is_blank(volume: Volume) -> bool:
    """Slicer saves an empty segmentation as a single voxel, whose position and size mean nothing."""
    return math.prod(volume.grid.shape) == 1 and not volume.array.any()


def _foreground(array: np.ndarray, background: int) -> np.ndarray:
    """Roughly where the structures are. The mask serves to check headers, and never enters a metric."""
    if len(array) > 1:
        return array.argmax(axis=0) > 0
    return array[0] > 0.5 if array.dtype.kind == "f" else array[0] != background


def _fits_better_when_stretched(pred: Volume, reference: Volume, background: int) -> bool:
    """Whether the prediction looks like a resized copy of the reference's whole field of view."""
    predicted = _foreground(pred.array, background).astype(np.uint8)
    target = _foreground(reference.array, background)
    scale = np.divide(pred.grid.shape, reference.grid.shape)
    stretched = np.column_stack([np.diag(scale), (scale - 1) / 2])

    def dice(mapping: np.ndarray) -> float:
        """The Dice within the prediction's field of view, so that a truly cropped prediction loses nothing."""
        moved = _nearest(predicted, mapping, reference.grid.shape, fill=2)
        sizes = int(np.count_nonzero(moved == 1) + np.count_nonzero(target & (moved != 2)))
        return 2 * int(np.count_nonzero(target & (moved == 1))) / max(sizes, 1)

    return dice(stretched) > max(0.5, 0.1 + dice(index_map(pred.grid.matrix, reference.grid.matrix)))


def _was_resized(pred: Volume, reference: Volume, background: int) -> bool:
    """Whether the prediction has another size, but a default header or a copy of the scan's."""
    if pred.grid.cropped or relations.same_field_of_view(pred.grid, reference.grid):
        return False
    place = relations.placement(pred.grid, reference.grid)
    is_default = relations.has_default_header(pred.grid)
    if is_default and (place is None or place.flipped):
        return True
    same_origin = np.allclose(pred.grid.matrix[:, -1], reference.grid.matrix[:, -1], atol=1e-2)
    if reference.grid.cropped or not (is_default or same_origin):
        return False
    return _fits_better_when_stretched(pred, reference, background)


def _check_headers(pred: Volume, reference: Volume, geometry: GeometryChoice, background: int) -> None:
    """Refuse two different grids if one of the headers is probably wrong."""
    both = f"\n  prediction: {pred.grid}\n  reference:  {reference.grid}\n"
    if geometry == "index":
        raise InputError(f"The array sizes differ:{both}Leave out geometry='index', to align them by their headers.")
    if geometry == "physical":
        return
    if pred.grid.cropped and reference.grid.cropped and relations.placement(pred.grid, reference.grid):
        return  # two parts of one scan, which need not overlap
    if sorted(pred.grid.shape) == sorted(reference.grid.shape):
        raise InputError(
            f"The arrays have one size, but the headers disagree:{both}If a header is wrong, set geometry='index' "
            "(--geometry index) to compare voxel by voxel. If both are right, set geometry='physical' to resample."
        )
    if _was_resized(pred, reference, background):
        raise InputError(
            f"The prediction seems to be resized, with a header that does not fit its field of view:{both}"
            "Save it at the reference's size, or with its true spacing and origin. If its header is right, "
            "set geometry='physical' (--geometry physical)."
        )
    if relations.overlap(pred.grid, reference.grid) < 0.5:
        raise InputError(
            f"The two images hardly overlap in space:{both}Correct the prediction's header. If it is right, "
            "set geometry='physical' (--geometry physical)."
        )


def _occupied_part(volume: Volume, background: int) -> Grid | None:
    """The smallest part of the grid that holds all predicted voxels. A volume with channels needs its whole grid."""
    if len(volume.array) > 1:
        return volume.grid
    occupied = volume.array[0] != background
    axes = range(occupied.ndim)
    used = [np.flatnonzero(occupied.any(axis=tuple(set(axes) - {axis}))) for axis in axes]
    if not len(used[0]):
        return None
    before = np.array([-indices[0] for indices in used])
    after = np.array([indices[-1] + 1 for indices in used]) - volume.grid.shape
    return relations.padded(volume.grid, before, after)


def _grid_for_both(pred: Volume, reference: Grid, background: int) -> Grid:
    """The reference's grid, extended to the prediction's field of view if the reference is only a part of it."""
    low, high = relations.extent(pred.grid, reference)
    # With much finer voxels in the reference, the prediction's whole field of view would take too much memory.
    is_affordable = math.prod(high - low) <= 8 * max(math.prod(pred.grid.shape), math.prod(reference.shape))
    if is_affordable and reference.cropped:
        return relations.holding(reference, pred.grid)
    occupied = _occupied_part(pred, background)
    if occupied is None or relations.holding(reference, occupied).shape == reference.shape:
        return reference
    return relations.holding(reference, pred.grid if is_affordable else occupied)


def _extended(reference: Volume, grid: Grid, background: int = 0) -> Volume:
    """The reference on its extended grid. The new voxels are background."""
    if grid.shape == reference.grid.shape:
        return reference
    aligned = on_grid(reference, grid, background)
    array = aligned.filled(background if len(reference.array) == 1 else 0)
    if len(array) > 1 and (reference.array.sum(axis=0) == 1).all():  # one-hot, so channel 0 is the background
        array[0][aligned.outside] = 1
    return replace(reference, array=array, grid=grid, notes=(*reference.notes, EXTENDED))


def align(pred: Volume, reference: Volume, geometry: GeometryChoice, background: int = 0) -> tuple[Aligned, Volume]:
    """Both files on one grid. The `notes` of the reference that is returned tell what was done.

    `background` is the label of the voxels that lie outside a file's own grid.
    """
    if geometry == "index" and pred.grid.shape == reference.grid.shape:
        return Aligned(pred.array), reference
    if is_blank(pred):
        return Aligned(np.zeros((1, *reference.grid.shape), np.uint8)), reference
    if is_blank(reference):
        return Aligned(pred.array), replace(reference, array=np.zeros((1, *pred.grid.shape), np.uint8), grid=pred.grid)
    if not (pred.grid.placed and reference.grid.placed) or len(pred.grid.shape) != len(reference.grid.shape):
        return _by_shape(pred, reference)
    if relations.is_same(pred.grid, reference.grid):
        return Aligned(pred.array), reference
    place = relations.placement(pred.grid, reference.grid)
    if place and place.covers(reference.grid):
        return Aligned(place.turn(pred.array)), reference

    _check_headers(pred, reference, geometry, background)
    notes = [] if place else [RESAMPLED]
    is_cropped = pred.grid.cropped or reference.grid.cropped
    if not is_cropped and (place or not relations.same_field_of_view(pred.grid, reference.grid)):
        notes.append(OTHER_FIELD_OF_VIEW)
    grid = _grid_for_both(pred, reference.grid, background)
    reference = _extended(replace(reference, notes=(*reference.notes, *notes)), grid, background)
    return on_grid(pred, grid, background), reference
