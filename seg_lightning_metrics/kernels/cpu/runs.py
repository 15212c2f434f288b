"""Masks as runs of voxels along rows, on which components and dilations cost only what the masks hold."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .compiling import kernel
from .layout import MARGIN, Layout
from .masks import HostMasks
from .simd import lowest_bit, popcount


class Runs(NamedTuple):
    """Half-open ranges of bit positions, in rising order."""

    starts: np.ndarray
    ends: np.ndarray


@kernel
def _runs(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    most = 0
    for row in range(len(words)):
        most += popcount(words[row, 1] & ~(words[row, 1] << 1))
    starts, ends, made = np.empty(most, np.int64), np.empty(most, np.int64), 0
    for row in range(len(words)):
        base, bits = 64 * words[row, 0], words[row, 1]
        while bits:
            carried = bits + (bits & -bits)  # the carry runs through the lowest run and clears it
            if not made or ends[made - 1] != base + lowest_bit(bits):
                starts[made] = base + lowest_bit(bits)
                made += 1
            ends[made - 1], bits = base + lowest_bit(carried), bits & carried
    return starts[:made], ends[:made]


def runs_of(words: np.ndarray) -> Runs:
    return Runs(*_runs(words))


@kernel
def _meetings(first: tuple, second: tuple, shift: int, reach: int) -> np.ndarray:
    (starts, ends), (other_starts, other_ends) = first, second
    pairs, made, low = np.empty((3, len(starts) + len(other_starts)), np.int64), 0, 0
    for run in range(len(starts)):
        start, end = starts[run] + shift, ends[run] + shift
        while low < len(other_starts) and other_ends[low] + reach <= start:
            low += 1
        other = low
        while other < len(other_starts) and other_starts[other] < end + reach:
            pairs[0, made], pairs[1, made] = run, other
            pairs[2, made] = min(end, other_ends[other]) - max(start, other_starts[other])
            made, other = made + 1, other + 1
    return pairs[:, :made]


def meetings(first: Runs, second: Runs) -> np.ndarray:
    """Three rows: a run of the first, a run of the second that overlaps it, and the voxels they share."""
    return _meetings(tuple(first), tuple(second), 0, 0)


def label_runs(runs: Runs, layout: Layout) -> tuple[int, np.ndarray]:
    """The number of 26-connected components, and each run's."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rows = [layout.row, layout.plane - layout.row, layout.plane, layout.plane + layout.row]
    links = np.hstack([_meetings(tuple(runs), tuple(runs), 64 * row, 1)[:2] for row in rows])
    graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), shape=(len(runs.starts),) * 2)
    return connected_components(graph, directed=False)


@kernel
def _widen(first: tuple, second: tuple, shift: int, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """The union of the first runs with the second, moved and lengthened."""
    (starts, ends), (other_starts, other_ends) = first, second
    most = len(starts) + len(other_starts)
    new_starts, new_ends = np.empty(most, np.int64), np.empty(most, np.int64)
    made = run = other = 0
    for _ in range(most):
        if other == len(other_starts) or (run < len(starts) and starts[run] < other_starts[other] + shift - reach):
            start, end, run = starts[run], ends[run], run + 1
        else:
            start, end, other = other_starts[other] + shift - reach, other_ends[other] + shift + reach, other + 1
        if made and start <= new_ends[made - 1]:
            new_ends[made - 1] = max(new_ends[made - 1], end)
        else:
            new_starts[made], new_ends[made], made = start, end, made + 1
    return new_starts[:made], new_ends[:made]


def dilate(runs: Runs, layout: Layout, times: int) -> Runs:
    """Dilate with the 18-neighbour element, within the image."""
    if 2 * times >= MARGIN:
        raise ValueError(f"At most {(MARGIN - 1) // 2} dilations fit in the margin around a packed mask.")
    for _ in range(times):
        seed = grown = tuple(runs)
        for z in (-1, 0, 1) if layout.depth > 1 else (0,):
            for y in (-1, 0, 1):
                grown = _widen(grown, seed, 64 * (z * layout.plane + y * layout.row), int(not (z and y)))
        runs = Runs(*grown)
    return _clip_to_image(runs, layout, times) if times else runs


def _clip_to_image(runs: Runs, layout: Layout, reach: int) -> Runs:
    """Cut off what lies in the margin, which is at most `reach` voxels from the image."""
    # A run that starts left of the image starts in the row before. The shift brings it back to its own row.
    z, y, shifted_x = layout.voxel_of(runs.starts + reach)
    row_starts = runs.starts + reach - shifted_x
    inside = (z >= 0) & (z < layout.depth) & (y < layout.height)
    starts = np.maximum(runs.starts, row_starts)
    ends = np.minimum(runs.ends, row_starts + layout.width)
    return Runs(starts[inside], ends[inside])


@kernel
def _words(starts: np.ndarray, ends: np.ndarray, owners: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    most = 0
    for run in range(len(starts)):
        most += (ends[run] - starts[run]) // 64 + 2
    firsts, words, made = np.zeros(count + 1, np.int64), np.empty((most, 2), np.int64), 0
    for run in range(len(starts)):
        for word in range(starts[run] >> 6, (ends[run] + 63) >> 6):
            low, high = max(starts[run] - 64 * word, 0), ends[run] - 64 * word
            if not firsts[owners[run] + 1] or words[made - 1, 0] != word:
                words[made, 0], words[made, 1], made = word, 0, made + 1
            words[made - 1, 1] |= -1 << low & ((1 << high) - 1 if high < 64 else -1)
            firsts[owners[run] + 1] = made
    for mask in range(count):
        firsts[mask + 1] = max(firsts[mask + 1], firsts[mask])
    return firsts, words[:made]


def masks_of(runs: Runs, chosen: np.ndarray, owners: np.ndarray, count: int, layout: Layout) -> HostMasks:
    """`count` masks of one case, where run `chosen[i]` belongs to mask `owners[i]`."""
    order = np.argsort(owners * len(runs.starts) + chosen, kind="stable")
    chosen = chosen[order]
    starts, words = _words(runs.starts[chosen], runs.ends[chosen], owners[order].astype(np.int64), count)
    return HostMasks(starts, words, 1, layout)
