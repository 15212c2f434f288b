"""Directed surface distances, reduced on the device to a few numbers for each class."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
import torch
import triton
import triton.language as tl

from ..tables import nearest_offsets
from ..types import AREA_SLACK, DistanceRequest, Distances
from .masks import DeviceMasks
from .nearest import LEVELS, PROBES, enclose, lay_out, search
from .runtime import blocks_of, launch
from .surfaces import surfaces

_BLOCK = 2048
_FEW_POINTS = 2000  # so few are not worth marks
_VOXELS_PER_POINT = 32  # at most so many bytes of marks are spent on a point


@lru_cache(64)
def _probes(spacings: tuple[tuple[float, ...], ...], grid: tuple[int, ...], device: torch.device) -> torch.Tensor:
    """For each case, the nearest offsets but the zero one. A short list repeats, which changes nothing."""
    lists = (np.column_stack(nearest_offsets(grid, spacing, 2 * PROBES, PROBES))[1:] for spacing in spacings)
    return torch.from_numpy(np.stack([np.resize(rows, (PROBES, 4)) for rows in lists])).to(device)


@triton.jit
def _weights(points: tl.tensor, areas: tl.tensor, at: tl.tensor, inside: tl.tensor, BY_AREA: tl.constexpr) -> tl.tensor:
    if BY_AREA:
        shape = tl.load(points + 4 * at + 3, mask=inside, other=0).to(tl.int32) & 255
        return tl.load(areas + shape, mask=inside, other=0)
    else:  # noqa: RET505 - Triton compiles what follows a return
        return inside.to(tl.float64)


@triton.jit(do_not_specialize=["cases", "classes", "percentiles", "pooled"])
def _summarise(
    distances: tl.tensor,
    order: tl.tensor,
    points: tl.tensor,
    ranges: tl.tensor,
    numbers: tl.tensor,
    table: tl.tensor,
    cases: tl.tensor,
    classes: tl.tensor,
    percentiles: tl.tensor,
    pooled: tl.tensor,
    SUMS: tl.constexpr,
    BY_AREA: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One segment's row. A single program adds it up, in a fixed order, so that results repeat."""
    segment = tl.program_id(0).to(tl.int64)
    tolerances = numbers + 3 * cases
    shares, areas = tolerances + classes, tolerances + classes + percentiles + 256 * (segment // 2 // classes)
    first, end, row = (
        tl.load(ranges + 2 * segment),
        tl.load(ranges + 2 * segment + 1),
        table + segment * (3 + percentiles),
    )
    total, lanes = (end - first).to(tl.float64), tl.arange(0, BLOCK)
    if (end > first) & (tl.load(ranges + 2 * (segment ^ 1) + 1) > 0):
        if SUMS or BY_AREA:
            tolerance = tl.load(tolerances + segment // 2 % classes)
            weights = tl.zeros([BLOCK], tl.float64)
            weighted, within = weights, weights
            for start in range(first, end, BLOCK):
                at = start + lanes
                distance, weight = (
                    tl.load(distances + at, mask=at < end, other=0),
                    _weights(points, areas, at, at < end, BY_AREA),
                )
                weights, weighted = weights + weight, weighted + weight * distance
                within += tl.where(distance <= tolerance, weight, 0.0)
            total = tl.sum(weights, 0)
            tl.store(row + 1, tl.sum(weighted, 0))
            tl.store(row + 2, tl.sum(within, 0))
        tl.store(row, total)
        if pooled != 0:
            first, end = tl.load(ranges + 4 * (segment // 2)), tl.load(ranges + 4 * (segment // 2) + 3)
        for which in range(percentiles):
            share = tl.load(shares + which)
            if BY_AREA:
                reached, below = tl.zeros([], tl.float64), first
                for start in range(first, end, BLOCK):
                    at = start + lanes
                    weight = _weights(points, areas, tl.load(order + at, mask=at < end, other=0), at < end, BY_AREA)
                    below += tl.sum(((at < end) & (reached + tl.cumsum(weight, 0) < share * total)).to(tl.int64), 0)
                    reached += tl.sum(weight, 0)
                value = tl.load(distances + tl.load(order + tl.minimum(below, end - 1)))
            else:
                position = share * (end - first - 1).to(tl.float64)
                low = first + position.to(tl.int64)
                value = tl.load(distances + tl.load(order + low))
                above = tl.load(distances + tl.load(order + tl.minimum(low + 1, end - 1)))
                value += (position - tl.floor(position)) * (above - value)
            tl.store(row + 3 + which, value)


def distances(pred: DeviceMasks, reference: DeviceMasks, spacing: np.ndarray, request: DistanceRequest) -> Distances:
    """Summaries of the distances between each pair of masks, given `(cases, 3)` spacings."""
    cases, classes, percentiles = len(spacing), pred.classes, len(request.percentiles)
    by_area, pooled = request.areas is not None, int(request.pooled)
    tolerances = np.zeros(classes) if request.tolerance is None else request.tolerance
    shares = np.multiply(request.percentiles, AREA_SLACK if by_area else 1)
    numbers = np.concatenate([spacing, tolerances, shares, [] if request.areas is None else request.areas], axis=None)
    on_device = torch.from_numpy(numbers).to(pred.volume.device)
    table = on_device.new_zeros((cases, classes, 2, 3 + percentiles))
    keys, order, details, bits, grid = surfaces(pred, reference, request.points)
    if count := keys.numel():
        segments, marks, probes = 2 * cases * classes, None, None
        if count > _FEW_POINTS and segments * math.prod(grid) < _VOXELS_PER_POINT * count:
            marks = table.new_zeros((segments, *grid), dtype=torch.int8)
            probes = _probes(tuple(map(tuple, spacing.tolist())), grid, table.device)
        nodes = [blocks_of(count, 32 ** (level + 1)) for level in range(LEVELS)]
        sizes = [128 * nodes[0], *(8 * size for size in nodes)]
        points, *boxes = table.new_empty(sum(sizes), dtype=torch.float32).split_with_sizes(sizes)
        ranges = table.new_zeros((segments, 2), dtype=torch.int64)
        launch(lay_out, nodes[0], keys, order, details, points, boxes[0], ranges, marks, count, bits, *grid)
        for level in range(1, LEVELS):
            launch(enclose, nodes[level], boxes[level - 1], boxes[level], nodes[level - 1])
        found, ranked = details.view(torch.float64), order  # both are free again
        pointers = keys, points, *boxes, ranges, on_device, marks, probes, found, ranked
        launch(search, nodes[0], *pointers, count, bits, classes, pooled, *grid)
        order = torch.argsort(ranked, stable=True) if percentiles else order
        sums = request.sums or request.tolerance is not None
        arguments = found, order, points, ranges, on_device, table, cases, classes, percentiles, pooled
        launch(_summarise, segments, *arguments, warps=8, SUMS=sums, BY_AREA=by_area, BLOCK=_BLOCK)
    return Distances.of(table.cpu().numpy())
