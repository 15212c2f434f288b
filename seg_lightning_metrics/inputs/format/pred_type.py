"""Labels, probabilities or logits: a value outside 0 to 1 means logits."""

from __future__ import annotations

import math
from typing import NamedTuple, cast

import numpy as np

from ...kernels.types import ValueSummary
from ...options import Settings
from ..arrays import sample_values
from .input_array import InputArray

OVERSHOOT = 0.5  # by which cubic resampling can carry a probability past 0 or 1
NO_TOTAL = 0
_SAMPLE = 4096  # values of each case that show where its scores gather
_SMALL_SAMPLE = 256


class ValueRange(NamedTuple):
    """What the predictions that are floats have shown, in any order and with any batch size."""

    low: float = math.inf
    high: float = -math.inf
    may_be_labels: bool = True  # each prediction is one channel of whole numbers
    fractional: bool = False
    totals: frozenset[int] = frozenset()  # the whole number that each batch's channels sum to, or NO_TOTAL
    is_confident: bool = False  # some batch lies between 0 and 1, touches both, and is mostly near them
    gathers_at_the_ends: bool = False  # some case leaves that range, but is spread as sharp probabilities are

    def join(self, other: ValueRange) -> ValueRange:
        return ValueRange(
            min(self.low, other.low),
            max(self.high, other.high),
            self.may_be_labels and other.may_be_labels,
            self.fractional or other.fractional,
            self.totals | other.totals,
            self.is_confident or other.is_confident,
            self.gathers_at_the_ends or other.gathers_at_the_ends,
        )

    @property
    def passes(self) -> int:
        """How many softmax outputs were added up, or 0 if the channels are no softmax."""
        return min(self.totals, default=1)

    @property
    def in_unit_range(self) -> bool:
        return self.low >= 0 and self.high <= 1

    @property
    def is_far_outside(self) -> bool:
        """Further from 0 to 1 than resampling can carry probabilities."""
        return self.low <= -OVERSHOOT or self.high >= 1 + OVERSHOOT

    @property
    def are_surely_logits(self) -> bool:
        return self.is_far_outside and not self.may_be_labels and not self.passes

    @property
    def are_surely_probabilities(self) -> bool:
        if self.passes:
            return self.fractional and self.high - self.low > self.passes / 2
        return self.in_unit_range and self.is_confident

    @property
    def is_centred(self) -> bool:
        """Resampling carries probabilities about as far below 0 as above 1."""
        return abs(self.low + self.high - 1) < 0.1


def with_values_of(pred: InputArray, known: ValueRange) -> ValueRange:
    """Once negative logits are certain, no more values are read. One row is usually enough for that."""
    if known.are_surely_logits and known.low < 0:
        return known
    row = _range_of(pred, pred.summary_of_one_row())
    if row.are_surely_logits and row.low < 0:
        return known.join(row)
    own = _range_of(pred, pred.summary)
    if own.passes or not own.fractional or own.is_far_outside:
        return known.join(own)
    if 1 < own.high <= 1 + pred.rounding and (known.is_confident or _has_more_at_1_than_halfway(pred)):
        own = own._replace(high=1)  # the blending of sliding windows has rounded them past 1
    if own.in_unit_range:
        return known.join(own._replace(is_confident=known.is_confident or _is_confident(pred, own)))
    return known.join(own._replace(gathers_at_the_ends=known.gathers_at_the_ends or _gathers_at_the_ends(pred)))


def _range_of(pred: InputArray, summary: ValueSummary) -> ValueRange:
    low = 0 if -1e-6 <= summary.low < 0 else summary.low
    is_empty = pred.channels > 1 and summary.low == summary.high == 0  # padding, beside a softmax
    totals = frozenset([] if is_empty else [_total(pred, summary)])
    return ValueRange(low, summary.high, pred.channels == 1 and not summary.fractional, summary.fractional, totals)


