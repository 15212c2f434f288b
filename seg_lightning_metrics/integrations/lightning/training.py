"""Scores the training batches."""

from __future__ import annotations

from collections.abc import Mapping

import torch

from ...engine.plan import plan_for
from ...engine.records import COUNTS
from ..adapter import Keys
from ..epoch import StepOptions


def training_options(options: StepOptions) -> StepOptions:
    """Training batches are often patches, so they get only the metrics of counts, and no post-processing."""
    metrics = plan_for(options.settings).metrics
    of_counts = [metric.name for metric in metrics if metric.statistic.name == COUNTS and not metric.uses_spacing]
    settings = options.settings.replace(metrics=of_counts or ["dice"], spacing=None, postprocess=None, worst_cases=None)
    keys = Keys(options.keys.pred_key, options.keys.target_key, spacing_key=False, case_id_key=False)
    return StepOptions(settings, keys, "current", options.upsample)


def has_overflowed(output: object) -> bool:
    """Mixed precision skips a step whose loss is not finite. Its prediction does not count either."""
    loss = output.get("loss") if isinstance(output, Mapping) else output
    return isinstance(loss, torch.Tensor) and not bool(loss.isfinite().all())
