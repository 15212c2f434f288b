"""Applies the option `postprocess` to the predicted masks of a batch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ..errors import InputError
from ..kernels import editing, host
from ..kernels.backend import cpu_backend
from ..kernels.holes import empty_holes
from ..kernels.host import Mask
from ..kernels.objects import components
from ..options.postprocess import Checked, Step, steps_for
from .batch import CaseBatch, WholePrediction
from .connectivity import diagonal_axes_of


def postprocessed(batch: CaseBatch, option: Checked, connectivity: int) -> CaseBatch:
    """The steps see the whole prediction, so that their result does not depend on what the reference ignores."""
    if batch.pred_ids and batch.format.pred_type == "labels":
        raise InputError(
            "`postprocess` changes masks, but the prediction is a map of ids. Clean the ids before you score them, and "
            "leave `postprocess` out."
        )
    diagonal_axes = diagonal_axes_of(connectivity, batch.geometry)
    whole = whole_prediction(batch)
    shape = whole.masks[0][0].shape
    volumes = batch.geometry.voxel_volume
    cleaned = [
        _cleaned(masks, batch, option, volume, diagonal_axes)
        for masks, volume in zip(whole.masks, volumes, strict=True)
    ]
    scored = cleaned
    if whole.ignored:
        by_case = zip(cleaned, whole.ignored, strict=True)
        scored = [[editing.difference(mask, ignored) for mask in masks] for masks, ignored in by_case]
    return replace(
        batch,
        backend=cpu_backend(),
        pred=editing.batch_of_masks(scored, shape),
        reference=batch.backend.to_host(batch.reference),
        whole=WholePrediction(cleaned, whole.ignored),
        raw=None,
        pred_ids=None,
        whole_pred_ids=None,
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
) -> list[Mask]:
    """The masks of one case after all steps. The background gets what they remove, and loses what they fill."""
    names = batch.classes.names
    background = batch.classes.background
    steps = {name: steps_for(option, name) for name in names if name != background}
    by_name = dict(zip(names, masks, strict=True))
    for position in range(max(map(len, steps.values()), default=0)):
        current = {name: own[position] for name, own in steps.items() if position < len(own)}
        for name, step in current.items():
            if step != "fill_holes":
                by_name[name] = _without_small_parts(by_name[name], step, voxel_volume, diagonal_axes)
        # Filling comes last, so that it does not depend on the order of the classes.
        to_fill = [name for name, step in current.items() if step == "fill_holes"]
        by_name |= _filled({name: by_name[name] for name in steps}, to_fill, batch.mapping.exclusive)
    if background is not None and batch.mapping.exclusive:
        shape = masks[0].shape
        foreground = editing.union([by_name[name] for name in steps], shape)
        by_name[background] = editing.difference(editing.union(masks, shape), foreground)
    return list(by_name.values())


def _filled(masks: dict[str, Mask], names: list[str], exclusive: bool) -> dict[str, Mask]:
    """Those of the named classes, with their holes filled. `masks` has all classes but the background.

    A hole that holds a rival class stays, as a tumour does in a liver. So no voxel ends up in two classes.
    """
    if not names:
        return {}
    shape = masks[names[0]].shape
    occupied = editing.union(list(masks.values()) if exclusive else [], shape)
    return {name: editing.union([masks[name], empty_holes(masks[name], occupied)], shape) for name in names}


def _without_small_parts(mask: Mask, step: Step, voxel_volume: float, diagonal_axes: int) -> Mask:
    if mask.is_empty:
        return mask
    objects = components(mask, diagonal_axes)
    if isinstance(step, Mapping):
        keep = objects.sizes * voxel_volume >= step["remove_small"]
    else:  # choosing one of several equal components would depend on the order of the axes
        keep = objects.sizes == objects.sizes.max()
    return editing.mask_of_objects(objects, keep)
