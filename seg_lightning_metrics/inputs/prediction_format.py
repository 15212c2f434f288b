"""What the arrays mean: where the channel axis is, labels or scores, softmax or sigmoid."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, NamedTuple

from ..errors import InputError
from ..kernels.types import Array, BadValueError, Rule, Survey
from ..options import Options
from .arrays import is_float, precision_of
from .geometry import Spacing


class Reading(NamedTuple):
    """What is settled so far. None is still open."""

    spatial_dims: int | None = None
    pred_type: str | None = None
    activation: str | None = None
    channels: int | None = None

    @classmethod
    def given(cls, options: Options) -> Reading:
        values: list[Any] = [options.spatial_dims, options.pred_type, options.activation]
        return cls(*(None if value == "auto" else value for value in values))

    @property
    def has_scores(self) -> bool:
        return self.pred_type in ("logits", "probabilities")

    def merge(self, other: Reading) -> Reading:
        """What two batches or ranks have settled together."""
        if self == other or not any(self):
            return other
        for option, first, second in zip(self._fields, self, other, strict=True):
            if first is not None and second is not None and first != second:
                if option == "channels":
                    raise InputError(f"Some cases have {first} channels and others {second}. Give all the same.")
                raise InputError(f"Some cases read as {option}={first!r} and others as {second!r}. Set `{option}`.")
        return self._replace(**{option: value for option, value in other._asdict().items() if value is not None})

    def rule(self, channels: int, threshold: float) -> Rule:
        logits = self.pred_type == "logits"
        cut = math.log(threshold / (1 - threshold)) if logits else threshold
        return Rule(self.activation == "softmax" and channels > 1, logits, cut)

    def __str__(self) -> str:
        return " ".join(filter(None, [self.activation, self.pred_type or "masks of 0 and 1"]))


class VoxelError(InputError):
    """A fault in one case of a batch."""

    def __init__(self, message: str, case: int | None = None) -> None:
        super().__init__(message)
        self.case = case


def bad_value(role: str, error: BadValueError) -> VoxelError:
    if math.isnan(error.value):
        cause = "NaN. Look for a diverged model, an overflow in half precision or a faulty transform."
    elif math.isfinite(error.value) and error.value != int(error.value):
        cause = (
            f"{error.value:.6g}, which is not a whole label. Interpolation makes labels fractional: resample them "
            "with nearest neighbours."
        )
    else:
        cause = f"{error.value:.0f}, but labels run from 0 to 65535. If it marks voxels to skip, set `ignore_index`."
    if role == "prediction" and not math.isnan(error.value):
        cause += " If these are scores, give them a channel axis and set `pred_type`."
    return VoxelError(f"The {role} holds {cause}", error.case)


class Side:
    """The prediction or the reference as `(cases, channels, depth, height, width)`, surveyed only if need be."""

    def __init__(self, role: str, array: Array, kernels: Any) -> None:
        self.role, self.array, self.kernels, self.channels = role, array, kernels, array.shape[1]

    def _survey(self, array: Array) -> Survey:
        try:
            return self.kernels.survey(array)
        except BadValueError as error:
            raise bad_value(self.role, error) from None

    @cached_property
    def survey(self) -> Survey:
        return self._survey(self.array)

    def glance(self) -> Survey:
        """At one row, which is enough to know most logits."""
        depth, height = (size // 2 for size in self.array.shape[2:4])
        return self._survey(self.array[:1, :, depth : depth + 1, height : height + 1])

    def could_be_probabilities(self, survey: Survey) -> bool:
        """Blending of windows can carry a probability a rounding error past 1."""
        return survey.low >= -1e-6 and survey.high <= 1 + self.rounding

    @property
    def rounding(self) -> float:
        return max(1e-3, 8 * 2.0 ** -precision_of(self.array))

    @property
    def sums_to_one(self) -> bool:
        return 1 - self.rounding <= self.survey.least_sum and self.survey.most_sum <= 1 + self.rounding

    def require_masks(self) -> None:
        if not self.survey.binary:
            raise InputError(
                f"The {self.role} has {self.channels} channels with values from {self.survey.low:.6g} to "
                f"{self.survey.high:.6g}, but masks hold only 0 and 1. Resample masks with nearest neighbours. "
                "If axis 1 is depth, set spatial_dims=3. Scores must be floats, with `pred_type` not 'labels'."
            )


def with_channel_axes(
    pred: Array, target: Array, spacing: Spacing, reading: Reading, options: Options, kernels: Any
) -> tuple[Array, Array, Reading]:
    """Both arrays as `(cases, channels, *spatial)`."""
    shapes, ranks = (
        f"The prediction is {tuple(pred.shape)} and the reference {tuple(target.shape)}.",
        {pred.ndim, target.ndim},
    )
    if not ranks <= {3, 4, 5} or ranks == {3, 5} or 0 in pred.shape:
        raise InputError(f"{shapes} Give (B, *S) labels or (B, C, *S) channels in 2D or 3D, with the batch axis first.")
    if ranks != {4}:
        dims = 3 if 5 in ranks else 2
    elif options.spatial_dims != "auto":
        dims = int(options.spatial_dims)
    elif pred.shape[1] == target.shape[1] == 1:  # the same either way, unless a spacing names the axis
        dims = 3 if spacing.sizes.shape[1] == 3 and not spacing.from_affine and not _is_soft(pred, kernels) else 2
    elif pred.shape != target.shape:
        dims = 2 if 1 in (pred.shape[1], target.shape[1]) or pred.shape[2:] == target.shape[2:] else 3
    else:
        dims = reading.spatial_dims or _dims_of_four_axes(pred, target, spacing, reading, options, kernels)
        reading = reading._replace(spatial_dims=dims)
    if options.spatial_dims not in ("auto", dims):
        raise InputError(f"{shapes} That is {dims}D, but spatial_dims={options.spatial_dims}. Correct one of them.")
    pred, target = (array if array.ndim == dims + 2 else array[:, None] for array in (pred, target))
    if len(pred) != len(target) or pred.shape[2:] != target.shape[2:]:
        raise InputError(f"{shapes} They differ in cases or size. Bring the prediction to the reference's grid.")
    if pred.shape[1] != target.shape[1] and 1 not in (pred.shape[1], target.shape[1]):
        raise InputError(f"{shapes} They differ along axis 1. Give both the same channels or the same depth.")
    return pred, target, reading


def _is_soft(pred: Array, kernels: Any) -> bool:
    survey = Side("prediction", pred[:, :, None], kernels).survey if is_float(pred) else None
    return survey is not None and (survey.fractional or survey.low < 0)


def _dims_of_four_axes(
    pred: Array, target: Array, spacing: Spacing, reading: Reading, options: Options, kernels: Any
) -> int:
    """Whether two arrays of one shape are (B, C, H, W) or (B, D, H, W)."""
    if spacing.sizes.shape[1] in (2, 3) and not spacing.from_affine:
        return spacing.sizes.shape[1]
    if reading.has_scores or reading.activation or options.needs_scores:
        return 2
    classes, count = options.classes, pred.shape[1]
    unfit = classes and count not in (len(classes.names), len(classes.foreground.names), classes.softmax_channels)
    if unfit and not is_float(pred):
        return 3
    reference = Side("reference", target[:, :, None], kernels)
    if (top := reference.survey.high) > 1 and top != options.ignore_index:
        return 3
    if _is_soft(pred, kernels):
        return 2
    if unfit or Side("prediction", pred[:, :, None], kernels).survey.high > 1:
        return 3
    if reference.sums_to_one:
        return 2
    raise InputError(
        f"In the shape {tuple(pred.shape)}, axis 1 could be channels or depth. Set spatial_dims=2 for (B, C, H, W) "
        "or spatial_dims=3 for (B, D, H, W), or give a spacing."
    )


def settle(pred: Side, target: Side, had_channel_axis: bool, reading: Reading, options: Options) -> Reading:
    """Check a batch against what is settled, and settle what it shows."""
    pred_type = _pred_type(pred, had_channel_axis, reading, options)
    reading = Reading(reading.spatial_dims, pred_type, reading.activation, reading.channels)
    if options.needs_scores and pred_type == "labels":
        names = [metric.name for metric in options.named_metrics if metric.statistic == "histograms"]
        raise InputError(f"{names[0]} needs logits or probabilities, but the prediction is labels. Pass the scores.")
    if reading.has_scores and pred.channels == 1:
        if target.channels > 1 or options.activation == "softmax":
            raise InputError(
                "The prediction has one channel of scores, which is a sigmoid for one class. Give the reference "
                "as one mask or label map, and leave `activation` at 'auto'."
            )
        return reading.merge(Reading(activation="sigmoid", channels=1))
    channels = max(pred.channels, target.channels)
    if channels == 1:
        return reading
    masks = [side for side in (target, pred) if side.channels > 1 and not (side is pred and reading.has_scores)]
    for side in masks:
        side.require_masks()
    activation = reading.activation or _activation(pred, masks, reading, options)
    if activation == "softmax":
        _check_softmax(pred, masks, reading, options)
    return reading.merge(Reading(activation=activation, channels=channels))


def _pred_type(pred: Side, had_channel_axis: bool, reading: Reading, options: Options) -> str | None:
    settled = reading.pred_type
    if not is_float(pred.array):
        if reading.has_scores:
            raise InputError(
                f"The prediction holds integers, but is read as {settled}. Pass floats, or set `pred_type`."
            )
        return "labels"
    if settled in ("logits", "labels"):
        return settled
    if settled == "probabilities":
        if not pred.could_be_probabilities(pred.survey):
            raise InputError(
                f"The prediction runs from {pred.survey.low:.6g} to {pred.survey.high:.6g}, but is read as "
                "probabilities. If the model gives logits, set pred_type='logits'."
            )
        return settled
    if not had_channel_axis and not options.needs_scores:
        return "labels"

    def proves_logits(survey: Survey) -> bool:
        labels = pred.channels == 1 and not options.needs_scores and not survey.fractional
        labels = labels and (survey.low >= 0 or survey.low == options.ignore_index)
        return not labels and not pred.could_be_probabilities(survey)

    if proves_logits(pred.glance()) or proves_logits(pred.survey):
        return "logits"
    if pred.survey.binary:
        return None
    return "probabilities" if pred.survey.fractional else "labels"


def _activation(pred: Side, masks: list[Side], reading: Reading, options: Options) -> str:
    classes, channels = options.classes, max([pred.channels, *(side.channels for side in masks)])
    unsummed = reading.pred_type == "probabilities" and not pred.sums_to_one
    if any(side.survey.most_sum > 1 for side in masks):
        return "sigmoid"
    if classes and classes.fit_sigmoid_only and len(classes.foreground.names) == channels:
        if classes.softmax_channels != channels or unsummed or any(not side.sums_to_one for side in masks):
            return "sigmoid"
        if reading.pred_type == "logits" and not masks:
            raise _two_readings(f"The {channels} channels could be one for each label or one for each region.")
    if gaps := [side for side in masks if not side.sums_to_one]:
        if classes and classes.names[0].lower() == "background" and len(classes.names) == channels and not unsummed:
            return "softmax"
        masked = gaps[0].array != 0
        if not unsummed and (reading.has_scores or 2 * masked[:, 0].sum() > masked.sum()):
            raise _two_readings(
                f"Some voxels of the {gaps[0].role} are in no channel, so channel 0 could be a structure or a "
                "background with padding."
            )
        return "sigmoid"
    if unsummed:
        raise _two_readings(
            "The scores lie between 0 and 1, but do not sum to 1 over the channels. If they are logits, "
            "set pred_type='logits'."
        )
    return "softmax"


def _two_readings(cause: str) -> InputError:
    return InputError(
        f"{cause} Set activation='softmax' if the classes exclude each other and channel 0 is the background, "
        "or activation='sigmoid' if each channel is a class of its own."
    )


def _check_softmax(pred: Side, masks: list[Side], reading: Reading, options: Options) -> None:
    for side in masks:
        if side.survey.most_sum > 1:
            raise InputError(
                f"The {side.role}'s channels overlap, but are read under softmax, where classes exclude each other. "
                "Set activation='sigmoid'."
            )
    stated = options.pred_type != "auto" and options.activation != "auto"
    if reading.pred_type == "probabilities" and not stated and not pred.sums_to_one:
        raise InputError(
            "The scores are read as softmax probabilities, but do not sum to 1. Set both `pred_type` and `activation`."
        )
