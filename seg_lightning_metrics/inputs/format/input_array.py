"""A look at the values of a prediction or a reference, and the errors for values that cannot be scored."""

from __future__ import annotations

import math
from functools import cached_property

from ...errors import CaseError, InputError, PredictionError
from ...kernels.backend import Backend
from ...kernels.types import Array, BadValueError, ValueSummary
from ..arrays import exact_bits, is_float


class InputArray:
    """An array of the shape `(cases, channels, depth, height, width)`. It is read in full only if that is needed."""

    def __init__(self, role: str, array: Array, backend: Backend) -> None:
        self.role = role  # "prediction" or "reference"
        self.array = array
        self.backend = backend
        self.channels = array.shape[1]

    @cached_property
    def summary(self) -> ValueSummary:
        return self._summarize(self.array)

    def summary_of_one_row(self) -> ValueSummary:
        """One row is usually enough to show that values are logits."""
        depth = self.array.shape[2] // 2
        height = self.array.shape[3] // 2
        return self._summarize(self.array[:1, :, depth : depth + 1, height : height + 1])

    def _summarize(self, array: Array) -> ValueSummary:
        try:
            return self.backend.summarize_values(array)
        except BadValueError as error:
            raise bad_value(self.role, error) from None

    @property
    def rounding(self) -> float:
        """The error that a probability may have, for example after the blending of sliding windows."""
        return max(1e-3, 8 * 2.0 ** -exact_bits(self.array))

    def sums_to(self, total: float, summary: ValueSummary) -> bool:
        """Whether the channels add up to this at every voxel."""
        error = total * self.rounding
        return total - error <= summary.least_sum and summary.most_sum <= total + error

    @property
    def sums_to_one(self) -> bool:
        return self.sums_to(1, self.summary)

    @property
    def sums_to_one_or_zero(self) -> bool:
        """Softmax probabilities do, after they were padded with zeros."""
        if self.sums_to_one or self.summary.least_sum != 0:
            return self.sums_to_one
        sums = self.array.sum(1)
        return bool(((sums == 0) | (abs(sums - 1) <= self.rounding)).all())

    @property
    def are_scores(self) -> bool:
        """Whether the array holds floats that cannot be labels."""
        return is_float(self.array) and (self.summary.fractional or self.summary.low < 0)

    def require_masks(self) -> None:
        if not self.summary.binary:
            raise InputError(
                f"The {self.role} has {self.channels} channels with values from {self.summary.low:.6g} to "
                f"{self.summary.high:.6g}, but masks hold only 0 and 1. Resample masks with nearest neighbours. "
                "If axis 1 is depth, set spatial_dims=3. Scores must be floats, with `pred_type` not 'labels'."
            )


def bad_value(role: str, error: BadValueError) -> CaseError:
    value = error.value
    kind = PredictionError if role == "prediction" else CaseError
    if math.isnan(value):
        cause = "NaN. Look for a diverged model, an overflow in half precision or a faulty transform."
        return kind(f"The {role} holds {cause}", error.case)
    if not math.isfinite(value) or value == int(value):
        cause = f"{value:.0f}, but labels run from 0 to 65535. If it marks voxels to skip, set `ignore_index`."
        if value > 0:
            cause += " If each value is one object, set instances='ids'."
    elif 0 < value < 1 and abs(255 * value - round(255 * value)) < 1e-4:
        cause = (
            f"{value:.6g}, which is {round(255 * value)} / 255. torchvision's ToTensor divides labels by 255: "
            "convert masks with PILToTensor or torch.as_tensor. If they were interpolated, use nearest neighbours."
        )
    else:
        cause = (
            f"{value:.6g}, which is not a whole label. Interpolation makes labels fractional: resample them "
            "with nearest neighbours."
        )
    if role == "prediction":
        cause += " If these are scores, set `pred_type`."
    return kind(f"The {role} holds {cause}", error.case)
