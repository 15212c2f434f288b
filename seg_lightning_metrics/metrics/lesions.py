"""Metrics that weigh each lesion alike, whatever its size."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..inputs.batch import CaseBatch
from .columns import Columns, ratio
from .declarations import Metric, Protocol
from .mask_pair import MaskPair
from .measuring import case_rows, for_each_pair
from .registry import built_in_statistic, metric
from .surfaces import describe_distances, request_for


class Lesions(Columns):
    """By case and class, matched as in BraTS 2023."""

    found: np.ndarray
    missed: np.ndarray
    false: np.ndarray  # predicted components that meet no lesion
    dice: np.ndarray  # the sum over the lesions found
    hd95: np.ndarray  # the sum over all three kinds


class Components(Columns):
    """By case and class, matched one to one where their IoU is above 0.5."""

    iou: np.ndarray  # the sum over the matches
    total: np.ndarray  # the number of components in both masks together


def _total(lesions: Lesions) -> np.ndarray:
    return lesions.found + lesions.missed + lesions.false


def _has_no_lesion(lesions: Lesions) -> np.ndarray:
    """A reference may hold only lesions that are too small to count."""
    return _total(lesions) == 0


def _describe_lesions(protocol: Protocol) -> str:
    unit = "mm³" if protocol["unit"] == "mm" else "voxels"
    return (
        f"Lesions are matched as in BraTS 2023, with {protocol['lesion_dilation']} dilations; those of at most "
        f"{protocol['lesion_min_volume']} {unit} are left out."
    )


@built_in_statistic(batched=True, columns=Lesions, is_absent=_has_no_lesion, methods=_describe_lesions)
def lesions(
    batch: CaseBatch,
    metrics: Sequence[Metric],
    *,
    lesion_dilation: int,
    lesion_min_volume: float,
    convention: str,
    missing_distance: float | str,
) -> dict[str, np.ndarray] | None:
    with_distances = any(reader.needs is None or "hd95" in reader.needs for reader in metrics)

    def match(pair: MaskPair) -> dict[str, float]:
        distance_of_a_miss = pair.diagonal if isinstance(missing_distance, str) else missing_distance
        return _match_lesions(
            pair, lesion_dilation, lesion_min_volume, convention if with_distances else None, distance_of_a_miss
        )

    results = for_each_pair(batch, match, in_threads=True)
    return case_rows(batch, results) if results else None


def _match_lesions(
    pair: MaskPair, dilations: int, least_volume: float, convention: str | None, distance_of_a_miss: float
) -> dict[str, float]:
    """Without a convention, no distances are measured."""
    from ..kernels import host

    lesions, dilated = host.join_nearby(pair.packed_reference, dilations)
    parts = host.components(pair.packed_pred)
    # Each link joins a lesion and a predicted component that meets its dilation.
    linked_lesions, linked_parts, _ = host.object_overlaps(dilated, parts)
    false = parts.count - len(np.unique(linked_parts))

    counted = lesions.sizes * pair.voxel_volume > least_volume
    linked_parts = linked_parts[counted[linked_lesions]]
    linked_lesions = linked_lesions[counted[linked_lesions]]
    found = np.unique(linked_lesions)
    missed = int(counted.sum()) - len(found)

    overlapping_lesions, _, shared = host.object_overlaps(lesions, parts)
    both = np.bincount(overlapping_lesions, shared, lesions.count)
    predicted = np.bincount(linked_lesions, parts.sizes[linked_parts], lesions.count)
    dice = 2 * both[found] / (lesions.sizes + predicted)[found]
    sums = {"found": len(found), "missed": missed, "false": false, "dice": float(dice.sum())}
    if convention is None:
        return sums

    hd95 = (missed + false) * distance_of_a_miss if missed + false else 0.0
    if len(found):
        request = request_for(pair.geometry, convention, [95])
        spacing = pair.geometry.spacing[0]
        hd95 += host.linked_distances(parts, lesions, linked_parts, linked_lesions, spacing, request).sum()
    return sums | {"hd95": hd95}


@built_in_statistic(columns=Components, in_threads=True, uses_spacing=False)
def components(pair: MaskPair) -> dict[str, float]:
    from ..kernels import host

    predicted = host.components(pair.packed_pred)
    reference = host.components(pair.packed_reference)
    in_reference, in_pred, both = host.object_overlaps(reference, predicted)
    iou = both / (reference.sizes[in_reference] + predicted.sizes[in_pred] - both)
    return {"iou": iou[iou > 0.5].sum(), "total": predicted.count + reference.count}


@metric(lesions, unit="count", perfect=None, needs=())
def lesion_tp(lesions: Lesions) -> np.ndarray:
    """Reference lesions that the prediction meets."""
    return lesions.found


@metric(lesions, unit="count", better=-1, perfect=None, needs=())
def lesion_fp(lesions: Lesions) -> np.ndarray:
    """Predicted components that meet no lesion."""
    return lesions.false


@metric(lesions, unit="count", better=-1, perfect=None, needs=())
def lesion_fn(lesions: Lesions) -> np.ndarray:
    """Reference lesions that the prediction misses."""
    return lesions.missed


@metric(lesions, needs=())
def lesion_dice(lesions: Lesions) -> np.ndarray:
    """The mean Dice of the lesions. A miss or a false positive scores 0."""
    return ratio(lesions.dice, _total(lesions))


@metric(lesions, unit="distance", better=-1, needs=["hd95"], methods=describe_distances)
def lesion_hd95(lesions: Lesions) -> np.ndarray:
    """The mean HD95 of the lesions. A miss or a false positive scores the missing distance."""
    return ratio(lesions.hd95, _total(lesions))


@metric(lesions, needs=())
def lesion_precision(lesions: Lesions) -> np.ndarray:
    """TP / (TP + FP) of lesions, and 0 where none is predicted."""
    return ratio(lesions.found, lesions.found + lesions.false, 0.0)


@metric(lesions, needs=())
def lesion_recall(lesions: Lesions) -> np.ndarray:
    """TP / (TP + FN) of lesions."""
    return ratio(lesions.found, lesions.found + lesions.missed)


@metric(lesions, needs=())
def lesion_f1(lesions: Lesions) -> np.ndarray:
    """2 TP / (2 TP + FP + FN) of lesions."""
    return ratio(2 * lesions.found, lesions.found + _total(lesions))


@metric(components)
def pq(components: Components) -> np.ndarray:
    """Panoptic quality: the summed IoU of matched components over TP + FP / 2 + FN / 2."""
    return ratio(2 * components.iou, components.total)