def _total(pred: InputArray, summary: ValueSummary) -> int:
    """The whole number that the channels sum to. Interpolation keeps the sum, even where it overshoots."""
    if pred.channels == 1 or not math.isfinite(summary.most_sum):
        return NO_TOTAL
    total = round(summary.most_sum)
    if total < 1 or summary.low < -OVERSHOOT * total:
        return NO_TOTAL
    # Rounding lets any large sum pass for a whole one. Probabilities then still come near 0, unlike shifted logits.
    is_shifted = total * pred.rounding >= 0.5 and summary.low > 0.5 * total / pred.channels
    is_padded = total == 1 and summary.least_sum == 0 and pred.sums_to_one_or_zero
    return total if (pred.sums_to(total, summary) or is_padded) and not is_shifted else NO_TOTAL


def _has_more_at_1_than_halfway(pred: InputArray) -> bool:
    scores = cast(np.ndarray, pred.array)  # a tensor has these operators too
    at_1 = (scores >= 1 - pred.rounding).sum()
    halfway = (abs(scores - 0.5) <= pred.rounding).sum()
    return bool(at_1 >= halfway)


def _is_confident(pred: InputArray, own: ValueRange) -> bool:
    """Logits hardly ever come so close to both 0 and 1. An exact 0 says nothing, because a ReLU gives it too."""
    if (own.low or 1) * (1 - own.high) > 1e-4:
        return False
    scores = sample_values(pred.array[:1], _SMALL_SAMPLE)
    return bool(np.count_nonzero(np.abs(scores - 0.5) > 0.35) > scores.size / 2)


def _gathers_at_the_ends(pred: InputArray) -> bool:
    scores = sample_values(pred.array, _SAMPLE)
    to_an_end = np.minimum(np.abs(scores), np.abs(scores - 1))
    at_zero = np.mean((np.abs(scores) < 0.005) & (scores != 0), axis=1)
    at_one = np.mean(np.abs(scores - 1) < 0.1, axis=1)
    between = np.mean((scores > 0.5) & (scores < 0.9), axis=1)
    return bool(((np.mean(to_an_end < 0.1, axis=1) > 0.8) & ((at_zero > 0.5) | (at_one > between))).any())


def pred_type_of(values: ValueRange, settings: Settings, must_be_scores: bool) -> str:
    """Floats of only 0 and 1 are "masks", until other values show what they are."""
    if values.in_unit_range:
        return "probabilities" if values.fractional else "masks"
    has_no_bad_label = (values.low >= 0 or values.low in settings.ignored_labels) and values.high < math.inf
    if values.may_be_labels and not must_be_scores and (has_no_bad_label or settings.has_ids):
        return "labels"
    is_sharp = values.gathers_at_the_ends or values.is_confident
    is_resampled = is_sharp and values.is_centred and not values.is_far_outside
    return "probabilities" if values.fractional and (values.passes or is_resampled) else "logits"


def is_sum_of_sigmoids(values: ValueRange) -> bool:
    """Whether the scores lie from just above 0 to just under a whole number."""
    return values.fractional and 0 < values.low < 0.01 and values.high > 1.5 and -values.high % 1 < 1e-3


def doubt_about_logits(values: ValueRange, settings: Settings) -> str:
    """A sigmoid's logits are cut at 0, so probabilities that are read as logits would be nearly all foreground."""
    found = f"The scores run from {values.low:.3g} to {values.high:.3g}."
    starts_near_zero = 0 < values.low < 0.3 * values.high
    may_be_interpolated = (values.low == 0 and values.high % 1 == 0) or (values.low >= 0 and settings.has_ids)
    if values.fractional and (starts_near_zero or may_be_interpolated):
        return (
            f"{found} If they are a sum of probabilities, divide it by the number of passes. If they are labels made "
            "fractional by interpolation, resample them with nearest neighbours. If they are logits, set "
            "pred_type='logits'."
        )
    barely_negative = 0 < -values.low < 0.35 * values.high and not values.is_far_outside
    if barely_negative and (values.gathers_at_the_ends or values.is_centred):
        return (
            f"{found} If they are probabilities, for example after cubic resampling, set pred_type='probabilities'. "
            "If they are logits, set pred_type='logits'."
        )
    return ""
