"""The distances from one surface to another, exact wherever they can change a wanted summary.

Most points lie close to the other surface. They are settled 64 at a time by probing: the other surface's bits are
shifted by each of the nearest offsets in turn. The remaining points go to the tree, but only if they could be at a
wanted percentile or at the tolerance.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..jit.compiling import helper, lean_helper, step
from ..jit.simd import LANES, popcount, window
from .nearest import all_tiles, points_of, search, tree_of
from .percentiles import percentile_position, value_at
from .surfaces import DRAW, ERASE, paint

_TREE_COST = 40  # of one point in the tree, in probes of one word


class SearchSettings(NamedTuple):
    """What the masks of one case have in common."""

    origin: int  # the first three fields come from the `BitLayout`
    plane_words: int
    row_words: int
    spacing: tuple[float, ...]
    probe_offsets: np.ndarray  # in bit positions, nearest first
    probe_lengths: np.ndarray  # in mm
    areas: np.ndarray  # by neighbourhood code; not read unless the points are corners
    percentiles: np.ndarray  # as shares of 1
    all_exact: bool  # whether every distance is needed, as for a sum


@lean_helper
def _area(words: np.ndarray, row: int, bits: int, codes: np.ndarray, areas: np.ndarray) -> float:
    """The area of some points of one word."""
    total = 0.0
    while bits:
        earlier_points = popcount(words[row, 1] & ((bits & -bits) - 1))
        total += areas[codes[words[row, 2] + earlier_points]]
        bits &= bits - 1
    return total


@helper
def _probe(
    words: np.ndarray,
    codes: np.ndarray,
    areas: np.ndarray,
    volume: np.ndarray,
    offsets: np.ndarray,
    lengths: np.ndarray,
    needed_weight: float,
    tolerance: float,
    budget: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Settle the points near the surface in `volume`, one distance at a time, while that is cheaper than the tree.

    Returns rows of (distance, weight), and rows of (word, bits, row in `words`) for the points that still matter.
    """
    settled = np.empty((len(offsets), 2))
    remaining = np.empty((len(words), 3), np.int64)
    for row in range(len(words)):
        remaining[row, 0] = words[row, 0]
        remaining[row, 1] = words[row, 1]
        remaining[row, 2] = row
    count = len(words)
    first = 0  # this turn tries `offsets[first:end]`, which have one length
    made = 0
    settled_weight = 0.0
    while count and first < len(offsets) and budget > 0:
        if settled_weight >= needed_weight and lengths[first] > tolerance:
            count = 0
            break
        end = first + 1
        while end < len(offsets) and lengths[end] == lengths[first]:
            end += 1
        kept = 0
        hits = 0
        area = 0.0
        for index in range(count):
            word = remaining[index, 0]
            bits = remaining[index, 1]
            row = remaining[index, 2]
            hit = 0
            for probe in range(first, end):
                hit |= window(volume, word, offsets[np.uint64(probe)])  # an unsigned index needs no test for its sign
            hit &= bits
            hits += popcount(hit)
            if len(codes) and hit:
                area += _area(words, row, hit, codes, areas)
            remaining[kept, 0] = word
            remaining[kept, 1] = bits ^ hit
            remaining[kept, 2] = row
            kept += bits != hit
        if hits:
            settled[made, 0] = lengths[first]
            settled[made, 1] = area if len(codes) else hits
            settled_weight += settled[made, 1]
            made += 1
        budget += hits * _TREE_COST - count * (end - first + 2)
        count = kept
        first = end
    return settled[:made], remaining[:count]


