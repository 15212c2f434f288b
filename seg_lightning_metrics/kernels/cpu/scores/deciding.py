"""From scores to labels and histograms, a slab at a time, shared out among threads."""

from __future__ import annotations

import math
from itertools import chain

import numpy as np

from ...types import Array, BadValueError, DecisionRule, Histograms, Members
from ..jit.lanes import float_dtype
from ..jit.memory import aligned
from ..jit.threads import even_ranges, map_threads, threads
from ..masks.class_masks import HostMasks
from ..masks.packing import HostIgnored
from .histograms import add_histograms
from .labelling import STATE_SIZE, label_best_channel, label_each_channel
from .score_counts import Counting, count_scores
from .slabs import Slab, SlabValues, is_worth_threads, read_slab, slabs_of

_CLASSES_FOR_A_THREAD = 3  # with fewer, threads could not share the classes of one slab evenly


def _label(slab: SlabValues, rule: DecisionRule, labels: np.ndarray, with_totals: bool, workers: int) -> np.ndarray:
    """Write the slab's labels, and return the totals of its softmax, or an empty array."""
    dtype = float_dtype(slab.values)
    cases = len(slab.values) if with_totals else 0
    totals = aligned(cases * 2 * slab.voxels, dtype).reshape(cases, 2, slab.voxels)

    def label_voxels(voxels: tuple[int, int]) -> int:
        if rule.softmax:
            return label_best_channel(slab, *voxels, labels, totals, aligned(STATE_SIZE, dtype))
        return label_each_channel(slab, *voxels, labels, rule.cut)

    cases_with_nan = [case for case in map_threads(label_voxels, even_ranges(slab.voxels, workers)) if case >= 0]
    if cases_with_nan:
        raise BadValueError(min(cases_with_nan), math.nan)
    return totals


def apply_rule(
    scores: Array,
    rule: DecisionRule,
    members: Members = (),
    reference: HostMasks | None = None,
    ignored: HostIgnored | None = None,
) -> tuple[np.ndarray, Histograms | None]:
    """Labels (with softmax) or a mask for each channel. With a reference, also a histogram for each case and class."""
    cases, channels, depth, height, width = scores.shape
    dtype = np.uint16 if rule.softmax and channels > 256 else np.uint8
    labels = np.empty((cases, 1 if rule.softmax else channels, depth * height * width), dtype)
    counting = None if reference is None else Counting.of(rule, members, channels, reference, ignored)
    classes = len(members) if counting else 0
    with_totals = bool(classes) and rule.softmax and rule.logits and channels > 2 and 1 in map(len, members)
    parallel = is_worth_threads(scores)

    def work(slab: Slab) -> Histograms:
        values = read_slab(scores, slab)
        workers = threads() if parallel else 1  # one, if other threads have other slabs
        totals = _label(values, rule, labels, with_totals, workers)
        if counting is None:
            return []
        jobs = even_ranges((slab.end_case - slab.first_case) * classes, workers)
        return list(chain(*map_threads(lambda some: count_scores(values, totals, counting, *some), jobs)))

    # Histograms of a whole case need not be added up, so threads share its classes if there are enough.
    slabs = slabs_of(scores, shared=classes >= _CLASSES_FOR_A_THREAD * threads())
    slabs_at_once = len(slabs) if len(slabs) <= cases or not classes else 4 * threads()
    by_first_case: dict[int, list[Histograms]] = {}
    for first in range(0, len(slabs), slabs_at_once):  # so the parts of a large case are never all in memory
        group = slabs[first : first + slabs_at_once]
        for slab, histograms in zip(group, map_threads(work, group, parallel), strict=True):
            by_first_case.setdefault(slab.first_case, []).append(histograms)
        for case in {slab.first_case for slab in group}:
            by_first_case[case] = [add_histograms(by_first_case[case])]
    all_histograms = [histogram for (total,) in by_first_case.values() for histogram in total]
    return labels.reshape(cases, -1, depth, height, width), all_histograms or None
