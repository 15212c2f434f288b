"""What a prediction's values are: labels, logits or probabilities, under a softmax or sigmoids."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from ..errors import InputError
from ..kernels.types import DecisionRule
from ..options import Settings

# Floats of only 0 and 1 are scored as masks. If they turn out to be logits, this tells what their probabilities were.
Undecided = Literal["zeros", "one-hot", "mixed"]
READ_AS_MASKS = "Scores of only 0 and 1 were read as masks, and later ones as logits. Set `pred_type`."


class PredictionFormat(NamedTuple):
    """What the options and the batches so far have shown. None is not known yet."""

    spatial_dims: int | None = None
    pred_type: str | None = None
    activation: str | None = None
    channels: int | None = None
    passes: int | None = None  # how many softmax outputs were added up, as test-time augmentation does
    undecided: Undecided | None = None  # what the batches held that came before `pred_type` was known

    @classmethod
    def given_by(cls, settings: Settings) -> PredictionFormat:
        options = settings.options
        spatial_dims = options["spatial_dims"]
        return cls(
            None if spatial_dims == "auto" else spatial_dims,
            None if options["pred_type"] == "auto" else options["pred_type"],
            None if options["activation"] == "auto" else options["activation"],
        )

    @property
    def has_scores(self) -> bool:
        return self.pred_type in ("logits", "probabilities")

    def merge(self, other: PredictionFormat) -> PredictionFormat:
        """What two batches or processes show together. They must not contradict each other."""
        if self == other or not any(self):
            return other
        for field, first, second in zip(self._fields, self, other, strict=True):
            if first is None or second is None or first == second:
                continue
            if field == "undecided":
                other = other._replace(undecided="mixed")
                continue
            if field == "channels":
                raise InputError(f"Some cases have {first} channels and others {second}. Give all the same.")
            if field == "passes":
                raise InputError(
                    f"The probabilities of some cases sum to {first}, and others to {second}. Average them."
                )
            raise InputError(f"Some cases read as {field}={first!r} and others as {second!r}. Set `{field}`.")
        return self._replace(**{field: value for field, value in other._asdict().items() if value is not None})

    def decision_rule(self, channels: int, threshold: float) -> DecisionRule:
        logits = self.pred_type == "logits"
        cut = math.log(threshold / (1 - threshold)) if logits else threshold
        return DecisionRule(self.activation == "softmax" and channels > 1, logits, cut)

    def __str__(self) -> str:
        words = " ".join(filter(None, [self.activation, self.pred_type or "masks of 0 and 1"]))
        return f"{words}, summed over {self.passes} passes" if (self.passes or 1) > 1 else words
