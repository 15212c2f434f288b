"""The separate objects in a mask, such as lesions, and how two masks' objects meet."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..jit.compiling import kernel
from ..masks.bit_layout import BitLayout, layout_of
from ..masks.single_masks import Mask
from ..masks.spans import Spans, joined_ranges, label_spans, span_overlaps, spans_of
from ..masks.valued_spans import ValuedSpans
from ..morphology.dilation import dilate

_ALL_AXES = 3
_HASH_FACTOR = -0x61C8864680B583EB  # 2**64 divided by the golden ratio, as an int64


@dataclass(eq=False)
class Objects:
    """Groups of voxels that do not overlap, with the indices 0 to `count - 1`."""

    count: int
    spans: Spans
    owners: np.ndarray  # the object of each span
    layout: BitLayout
    are_apart: bool = False  # no two objects touch, not even at a corner
    ids: np.ndarray | None = None  # each object's id, if the objects come from an id map

    @property
    def sizes(self) -> np.ndarray:
        """The voxels of each object."""
        return self._sums[:, 0]

    @property
    def span_counts(self) -> np.ndarray:
        return self._sums[:, 1]

    @property
    def centres(self) -> np.ndarray:
        """Each object's mean (z, y, x)."""
        return self._sums[:, 2:] / (2 * self._sums[:, :1])

    @cached_property
    def spans_by_object(self) -> np.ndarray:
        """The indices of the spans, sorted by object and then by position."""
        return _sort_by_owner(self.owners, np.cumsum(self.span_counts) - self.span_counts)

    @cached_property
    def _sums(self) -> np.ndarray:
        layout = self.layout
        return _sum_spans(*self.spans, self.owners, self.count, 64 * layout.origin, 64 * layout.plane, 64 * layout.row)


class Links(NamedTuple):
    """Pairs of a reference object and a predicted one, sorted by `reference` and then by `pred`."""

    reference: np.ndarray
    pred: np.ndarray
    shared: np.ndarray  # the voxels in both objects

    def where(self, keep: np.ndarray) -> Links:
        return Links(self.reference[keep], self.pred[keep], self.shared[keep])


@kernel
def _sum_spans(
    starts: np.ndarray, ends: np.ndarray, owners: np.ndarray, count: int, origin: int, plane: int, row: int
) -> np.ndarray:
    """By object: its voxels, its spans, and twice the sums of its voxels' z, y and x."""
    sums = np.zeros((count, 5), np.int64)
    z = 0
    y = 0
    row_start = origin
    for span in range(len(starts)):
        if starts[span] >= row_start + row:  # dividing is slow, and many spans share a row
            z, in_plane = divmod(starts[span] - origin, plane)
            y = in_plane // row
            row_start = origin + z * plane + y * row
        length = ends[span] - starts[span]
        owner = owners[span]
        sums[owner, 0] += length
        sums[owner, 1] += 1
        sums[owner, 2] += length * 2 * z
        sums[owner, 3] += length * 2 * y
        sums[owner, 4] += length * (2 * (starts[span] - row_start) + length - 1)
    return sums


