"""What a prediction's values are: labels, logits or probabilities, under a softmax or sigmoids."""

from __future__ import annotations

import math
from typing import NamedTuple

from ...errors import InputError
from ...kernels.types import DecisionRule


class PredictionFormat(NamedTuple):
    """How a batch is read. None is not known, or does not apply."""

    spatial_dims: int | None = None
    pred_type: str | None = None  # "masks" are floats of only 0 and 1, which may also be labels or probabilities
    activation: str | None = None
    channels: int | None = None
    passes: int | None = None  # how many softmax outputs were added up, as test-time augmentation does

    @property
    def has_scores(self) -> bool:
        return self.pred_type in ("logits", "probabilities")

    def merge(self, other: PredictionFormat) -> PredictionFormat:
        """The format of two batches together. They must not contradict each other."""
        if self == other or not any(self):
            return other
        merged = self._asdict()
        for field, first, second in zip(self._fields, self, other, strict=True):
            if first is None or (first == "masks" and second in ("labels", "probabilities")):
                merged[field] = second
            elif second is None or first == second or (second == "masks" and first in ("labels", "probabilities")):
                continue
            elif field == "channels":
                raise InputError(f"Some cases have {first} channels and others {second}. Give all the same.")
            elif field == "passes":
                raise InputError(
                    f"The probabilities of some cases sum to {first}, and others to {second}. Average them."
                )
            elif "masks" in (first, second):
                raise InputError("Some cases hold only 0 and 1, and others logits. If all are, set pred_type='logits'.")
            else:
                raise InputError(
                    f"Some cases read as {field}={first!r}, and others as {field}={second!r}. Set `{field}`."
                )
        return PredictionFormat(**merged)

    def decision_rule(self, channels: int, threshold: float) -> DecisionRule:
        logits = self.pred_type == "logits"
        cut = math.log(threshold / (1 - threshold)) if logits else threshold
        return DecisionRule(self.activation == "softmax" and channels > 1, logits, cut)

    def __str__(self) -> str:
        values = "masks of 0 and 1" if self.pred_type in (None, "masks") else self.pred_type
        words = " ".join(filter(None, [self.activation, values]))
        return f"{words}, summed over {self.passes} passes" if (self.passes or 1) > 1 else words
