"""Share out the voxels of a mask among the objects that are nearest to them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..jit.threads import threads
from ..masks.bit_layout import BitLayout
from ..masks.single_masks import Mask, dense_mask
from ..masks.spans import Spans, joined_ranges, spans_of
from ..morphology.erosion import edge_of
from .components import Objects, dense_objects

_COST_OF_A_SEARCH = 20  # in voxels of a feature transform


def _positions(spans: Spans) -> np.ndarray:
    return joined_ranges(spans.starts, spans.ends - spans.starts)


def _voxels(positions: np.ndarray, layout: BitLayout, axes: Sequence[int]) -> np.ndarray:
    return layout.voxel_of(positions)[list(axes)].T


def voxels_by_nearest_object(outside: Mask, objects: Objects, whole: Mask, axes: Sequence[int]) -> np.ndarray:
    """For each object, the voxels of `outside` that are nearest to it, by the distance in voxels.

    `whole` is the mask of all objects. Ties are broken with the axes in the given order, whatever the order of memory.
    """
    spans = spans_of(outside.words)
    count = int((spans.ends - spans.starts).sum())
    if objects.count == 1 or not count:
        return np.full(objects.count, count)
    if count * _COST_OF_A_SEARCH > math.prod(outside.shape):
        owners = _owners_by_transform(outside, objects, axes)
    else:
        owners = _owners_by_search(spans, objects, whole, axes)
    return np.bincount(owners, minlength=objects.count)


def _owners_by_search(spans: Spans, objects: Objects, whole: Mask, axes: Sequence[int]) -> np.ndarray:
    from scipy.spatial import KDTree

    edges = _positions(spans_of(edge_of(whole).words))
    edge_owners = objects.owners[np.searchsorted(objects.spans.starts, edges, side="right") - 1]
    tree = KDTree(_voxels(edges, objects.layout, axes), balanced_tree=False)
    # A small step back breaks ties as the feature transform does: for the lowest index, last axis first.
    step_back = (4.0 * max(whole.shape)) ** -np.arange(3.0, 0, -1)
    _, nearest = tree.query(_voxels(_positions(spans), objects.layout, axes) - step_back, workers=threads())
    return edge_owners[nearest]


def _owners_by_transform(outside: Mask, objects: Objects, axes: Sequence[int]) -> np.ndarray:
    from scipy.ndimage import distance_transform_edt

    labels = dense_objects(objects).transpose(axes)
    nearest = distance_transform_edt(labels == 0, return_distances=False, return_indices=True)
    return labels[tuple(nearest[:, dense_mask(outside).transpose(axes)])] - 1
