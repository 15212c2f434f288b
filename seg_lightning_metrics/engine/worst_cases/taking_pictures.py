"""From the masks of a case to its pictures: the place of the error, the crop, and the planes through it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...inputs.case_batch import CaseBatch
from ...inputs.space.geometry import Geometry
from ...inputs.space.spacing import Unit
from ...kernels import host
from ...kernels.types import Array
from .choosing import Candidates
from .picture import Picture, Plane
from .scan_windows import Window, ct_window, window_of_scan
from .views import View, views_of

# Along a side of each plane, by whether the image is flat and whether it has a scan. A scan hardly compresses.
_MOST_PIXELS = {(False, False): 160, (False, True): 88, (True, False): 432, (True, True): 216}
_FEWEST_VOXELS = 24  # along a side, so that a tiny structure has some surroundings
_MARGIN = 1.25  # the side of a picture over that of the structure
_NEAR_VOXELS = 2.001  # up to this distance, a boundary is only a little off, and no point stands out
_LEAST_DICE = 0.05  # below this Dice, as with noise, the masks are wrong everywhere and a far point says nothing


class _Crop(NamedTuple):
    """The part of an image that a picture shows, along the kernels' axes."""

    shown: list[range]  # the coordinates of the pixels
    centre: list[int]  # the pixel at the place of the error, through which the planes go


def take_pictures(
    batch: CaseBatch, chosen: Candidates, distance_name: str, scans: Array | None
) -> dict[tuple[int, str], Picture]:
    """The pictures by the case's row and the class's name. `scans` is like the batch's `image`."""
    pred, reference = map(host.split_masks, batch.host_masks)
    class_places = {name: place for place, name in enumerate(batch.classes.names)}
    pictures = {}
    for case in np.unique(chosen.case).tolist():
        own = chosen.take(chosen.case == case)
        places = [case * len(class_places) + class_places[name] for name in own.class_name]
        scan = None if scans is None else host.on_host(scans[case, 0])
        masks = [pred[place] for place in places], [reference[place] for place in places]
        for picture in _pictures_of_case(batch, case, own, *masks, scan):
            picture.distance_name = distance_name
            pictures[case, picture.class_name] = picture
    return pictures


def _pictures_of_case(
    batch: CaseBatch,
    case: int,
    chosen: Candidates,
    pred: Sequence[host.Mask],
    reference: Sequence[host.Mask],
    scan: np.ndarray | None,
) -> list[Picture]:
    geometry = batch.geometry
    spacing = geometry.spacing[case]
    frame = geometry.frame_of(case)
    views = views_of(geometry, frame)
    voxels, distances = _places_of_errors(chosen, pred, reference, geometry, spacing)
    starts, lengths = _cubes(voxels, host.corner_voxels(pred), host.corner_voxels(reference), geometry.shape, spacing)
    crops = _crops(voxels, starts, lengths, _MOST_PIXELS[len(views) == 1, scan is not None])
    indices = np.rint(geometry.user_indices(voxels, case)).astype(int).tolist()
    world = geometry.world_positions(voxels, case)
    window = None if scan is None else window_of_scan(scan)

    pictures = []
    for row, crop in enumerate(crops):
        flags = host.planes_through(pred[row], reference[row], voxels[row], crop.shown)
        planes = _planes(flags, crop, views, spacing)
        note = ""
        if scan is not None:
            planes, note = _with_scan(planes, _scan_planes(scan, crop, views), window)
        picture = Picture(
            case=batch.cases.ids[case] or "",
            class_name=chosen.class_name[row],
            tp=int(chosen.tp[row]),
            predicted=int(chosen.predicted[row]),
            reference=int(chosen.reference[row]),
            planes=planes,
            in_mm=geometry.unit == Unit.MM,
            distance=_number_or_none(chosen.distance[row]),
            voxel=indices[row],
            in_file=frame.in_file,
            world=None if world is None else world[row].tolist(),
            to_surface=_number_or_none(distances[row]),
            note=note,
        )
        pictures.append(picture)
    return pictures


