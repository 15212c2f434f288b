"""A percentile of the distances between many small masks and one sprawling mask that they all share.

The tree of the shared surface is built once. For each small mask, a sample tells roughly where the percentile lies.
Only the thin shell of points at about that distance is then measured, and nearer ones are counted by whole branches.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...types import DistanceRequest
from ..jit.compiling import helper, inlined, kernel, lean_helper
from ..jit.simd import LANES, LEAF, popcount
from ..jit.threads import even_ranges, map_threads, threads
from ..masks.class_masks import HostMasks
from .nearest import all_tiles, points_of, search, tree_of
from .percentiles import percentile_position, value_at
from .surfaces import surfaces

_SAMPLE_SIZE = 2048
_FIRST_MARGIN = 0.003  # the share of the weight, on each side of the sample's percentile, that is measured exactly
_ROUNDING = 1e-9
_MOST_LEVELS = 32


class PointGrid(NamedTuple):
    origin: int  # the first three fields come from the `BitLayout`
    plane_words: int
    row_words: int
    spacing: tuple[float, ...]
    areas: np.ndarray  # by neighbourhood code, or empty if each point has the weight 1


class SprawlTree(NamedTuple):
    points: np.ndarray  # the last one is repeated to fill a tile
    boxes: np.ndarray
    earlier_weight: np.ndarray  # of the points before each point, and then of all


class Shared(NamedTuple):
    tree: SprawlTree
    sample: SprawlTree
    rows: np.ndarray  # scratch memory, with a row for each point and one more


@kernel
def _tree_of_surface(words: np.ndarray, codes: np.ndarray, grid: PointGrid) -> SprawlTree:
    points, sources = points_of(words, grid.origin, grid.plane_words, grid.row_words, grid.spacing)
    earlier_weight = np.zeros(len(sources) + 1)
    for point in range(len(sources)):
        weight = 1.0
        if len(grid.areas):
            row = sources[point] >> 6
            earlier_points = popcount(words[row, 1] & ((1 << (sources[point] & 63)) - 1))
            weight = grid.areas[codes[words[row, 2] + earlier_points]]
        earlier_weight[point + 1] = earlier_weight[point] + weight
    return SprawlTree(points, tree_of(points), earlier_weight)


@helper
def _rows_between(source: SprawlTree, target: SprawlTree) -> np.ndarray:
    """A row of (distance, weight) for each point of the source. The distance to no points is infinite."""
    rows = np.empty((len(source.earlier_weight) - 1, 2))
    tiles = all_tiles(len(rows))
    found = np.full(len(tiles) * LANES, np.inf)
    if len(target.points):
        search(source.points, tiles, target.points, target.boxes, found)
    for point in range(len(rows)):
        rows[point, 0] = found[point]
        rows[point, 1] = source.earlier_weight[point + 1] - source.earlier_weight[point]
    return rows


@kernel
def _sample(tree: SprawlTree, size: int) -> SprawlTree:
    """Evenly spread points, without boxes. Each point also has the weight of the skipped points after it."""
    count = len(tree.earlier_weight) - 1
    size = min(size, count)
    points = np.empty((size + LANES, 3))
    earlier_weight = np.empty(size + 1)
    for index in range(size + 1):
        earlier_weight[index] = tree.earlier_weight[index * count // size]
    for index in range(len(points)):
        for axis in range(3):
            points[index, axis] = tree.points[min(index, size - 1) * count // size, axis]
    return SprawlTree(points, tree.boxes[:0], earlier_weight)


@inlined
def _reach(box: np.ndarray, targets: np.ndarray, candidates: np.ndarray) -> tuple[float, float, int]:
    """Bounds of the squared distance from a point in the box to the targets, and the upper bound's target."""
    least = np.inf
    most = np.inf
    best = candidates[0]
    for target in candidates:
        nearest = 0.0
        farthest = 0.0
        for axis in range(3):
            to_low = targets[target, axis] - box[axis]
            to_high = box[3 + axis] - targets[target, axis]
            nearest += min(to_low, to_high, 0.0) ** 2
            farthest += max(to_low, to_high) ** 2
        least = min(least, nearest)
        best = target if farthest < most else best
        most = min(most, farthest)
    return least, most, best


@inlined
def _keep_rivals(box: np.ndarray, targets: np.ndarray, candidates: np.ndarray, best: int, kept: np.ndarray) -> int:
    """Keep the best target, and each target that is nearer somewhere in the box. Returns how many are kept."""
    kept[0] = best
    count = 1
    for target in candidates:
        lead = 0.0
        for axis in range(3):
            corner = box[3 + axis] if targets[target, axis] > targets[best, axis] else box[axis]
            lead += (corner - targets[best, axis]) ** 2 - (corner - targets[target, axis]) ** 2
        kept[count] = target
        count += (lead > 0) & (target != best)  # rounding can give the best a lead over itself
    return count


@inlined
def _push(stack: np.ndarray, waiting: int, node: int, level: int, candidates: int) -> int:
    stack[waiting, 0] = node
    stack[waiting, 1] = level
    stack[waiting, 2] = candidates
    return waiting + 1


