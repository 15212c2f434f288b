"""The format of a model's predictions follows from the options and from the evidence of all its batches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, cast

from ...errors import InputError
from ...options import Settings
from ..arrays import is_float
from .activation import CHOOSE, Activation, MaskSigns, activation_of, with_masks_of
from .input_array import InputArray
from .pred_type import NO_TOTAL, ValueRange, doubt_about_logits, is_sum_of_sigmoids, pred_type_of, with_values_of
from .prediction_format import PredictionFormat

_NO_SOFTMAX = (
    "The scores lie between 0 and 1, but do not sum to 1 over the channels. If they are logits, set "
    f"pred_type='logits'. Otherwise set pred_type='probabilities', and choose the activation. {CHOOSE}"
)


class Evidence(NamedTuple):
    """What the batches so far have shown. Evidence depends on neither their order nor their size."""

    spatial_dims: int | None = None  # set if the values of arrays with four axes had to decide
    channels: int | None = None  # set if the prediction or the reference has several channels
    has_integers: bool = False  # some prediction was not of floats
    values: ValueRange = ValueRange()
    reference_masks: MaskSigns = frozenset()
    predicted_masks: MaskSigns = frozenset()

    def join(self, other: Evidence) -> Evidence:
        shapes = PredictionFormat(self.spatial_dims, channels=self.channels)
        shapes = shapes.merge(PredictionFormat(other.spatial_dims, channels=other.channels))
        return Evidence(
            shapes.spatial_dims,
            shapes.channels,
            self.has_integers or other.has_integers,
            self.values.join(other.values),
            self.reference_masks | other.reference_masks,
            self.predicted_masks | other.predicted_masks,
        )

    def lasting(self) -> dict[str, object]:
        """What stays true while a model trains, as plain data for a checkpoint. How its scores are spread does not."""
        values = self.values
        return {
            "spatial_dims": self.spatial_dims,
            "range": [float(values.low), float(values.high)],
            "fractional": bool(values.fractional),
            "has_no_total": NO_TOTAL in values.totals,
            "reference_masks": sorted(self.reference_masks),
        }

    @classmethod
    def from_lasting(cls, plain: Mapping[str, object]) -> Evidence:
        low, high = cast(list[float], plain["range"])
        fractional = bool(plain["fractional"])
        totals = frozenset([NO_TOTAL] if plain["has_no_total"] else [])
        return cls(
            spatial_dims=cast(int | None, plain["spatial_dims"]),
            values=ValueRange(low, high, not fractional, fractional, totals),
            reference_masks=frozenset(cast(MaskSigns, plain["reference_masks"])),
        )


NO_EVIDENCE = Evidence()


class Reading(NamedTuple):
    """The likeliest format, and what later batches may still change."""

    format: PredictionFormat = PredictionFormat()
    is_certain: bool = False
    doubt: str = ""  # another reading is possible. A young network can cause that, so only `evaluate` and files refuse
    question: str = ""  # another reading is as likely, so the user must choose

    @property
    def note(self) -> str:
        """What a user must be told if this reading is used although another is possible."""
        remedy = self.question or self.doubt
        return remedy and f"The prediction was read as {self.format}. {remedy}"


def with_batch(known: Evidence, pred: InputArray | None, reference: InputArray, settings: Settings) -> Evidence:
    """`pred` is None if the prediction could not be read."""
    stated = settings.options["pred_type"]
    values = known.values
    predicted_masks = known.predicted_masks
    if pred and is_float(pred.array) and stated in ("auto", "probabilities"):
        values = with_values_of(pred, values)
    if pred and pred.channels > 1:
        only_0_and_1 = stated == "auto" and values.in_unit_range and not values.fractional
        holds_masks = not is_float(pred.array) or stated == "labels" or only_0_and_1
        if holds_masks and pred.summary.high != 0:  # a collapsed network shows nothing about its classes
            predicted_masks = with_masks_of(pred, predicted_masks)
    reference_masks = known.reference_masks
    if reference.channels > 1:
        reference_masks = with_masks_of(reference, reference_masks)
    has_integers = known.has_integers or (pred is not None and not is_float(pred.array))
    return Evidence(known.spatial_dims, known.channels, has_integers, values, reference_masks, predicted_masks)


def reading_of(evidence: Evidence, settings: Settings, must_be_scores: bool) -> Reading:
    """Raises an error for a set-up that no later batch can mend."""
    values = evidence.values
    if "overlap" in evidence.reference_masks:  # then channels that sum to 1 do so by chance
        values = values._replace(totals=frozenset([NO_TOTAL]))
    pred_type = _pred_type(evidence.has_integers, values, settings, must_be_scores)
    is_stated = settings.options["pred_type"] != "auto"
    is_certain = is_stated or pred_type == "labels" or values.are_surely_logits or values.are_surely_probabilities
    found = PredictionFormat(evidence.spatial_dims, pred_type, channels=evidence.channels)
    if evidence.channels:
        reading = _with_activation(Reading(found, is_certain), evidence, values, settings)
    elif found.has_scores:
        reading = Reading(found._replace(activation="sigmoid", channels=1), is_certain)
    else:
        return Reading(found, is_certain)
    if is_stated or reading.format.pred_type != "logits" or reading.format.activation != "sigmoid":
        return reading
    if is_sum_of_sigmoids(values):
        return reading._replace(question=doubt_about_logits(values, settings))
    return reading._replace(doubt=reading.doubt or doubt_about_logits(values, settings))


def _pred_type(has_integers: bool, values: ValueRange, settings: Settings, must_be_scores: bool) -> str:
    stated = str(settings.options["pred_type"])
    pred_type = pred_type_of(values, settings, must_be_scores) if stated == "auto" else stated
    if has_integers and pred_type in ("logits", "probabilities"):
        raise InputError(f"The prediction holds integers, but is read as {pred_type}. Pass floats, or set `pred_type`.")
    if stated == "probabilities" and values.is_far_outside and not values.passes:
        raise InputError(
            f"The prediction runs from {values.low:.6g} to {values.high:.6g}, but is read as probabilities. If the "
            "model gives logits, set pred_type='logits'. If this is a sum of several passes, divide it by their number."
        )
    return "labels" if has_integers else pred_type


def _with_activation(reading: Reading, evidence: Evidence, values: ValueRange, settings: Settings) -> Reading:
    found = reading.format
    masks = evidence.reference_masks if found.has_scores else evidence.reference_masks | evidence.predicted_masks
    are_probabilities = found.pred_type == "probabilities"
    may_be_softmax = not are_probabilities or values.passes > 0
    stated = str(settings.options["activation"])
    activation = Activation(stated)
    if stated == "auto":
        activation = activation_of(masks, found.channels or 0, settings.classes, str(found.pred_type), may_be_softmax)
    if activation.name == "softmax" and "overlap" in masks:
        raise InputError(
            "The channels overlap, but are read under softmax, where classes exclude each other. "
            "Set activation='sigmoid'."
        )
    passes = values.passes if are_probabilities else 0
    found = found._replace(activation=activation.name, passes=passes if passes > 1 else None)
    # Masks that were thresholded one by one may overlap in a later case.
    may_overlap = not found.has_scores and activation.name == "softmax" and "gaps" in evidence.predicted_masks
    is_certain = reading.is_certain and activation.is_certain and not may_overlap
    reading = Reading(found, is_certain, activation.doubt, activation.question)
    if passes and len(values.totals) > 1:
        sums = sorted(values.totals)
        raise InputError(f"The probabilities of some cases sum to {sums[0]}, and others to {sums[1]}. Average them.")
    if activation.name == "sigmoid" or may_be_softmax:
        return reading
    if settings.options["pred_type"] != "auto":
        return reading._replace(question=_NO_SOFTMAX if stated == "auto" else "")
    # The logits of a young network may lie between 0 and 1. The largest channel wins in either case.
    as_logits = Reading(found._replace(pred_type="logits"), activation.is_certain, doubt=_NO_SOFTMAX)
    return as_logits._replace(question=_NO_SOFTMAX) if values.are_surely_probabilities else as_logits
