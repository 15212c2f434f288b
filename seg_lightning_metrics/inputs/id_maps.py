"""Id maps, in which each value but 0 is one object: the option instances="ids"."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..errors import CaseError, InputError, PredictionError
from ..kernels.types import Array, BadValueError
from ..options import Settings
from .arrays import equal_to_any, exact_bits, is_float
from .case_batch import CaseBatch
from .format.input_array import InputArray, bad_value
from .masking import ArrangedArrays, pack

if TYPE_CHECKING:
    from ..kernels.objects import Objects, ValuedSpans

FEWEST_PARTS_OF_A_MASK = 5  # with fewer, one id may really be one object in pieces
_EXACT_BITS_BY_SIZE = {4: 24, 8: 53}  # of floats with so many bytes


def pack_id_maps(arrays: ArrangedArrays, settings: Settings, with_histograms: bool) -> CaseBatch:
    """All objects are one class. Scores and booleans cannot hold ids, so their objects are their components."""
    ignored_labels = settings.ignored_labels
    hidden = _where_any(arrays.reference.array, ignored_labels)
    reference_ids = _id_spans("reference", arrays.reference.array, ignored_labels)
    masks = arrays._replace(reference=_mask_of(arrays.reference, ignored_labels), hidden=hidden)
    whole_pred_ids = pred_ids = None
    if not arrays.format.has_scores:
        not_ids = tuple(label for label in ignored_labels if label < 0)  # any other value may be a predicted object
        whole_pred_ids = pred_ids = _id_spans("prediction", arrays.pred.array, not_ids)
        if hidden is not None:
            pred_ids = _id_spans("prediction", arrays.pred.array * ~hidden, not_ids)
        masks = masks._replace(pred=_mask_of(arrays.pred, not_ids))
    batch = pack(masks, settings.replace(ignore_index=None) if ignored_labels else settings, with_histograms)
    return replace(batch, pred_ids=pred_ids, whole_pred_ids=whole_pred_ids, reference_ids=reference_ids)


def refuse_a_mask_as_ids(role: str, objects: Objects, case: int) -> None:
    """An argmax or a threshold gives a mask of 0 and 1, whose cells would all be one object."""
    if objects.ids is None or objects.count != 1 or objects.ids[0] not in (1, 255):
        return
    from ..kernels.editing import mask_of_objects
    from ..kernels.objects import components

    parts = components(mask_of_objects(objects, keep=np.ones(1, bool))).count
    if parts >= FEWEST_PARTS_OF_A_MASK:
        for_files = " For files, threshold=0.5 does that." if role == "prediction" else ""
        kind = PredictionError if role == "prediction" else CaseError
        raise kind(
            f"The {role} has only the id {objects.ids[0]}, in {parts} separate parts, so it looks like a mask. Give "
            f"each object its own id, or pass the mask as booleans, whose objects are their components.{for_files}",
            case,
        )


def _where_any(id_maps: Array, labels: tuple[int, ...]) -> Array | None:
    """The voxels that have one of the labels, or None if there is no such voxel."""
    if not labels:
        return None
    voxels = equal_to_any(id_maps, labels)
    return voxels if voxels.any() else None


def _mask_of(id_maps: InputArray, not_ids: tuple[int, ...]) -> InputArray:
    mask = id_maps.array != 0
    left_out = _where_any(id_maps.array, not_ids)
    return InputArray(id_maps.role, mask if left_out is None else mask & ~left_out, id_maps.backend)


def _id_spans(role: str, id_maps: Array, not_ids: tuple[int, ...]) -> list[ValuedSpans] | None:
    """The checked runs of each case."""
    from ..kernels.objects import spans_of_ids

    if id_maps.shape[1] > 1:
        raise InputError(
            f"instances='ids' needs one map of ids for each case, but the {role} has {id_maps.shape[1]} channels. If "
            "axis 1 is depth, set spatial_dims=3."
        )
    if "bool" in str(id_maps.dtype):
        return None
    by_case = []
    for case, id_map in enumerate(id_maps):
        id_spans = spans_of_ids(id_map[0])
        if not_ids:
            id_spans = id_spans.where(~np.isin(id_spans.values, not_ids))
        _check(role, id_spans.values, id_maps, case)
        by_case.append(id_spans)
    return by_case


def _check(role: str, ids: np.ndarray, id_maps: Array, case: int) -> None:
    if ids.min(initial=0) < 0:
        raise CaseError(
            f"The {role} holds the id {ids.min():g}, but ids are positive. If it marks voxels to leave out, set "
            "`ignore_index`.",
            case,
        )
    if not is_float(id_maps):
        return
    not_whole = ids[ids != np.floor(ids)]
    if len(not_whole):
        raise bad_value(role, BadValueError(case, float(not_whole[0])))
    if ids.max(initial=0) >= 2.0 ** _EXACT_BITS_BY_SIZE.get(id_maps.itemsize, exact_bits(id_maps)):
        raise CaseError(
            f"The {role} holds ids up to {ids.max():.0f} in {id_maps.dtype}, which rounds them, so two objects may "
            "have become one. Keep ids in an integer type.",
            case,
        )