@lean_helper
def _shell(
    shared: SprawlTree,
    targets: np.ndarray,
    low: float,
    high: float,
    rows: np.ndarray,
    candidates: np.ndarray,
    stack: np.ndarray,
) -> tuple[int, float]:
    """Write a row of (distance, weight) for each shared point from `low` to `high`.

    Returns the number of rows, and the weight of the nearer points. Each branch of the tree drops the targets
    that cannot be the nearest to any of its points. Far from the targets, only one or two are left. `candidates` has
    room for targets at each level, and `stack` for rows of (node, level, number of candidates).
    """
    points, boxes, earlier_weight = shared
    count = len(earlier_weight) - 1
    for target in range(len(targets)):
        candidates[0, target] = target
    waiting = _push(stack, 0, 1, 0, len(targets))
    made = 0
    below = 0.0
    while waiting:
        waiting -= 1
        node = stack[waiting, 0]
        level = stack[waiting, 1]
        size = (len(boxes) // 2 * LEAF) >> level
        first = (node - (1 << level)) * size
        end = min(first + size, count)
        if first >= end:
            continue
        inherited = candidates[level, : stack[waiting, 2]]
        least, most, best = _reach(boxes[node], targets, inherited)
        if most < low**2:
            below += earlier_weight[end] - earlier_weight[first]
        elif least <= high**2 and size > LEAF:
            kept = _keep_rivals(boxes[node], targets, inherited, best, candidates[level + 1])
            waiting = _push(stack, waiting, 2 * node + 1, level + 1, kept)
            waiting = _push(stack, waiting, 2 * node, level + 1, kept)
        elif least <= high**2:
            for point in range(first, end):
                squared = np.inf
                for target in inherited:
                    z = points[point, 0] - targets[target, 0]
                    y = points[point, 1] - targets[target, 1]
                    x = points[point, 2] - targets[target, 2]
                    squared = min(squared, z * z + y * y + x * x)
                weight = earlier_weight[point + 1] - earlier_weight[point]
                below += weight * (squared < low**2)
                rows[made, 0] = np.sqrt(squared)
                rows[made, 1] = weight
                made += (low**2 <= squared) & (squared <= high**2)
    return made, below


@helper
def _percentile(shared: Shared, target: SprawlTree, known: np.ndarray, share: float, by_area: bool) -> float:
    """The percentile of the distances from the shared surface to the target, and of the `known` rows."""
    total = shared.tree.earlier_weight[-1] + known[:, 1].sum()
    lower_weight, upper_weight, fraction = percentile_position(share, total, by_area)
    sampled = np.concatenate((_rows_between(shared.sample, target), known))
    targets = target.points[: len(target.earlier_weight) - 1]
    candidates = np.empty((_MOST_LEVELS, len(targets) + 1), np.int64)
    stack = np.empty((_MOST_LEVELS + 1, 3), np.int64)
    margin = _FIRST_MARGIN * total
    while True:
        low = value_at(sampled, lower_weight - margin) * (1 - _ROUNDING) if margin < lower_weight else 0.0
        high = value_at(sampled, upper_weight + margin) * (1 + _ROUNDING) if upper_weight + margin < total else np.inf
        made, below = _shell(shared.tree, targets, low, high, shared.rows, candidates, stack)
        is_within = (known[:, 0] >= low) & (known[:, 0] <= high)
        rows = np.concatenate((shared.rows[:made], known[is_within]))
        below += (known[:, 1] * (known[:, 0] < low)).sum()
        if below < lower_weight and (upper_weight <= below + rows[:, 1].sum() or high == np.inf):
            lower = value_at(rows, lower_weight - below)
            return lower + fraction * (value_at(rows, upper_weight - below) - lower) if fraction else lower
        margin *= 4  # the sample has misled


@kernel
def _percentile_of_one(
    shared: Shared, others: SprawlTree, target: SprawlTree, share: float, by_area: bool, pooled: bool
) -> float:
    """The prediction is the shared surface and the others together. The target is the reference."""
    forward = _rows_between(others, target)
    backward = _rows_between(target, shared.tree)
    to_others = _rows_between(target, others)
    for row in range(len(backward)):
        backward[row, 0] = min(backward[row, 0], to_others[row, 0])
    if pooled:
        return _percentile(shared, target, np.concatenate((forward, backward)), share, by_area)
    lower_weight, upper_weight, fraction = percentile_position(share, target.earlier_weight[-1], by_area)
    low = value_at(backward, lower_weight)
    high = value_at(backward, upper_weight)
    return max(low + fraction * (high - low), _percentile(shared, target, forward, share, by_area))


def percentiles_with_shared_mask(
    shared: HostMasks, others: HostMasks, references: HostMasks, spacing: np.ndarray, request: DistanceRequest
) -> np.ndarray:
    """For each reference mask, the request's first percentile: the larger directed value, or the pooled value.

    Reference `i` is measured against the union of `shared` and mask `i` of `others`. No mask of `others` may touch the
    surface of `shared`.
    """
    layout = shared.layout
    areas = np.empty(0) if request.areas is None else request.areas[0]
    grid = PointGrid(layout.origin, layout.plane, layout.row, tuple(spacing.tolist()), areas)
    all_surfaces = [
        surfaces(masks, np.ones(masks.classes, bool), request.points) for masks in (shared, others, references)
    ]

    def tree(side: int, mask: int) -> SprawlTree:
        starts, words, codes = all_surfaces[side]
        return _tree_of_surface(words[starts[mask] : starts[mask + 1]], codes, grid)

    shared_tree = tree(0, 0)
    sample = _sample(shared_tree, _SAMPLE_SIZE)
    settings = request.percentiles[0], len(areas) > 0, request.pooled

    def percentiles(masks: tuple[int, int]) -> list[float]:
        own = Shared(shared_tree, sample, np.empty((len(shared_tree.earlier_weight), 2)))
        return [_percentile_of_one(own, tree(1, mask), tree(2, mask), *settings) for mask in range(*masks)]

    return np.concatenate(map_threads(percentiles, even_ranges(references.classes, 4 * threads())))
