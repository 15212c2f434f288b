"""The separate objects in a mask, such as lesions, and how those of two masks meet."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..types import DistanceRequest
from .distances import distances
from .layout import Layout
from .runs import Runs, dilate, label_runs, masks_of, run_overlaps, runs_of
from .single_masks import Mask, box_ranges

_MOST_RUNS_AT_ONCE = 1 << 22  # one predicted object may be linked to thousands of reference objects


@dataclass(eq=False)
class Objects:
    """Groups of voxels that do not overlap, with the indices 0 to `count - 1`."""

    count: int
    runs: Runs
    owners: np.ndarray  # the object of each run
    layout: Layout

    @cached_property
    def sizes(self) -> np.ndarray:
        """The voxels of each object."""
        return np.bincount(self.owners, self.runs.ends - self.runs.starts, self.count).astype(np.int64)


def _connected(runs: Runs, layout: Layout, diagonal_axes: int = 3) -> Objects:
    count, owners = label_runs(runs, layout, diagonal_axes)
    return Objects(count, runs, owners, layout)


def components(mask: Mask, diagonal_axes: int = 3) -> Objects:
    """The connected components. `diagonal_axes` is 1 for 6-connected ones, 2 for 18 and 3 for 26."""
    return _connected(runs_of(mask.words), mask.layout, diagonal_axes)


def join_nearby(mask: Mask, dilations: int) -> tuple[Objects, Objects]:
    """The mask's voxels grouped by the components of its dilation, and those components, with the same indices.

    Each dilation uses the 18-neighbour element.
    """
    runs = runs_of(mask.words)
    grown = _connected(dilate(runs, mask.layout, dilations), mask.layout)
    enclosing_run = np.searchsorted(grown.runs.starts, runs.starts, side="right") - 1
    return Objects(grown.count, runs, grown.owners[enclosing_run], mask.layout), grown


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges `start:start + length`, one after another."""
    return np.arange(lengths.sum()) + np.repeat(starts - np.cumsum(lengths) + lengths, lengths)


def dense_objects(objects: Objects, box: Sequence[slice] | None = None) -> np.ndarray:
    """An int32 array of the whole shape or of the box, in which object `i` has the label `i + 1`."""
    planes, rows, columns = box_ranges(box, objects.layout.shape)
    z, y, x = objects.layout.voxel_of(objects.runs.starts)
    first = np.maximum(x, columns.start)
    lengths = np.minimum(x + objects.runs.ends - objects.runs.starts, columns.stop) - first
    inside = (z >= planes.start) & (z < planes.stop) & (y >= rows.start) & (y < rows.stop) & (lengths > 0)
    starts = ((z - planes.start) * len(rows) + y - rows.start) * len(columns) + first - columns.start
    labels = np.zeros((len(planes), len(rows), len(columns)), np.int32)
    labels.reshape(-1)[_ranges(starts[inside], lengths[inside])] = np.repeat(
        objects.owners[inside] + 1, lengths[inside]
    )
    return labels


def _require_one_shape(first: Objects, second: Objects) -> None:
    if first.layout != second.layout:
        raise ValueError(f"The objects lie in different shapes: {first.layout.shape} and {second.layout.shape}.")


def object_overlaps(first: Objects, second: Objects) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each pair that overlaps, in rising order: the index in `first`, that in `second`, and the shared voxels."""
    _require_one_shape(first, second)
    first_run, second_run, shared = run_overlaps(first.runs, second.runs)
    keys = first.owners[first_run].astype(np.int64) * second.count + second.owners[second_run]
    pairs, pair_of_key = np.unique(keys, return_inverse=True)
    first_index, second_index = np.divmod(pairs, max(second.count, 1))
    return first_index, second_index, np.bincount(pair_of_key, shared, len(pairs)).astype(np.int64)


def linked_distances(
    pred: Objects,
    reference: Objects,
    pred_index: np.ndarray,
    reference_index: np.ndarray,
    spacing: np.ndarray,
    request: DistanceRequest,
) -> np.ndarray:
    """For each reference object, its distance to the union of the predicted objects that are linked to it.

    Link `i` joins `pred_index[i]` and `reference_index[i]`. The distance is the larger directed value of the
    request's first percentile. It is 0 for an object without a link.
    """
    _require_one_shape(pred, reference)
    result = np.zeros(reference.count)
    if not len(pred_index):
        return result
    links = np.unique(np.asarray(reference_index, np.int64) * pred.count + pred_index)
    reference_index, pred_index = np.divmod(links, pred.count)

    run_counts = np.bincount(pred.owners, minlength=pred.count)
    runs_by_object = np.argsort(pred.owners, kind="stable")
    first_runs = np.cumsum(run_counts) - run_counts
    linked_runs = np.bincount(reference_index, run_counts[pred_index], reference.count)
    group_of = np.cumsum(linked_runs) // _MOST_RUNS_AT_ONCE  # reference objects are measured a group at a time
    for group in np.unique(group_of[reference_index]):
        in_group = group_of[reference_index] == group
        counts = run_counts[pred_index[in_group]]
        pred_runs = runs_by_object[_ranges(first_runs[pred_index[in_group]], counts)]
        linked_to = np.repeat(reference_index[in_group], counts)
        unions = masks_of(pred.runs, pred_runs, linked_to, reference.count, pred.layout)
        own_runs = np.flatnonzero(group_of[reference.owners] == group)
        singles = masks_of(reference.runs, own_runs, reference.owners[own_runs], reference.count, pred.layout)
        directed = distances(unions, singles, np.asarray(spacing, np.float64)[None], request)
        result += directed.percentiles[0, :, :, 0].max(axis=1)
    return result
