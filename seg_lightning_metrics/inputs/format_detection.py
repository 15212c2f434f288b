"""Tell the format of a prediction from its values. Where two formats fit, the error names the option to set."""

from __future__ import annotations

import numpy as np

from ..errors import InputError
from ..kernels.types import ValueSummary
from ..options import Settings
from .arrays import is_float, sample_values
from .prediction_format import PredictionFormat, Undecided
from .values import Values

_OVERSHOOT = 0.5  # by which cubic resampling can carry a probability past 0 or 1
_SAMPLE = 4096  # values of each case that show how the scores are spread


def detect_format(
    pred: Values, reference: Values, known: PredictionFormat, settings: Settings, must_be_scores: bool, squeezed: bool
) -> PredictionFormat:
    """Check a batch against the known format, and add what the batch shows.

    `squeezed` means that the prediction came with no channel axis.
    """
    pred_type = _pred_type(pred, known, settings, must_be_scores, squeezed)
    found = known._replace(pred_type=pred_type)
    if pred_type is None:
        found = found.merge(PredictionFormat(undecided=_kind_of_masks(pred)))
    channels = max(pred.channels, reference.channels)
    if found.has_scores and pred.channels == 1:
        if reference.channels > 1 or settings.options["activation"] == "softmax":
            raise InputError(
                "The prediction has one channel of scores, which is a sigmoid for one class. Give the reference "
                "as one mask or label map, and leave `activation` at 'auto'."
            )
        found = found.merge(PredictionFormat(activation="sigmoid", channels=1))
    elif channels > 1 and found.has_scores and known.pred_type is None and reference.channels == 1:
        # Masks of 0 and 1 may have suggested another activation than these first scores do.
        as_given = found._replace(activation=PredictionFormat.given_by(settings).activation)
        found = found.merge(_with_activation(pred, reference, as_given, settings))
    elif channels > 1:
        found = _with_activation(pred, reference, found, settings)
    if known.pred_type is None and found.pred_type == "logits" and found.activation == "sigmoid":
        return found._replace(pred_type=_logits_or_stray_probabilities(pred))
    return found


def _pred_type(
    pred: Values, known: PredictionFormat, settings: Settings, must_be_scores: bool, squeezed: bool
) -> str | None:
    """None for floats that are all 0 or 1, which could be any of the three."""
    if not is_float(pred.array):
        if known.has_scores:
            raise InputError(
                f"The prediction holds integers, but is read as {known.pred_type}. Pass floats, or set `pred_type`."
            )
        return "labels"
    if known.pred_type == "probabilities":
        _check_probabilities(pred, stated=settings.options["pred_type"] != "auto")
    if known.pred_type:
        return known.pred_type

    def could_be_labels(summary: ValueSummary) -> bool:
        if pred.channels > 1 or must_be_scores:
            return False
        if summary.low < 0 and summary.low not in settings.ignored_labels:
            return (squeezed or settings.has_ids) and not summary.fractional
        # Without a channel axis, fractions above 1 are interpolated labels, and the error for those says so.
        return not summary.fractional or (squeezed and summary.high > 1 + _OVERSHOOT / 2)

    def shows_logits(summary: ValueSummary) -> bool:
        return not could_be_labels(summary) and not pred.within_unit_range(summary) and not _passes(pred, summary)

    if shows_logits(pred.summary_of_one_row()) or shows_logits(pred.summary):
        return "logits"
    if pred.summary.binary:
        return None
    if could_be_labels(pred.summary):
        return "labels"
    return "probabilities" if pred.summary.fractional else "logits"


def _kind_of_masks(pred: Values) -> Undecided:
    if pred.summary.high == 0:
        return "zeros"
    return "one-hot" if pred.sums_to_one else "mixed"


def _passes(pred: Values, summary: ValueSummary) -> int:
    """How many softmax outputs these are the sum of, or 0. Interpolation keeps the sum, even where it overshoots."""
    if pred.channels == 1 or not np.isfinite(summary.most_sum):
        return 0
    total = round(summary.most_sum)
    fits = total >= 1 and pred.sums_to(total, summary) and summary.low >= -_OVERSHOOT * total
    # Rounding lets any large sum pass for a whole one. Probabilities then still come near 0, unlike shifted logits.
    is_shifted = total * pred.rounding >= 0.5 and summary.low > 0.5 * total / pred.channels
    return total if fits and not is_shifted else 0


def _check_probabilities(pred: Values, stated: bool) -> None:
    summary = pred.summary
    if pred.within_unit_range(summary) or _passes(pred, summary):
        return
    if _could_overshoot(summary) and (stated or _shares_at_the_ends(pred).sum() > 0.5):
        return
    raise InputError(
        f"The prediction runs from {summary.low:.6g} to {summary.high:.6g}, but is read as probabilities. If the "
        "model gives logits, set pred_type='logits'. If this is a sum of several passes, divide it by their number."
    )


def _could_overshoot(summary: ValueSummary) -> bool:
    return summary.low > -_OVERSHOOT and summary.high < 1 + _OVERSHOOT


def _shares_at_the_ends(pred: Values) -> np.ndarray:
    """The shares of the scores that lie near 0 and near the top, where probabilities gather."""
    high = pred.summary.high
    top = min(high, 1) if high < 1 + _OVERSHOOT else round(high)
    scaled = sample_values(pred.array, _SAMPLE) / top
    return np.array([np.mean(np.abs(scaled) < 0.15), np.mean(np.abs(scaled - 1) < 0.15)])


