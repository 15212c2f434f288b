"""Statistics of the masks' shapes: lesions, components and skeletons. They run on the host."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..inputs.geometry import Geometry
from ..kernels import cpu
from ..kernels.cpu.masks import Masks
from ..kernels.cpu.runs import Runs, components, dilate, masks_of, meetings, runs_of, voxels_of
from ..kernels.cpu.runtime import run
from ..kernels.types import Request
from ..options import Options
from .lesions import Components, Lesions

_MOST_RUNS_AT_ONCE = 1 << 22  # one predicted component may belong to thousands of lesions


def _for_each_mask(pred: Masks, reference: Masks, width: int, work: Callable[[int], tuple]) -> np.ndarray:
    """`width` numbers by case and class, all 0 where both masks are empty."""
    sizes = np.diff(pred.starts + reference.starts)
    present, table = np.flatnonzero(sizes), np.zeros((len(sizes), width))
    if len(present):
        table[present] = run(work, present.tolist(), sizes.mean() > 500)
    return table.reshape(pred.cases, -1, width)


def _sizes(runs: Runs, owners: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(owners, runs.ends - runs.starts, count)


def _links(first: np.ndarray, second: np.ndarray, count: int, shared: np.ndarray) -> tuple[np.ndarray, ...]:
    """The distinct pairs of two kinds of component, the second below `count`, with the voxels each pair shares."""
    pairs, which = np.unique(first.astype(np.int64) * count + second, return_inverse=True)
    return *np.divmod(pairs, max(count, 1)), np.bincount(which, shared, len(pairs))


def match_lesions(
    pred: Masks, reference: Masks, geometry: Geometry, options: Options, request: Request | None, missing: np.ndarray
) -> Lesions:
    layout, classes, voxel_volume = pred.layout, (len(pred.starts) - 1) // pred.cases, geometry.voxel_volume

    def match(index: int) -> tuple[float, ...]:
        case, predicted, referenced = index // classes, runs_of(pred, index), runs_of(reference, index)
        grown = dilate(referenced, layout, options.lesion_dilation)
        lesions, lesion_of_grown = components(grown, layout)
        lesion_of = lesion_of_grown[np.searchsorted(grown.starts, referenced.starts, side="right") - 1]
        parts, part_of = components(predicted, layout)
        in_grown, in_pred, shared = meetings(grown, predicted)
        lesion, part, _ = _links(lesion_of_grown[in_grown], part_of[in_pred], parts, shared)
        false = parts - len(np.unique(part))

        size = _sizes(referenced, lesion_of, lesions)
        kept = size * voxel_volume[case] > options.lesion_min_volume
        lesion, part = lesion[kept[lesion]], part[kept[lesion]]
        found = np.unique(lesion)
        in_reference, _, shared = meetings(referenced, predicted)
        both = np.bincount(lesion_of[in_reference], shared, lesions)
        either = size + np.bincount(lesion, _sizes(predicted, part_of, parts)[part], lesions)
        missed = kept.sum() - len(found)

        distance = (missed + false) * missing[case, 0] if missed + false else 0.0
        if request and len(found):
            own = request._replace(areas=None if request.areas is None else request.areas[case : case + 1])
            lengths = np.bincount(part_of, minlength=parts)
            by_part, firsts = np.argsort(part_of, kind="stable"), np.cumsum(lengths) - lengths
            loads = np.cumsum(np.bincount(lesion, lengths[part], lesions)) // _MOST_RUNS_AT_ONCE
            for load in np.unique(loads[found]):
                mine, links = np.flatnonzero(loads[lesion_of] == load), loads[lesion] == load
                counts = lengths[part[links]]
                theirs = by_part[
                    np.arange(counts.sum()) + np.repeat(firsts[part[links]] - np.cumsum(counts) + counts, counts)
                ]
                unions = masks_of(predicted, theirs, np.repeat(lesion[links], counts), lesions, layout)
                singles = masks_of(referenced, mine, lesion_of[mine], lesions, layout)
                directed = cpu.distances(unions, singles, geometry.spacing[case : case + 1], own)
                distance += directed.percentiles.max(axis=2).sum()
        return len(found), missed, false, (2 * both[found] / either[found]).sum(), distance

    return Lesions(*np.moveaxis(_for_each_mask(pred, reference, 5, match), -1, 0))


def match_components(pred: Masks, reference: Masks) -> Components:
    def match(index: int) -> tuple[float, ...]:
        predicted, referenced = runs_of(pred, index), runs_of(reference, index)
        (parts, part_of), (truths, truth_of) = components(predicted, pred.layout), components(referenced, pred.layout)
        in_reference, in_pred, shared = meetings(referenced, predicted)
        truth, part, both = _links(truth_of[in_reference], part_of[in_pred], parts, shared)
        iou = both / (_sizes(referenced, truth_of, truths)[truth] + _sizes(predicted, part_of, parts)[part] - both)
        return iou[iou > 0.5].sum(), parts + truths

    return Components(*np.moveaxis(_for_each_mask(pred, reference, 2, match), -1, 0))


def skeletons_inside(pred: Masks, reference: Masks, geometry: Geometry) -> np.ndarray:
    """By case and class, the share of each side's skeleton that lies in the other's mask."""
    from skimage.morphology import skeletonize

    def share(own: np.ndarray, other: np.ndarray) -> float:
        skeleton = skeletonize(own)
        skeleton = skeleton if skeleton.any() else own  # 3D thinning can remove a small block whole
        return np.count_nonzero(skeleton & other) / np.count_nonzero(skeleton)

    def shares(index: int) -> tuple[float, ...]:
        sides = [
            voxels_of(masks, index)[geometry.long_axes] for masks in (pred, reference)
        ]  # thinning follows the axes
        if not all(side.size for side in sides):
            return 0.0, 0.0
        low = np.minimum(*(side.min(axis=1, keepdims=True) for side in sides))
        high = np.maximum(*(side.max(axis=1, keepdims=True) for side in sides))
        crops = np.zeros((2, *(high - low + 1).ravel()), bool)
        for crop, side in zip(crops, sides, strict=True):
            crop[tuple(side - low)] = True
        first, second = map(np.atleast_2d, crops)
        return share(first, second), share(second, first)

    return _for_each_mask(pred, reference, 2, shares)
