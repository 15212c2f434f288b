"""Softmax or sigmoids: what the masks and the classes say about several channels."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from ...classes import Classes
from ...errors import InputError
from ..arrays import sample_voxels
from .input_array import InputArray

# What some case's masks show. "gaps" are voxels in no channel, and a one-hot case has none, and two classes or more.
MaskSign = Literal[
    "overlap",
    "no overlap",
    "one-hot",
    "one-hot with every class",
    "gaps",
    "channel 0 exceeds the gaps",
    "channel 0 exceeds the others",
    "the others exceed channel 0",
]
MaskSigns = frozenset[MaskSign]

CHOOSE = (
    "Set activation='softmax' if the classes exclude each other and channel 0 is the background, or "
    "activation='sigmoid' if each channel is a class of its own."
)
_GAPS = f"Some voxels are in no channel, so channel 0 could be a structure or a background with padding. {CHOOSE}"
_SAMPLE = 1024  # voxels of each case


class Activation(NamedTuple):
    name: str
    is_certain: bool = True
    doubt: str = ""  # another reading is possible
    question: str = ""  # another reading is as likely


def with_masks_of(masks: InputArray, known: MaskSigns) -> MaskSigns:
    masks.require_masks()
    if masks.summary.most_sum > 1:
        return known | {"overlap"}
    if "overlap" in known or "one-hot with every class" in known:
        return known
    shares = sample_voxels(masks.array, _SAMPLE).mean(axis=2, dtype=float)
    first = shares[:, 0]
    others = shares[:, 1:].sum(axis=1)
    gaps = (1 - first - others).round(6)
    by_case: dict[MaskSign, np.ndarray] = {
        "no overlap": gaps >= 0,
        "one-hot": (gaps == 0) & (others > 0),
        "one-hot with every class": (gaps == 0) & (shares[gaps == 0] > 0).any(axis=0).all(),
        "gaps": gaps > 0,
        "channel 0 exceeds the gaps": (gaps > 0) & (first > gaps),
        "channel 0 exceeds the others": first > others,
        "the others exceed channel 0": first < others,
    }
    return known | {sign for sign, cases in by_case.items() if cases.any()}


def has_gaps(masks: MaskSigns) -> bool:
    """Beside a case that is one-hot, gaps are padding."""
    return "gaps" in masks and "one-hot" not in masks


def activation_of(
    masks: MaskSigns, channels: int, classes: Classes | None, pred_type: str, may_be_softmax: bool
) -> Activation:
    """`masks` are the signs of the sides that hold a mask in each channel. `may_be_softmax` is about the scores."""
    if "overlap" in masks:
        return Activation("sigmoid")
    if classes and classes.suggest_sigmoid and len(classes.foreground.names) == channels:
        if classes.softmax_channels != channels:
            return Activation("sigmoid")
        if not may_be_softmax or has_gaps(masks):
            return Activation("sigmoid", is_certain=False)
        if pred_type == "logits" and not masks:
            raise InputError(f"The {channels} channels could be one for each label or one for each region. {CHOOSE}")
    if not may_be_softmax and has_gaps(masks):
        return Activation("sigmoid", is_certain=False)
    names_a_background = classes and classes.background_is_plain and len(classes.names) == channels
    if names_a_background or not has_gaps(masks):
        return Activation("softmax", is_certain=not masks or "one-hot with every class" in masks)
    if "channel 0 exceeds the gaps" in masks and "the others exceed channel 0" not in masks:
        return Activation("sigmoid", is_certain=False, question=_GAPS)
    looks_padded = "channel 0 exceeds the others" in masks and "the others exceed channel 0" not in masks
    is_doubtful = looks_padded or pred_type in ("logits", "probabilities")
    return Activation("sigmoid", is_certain=False, doubt=_GAPS if is_doubtful else "")
