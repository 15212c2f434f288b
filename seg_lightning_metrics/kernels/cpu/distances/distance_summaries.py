"""Summaries of the surface distances of a batch, shared out among threads.

A job is one direction of one mask: `2 * (case * classes + class) + direction`.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from ...lookups import nearest_offsets
from ...types import DistanceRequest, DistanceSummaries
from ..jit.compiling import kernel
from ..jit.memory import scratch
from ..jit.threads import map_threads, threads
from ..masks.bit_layout import MARGIN, BitLayout
from ..masks.class_masks import HostMasks
from .directed import SearchSettings, directed_distances
from .percentiles import percentile_position, value_at
from .surfaces import surfaces

_PROBES = 1000  # about how many offsets may be tried
_WORDS_WORTH_A_THREAD = 3000
_NO_AREAS = np.empty(0)
_NO_TOLERANCE = np.array([-np.inf])


@lru_cache(256)
def _probes(layout: BitLayout, spacing: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The nearest voxels' offsets in bit positions, and their distances, nearest first."""
    offsets, lengths = nearest_offsets(layout.shape, spacing, _PROBES, MARGIN)
    return offsets @ [64 * layout.plane, 64 * layout.row, 1], lengths


@kernel
def _summarize_jobs(
    jobs: np.ndarray,
    sides: tuple[tuple[np.ndarray, ...], ...],
    volume: np.ndarray,
    settings: SearchSettings,
    tolerances: np.ndarray,
    pooled: bool,
    summaries: np.ndarray,
) -> None:
    """Fill each job's part of `summaries`. `sides` are the `Surfaces` of prediction and reference.

    If `pooled`, a mask's direction 1 must follow its direction 0, and gets the percentiles of both directions.
    """
    earlier_rows = np.empty((0, 2))
    for index in range(len(jobs)):
        mask = jobs[index] >> 1
        direction = jobs[index] & 1
        starts, words, codes = sides[direction]
        other_starts, other_words, _ = sides[1 - direction]
        own = words[starts[mask] : starts[mask + 1]]
        targets = other_words[other_starts[mask] : other_starts[mask + 1]]
        tolerance = tolerances[mask % len(tolerances)]
        rows, total = directed_distances(own, codes, targets, volume, settings, tolerance)
        weighted_sum = 0.0
        within = 0.0
        for row in range(len(rows)):
            weighted_sum += rows[row, 0] * rows[row, 1]
            within += rows[row, 1] * (rows[row, 0] <= tolerance)
        summaries[mask, direction, 0] = total
        summaries[mask, direction, 1] = weighted_sum
        summaries[mask, direction, 2] = within
        if pooled and direction == 0:
            earlier_rows = rows
            continue
        if pooled:
            both = np.empty((len(earlier_rows) + len(rows), 2))
            for row in range(len(both)):
                for column in range(2):
                    both[row, column] = rows[row, column] if row < len(rows) else earlier_rows[row - len(rows), column]
            rows = both
            total += summaries[mask, 0, 0]
        for which in range(len(settings.percentiles)):
            lower_weight, upper_weight, fraction = percentile_position(
                settings.percentiles[which], total, len(codes) > 0
            )
            value = value_at(rows, lower_weight)
            if fraction:
                value += fraction * (value_at(rows, upper_weight) - value)
            summaries[mask, direction, 3 + which] = value


@kernel
def _list_jobs(pred_starts: np.ndarray, ref_starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each mask has voxels on both sides, and the two jobs of each such mask."""
    wanted = np.empty(len(pred_starts) - 1, np.bool_)
    jobs = np.empty(2 * len(pred_starts), np.int64)
    made = 0
    for mask in range(len(wanted)):
        wanted[mask] = pred_starts[mask + 1] > pred_starts[mask] and ref_starts[mask + 1] > ref_starts[mask]
        jobs[made] = 2 * mask
        jobs[made + 1] = 2 * mask + 1
        made += 2 * wanted[mask]
    return wanted, jobs[:made]


def _share_out(jobs: np.ndarray, mask_sizes: np.ndarray, pooled: bool) -> list[np.ndarray]:
    """Groups of jobs with about equal work. There are more groups than threads, so that no thread waits long."""
    units = jobs.reshape(-1, 2 if pooled else 1)  # pooled directions must stay together
    units = units[np.argsort(-mask_sizes[units[:, 0] >> 1])]
    count = min(len(units), 4 * threads())
    return [units[first::count].flatten() for first in range(count)]


def _pools_percentiles(request: DistanceRequest) -> bool:
    return request.pooled and len(request.percentiles) > 0


def _settings_for(layout: BitLayout, spacing: np.ndarray, request: DistanceRequest, case: int) -> SearchSettings:
    case_spacing = tuple(spacing[case].tolist())
    offsets, lengths = _probes(layout, case_spacing)
    areas = _NO_AREAS if request.areas is None else request.areas[case]
    percentiles = np.array(request.percentiles, np.float64)
    all_exact = request.sums or _pools_percentiles(request)
    return SearchSettings(
        layout.origin, layout.plane, layout.row, case_spacing, offsets, lengths, areas, percentiles, all_exact
    )


def distances(
    pred: HostMasks, reference: HostMasks, spacing: np.ndarray, request: DistanceRequest
) -> DistanceSummaries:
    """Summaries of the distances between each pair of masks, given `(cases, 3)` spacings."""
    layout = pred.layout
    wanted, jobs = _list_jobs(pred.starts, reference.starts)
    classes = len(wanted) // pred.cases
    tolerances = _NO_TOLERANCE if request.tolerance is None else request.tolerance
    pooled = _pools_percentiles(request)
    parallel = len(pred.words) + len(reference.words) > _WORDS_WORTH_A_THREAD and threads() > 1
    # Numba takes plain tuples faster than named ones.
    sides = tuple(
        map_threads(lambda masks: tuple(surfaces(masks, wanted, request.points)), (pred, reference), parallel)
    )
    summaries = np.zeros((len(wanted), 2, 3 + len(request.percentiles)))

    def summarize(task: tuple[int, np.ndarray]) -> None:
        case, task_jobs = task  # all these jobs have the spacing of this case
        settings = _settings_for(layout, spacing, request, case)
        with scratch(layout.size) as volume:
            _summarize_jobs(task_jobs, sides, volume, settings, tolerances, pooled, summaries)

    if pred.cases > 1 and (spacing != spacing[0]).any():
        case_starts = np.searchsorted(jobs, 2 * classes * np.arange(1, pred.cases))
        tasks = list(enumerate(np.split(jobs, case_starts)))
    elif parallel and len(jobs):
        tasks = [(0, group) for group in _share_out(jobs, np.diff(pred.starts + reference.starts), pooled)]
    else:
        tasks = [(0, jobs)]
    map_threads(summarize, tasks, parallel)
    return DistanceSummaries.of(summaries.reshape(pred.cases, classes, 2, -1))
