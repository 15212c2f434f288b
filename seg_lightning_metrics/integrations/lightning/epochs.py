"""Starts and ends the callback's passes over its loaders. Within a `fit`, each starts with what the last has learnt."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import torch

from ...engine.evaluator import Evaluator
from ...engine.plan import plan_for
from ...engine.records import COUNTS
from ...errors import InputError
from ...inputs.format.evidence import Evidence
from ...report.report import Report
from ..adapter import Keys
from ..epoch import NOTHING_LEARNT, Epoch, Learnt, StepOptions
from ..sampling import Sampling
from . import trainer_state
from .prediction_files import PredictionFiles

if TYPE_CHECKING:
    from pytorch_lightning import Trainer


class Epochs:
    def __init__(self, files: PredictionFiles) -> None:
        self.files = files
        self.learnt: dict[str, Learnt] = {}  # in the current `fit`, by the prefix of the keys

    def forget_fit(self) -> None:
        self.files.forget_fit()
        self.learnt = {}

    def for_evaluation(
        self, trainer: Trainer, options: StepOptions, stage: str, worst_cases: int, announce: Callable[[str], None]
    ) -> dict[str, Epoch]:
        """An epoch for each loader, by the prefix of its keys. Each prefix starts with `stage`."""
        trial = trainer_state.is_trial(trainer)
        if options.keys.slice_key is not None and not trial and (limit := trainer_state.batch_limit(trainer)):
            raise InputError(f"{limit} leaves slices out of the patients. Limit the patients in the data set instead.")
        processes = trainer_state.processes_of(trainer)
        in_training = trainer_state.is_training(trainer)
        epochs = {}
        for loader, sampling in trainer_state.samplings(trainer, processes.size).items():
            prefix = f"{stage}/{loader}" if loader else stage
            learnt = self.learnt.get(prefix, NOTHING_LEARNT) if trainer_state.is_fitting(trainer) else NOTHING_LEARNT
            saver = self.files.saver(trainer, processes, prefix, loader)
            evaluator = Evaluator(
                options.settings,
                worst_cases,
                with_confusion=True,
                announce=announce,
                write_drafts=saver.write_drafts if saver else None,
                known=Evidence.from_lasting(learnt["evidence"]),
                in_training=in_training,
            )
            epochs[prefix] = Epoch(
                options, evaluator, sampling, processes, trial, saver, learnt["verdict"], keeps_errors=in_training
            )
        return epochs

    def for_training(self, trainer: Trainer, options: StepOptions, prefix: str) -> Epoch:
        """Every row counts, because a sampler may repeat cases on purpose."""
        learnt = self.learnt.get(prefix, NOTHING_LEARNT)
        known = Evidence.from_lasting(learnt["evidence"])
        evaluator = Evaluator(options.settings, announce=lambda line: None, known=known, in_training=True)
        sampling = Sampling(None, processes=1)
        return Epoch(options, evaluator, sampling, trainer_state.processes_of(trainer), verdict=learnt["verdict"])

    def finish(self, trainer: Trainer, epochs: Mapping[str, Epoch], checks_set_up: bool) -> dict[str, Report]:
        """Every process must call this."""
        reports = {prefix: epoch.report(checks_set_up) for prefix, epoch in epochs.items()}
        if trainer_state.is_fitting(trainer):
            self.learnt = self.learnt | {prefix: epoch.learnt for prefix, epoch in epochs.items()}
        savers = {prefix: epoch.saver for prefix, epoch in epochs.items() if epoch.saver}
        self.files.finish(trainer, trainer_state.processes_of(trainer), savers, reports)
        return reports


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
