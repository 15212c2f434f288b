"""Directed surface distances, reduced on the device to a few numbers for each surface."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
import torch
import triton
import triton.language as tl

from ..lookups import nearest_offsets
from ..types import AREA_SLACK, DistanceRequest, DistanceSummaries
from .class_masks import DeviceMasks
from .launching import launch
from .nearest import PROBES, search
from .surfaces import surfaces
from .tree import build_tree

_BLOCK = 2048
# Dense copies of the surfaces are made only for more points than this, and at no more bytes for each point than this.
_FEW_POINTS = 2000
_MOST_BYTES_PER_POINT = 32


@lru_cache(64)
def _probes(spacings: tuple[tuple[float, ...], ...], grid: tuple[int, ...], device: torch.device) -> torch.Tensor:
    """For each case, rows of (z, y, x, mm) for the nearest offsets other than zero."""
    by_case = []
    for spacing in spacings:
        rows = np.column_stack(nearest_offsets(grid, spacing, count=2 * PROBES, reach=PROBES))[1:]
        by_case.append(np.resize(rows, (PROBES, 4)))  # a short list is repeated, which changes no distance
    return torch.from_numpy(np.stack(by_case)).to(device)


@triton.jit
def _weights(
    points: tl.tensor, areas: tl.tensor, point: tl.tensor, inside: tl.tensor, BY_AREA: tl.constexpr
) -> tl.tensor:
    """The areas of some points, or 1 for each. They are 0 where `inside` is false."""
    if BY_AREA:
        neighbourhood = tl.load(points + 4 * point + 3, mask=inside, other=0).to(tl.int32) & 255
        return tl.load(areas + neighbourhood, mask=inside, other=0)
    else:  # noqa: RET505 - Triton also compiles what follows a return
        return inside.to(tl.float64)


@triton.jit(do_not_specialize=["cases", "classes", "percentiles", "pooled"])
def _summarize_surface(
    distances: tl.tensor,
    order: tl.tensor,
    points: tl.tensor,
    ranges: tl.tensor,
    settings: tl.tensor,
    summaries: tl.tensor,
    cases: tl.tensor,
    classes: tl.tensor,
    percentiles: tl.tensor,
    pooled: tl.tensor,
    SUMS: tl.constexpr,
    BY_AREA: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Write one surface's row of `DistanceSummaries`. One program adds in a fixed order, so the bits repeat.

    `order` lists the points by rising distance. `settings` is laid out by `_settings`.
    """
    surface = tl.program_id(0).to(tl.int64)
    tolerances = settings + 3 * cases
    shares = tolerances + classes
    areas = shares + percentiles + 256 * (surface // 2 // classes)
    first = tl.load(ranges + 2 * surface)
    end = tl.load(ranges + 2 * surface + 1)
    row = summaries + surface * (3 + percentiles)
    total = (end - first).to(tl.float64)
    lanes = tl.arange(0, BLOCK)
    if (end > first) & (tl.load(ranges + 2 * (surface ^ 1) + 1) > 0):  # both sides have points
        if SUMS or BY_AREA:
            tolerance = tl.load(tolerances + surface // 2 % classes)
            weights = tl.zeros([BLOCK], tl.float64)
            weighted = weights
            within = weights
            for start in range(first, end, BLOCK):
                index = start + lanes
                distance = tl.load(distances + index, mask=index < end, other=0)
                weight = _weights(points, areas, index, index < end, BY_AREA)
                weights += weight
                weighted += weight * distance
                within += tl.where(distance <= tolerance, weight, 0.0)
            total = tl.sum(weights, 0)
            tl.store(row + 1, tl.sum(weighted, 0))
            tl.store(row + 2, tl.sum(within, 0))
        tl.store(row, total)
        if pooled != 0:  # from the start of side 0 to the end of side 1
            first = tl.load(ranges + 4 * (surface // 2))
            end = tl.load(ranges + 4 * (surface // 2) + 3)
        for which in range(percentiles):
            share = tl.load(shares + which)
            if BY_AREA:  # the first point at which the share of the area is reached
                area_so_far = tl.zeros([], tl.float64)
                chosen = first
                for start in range(first, end, BLOCK):
                    index = start + lanes
                    point = tl.load(order + index, mask=index < end, other=0)
                    weight = _weights(points, areas, point, index < end, BY_AREA)
                    too_early = (index < end) & (area_so_far + tl.cumsum(weight, 0) < share * total)
                    chosen += tl.sum(too_early.to(tl.int64), 0)
                    area_so_far += tl.sum(weight, 0)
                value = tl.load(distances + tl.load(order + tl.minimum(chosen, end - 1)))
            else:  # interpolated, as NumPy does
                position = share * (end - first - 1).to(tl.float64)
                below = first + position.to(tl.int64)
                value = tl.load(distances + tl.load(order + below))
                next_value = tl.load(distances + tl.load(order + tl.minimum(below + 1, end - 1)))
                value += (position - tl.floor(position)) * (next_value - value)
            tl.store(row + 3 + which, value)


def _settings(spacing: np.ndarray, classes: int, request: DistanceRequest) -> np.ndarray:
    """The spacings, tolerances, percentiles and areas end to end, so that one copy takes them to the device."""
    tolerances = np.zeros(classes) if request.tolerance is None else request.tolerance
    shares = np.multiply(request.percentiles, 1 if request.areas is None else AREA_SLACK)
    return np.concatenate([spacing, tolerances, shares, [] if request.areas is None else request.areas], axis=None)


def distances(
    pred: DeviceMasks, reference: DeviceMasks, spacing: np.ndarray, request: DistanceRequest
) -> DistanceSummaries:
    """Summaries of the distances between each pair of masks, given `(cases, 3)` spacings."""
    cases = len(spacing)
    classes = pred.classes
    surface_count = 2 * cases * classes
    settings = torch.from_numpy(_settings(spacing, classes, request)).to(pred.codes.device)
    summaries = settings.new_zeros((cases, classes, 2, 3 + len(request.percentiles)))
    found = surfaces(pred, reference, request.points)
    count = found.keys.numel()
    if not count:
        return DistanceSummaries.of(summaries.cpu().numpy())

    dense_surfaces = None
    probes = None
    if count > _FEW_POINTS and surface_count * math.prod(found.grid) < _MOST_BYTES_PER_POINT * count:
        dense_surfaces = summaries.new_zeros((surface_count, *found.grid), dtype=torch.int8)
        probes = _probes(tuple(map(tuple, spacing.tolist())), found.grid, summaries.device)
    tree = build_tree(found, surface_count, dense_surfaces)

    # The tree now holds what `details` and `order` held, so their memory is used again.
    point_distances = found.details.view(torch.float64)
    sort_keys = found.order
    leaves, branches, trunks = tree.boxes
    depth, height, width = found.grid
    launch(
        search,
        programs=tree.tiles,
        keys=found.keys,
        points=tree.points,
        leaves=leaves,
        branches=branches,
        trunks=trunks,
        ranges=tree.ranges,
        spacings=settings,
        dense_surfaces=dense_surfaces,
        probes=probes,
        distances=point_distances,
        sort_keys=sort_keys,
        count=count,
        key_bits=found.key_bits,
        classes=classes,
        pooled=int(request.pooled),
        depth=depth,
        height=height,
        width=width,
    )
    launch(
        _summarize_surface,
        programs=surface_count,
        warps=8,
        distances=point_distances,
        order=torch.argsort(sort_keys, stable=True) if request.percentiles else sort_keys,  # only percentiles read it
        points=tree.points,
        ranges=tree.ranges,
        settings=settings,
        summaries=summaries,
        cases=cases,
        classes=classes,
        percentiles=len(request.percentiles),
        pooled=int(request.pooled),
        SUMS=request.sums or request.tolerance is not None,
        BY_AREA=request.areas is not None,
        BLOCK=_BLOCK,
    )
    return DistanceSummaries.of(summaries.cpu().numpy())
