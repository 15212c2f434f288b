"""torchmetrics classes."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
import torch
from torchmetrics import Metric

from ..engine.evaluator import Scorer
from ..engine.processes import ALONE, Ranks
from ..errors import InputError
from ..options import Options, takes_options
from ..report.report import Report

_OF_TORCHMETRICS = ("process_group", "sync_on_compute", "dist_sync_on_step", "compute_on_cpu")


def streaming_options(given: dict[str, Any]) -> Options:
    """Options for an interface that sees a batch at a time, and so cannot tell whose spacing is whose."""
    options = Options.of(given)
    if np.ndim(options.spacing) == 2:
        raise InputError("Here the option `spacing` is one for all cases. Pass each case's own with its batch.")
    return options


def as_tensor(values: Any, device: torch.device) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float32 if device.type == "mps" else torch.float64, device=device)


class SegmentationMetrics(Metric):
    """All the scores that the options ask for, from one pass over each batch.

    The records are no torchmetrics state: nothing casts them, `MetricCollection` cannot take two metrics for
    one, and a rank with no data is fine. Under a DistributedSampler, pass `case_id`, so that padding counts once.

    >>> target = torch.tensor([[[0, 1, 1, 2]]])
    >>> metrics = SegmentationMetrics(classes=["background", "liver", "tumour"], metrics=["dice"])
    >>> metrics.update(torch.tensor([[[0, 1, 1, 0]]]), target)
    >>> {key: value.item() for key, value in metrics.compute().items()}
    {'dice/mean': 0.5, 'dice/liver': 1.0, 'dice/tumour': 0.0, 'cases': 1.0}
    """

    full_state_update = False
    is_differentiable = False

    @takes_options
    def __init__(self, **options: Any) -> None:
        theirs = {name: options.pop(name) for name in _OF_TORCHMETRICS if name in options}
        super().__init__(compute_with_cache=False, **theirs)  # a cached rank would skip the gather
        self.options = streaming_options(options)
        self.scorer = Scorer(self.options)

    def update(self, pred: Any, target: Any, spacing: Any = None, case_id: Any = None) -> None:
        """Add a batch. A `case_id` that was seen before, on any rank, counts once."""
        self.scorer.update(pred, target, self.options.spacing if spacing is None else spacing, case_id)

    def forward(self, pred: Any, target: Any, spacing: Any = None, case_id: Any = None) -> Any:
        """Add a batch, and give its own scores."""
        measured = self.scorer.measure(pred, target, self.options.spacing if spacing is None else spacing, case_id)
        self.scorer.add(measured)
        self._update_count += 1
        batch = Scorer(self.options, announce=str)
        batch.add(measured)
        self._forward_cache = self._value(Report(batch.results(self._ranks(self.dist_sync_on_step))))
        return self._forward_cache

    def _ranks(self, together: bool) -> Ranks:
        return Ranks.current(self.process_group) if together else ALONE

    def report(self) -> Report:
        """Of all ranks, each of which must call this."""
        return Report(self.scorer.results(self._ranks(self.sync_on_compute)))

    def compute(self) -> Any:
        """The report's scalars, as tensors."""
        return self._value(self.report())

    def _value(self, report: Report) -> Any:
        return dict(zip(report.scalars, as_tensor(list(report.scalars.values()), self.device), strict=True))

    def reset(self) -> None:
        super().reset()
        self.scorer = Scorer(self.options)

    def merge_state(self, incoming_state: Any) -> None:
        """Add the cases of another metric with the same options."""
        if not isinstance(incoming_state, SegmentationMetrics) or incoming_state.options != self.options:
            raise InputError("Only a metric with the same options can be merged. Pass the metric itself.")
        self.scorer.merge(incoming_state.scorer)
        self._update_count += incoming_state.update_count


class _OneScore(SegmentationMetrics):
    metric: ClassVar[str]
    higher_is_better = True

    @takes_options
    def __init__(self, per_class: bool = False, **options: Any) -> None:
        if options.pop("metrics", None):
            raise InputError(f"{type(self).__name__} gives one score. For other `metrics`, use SegmentationMetrics.")
        super().__init__(metrics=[self.metric], **options)
        self.per_class = per_class
        if per_class:  # torchmetrics would squeeze a single class's vector to a scalar
            del self.compute

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if self.per_class:
            del self.compute

    def _value(self, report: Report) -> torch.Tensor:
        return as_tensor(report.means[self.metric][self.per_class], self.device)


class Dice(_OneScore):
    """2 TP / (2 TP + FP + FN): the mean, or with `per_class=True` a value for each class.

    >>> Dice()(torch.tensor([[[0, 1, 1, 1]]]), torch.tensor([[[0, 0, 0, 1]]])).item()
    0.5
    """

    metric = "dice"


class IoU(_OneScore):
    """TP / (TP + FP + FN): the mean, or with `per_class=True` a value for each class."""

    metric = "iou"


class HD95(_OneScore):
    """The 95th percentile of the surface distances, in mm where a spacing is known."""

    metric = "hd95"
    higher_is_better = False


class AUC(_OneScore):
    """The voxel-wise area under the ROC curve of each class against the rest, from logits or probabilities."""

    metric = "auc"
