"""Directed surface distances, exact wherever the request can tell.

Most points lie close to the other surface, and are settled 64 at a time by shifting its bits through
the nearest offsets. The rest go to the tree, and only if they could be at a wanted rank.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from ..types import DistanceRequest, Distances, nearest_offsets
from .compiling import helper, kernel
from .layout import MARGIN, Layout
from .masks import HostMasks
from .nearest import points_of, search, tree_of
from .ranks import marks, value_at
from .runtime import run, scratch, threads
from .simd import LANES, lowest_bit, popcount, window
from .surfaces import paint, surfaces

_PROBES = 1000  # about how many offsets may be tried
_TREE_COST = 40  # of one point, in shifts of one word
_WORDS_WORTH_A_THREAD = 3000


@lru_cache(256)
def _probes(layout: Layout, spacing: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The nearest voxels' offsets in bits, and their distances, nearest first."""
    offsets, lengths = nearest_offsets(layout.shape, spacing, _PROBES, MARGIN)
    return offsets @ [64 * layout.plane, 64 * layout.row, 1], lengths


@helper
def _area(words: np.ndarray, row: int, bits: int, codes: np.ndarray, areas: np.ndarray) -> float:
    """The area of some points of one word."""
    total = 0.0
    while bits:
        total += areas[codes[words[row, 2] + popcount(words[row, 1] & (bits & -bits) - 1)]]
        bits &= bits - 1
    return total


@helper
def _probe(
    words: np.ndarray, codes: np.ndarray, areas: np.ndarray, volume: np.ndarray, probes: tuple, limits: tuple
) -> tuple[np.ndarray, np.ndarray, int]:
    """Settle the points near the painted surface, one distance at a time, while that pays.

    Gives rows of (distance, weight); the (word, bits, row) still open; and the last bit settled.
    """
    (offsets, lengths), (enough, tolerance, credit) = probes, limits
    shells, left = np.empty((len(offsets), 2)), np.empty((len(words), 3), np.int64)
    for row in range(len(words)):
        left[row, 0], left[row, 1], left[row, 2] = words[row, 0], words[row, 1], row
    count, first, made, settled, farthest = len(words), 0, 0, 0.0, 0
    while count and first < len(offsets) and credit > 0:
        if settled >= enough and lengths[first] > tolerance:
            count = 0
            break
        end = first + 1
        while end < len(offsets) and lengths[end] == lengths[first]:
            end += 1
        kept, hits, area = 0, 0, 0.0
        for index in range(count):
            word, bits, row = left[index, 0], left[index, 1], left[index, 2]
            hit = 0
            for probe in range(first, end):
                hit |= window(volume, word, offsets[np.uint64(probe)])
            hit &= bits
            hits += popcount(hit)
            farthest = 64 * word + lowest_bit(hit) if hit else farthest
            if len(codes) and hit:
                area += _area(words, row, hit, codes, areas)
            left[kept, 0], left[kept, 1], left[kept, 2] = word, bits ^ hit, row
            kept += bits != hit
        if hits:
            shells[made, 0], shells[made, 1] = lengths[first], area if len(codes) else hits
            settled += shells[made, 1]
            made += 1
        credit += hits * _TREE_COST - count * (end - first + 2)
        count, first = kept, end
    return shells[:made], left[:count], farthest


@helper
def _tiles_that_matter(
    bounds: np.ndarray, shares: np.ndarray, total: float, settled: float, by_area: bool, tolerance: float
) -> np.ndarray:
    """The tiles whose range of distances meets a wanted percentile's, or the tolerance."""
    lows, highs = bounds[0], bounds[1]
    wanted = np.zeros(len(lows), np.int64)
    for index in range(len(shares) + 1):
        low = high = tolerance
        if index < len(shares):
            first, second, _ = marks(shares[index], total, by_area)
            if second <= settled:
                continue
            low, high = value_at(lows, first - settled), value_at(highs, second - settled)
        for tile in range(len(wanted)):
            wanted[tile] |= lows[tile, 0] <= high and highs[tile, 0] >= low
    return wanted


