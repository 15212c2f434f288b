"""Applies the option `postprocess` to the predicted masks of a batch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import numpy as np

from ..errors import InputError
from ..kernels import editing, host
from ..kernels.backend import cpu_backend
from ..kernels.host import Mask
from ..kernels.objects import ValuedSpans, components, objects_of_ids
from ..options.postprocess import Checked, Step, steps_for
from .case_batch import CaseBatch, WholePrediction
from .id_maps import refuse_a_mask_as_ids
from .space.geometry import at_least, diagonal_axes_of


def postprocessed(batch: CaseBatch, option: Checked, connectivity: int) -> CaseBatch:
    """The steps see the whole prediction, so that their result does not depend on what the reference ignores."""
    whole = whole_prediction(batch)
    shape = whole.masks[0][0].shape
    pred_ids = whole_pred_ids = None
    if batch.pred_ids and batch.whole_pred_ids and batch.format.pred_type == "labels":
        name = batch.classes.foreground.names[0]
        large = _large_ids(batch, batch.whole_pred_ids, _least_volume(steps_for(option, name)))
        pred_ids = _only_ids(batch.pred_ids, large)
        whole_pred_ids = _only_ids(batch.whole_pred_ids, large)
        changed = [{name: editing.mask_of_spans(ids)} for ids in whole_pred_ids]
    else:
        diagonal_axes = diagonal_axes_of(connectivity, batch.geometry)
        by_case = zip(whole.masks, batch.geometry.voxel_volume, strict=True)
        changed = [_cleaned(masks, batch, option, volume, diagonal_axes) for masks, volume in by_case]
    cleaned = [_with_background(new, old, batch) for new, old in zip(changed, whole.masks, strict=True)]
    scored = cleaned
    if whole.ignored:
        with_ignored = zip(cleaned, whole.ignored, strict=True)
        scored = [[editing.difference(mask, ignored) for mask in masks] for masks, ignored in with_ignored]
    return replace(
        batch,
        backend=cpu_backend(),
        pred=editing.batch_of_masks(scored, shape),
        reference=batch.backend.to_host(batch.reference),
        whole=WholePrediction(cleaned, whole.ignored),
        raw=None,
        pred_ids=pred_ids,
        whole_pred_ids=whole_pred_ids,
    )


def whole_prediction(batch: CaseBatch) -> WholePrediction:
    """The predicted masks, including the voxels that the reference marks as ignored."""
    if batch.whole is not None:
        return batch.whole
    pred = batch.pred
    ignored = None
    if batch.raw is not None and batch.raw.ignored is not None:
        pred = batch.backend.select_masks(batch.raw.pred, batch.mapping.pred_members, None, batch.mapping.exclusive)
        depth, height, width = batch.geometry.shape
        ignored = editing.ignored_masks(batch.raw.ignored, (depth, height, width))
    masks = host.split_masks(batch.backend.to_host(pred))
    classes = len(batch.classes.names)
    return WholePrediction([masks[start : start + classes] for start in range(0, len(masks), classes)], ignored)


def _cleaned(
    masks: list[Mask], batch: CaseBatch, option: Checked, voxel_volume: float, diagonal_axes: int
) -> dict[str, Mask]:
    """The masks of one case after all steps, without the background."""
    names = batch.classes.names
    background = batch.classes.background
    steps = {name: steps_for(option, name) for name in names if name != background}
    by_name = {name: mask for name, mask in zip(names, masks, strict=True) if name != background}
    for position in range(max(map(len, steps.values()), default=0)):
        current = {name: own[position] for name, own in steps.items() if position < len(own)}
        for name, step in current.items():
            if step != "fill_holes":
                by_name[name] = _without_small_parts(by_name[name], step, voxel_volume, diagonal_axes)
        # Filling comes last, so that it does not depend on the order of the classes.
        to_fill = [name for name, step in current.items() if step == "fill_holes"]
        by_name |= _filled(by_name, to_fill, batch.mapping.exclusive)
    return by_name


def _with_background(foreground: dict[str, Mask], before: list[Mask], batch: CaseBatch) -> list[Mask]:
    """The masks of all classes. The background gets what the steps have removed, and loses what they have filled."""
    by_name = dict(zip(batch.classes.names, before, strict=True)) | foreground
    background = batch.classes.background
    if background is not None and batch.mapping.exclusive:
        shape = before[0].shape
        taken = editing.union(list(foreground.values()), shape)
        by_name[background] = editing.difference(editing.union(before, shape), taken)
    return list(by_name.values())


def _filled(masks: dict[str, Mask], names: list[str], exclusive: bool) -> dict[str, Mask]:
    """The masks of the named classes, with their holes filled. `masks` has all classes but the background.

    A hole that holds a rival class stays, as a tumour does in a liver. So no voxel ends up in two classes.
    """
    if not names:
        return {}
    shape = masks[names[0]].shape
    occupied = editing.union(list(masks.values()) if exclusive else [], shape)
    return {name: editing.union([masks[name], editing.empty_holes(masks[name], occupied)], shape) for name in names}


def _without_small_parts(mask: Mask, step: Step, voxel_volume: float, diagonal_axes: int) -> Mask:
    if mask.is_empty:
        return mask
    objects = components(mask, diagonal_axes)
    if isinstance(step, Mapping):
        keep = at_least(objects.sizes * voxel_volume, step["remove_small"])
    else:  # choosing one of several equal components would depend on the order of the axes
        keep = objects.sizes == objects.sizes.max()
    return editing.mask_of_objects(objects, keep)


def _least_volume(steps: list[Step]) -> float:
    """The limit of `remove_small`, for a map of ids. Other steps could apply to each object, or to all."""
    least = 0.0
    for step in steps:
        if not isinstance(step, Mapping):
            raise InputError(
                f"The step {step!r} changes masks, but the prediction is a map of ids, which takes only remove_small. "
                "Clean the ids before you score them, and leave the step out of `postprocess`."
            )
        least = max(least, step["remove_small"])
    return least


def _large_ids(batch: CaseBatch, id_maps: list[ValuedSpans], least_volume: float) -> list[np.ndarray]:
    """For each case, the ids of the objects that have at least this volume."""
    large = []
    for case, (id_spans, voxel_volume) in enumerate(zip(id_maps, batch.geometry.voxel_volume, strict=True)):
        objects = objects_of_ids(id_spans)
        refuse_a_mask_as_ids("prediction", objects, case)
        large.append(cast(np.ndarray, objects.ids)[at_least(objects.sizes * voxel_volume, least_volume)])
    return large


def _only_ids(by_case: list[ValuedSpans], kept: list[np.ndarray]) -> list[ValuedSpans]:
    return [id_spans.where(np.isin(id_spans.values, ids)) for id_spans, ids in zip(by_case, kept, strict=True)]