def _number_or_none(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def _places_of_errors(
    chosen: Candidates,
    pred: Sequence[host.Mask],
    reference: Sequence[host.Mask],
    geometry: Geometry,
    spacing: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """A voxel for each pair. If the voxel was chosen for being far from the other surface, also that distance.

    Where the distance metric is large, the voxel is one of its causes. So a stray voxel that a percentile ignores is
    ignored here too. Elsewhere the voxel is in the main part of the errors.
    """
    near = _NEAR_VOXELS * spacing[geometry.long_axes].max()
    overlaps = 2 * chosen.tp >= _LEAST_DICE * (chosen.predicted + chosen.reference)
    voxels = np.zeros((len(pred), 3), int)
    distances = np.full(len(pred), np.nan)
    for row, is_far in enumerate(overlaps & (chosen.distance > near)):
        if is_far:
            voxels[row], distances[row] = host.far_point(pred[row], reference[row], spacing, chosen.distance[row])
        else:
            voxels[row] = host.error_centre(pred[row], reference[row])
    return voxels, distances


def _cubes(
    voxels: np.ndarray, pred: np.ndarray, reference: np.ndarray, shape: tuple[int, ...], spacing: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The first voxel and the size of a cube around each structure and the place of its error.

    `pred` and `reference` are the corners of the masks.
    """
    is_spurious = reference[:, 1, :1] < 0
    low = np.minimum(np.where(is_spurious, pred[:, 0], reference[:, 0]), voxels)
    high = np.maximum(np.where(is_spurious, pred[:, 1], reference[:, 1]), voxels)
    # The prediction may widen the crop only so far, or one stray voxel would make the structure a dot.
    reach = _longest_side(low, high, spacing) / 3 / spacing
    low = np.clip(pred[:, 0], low - reach, low)
    high = np.clip(pred[:, 1], high, high + reach)

    is_long = np.array(shape) > 1
    side = _MARGIN * _longest_side(low, high, spacing * is_long)
    side = np.maximum(side, _FEWEST_VOXELS * spacing[is_long].min(initial=spacing.max()))
    lengths = np.minimum(np.ceil(side / spacing).astype(int) + 2, shape)
    starts = np.clip(np.rint((low + high + 1 - lengths) / 2).astype(int), 0, shape - lengths)
    return starts, lengths


def _crops(voxels: np.ndarray, starts: np.ndarray, lengths: np.ndarray, most_pixels: int) -> list[_Crop]:
    """Every voxel of each cube, or every second, third and so on."""
    steps = np.ceil(lengths / most_pixels).astype(int)
    centres, skipped = np.divmod(voxels - starts, steps)  # so that the place of the error is among the pixels
    ranges = np.stack([starts + skipped, starts + lengths, steps], axis=-1).tolist()
    return [
        _Crop([range(*along) for along in own], centre) for own, centre in zip(ranges, centres.tolist(), strict=True)
    ]


def _longest_side(low: np.ndarray, high: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    return ((high - low + 1) * spacing).max(axis=1, keepdims=True)


def _planes(flags: Sequence[np.ndarray], crop: _Crop, views: Sequence[View], spacing: np.ndarray) -> list[Plane]:
    sizes = [along.step * size for along, size in zip(crop.shown, spacing.tolist(), strict=True)]
    planes = []
    for view in views:
        turned = view.turn(flags[view.across])
        row = range(turned.shape[0])[:: view.row_step][crop.centre[view.down]]
        column = range(turned.shape[1])[:: view.column_step][crop.centre[view.along]]
        planes.append(Plane(view.title, turned, (sizes[view.down], sizes[view.along]), (row, column), view.letters))
    return planes


def _scan_planes(scan: np.ndarray, crop: _Crop, views: Sequence[View]) -> list[np.ndarray]:
    shown = scan[tuple(slice(along.start, along.stop, along.step) for along in crop.shown)]
    return [view.turn(shown[(slice(None),) * view.across + (crop.centre[view.across],)]) for view in views]


def _with_scan(planes: list[Plane], values: list[np.ndarray], window: Window | None) -> tuple[list[Plane], str]:
    """A CT comes without a window, and gets the window of the structure's tissue. The note names that window."""
    if window is None:
        has_reference = any(plane.reference.any() for plane in planes)
        masks = [plane.reference if has_reference else plane.pred for plane in planes]
        window = ct_window([own[mask] for own, mask in zip(values, masks, strict=True)])
    note = window.name and f"The CT has the {window.name} window, {window.low} to {window.high} HU."
    return [plane._replace(scan=window.greys(own)) for plane, own in zip(planes, values, strict=True)], note
