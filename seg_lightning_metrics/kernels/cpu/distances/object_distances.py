"""Surface distances between reference objects and the predicted objects that are linked to them."""

from __future__ import annotations

import numpy as np

from ...types import CORNERS, DistanceRequest, DistanceSummaries
from ..masks.class_masks import HostMasks
from ..masks.spans import joined_ranges, masks_of
from ..objects.components import Links, Objects
from .distance_summaries import distances
from .sprawling import percentiles_with_shared_mask

_MOST_SPANS_AT_ONCE = 1 << 22
# A predicted object is measured once for all its reference objects if it has this many spans, and this many links.
_SPANS_WORTH_SHARING = 2000
_LINKS_WORTH_SHARING = 4


def _joined(objects: Objects, members: np.ndarray, masks: np.ndarray, count: int) -> HostMasks:
    """`count` masks, where the object `members[i]` is part of mask `masks[i]`."""
    span_counts = objects.span_counts
    first_spans = np.cumsum(span_counts) - span_counts
    spans = objects.spans_by_object[joined_ranges(first_spans[members], span_counts[members])]
    return masks_of(objects.spans, spans, np.repeat(masks, span_counts[members]), count, objects.layout)


def _masks_of_links(pred: Objects, reference: Objects, links: Links) -> tuple[np.ndarray, HostMasks, HostMasks]:
    """The linked reference objects and, for each of them, the union of its predicted objects and its own mask."""
    linked, places = np.unique(links.reference, return_inverse=True)
    count = len(linked)
    return linked, _joined(pred, links.pred, places, count), _joined(reference, linked, np.arange(count), count)


def linked_distances(
    pred: Objects, reference: Objects, links: Links, spacing: np.ndarray, request: DistanceRequest
) -> DistanceSummaries:
    """The distances between each reference object and the union of its predicted objects, by direction.

    An object without a link gets zeros. `spacing` has the shape `(1, 3)`, and the request has at most one tolerance.
    """
    summaries = np.zeros((reference.count, 2, 3 + len(request.percentiles)))
    linked_spans = np.bincount(links.reference, pred.span_counts[links.pred], reference.count)
    turns = (np.cumsum(linked_spans) // _MOST_SPANS_AT_ONCE)[links.reference]
    for turn in np.unique(turns):
        linked, unions, singles = _masks_of_links(pred, reference, links.where(turns == turn))
        tolerance = None if request.tolerance is None else np.full(len(linked), request.tolerance)
        found = distances(unions, singles, spacing, request._replace(tolerance=tolerance))
        summaries[linked] = np.dstack([part[0] for part in found])
    return DistanceSummaries.of(summaries)


def linked_percentiles(
    pred: Objects, reference: Objects, links: Links, spacing: np.ndarray, request: DistanceRequest
) -> np.ndarray:
    """As `linked_distances`, but only the larger directed value of the first percentile.

    Early in training, one predicted object may meet thousands of lesions. That object is then measured only once.
    """
    link_counts = np.bincount(links.pred, minlength=pred.count)
    is_sprawling = (pred.span_counts >= _SPANS_WORTH_SHARING) & (link_counts >= _LINKS_WORTH_SHARING)
    if request.points == CORNERS and not pred.are_apart:  # then a union's corners differ from its objects' corners
        is_sprawling[:] = False
    values = np.zeros(reference.count)
    for shared in sorted(np.flatnonzero(is_sprawling), key=lambda index: -pred.span_counts[index]):
        is_affected = np.isin(links.reference, links.reference[links.pred == shared])
        own = links.where(is_affected)
        links = links.where(~is_affected)
        if len(own.pred):
            linked, places = np.unique(own.reference, return_inverse=True)
            is_other = own.pred != shared
            whole = _joined(pred, np.array([shared]), np.zeros(1, int), 1)
            others = _joined(pred, own.pred[is_other], places[is_other], len(linked))
            singles = _joined(reference, linked, np.arange(len(linked)), len(linked))
            values[linked] = percentiles_with_shared_mask(whole, others, singles, spacing[0], request)
    return values + linked_distances(pred, reference, links, spacing, request).percentiles[:, :, 0].max(axis=1)