def _logits_or_stray_probabilities(pred: Values) -> str:
    """Sigmoid scores outside 0 to 1 are logits, unless they look like probabilities that were resampled or added up.

    A sigmoid's logits are cut at 0, so the wrong choice would turn nearly every voxel into foreground.
    """
    row = pred.summary_of_one_row()
    if row.low < -2 * _OVERSHOOT:  # so there is no need to read them all
        return "logits"
    summary = pred.summary
    if not 0 < summary.high < np.inf or -summary.low > 0.35 * summary.high:
        return "logits"
    near_zero, near_top = _shares_at_the_ends(pred)
    reaches_both_ends = _could_overshoot(summary) and summary.low < 0.1 and summary.high > 0.9
    if reaches_both_ends and summary.high > 0.99 and near_zero > 0.05 and near_zero + near_top > 0.8:
        return "probabilities"
    sample = sample_values(pred.array, _SAMPLE)
    fills_unit_range = reaches_both_ends and np.mean((sample >= 0) & (sample <= 1)) > 0.9
    gathers_at_the_ends = near_zero > 0.05 and near_zero + near_top > 0.5
    starts_at_zero = summary.high > 1 and -0.02 < summary.low / summary.high < 0.3  # as logits, all is foreground
    if not (fills_unit_range or gathers_at_the_ends or starts_at_zero):
        return "logits"
    remedy = (
        "If they are probabilities, for example after cubic resampling, set pred_type='probabilities'."
        if _could_overshoot(summary)
        else "If they are a sum of probabilities, divide it by the number of passes. If they are labels made "
        "fractional by interpolation, resample them with nearest neighbours."
    )
    raise InputError(
        f"The scores run from {summary.low:.3g} to {summary.high:.3g}, but are spread as probabilities are. {remedy} "
        "If they are logits, set pred_type='logits'."
    )


def _with_activation(pred: Values, reference: Values, known: PredictionFormat, settings: Settings) -> PredictionFormat:
    masks = [reference] if known.has_scores else [reference, pred]
    masks = [side for side in masks if side.channels > 1]
    for side in masks:
        side.require_masks()
    probabilities = known.pred_type == "probabilities"
    passes = _passes(pred, pred.summary) if probabilities else 0
    is_softmax_output = not probabilities or passes > 0 or pred.sums_to_one_or_zero
    activation = known.activation or _activation(pred, masks, known, settings, is_softmax_output)
    if activation == "softmax":
        _check_softmax(masks, settings, is_softmax_output)
    channels = max(pred.channels, reference.channels)
    return known.merge(PredictionFormat(activation=activation, channels=channels, passes=passes or None))


def _activation(
    pred: Values, masks: list[Values], known: PredictionFormat, settings: Settings, is_softmax_output: bool
) -> str:
    """`masks` are the sides that hold a mask in each channel. `is_softmax_output` is whether the scores could be."""
    if any(side.summary.most_sum > 1 for side in masks):
        return "sigmoid"
    classes = settings.classes
    channels = max(side.channels for side in [pred, *masks])
    with_gaps = [side for side in masks if not side.sums_to_one]
    if classes and classes.suggest_sigmoid and len(classes.foreground.names) == channels:
        if classes.softmax_channels != channels or not is_softmax_output or with_gaps:
            return "sigmoid"
        if known.pred_type == "logits" and not masks:
            raise _softmax_or_sigmoid(f"The {channels} channels could be one for each label or one for each region.")
    if not is_softmax_output:
        if with_gaps:
            return "sigmoid"
        raise _softmax_or_sigmoid(
            "The scores lie between 0 and 1, but do not sum to 1 over the channels. If they are logits, "
            "set pred_type='logits'."
        )
    if not with_gaps or (classes and classes.background_is_plain and len(classes.names) == channels):
        return "softmax"
    inside = with_gaps[0].array != 0
    channel_0_is_largest = 2 * inside[:, 0].sum() > inside.sum()
    if known.has_scores or channel_0_is_largest:
        raise _softmax_or_sigmoid(
            f"Some voxels of the {with_gaps[0].role} are in no channel, so channel 0 could be a structure or a "
            "background with padding."
        )
    return "sigmoid"


def _softmax_or_sigmoid(cause: str) -> InputError:
    return InputError(
        f"{cause} Set activation='softmax' if the classes exclude each other and channel 0 is the background, "
        "or activation='sigmoid' if each channel is a class of its own."
    )


def _check_softmax(masks: list[Values], settings: Settings, is_softmax_output: bool) -> None:
    for side in masks:
        if side.summary.most_sum > 1:
            raise InputError(
                f"The {side.role}'s channels overlap, but are read under softmax, where classes exclude each other. "
                "Set activation='sigmoid'."
            )
    stated = settings.options["pred_type"] != "auto" and settings.options["activation"] != "auto"
    if not is_softmax_output and not stated:
        raise InputError(
            "The scores are read as softmax probabilities, but do not sum to 1. If they are logits, set "
            "pred_type='logits'. To score them as they are, set pred_type='probabilities' and activation='softmax'."
        )
