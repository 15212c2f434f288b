"""The objects of both sides and their overlaps. Every metric of objects starts from an `ObjectPair`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, cast

import numpy as np

from ...inputs.case_batch import CaseBatch
from ...inputs.id_maps import FEWEST_PARTS_OF_A_MASK, refuse_a_mask_as_ids
from ...inputs.space.geometry import diagonal_axes_of
from ..columns import ObjectColumns, ratio
from ..declarations import ScoringProtocol
from ..mask_pair import MaskPair
from ..measuring import Arrays, Cell, for_each_pair

if TYPE_CHECKING:
    from ...kernels.host import Mask
    from ...kernels.objects import Links, Objects, ValuedSpans


_WORK_WORTH_TWO_THREADS = 3000


class Outcome(IntEnum):
    """What became of an object. Saved reports hold these numbers."""

    FOUND = 0  # a reference object with a partner
    MISSED = 1
    FALSE = 2  # a predicted object without a partner
    PARTNER = 3  # a predicted object with a partner
    LEFT_OUT = 4  # an object that the protocol counts neither way


class ObjectRows(ObjectColumns):
    """A row for each object of both sides. Two-dimensional columns have an entry for each level of `match_iou`."""

    case: np.ndarray
    status: np.ndarray  # 2D
    iou: np.ndarray  # 2D: of a found object with its partners together, and else 0
    volume: np.ndarray  # in mm³
    centre: np.ndarray  # the mean of the voxels' indices as the user knows them, with NaN as the third in 2D
    position: np.ndarray  # the centre in RAS mm, only if the affine is known
    log_odds: np.ndarray  # of a predicted object's confidence; for a found one, its partners' highest. NaN if unknown
    id: np.ndarray  # only for id maps; 0 for a component


def count_of(rows: ObjectRows, status: Outcome) -> np.ndarray:
    """The number of objects with this status, by case, class and level."""
    return rows.sum(rows.status == status)


def is_reference(status: np.ndarray) -> np.ndarray:
    return (status == Outcome.FOUND) | (status == Outcome.MISSED)


def dice_of(iou: np.ndarray) -> np.ndarray:
    return 2 * iou / (1 + iou)


@dataclass(frozen=True)
class ObjectPair:
    """The objects of one class in one case."""

    case: int
    masks: MaskPair
    reference: Objects
    pred: Objects
    overlaps: Links
    log_odds: np.ndarray  # of each predicted object's confidence

    def iou_of(self, links: Links) -> np.ndarray:
        return links.shared / (self.reference.sizes[links.reference] + self.pred.sizes[links.pred] - links.shared)

    def distance_of_a_miss(self, missing_distance: float | str) -> float:
        return self.masks.diagonal if missing_distance == "diagonal" else float(missing_distance)

    def rows(self, levels: Sequence[Links]) -> Arrays:
        """The columns of `ObjectRows`, with the reference's objects first. Links join an object with its partners."""
        reference = self.reference
        pred = self.pred
        status = np.full((reference.count + pred.count, len(levels)), Outcome.FALSE, np.int8)
        status[: reference.count] = Outcome.MISSED
        iou = np.zeros(status.shape)
        for level, links in enumerate(levels):
            status[links.reference, level] = Outcome.FOUND
            status[reference.count + links.pred, level] = Outcome.PARTNER
            shared = np.bincount(links.reference, links.shared, reference.count)
            predicted = np.bincount(links.reference, pred.sizes[links.pred], reference.count)
            iou[: reference.count, level] = ratio(shared, reference.sizes + predicted - shared)

        of_partners = np.full(reference.count, np.nan)
        np.fmax.at(of_partners, levels[0].reference, self.log_odds[levels[0].pred])
        columns = {
            "status": status,
            "iou": iou,
            "volume": np.concatenate([reference.sizes, pred.sizes]) * self.masks.voxel_volume,
            "log_odds": np.concatenate([of_partners, self.log_odds]),
        }
        if reference.ids is not None or pred.ids is not None:
            ids = [np.zeros(side.count, int) if side.ids is None else side.ids for side in (reference, pred)]
            columns["id"] = np.concatenate(ids)
        return columns | self._places()

    def _places(self) -> Arrays:
        geometry = self.masks.geometry
        centres = np.concatenate([self.reference.centres, self.pred.centres])
        indices = geometry.user_indices(centres, self.case)
        places = {"centre": np.full(centres.shape, np.nan)}
        places["centre"][:, : indices.shape[1]] = indices
        positions = geometry.world_positions(centres, self.case)
        return places if positions is None else places | {"position": positions}


def for_each_object_pair[Result](
    batch: CaseBatch, connectivity: int, function: Callable[[ObjectPair], Result]
) -> dict[Cell, Result]:
    """The function's result by case and class. The objects are found once, for all statistics."""
    diagonal_axes = diagonal_axes_of(connectivity, batch.geometry)

    def measure(cell: Cell, masks: MaskPair) -> Result:
        key = ("objects", cell)
        if key not in batch.shared_work:
            batch.shared_work[key] = _find_objects(batch, cell, masks, diagonal_axes)
        return function(cast(ObjectPair, batch.shared_work[key]))

    return for_each_pair(batch, measure, in_threads=True, at_least_one=True)


def describe_objects(protocol: ScoringProtocol) -> str:
    if protocol.get("instances") == "ids":
        return "Each id is one object."
    return f"Objects are {components_in_words(protocol)}."


def components_in_words(protocol: ScoringProtocol) -> str:
    connectivity = protocol.get("connectivity", 26)
    in_2d = {6: " (4 in 2D)", 18: " (8 in 2D)", 26: " (8 in 2D)"}.get(cast(int, connectivity), "")
    return f"{connectivity}-connected components{in_2d}"


def volume_words(volume: object, protocol: ScoringProtocol) -> str:
    return f"{volume:g} {'mm³ (mm² in 2D)' if protocol['unit'] == 'mm' else 'voxels'}"


def _find_objects(batch: CaseBatch, cell: Cell, masks: MaskPair, diagonal_axes: int) -> ObjectPair:
    from ...kernels import host, objects

    case, class_index = cell
    is_background = masks.class_name == batch.classes.background

    def objects_of(mask: Mask, id_maps: list[ValuedSpans] | None) -> Objects:
        if id_maps and not is_background:
            return objects.objects_of_ids(id_maps[case])
        # The numbers decide between equal overlaps, so they must not follow the order of memory.
        return objects.in_order_of_axes(objects.components(mask, diagonal_axes), masks.geometry.user_order)

    sides = [(masks.packed_reference, batch.reference_ids), (masks.packed_pred, batch.pred_ids)]
    is_large = min(masks.packed_reference.work, masks.packed_pred.work) > _WORK_WORTH_TWO_THREADS
    reference, pred = host.map_threads(lambda side: objects_of(*side), sides, is_large)
    for role, own, other in (("reference", reference, pred), ("prediction", pred, reference)):
        if other.count >= FEWEST_PARTS_OF_A_MASK:
            refuse_a_mask_as_ids(role, own, case)
    if batch.peaks:
        log_odds = objects.peaks_of(pred, batch.peaks[case * len(batch.classes.names) + class_index])
    else:
        log_odds = np.full(pred.count, np.nan)
    return ObjectPair(case, masks, reference, pred, objects.object_overlaps(reference, pred), log_odds)