@kernel
def _sort_by_owner(owners: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """A counting sort. `slots` has the place of each owner's first span, and is overwritten."""
    order = np.empty(len(owners), np.int64)
    for span in range(len(owners)):
        order[slots[owners[span]]] = span
        slots[owners[span]] += 1
    return order


def components(mask: Mask, diagonal_axes: int = _ALL_AXES) -> Objects:
    """The connected components. `diagonal_axes` is 1 for 6-connected ones, 2 for 18 and 3 for 26."""
    spans = spans_of(mask.words)
    count, owners = label_spans(spans, mask.layout, diagonal_axes)
    return Objects(count, spans, owners, mask.layout, are_apart=diagonal_axes == _ALL_AXES)


@kernel
def _number_ids(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ids as they are first met, and each span's place among them. A hash map saves sorting the spans."""
    bits = 1
    while 1 << bits < 2 * len(ids):
        bits += 1
    places = np.zeros(1 << bits, np.int32)  # counted from 1, so that 0 is a free slot
    distinct = np.empty(len(ids), np.int64)
    owners = np.empty(len(ids), np.int64)
    count = 0
    for span in range(len(ids)):
        slot = (ids[span] * _HASH_FACTOR >> (64 - bits)) & (len(places) - 1)
        while places[slot] and distinct[places[slot] - 1] != ids[span]:
            slot = (slot + 1) & (len(places) - 1)
        if not places[slot]:
            distinct[count] = ids[span]
            count += 1
            places[slot] = count
        owners[span] = places[slot] - 1
    return distinct[:count], owners


def objects_of_ids(id_spans: ValuedSpans) -> Objects:
    """An object for each id, in rising order."""
    ids, owners = _number_ids(id_spans.values.astype(np.int64))
    order = np.argsort(ids)
    return Objects(len(ids), id_spans.spans, np.argsort(order)[owners], layout_of(*id_spans.shape), ids=ids[order])


def in_order_of_axes(objects: Objects, axes: Sequence[int]) -> Objects:
    """Components, numbered as they are first met when the array is read with its axes in the given order."""
    if list(axes) == [0, 1, 2]:
        return objects
    voxels = objects.layout.voxel_of(objects.spans.starts)[list(axes)]
    places = np.ravel_multi_index(tuple(voxels), [objects.layout.shape[axis] for axis in axes])
    first_places = np.full(objects.count, np.iinfo(np.int64).max)
    np.minimum.at(first_places, objects.owners, places)
    return replace(objects, owners=np.argsort(np.argsort(first_places))[objects.owners])


def join_nearby(
    mask: Mask, objects: Objects, dilations: int, diagonal_axes: int = _ALL_AXES
) -> tuple[np.ndarray, Objects]:
    """Dilate the mask with the 18-neighbour element. Returns the component that holds each object, and the components.

    The objects must be the mask's components for these `diagonal_axes`.
    """
    grown = components(dilate(mask, dilations), diagonal_axes)
    one_voxel = np.empty(objects.count, np.int64)
    one_voxel[objects.owners] = objects.spans.starts
    return grown.owners[np.searchsorted(grown.spans.starts, one_voxel, side="right") - 1], grown


def peaks_of(objects: Objects, along_spans: ValuedSpans) -> np.ndarray:
    """For each object, the highest value among the spans that it meets."""
    own_span, other_span, _ = span_overlaps(objects.spans, along_spans.spans)
    peaks = np.full(objects.count, -np.inf)
    np.maximum.at(peaks, objects.owners[own_span], along_spans.values[other_span])
    return peaks


def dense_objects(objects: Objects) -> np.ndarray:
    """An int32 array in which object `i` has the label `i + 1`."""
    starts, ends = objects.spans
    lengths = ends - starts
    labels = np.zeros(objects.layout.shape, np.int32)
    first_voxels = np.ravel_multi_index(tuple(objects.layout.voxel_of(starts)), labels.shape)
    labels.reshape(-1)[joined_ranges(first_voxels, lengths)] = np.repeat(objects.owners + 1, lengths)
    return labels


@kernel
def _add_up_pairs(
    overlaps: np.ndarray, order: np.ndarray, owners: np.ndarray, other_owners: np.ndarray, other_count: int
) -> np.ndarray:
    """Rows of (object, other object, voxels), from `span_overlaps`. `order` sorts the overlaps by object."""
    pairs = np.empty((len(order), 3), np.int64)
    last_row = np.full(other_count, -1)  # the latest row of `pairs` that names each other object
    made = 0
    for index in order:
        own = owners[overlaps[0, index]]
        other = other_owners[overlaps[1, index]]
        if last_row[other] < 0 or pairs[last_row[other], 0] != own:
            pairs[made, 0] = own
            pairs[made, 1] = other
            pairs[made, 2] = 0
            last_row[other] = made
            made += 1
        pairs[last_row[other], 2] += overlaps[2, index]
    return pairs[:made]


def object_overlaps(reference: Objects, pred: Objects) -> Links:
    """Every pair that shares a voxel."""
    if reference.layout != pred.layout:
        raise ValueError(f"The objects lie in different shapes: {reference.layout.shape} and {pred.layout.shape}.")
    overlaps = np.ascontiguousarray(span_overlaps(reference.spans, pred.spans))
    owners = reference.owners[overlaps[0]]
    counts = np.bincount(owners, minlength=reference.count)
    order = _sort_by_owner(owners, np.cumsum(counts) - counts)
    pairs = _add_up_pairs(overlaps, order, reference.owners, pred.owners, pred.count)
    in_order = np.argsort(pairs[:, 0] * pred.count + pairs[:, 1], kind="stable")
    return Links(*np.ascontiguousarray(pairs[in_order].T))