@helper
def _bound_tiles(queries: np.ndarray, weights: np.ndarray, points: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Rows of (distance, weight) below and above each tile's distances, from one search per tile."""
    count = -(-len(weights) // LANES)
    groups = np.arange(-(-count // LANES))
    middles, found, bounds = np.empty((len(groups) * LANES, 3)), np.empty(len(groups) * LANES), np.empty((2, count, 2))
    for tile in range(len(middles)):
        first = min(tile, count - 1) * LANES
        for axis in range(3):
            total = 0.0
            for lane in range(LANES):
                total += queries[first + lane, axis]
            middles[tile, axis] = total / LANES
    search(middles, groups, points, boxes, found)
    for tile in range(count):
        reach = weight = 0.0
        for query in range(tile * LANES, min((tile + 1) * LANES, len(weights))):
            z, y = queries[query, 0] - middles[tile, 0], queries[query, 1] - middles[tile, 1]
            reach = max(reach, z * z + y * y + (queries[query, 2] - middles[tile, 2]) ** 2)
            weight += weights[query]
        reach = np.sqrt(reach) + 1e-9 * (1 + found[tile])
        bounds[0, tile, 0], bounds[1, tile, 0] = found[tile] - reach, found[tile] + reach
        bounds[0, tile, 1] = bounds[1, tile, 1] = weight
    return bounds


@helper
def _directed(
    words: np.ndarray, codes: np.ndarray, targets: np.ndarray, volume: np.ndarray, setting: tuple, tolerance: float
) -> tuple[np.ndarray, float, int]:
    """Rows of (distance, weight) from one surface to the other, its whole weight, and its farthest bit.

    Unless all are wanted, distances that no percentile or tolerance can tell apart are merged or left out.
    """
    grid, spacing, probes, areas, shares, everything = setting
    by_area, total, enough = len(codes) > 0, 0.0, np.inf if everything else 0.0
    for row in range(len(words)):
        total += _area(words, row, words[row, 1], codes, areas) if by_area else popcount(words[row, 1])
    for index in range(len(shares)):
        enough = max(enough, marks(shares[index], total, by_area)[1])
    paint(volume, targets, np.int64(-1))
    credit = 24 * len(words) + 4 * _TREE_COST * len(targets)  # what building the tree would cost
    shells, left, farthest = _probe(words, codes, areas, volume, probes, (enough, tolerance, credit))
    paint(volume, targets, np.int64(0))
    if not len(left):
        return shells, total, farthest

    queries, sources = points_of(left, grid, spacing)
    points, _ = points_of(targets, grid, spacing)
    boxes, weights = tree_of(points), np.empty(len(sources))
    for query in range(len(sources)):
        source = sources[query]
        weights[query] = _area(words, left[source >> 6, 2], 1 << (source & 63), codes, areas) if by_area else 1.0
    rows, made, settled = np.empty((len(shells) + len(sources), 2)), len(shells), 0.0
    for row in range(len(shells)):
        rows[row, 0], rows[row, 1] = shells[row, 0], shells[row, 1]
        settled += shells[row, 1]
    tiles = np.arange(-(-len(sources) // LANES))
    if not everything:
        bounds = _bound_tiles(queries, weights, points, boxes)
        wanted, kept = _tiles_that_matter(bounds, shares, total, settled, by_area, tolerance), 0
        for tile in range(len(wanted)):
            if wanted[tile]:
                tiles[kept] = tile
                kept += 1
            else:  # any value in the tile's range will do, and the top is past the settled ones
                rows[made, 0], rows[made, 1] = bounds[1, tile, 0], bounds[1, tile, 1]
                made += 1
        tiles = tiles[:kept]
    found, longest = np.empty(len(queries)), 0.0
    search(queries, tiles, points, boxes, found)
    for index in range(len(tiles)):
        for query in range(tiles[index] * LANES, min((tiles[index] + 1) * LANES, len(sources))):
            rows[made, 0], rows[made, 1] = found[query], weights[query]
            made += 1
            if found[query] > longest:
                longest, farthest = found[query], 64 * left[sources[query] >> 6, 0] + (sources[query] & 63)
    return rows[:made], total, farthest


@kernel
def _summarise(
    jobs: np.ndarray, sides: tuple, volume: np.ndarray, setting: tuple, tolerances: np.ndarray, pooled: bool, out: tuple
) -> None:
    """Fill the table for each job, `2 * mask + direction`. If `pooled`, direction 1 follows 0 and joins it."""
    (table, farthest), shares = out, setting[4]
    earlier = np.empty((0, 2))
    for index in range(len(jobs)):
        mask, direction = jobs[index] >> 1, jobs[index] & 1
        (starts, words, codes), (other_starts, other_words, _) = sides[direction], sides[1 - direction]
        own, targets = words[starts[mask] : starts[mask + 1]], other_words[other_starts[mask] : other_starts[mask + 1]]
        tolerance = tolerances[mask % len(tolerances)]
        rows, total, farthest[mask, direction] = _directed(own, codes, targets, volume, setting, tolerance)
        weighted = within = 0.0
        for row in range(len(rows)):
            weighted += rows[row, 0] * rows[row, 1]
            within += rows[row, 1] * (rows[row, 0] <= tolerance)
        table[mask, direction, 0], table[mask, direction, 1], table[mask, direction, 2] = total, weighted, within
        if pooled and direction == 0:
            earlier = rows
            continue
        if pooled:
            both = np.empty((len(earlier) + len(rows), 2))
            for row in range(len(both)):
                for column in range(2):
                    both[row, column] = rows[row, column] if row < len(rows) else earlier[row - len(rows), column]
            rows, total = both, total + table[mask, 0, 0]
        for which in range(len(shares)):
            first, second, towards = marks(shares[which], total, len(codes) > 0)
            value = value_at(rows, first)
            if towards:
                value += towards * (value_at(rows, second) - value)
            table[mask, direction, 3 + which] = value


@kernel
def _jobs(pred_starts: np.ndarray, ref_starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which masks are in both, and their two jobs each."""
    wanted, jobs = np.empty(len(pred_starts) - 1, np.bool_), np.empty(2 * len(pred_starts), np.int64)
    made = 0
    for mask in range(len(wanted)):
        wanted[mask] = pred_starts[mask + 1] > pred_starts[mask] and ref_starts[mask + 1] > ref_starts[mask]
        jobs[made], jobs[made + 1] = 2 * mask, 2 * mask + 1
        made += 2 * wanted[mask]
    return wanted, jobs[:made]


def distances_and_places(
    pred: HostMasks, reference: HostMasks, spacing: np.ndarray, request: DistanceRequest
) -> tuple[Distances, np.ndarray]:
    """The distances and, if the 100th percentile is wanted, the bit of each direction's farthest point."""
    layout, (wanted, jobs) = pred.layout, _jobs(pred.starts, reference.starts)
    classes, shares = len(wanted) // pred.cases, np.array(request.percentiles, np.float64)
    out = np.zeros((len(wanted), 2, 3 + len(shares))), np.zeros((len(wanted), 2), np.int64)
    parallel = len(pred.words) + len(reference.words) > _WORDS_WORTH_A_THREAD and threads() > 1
    sides = tuple(run(lambda masks: tuple(surfaces(masks, wanted, request.points)), (pred, reference), parallel))
    tolerances = np.array([-np.inf]) if request.tolerance is None else request.tolerance
    pooled = request.pooled and len(shares) > 0

    def summarise(task: tuple[int, np.ndarray]) -> None:
        case, some = task
        steps = tuple(spacing[case].tolist())
        areas = shares if request.areas is None else request.areas[case]  # any array will do for none
        grid = layout.origin, layout.plane, layout.row
        setting = grid, steps, _probes(layout, steps), areas, shares, request.sums or pooled
        with scratch(layout.size) as volume:
            _summarise(some, sides, volume, setting, tolerances, pooled, out)

    if pred.cases > 1 and (spacing != spacing[0]).any():
        tasks = list(enumerate(np.split(jobs, np.searchsorted(jobs, 2 * classes * np.arange(1, pred.cases)))))
    elif parallel and len(jobs):  # deal the masks out, largest first, in more hands than there are threads
        units = jobs.reshape(-1, 2 if pooled else 1)
        units = units[np.argsort(-np.diff(pred.starts + reference.starts)[units[:, 0] >> 1])]
        hands = min(len(units), 4 * threads())
        tasks = [(0, units[hand::hands].flatten()) for hand in range(hands)]
    else:
        tasks = [(0, jobs)]
    run(summarise, tasks, parallel)
    return Distances.of(out[0].reshape(pred.cases, classes, 2, -1)), out[1].reshape(pred.cases, classes, 2)


def distances(pred: HostMasks, reference: HostMasks, spacing: np.ndarray, request: DistanceRequest) -> Distances:
    """Summaries of the distances between each pair of masks, given `(cases, 3)` spacings."""
    return distances_and_places(pred, reference, spacing, request)[0]