@step
def _bound_tiles(queries: np.ndarray, weights: np.ndarray, points: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """For each tile, a row of (distance, weight) below its distances and one above them, as `(2, tiles, 2)`.

    One search from the tile's middle is enough: no query's distance differs by more than the tile's radius.
    """
    count = (len(weights) + LANES - 1) // LANES
    tiles_of_middles = all_tiles(count)
    middles = np.empty((len(tiles_of_middles) * LANES, 3))
    found = np.empty(len(middles))
    bounds = np.empty((2, count, 2))
    for tile in range(len(middles)):
        first = min(tile, count - 1) * LANES
        for axis in range(3):
            total = 0.0
            for lane in range(LANES):
                total += queries[first + lane, axis]
            middles[tile, axis] = total / LANES
    search(middles, tiles_of_middles, points, boxes, found)
    for tile in range(count):
        squared_radius = 0.0
        weight = 0.0
        for query in range(tile * LANES, min((tile + 1) * LANES, len(weights))):
            z = queries[query, 0] - middles[tile, 0]
            y = queries[query, 1] - middles[tile, 1]
            x = queries[query, 2] - middles[tile, 2]
            squared_radius = max(squared_radius, z * z + y * y + x * x)
            weight += weights[query]
        radius = np.sqrt(squared_radius) + 1e-9 * (1 + found[tile])  # a little more, for rounding
        bounds[0, tile, 0] = found[tile] - radius
        bounds[0, tile, 1] = weight
        bounds[1, tile, 0] = found[tile] + radius
        bounds[1, tile, 1] = weight
    return bounds


@step
def _tiles_that_matter(
    bounds: np.ndarray, percentiles: np.ndarray, total: float, settled_weight: float, by_area: bool, tolerance: float
) -> np.ndarray:
    """Whether each tile's range of distances meets the possible range of a percentile, or the tolerance."""
    lows = bounds[0]
    highs = bounds[1]
    matters = np.zeros(len(lows), np.int64)
    for index in range(len(percentiles) + 1):  # the last turn is for the tolerance
        low = tolerance
        high = tolerance
        if index < len(percentiles):
            lower_weight, upper_weight, _ = percentile_position(percentiles[index], total, by_area)
            if upper_weight <= settled_weight:
                continue
            low = value_at(lows, lower_weight - settled_weight)
            high = value_at(highs, upper_weight - settled_weight)
        for tile in range(len(matters)):
            matters[tile] |= lows[tile, 0] <= high and highs[tile, 0] >= low
    return matters


@step
def directed_distances(
    words: np.ndarray,
    codes: np.ndarray,
    targets: np.ndarray,
    volume: np.ndarray,
    settings: SearchSettings,
    tolerance: float,
) -> tuple[np.ndarray, float]:
    """Rows of (distance, weight) from `words` to `targets`, and the whole weight.

    Unless `settings.all_exact`, distances that no percentile or tolerance can tell apart are merged or left out.
    `volume` is scratch memory.
    """
    areas = settings.areas
    percentiles = settings.percentiles
    by_area = len(codes) > 0
    total = 0.0
    for row in range(len(words)):
        total += _area(words, row, words[row, 1], codes, areas) if by_area else popcount(words[row, 1])
    needed_weight = np.inf if settings.all_exact else 0.0
    for index in range(len(percentiles)):
        _, upper_weight, _ = percentile_position(percentiles[index], total, by_area)
        needed_weight = max(needed_weight, upper_weight)

    # First, probe for the near points.
    paint(volume, targets, DRAW)
    budget = 24 * len(words) + 4 * _TREE_COST * len(targets)  # what building the tree would cost
    settled, remaining = _probe(
        words, codes, areas, volume, settings.probe_offsets, settings.probe_lengths, needed_weight, tolerance, budget
    )
    paint(volume, targets, ERASE)
    if not len(remaining):
        return settled, total

    # Second, build the tree for the remaining points.
    queries, sources = points_of(remaining, settings.origin, settings.plane_words, settings.row_words, settings.spacing)
    points, _ = points_of(targets, settings.origin, settings.plane_words, settings.row_words, settings.spacing)
    boxes = tree_of(points)
    weights = np.empty(len(sources))
    for query in range(len(sources)):
        source = sources[query]
        weights[query] = _area(words, remaining[source >> 6, 2], 1 << (source & 63), codes, areas) if by_area else 1.0
    rows = np.empty((len(settled) + len(sources), 2))
    settled_weight = 0.0
    for row in range(len(settled)):
        rows[row, 0] = settled[row, 0]
        rows[row, 1] = settled[row, 1]
        settled_weight += settled[row, 1]
    made = len(settled)

    # Third, give one row to each tile that cannot change a summary.
    tiles = all_tiles(len(sources))
    if not settings.all_exact:
        bounds = _bound_tiles(queries, weights, points, boxes)
        matters = _tiles_that_matter(bounds, percentiles, total, settled_weight, by_area, tolerance)
        kept = 0
        for tile in range(len(matters)):
            if matters[tile]:
                tiles[kept] = tile
                kept += 1
            else:  # any value in the tile's range will do; the upper bound is surely above the settled distances
                rows[made, 0] = bounds[1, tile, 0]
                rows[made, 1] = bounds[1, tile, 1]
                made += 1
        tiles = tiles[:kept]

    # Last, search for each point of the other tiles.
    found = np.empty(len(queries))
    search(queries, tiles, points, boxes, found)
    for index in range(len(tiles)):
        for query in range(tiles[index] * LANES, min((tiles[index] + 1) * LANES, len(sources))):
            rows[made, 0] = found[query]
            rows[made, 1] = weights[query]
            made += 1
    return rows[:made], total
