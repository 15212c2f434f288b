"""Rules that match reference objects and predicted ones, one to one."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import numpy as np

from ..declarations import ScoringProtocol
from .object_pair import ObjectPair, dice_of

if TYPE_CHECKING:
    from ...kernels.objects import Links

MatchIou = float | list[float] | None

_ABOVE_HALF = float(np.nextafter(0.5, 1))
_IN_WORDS = {
    "optimal": "for the most pairs and then the highest IoU",
    "greedy": "from the highest IoU down",
    "dice": "for the largest sum of Dice",
}


def levels_of(match_iou: MatchIou) -> list[float]:
    """The least IoU of a pair, for each level."""
    if match_iou is None:
        return [_ABOVE_HALF]
    return match_iou if isinstance(match_iou, list) else [match_iou]


def match(pair: ObjectPair, least_iou: float, rule: str) -> Links:
    """`rule` is a value of the option `matching`, or 'detection' for PI-CAI's form of 'optimal'."""
    from ...kernels.objects import greedy_pairs, optimal_pairs

    iou = pair.iou_of(pair.overlaps)
    is_enough = iou >= least_iou
    candidates = pair.overlaps.where(is_enough)
    if least_iou > 0.5 or not len(candidates.pred):  # then no object has two candidates
        return candidates
    if rule == "optimal":  # as in StarDist, where pairs below the level also have a say between equal counts
        gains = is_enough + iou / (2 * min(pair.reference.count, pair.pred.count))
        return pair.overlaps.where(is_enough & optimal_pairs(pair.overlaps.reference, pair.overlaps.pred, gains))
    iou = iou[is_enough]
    if rule == "greedy":
        return candidates.where(greedy_pairs(candidates.reference, candidates.pred, iou))
    gains = dice_of(iou) if rule == "dice" else 1 + iou
    return candidates.where(optimal_pairs(candidates.reference, candidates.pred, gains))


def describe_matching(protocol: ScoringProtocol) -> str:
    match_iou = cast(MatchIou, protocol.get("match_iou"))
    start = "Objects are matched one to one"
    if match_iou is None:
        return f"{start} where their IoU is above 0.5."
    start += f", {_IN_WORDS[str(protocol['matching'])]},"
    if isinstance(match_iou, list):
        levels = ", ".join(f"{level:g}" for level in match_iou)
        return f"{start} where their IoU is at least each of {levels}; scores are averaged over these levels."
    return f"{start} where their IoU is at least {match_iou:g}." if match_iou else f"{start} where they overlap."
