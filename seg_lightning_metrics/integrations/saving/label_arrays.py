"""From the masks of a batch back to arrays of labels."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import cast

import numpy as np

from ...classes import Classes
from ...inputs.case_batch import CaseBatch
from ...inputs.postprocessing import whole_prediction
from ...kernels import editing, host
from ...kernels.objects import ValuedSpans, dense_objects, objects_of_ids


def label_arrays(batch: CaseBatch, postprocessed: bool) -> Iterator[np.ndarray]:
    """Each case's prediction as `(channels, *spatial)`, with the axes in the user's order.

    It is one channel of labels if a label map can hold every possible prediction, or else a mask for each class.
    """
    from_channels = (batch.format.channels or 1) > 1 and batch.format.activation != "softmax"
    fits_a_label_map = batch.mapping.exclusive or not (from_channels or postprocessed)
    geometry = batch.geometry
    for case, masks in enumerate(whole_prediction(batch).masks):
        if batch.whole_pred_ids:
            array = _id_map(batch.whole_pred_ids[case])[None]
        elif fits_a_label_map:
            array = _label_map(masks, batch.classes)[None]
        else:
            array = np.stack([host.dense_mask(mask) for mask in masks]).view(np.uint8)
        array = array.transpose(0, *(1 + axis for axis in geometry.user_order))
        yield array.reshape(len(array), *array.shape[-geometry.array_dims :])


def _id_map(id_spans: ValuedSpans) -> np.ndarray:
    objects = objects_of_ids(id_spans)
    ids = np.insert(cast(np.ndarray, objects.ids), 0, 0)
    return ids.astype(np.min_scalar_type(ids[-1]))[dense_objects(objects)]


def _label_map(masks: list[host.Mask], classes: Classes) -> np.ndarray:
    """A voxel gets the lowest label that belongs to exactly the classes that the voxel is in."""
    by_label = {}
    for label in classes.all_labels:
        inside = [mask for mask, labels in zip(masks, classes.labels, strict=True) if label in labels]
        outside = [mask for mask in masks if mask not in inside] if classes.overlap else []
        by_label[label] = reduce(editing.difference, outside, reduce(_intersection, inside))
    return editing.painted(by_label, masks[0].shape)


def _intersection(first: host.Mask, second: host.Mask) -> host.Mask:
    return editing.difference(first, editing.difference(first, second))
