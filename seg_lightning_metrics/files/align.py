"""Bringing a prediction onto its reference's grid."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..kernels.backend import is_tensor
from ..kernels.types import Array
from .volume import Grid, Volume

_ROUNDING = 2e-3  # mm by which two headers of one grid may differ, if that is at most a hundredth of a voxel
_NUDGE = 1e-3  # voxels: a centre halfway between two others goes the same way, however the headers were rounded


class Aligned(NamedTuple):
    values: Array  # (channels, *shape)
    outside: Array | None = None  # where the scores' own grid does not reach
    resampled: bool = False


def index_map(source: Any, onto: Any) -> np.ndarray:
    """From an index under one affine to the index under the other, as `(dims, dims + 1)`."""
    return np.linalg.lstsq(source, onto)[0][:-1]


def _nearest(values: np.ndarray, mapping: np.ndarray, shape: tuple[int, ...], fill: int) -> np.ndarray:
    import SimpleITK as sitk

    transform = sitk.AffineTransform(mapping[::-1, -2::-1].ravel().tolist(), (mapping[::-1, -1] + _NUDGE).tolist())
    image = sitk.GetImageFromArray(values.astype(np.uint8 if values.dtype == bool else values.dtype.newbyteorder("=")))
    return sitk.GetArrayFromImage(
        sitk.Resample(image, shape[::-1], transform, sitk.sitkNearestNeighbor, defaultPixelValue=fill)
    )


def resample(values: Array, mapping: np.ndarray, shape: tuple[int, ...]) -> Aligned:
    """By nearest neighbours, which invents no label, and gives the same labels from scores as from their argmax."""
    if not is_tensor(values) and len(values) == 1 and values.dtype.kind != "f":
        return Aligned(_nearest(values[0], mapping, shape, 0)[None], resampled=True)
    count = math.prod(values.shape[1:])
    places: Any = np.arange(count, dtype=np.int32 if count < 2**31 else np.int64).reshape(values.shape[1:])
    places = _nearest(places, mapping, shape, -1)
    if is_tensor(values):
        import torch

        places = torch.from_numpy(places).to(values.device)
    outside = places < 0
    return Aligned(values.reshape(len(values), -1)[:, places], outside if outside.any() else None, True)


def _reoriented(pred: Volume, onto: Grid) -> np.ndarray | None:
    """The values with their axes turned to the reference's, if the two are one grid."""
    ours: Any = pred.grid.affine
    theirs: Any = onto.affine
    if pred.grid.shape == onto.shape and (ours == theirs).all():
        return pred.values
    mapping = index_map(ours, theirs)[:, :-1]
    axes = np.abs(mapping).argmax(axis=0)
    if len(set(axes)) < len(axes) or tuple(pred.grid.shape[axis] for axis in axes) != onto.shape:
        return None
    signs, lengths = np.sign(mapping[axes, range(len(axes))]), np.subtract(onto.shape, 1)
    columns, back = ours[:3, axes] * signs, lengths * (signs < 0)
    errors, voxel = np.abs(columns - theirs[:3, :-1]), np.linalg.norm(columns, axis=0).min()
    shift = np.abs(ours[:3, -1] - columns @ back - theirs[:3, -1]) - errors @ back
    if errors[:, lengths > 0].max(initial=0) > min(_ROUNDING, voxel / 100) or shift.max() > voxel / 50:
        return None
    return np.flip(pred.values.transpose(0, *(1 + axes)), tuple(1 + np.flatnonzero(signs < 0)))


def _like(loose: Volume, other: Volume) -> np.ndarray:
    """The values of a file with no place in space, in the shape of the other side's."""
    shape, values = other.grid.shape, loose.values
    long, own = [size for size in shape if size > 1], [size for size in loose.grid.shape if size > 1]
    if loose.grid.ordered or not other.grid.placed:
        if own == long:
            return values.reshape(len(values), *shape)
    elif own == long == long[::-1] and len(long) > 1:
        raise InputError(
            f"A NumPy array of the shape {loose.grid.shape} could be in SimpleITK's axis order or in nibabel's. "
            "Save it with a header, or set geometry='index' for SimpleITK's (z, y, x)."
        )
    elif long in (own, own[::-1]):
        return (values if own == long else values.transpose(0, *range(values.ndim - 1, 0, -1))).reshape(
            len(values), *shape
        )
    if not loose.grid.ordered and len(values) == 1 and loose.grid.shape[1:] == shape:  # channels of a 2D image
        return values[0]
    raise InputError(
        f"The sizes differ: {loose.grid} against {other.grid}. One file has no position in its header, so it cannot be "
        "resampled. Save both at one size."
    )


def _overlap(mapping: np.ndarray, source: tuple[int, ...], onto: tuple[int, ...]) -> float:
    """About the share of the smaller field of view that lies in the other."""
    centre, reach = mapping @ [*(np.subtract(onto, 1) / 2), 1], np.abs(mapping[:, :-1]) @ onto / 2
    shared = np.minimum(centre + reach, np.subtract(source, 0.5)) - np.maximum(centre - reach, -0.5)
    return float(np.prod(shared.clip(0) / np.minimum(2 * reach, source)))


def align(pred: Volume, reference: Volume, geometry: str) -> tuple[Aligned, Volume]:
    """The prediction on the reference's grid, and the reference, which takes the prediction's if it has none."""
    ours, theirs = pred.grid, reference.grid
    if geometry == "index" and ours.shape == theirs.shape:
        return Aligned(pred.values), reference
    if not theirs.placed and (ours.placed or (len(theirs.shape) > len(ours.shape) and not theirs.ordered)):
        shape_only = ours._replace(affine=theirs.affine if len(theirs.shape) == len(ours.shape) else None)
        return Aligned(pred.values), Volume(_like(reference, pred), shape_only, picture=reference.picture)
    if not ours.placed or len(ours.shape) != len(theirs.shape):
        return Aligned(_like(pred, reference)), reference
    if (turned := _reoriented(pred, theirs)) is not None:
        return Aligned(turned), reference
    both = f"\n  prediction: {ours}\n  reference:  {theirs}\n"
    if geometry == "index":
        raise InputError(
            f"The array sizes differ:{both}Leave out geometry='index', so that the prediction is resampled."
        )
    if geometry == "check" and sorted(ours.shape) == sorted(theirs.shape):
        raise InputError(
            f"The arrays have one size, but the headers disagree:{both}If a header is wrong, set geometry='index' "
            "(--geometry index) to compare voxel by voxel. If both are right, set geometry='physical' to resample."
        )
    mapping = index_map(ours.affine, theirs.affine)
    if geometry == "check" and _overlap(mapping, ours.shape, theirs.shape) < 0.5:
        raise InputError(
            f"The two images hardly overlap in space:{both}Correct the prediction's header, or set "
            "geometry='physical' to resample all the same."
        )
    return resample(pred.values, mapping, theirs.shape), reference
