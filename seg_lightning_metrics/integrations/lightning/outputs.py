"""Where the callback's reports go: Lightning's metrics, the trackers, the log folder and the terminal."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from ...report.report import Report
from ..torchmetrics import as_tensor
from ..trackers import Trackers, warn_on_error
from . import compat, trainer_state
from .history import History

if TYPE_CHECKING:
    from pytorch_lightning import LightningModule, Trainer

Reports = Mapping[str, Report]  # by the prefix of their keys
Scalars = dict[str, dict[str, float]]  # by the prefix of their keys, and then by the rest


def with_whole_keys(scalars: Scalars) -> dict[str, float]:
    return {f"{prefix}/{key}": value for prefix, own in scalars.items() for key, value in own.items()}


def warn_of_notes(trainer: Trainer, reports: Reports) -> None:
    for report in reports.values() if trainer.is_global_zero else ():
        for note in report.notes:
            warnings.warn(note, stacklevel=1)


class UnsentScalars(NamedTuple):
    """The scalars that Lightning itself does not send to the loggers."""

    scalars: dict[str, float]
    mlflow_keys: dict[str, str]

    def send(self, trainer: Trainer, step: int) -> None:
        Trackers(trainer).log(self.scalars, self.mlflow_keys, step)


def log_scalars(trainer: Trainer, module: LightningModule, reports: Reports, by_prefix: Scalars) -> UnsentScalars:
    """`self.log` costs a collective for each key, so it serves only `validate` and `test`, which return the keys."""
    mlflow_keys: dict[str, str] = {}
    for prefix, report in reports.items():
        mlflow_keys |= Trackers(trainer).mlflow_keys(prefix, report.classes, by_prefix[prefix])
    scalars = with_whole_keys(by_prefix)
    unsent = {key: value for key, value in scalars.items() if trainer_state.is_fitting(trainer) or key in mlflow_keys}
    for key, tensor in zip(scalars, as_tensor(list(scalars.values()), module.device), strict=True):
        if key in unsent:
            trainer.callback_metrics[key] = tensor
            trainer.logged_metrics[key] = tensor
        else:  # all processes have the same value, so their maximum is exact where their mean would round
            module.log(key, tensor, sync_dist=True, reduce_fx="max", batch_size=1, add_dataloader_idx=False)
    compat.set_apart(trainer, [key for key in scalars if key not in unsent])
    return UnsentScalars(unsent, mlflow_keys)


class Outputs:
    """Draws and saves the reports of a validation or test run at most once. `copy_number` tells callbacks apart."""

    def __init__(self, figures_every: int, verbose: bool) -> None:
        self.figures_every = figures_every
        self.verbose = verbose
        self._unsent = UnsentScalars({}, {})
        self._undrawn_step: int | None = None
        self._is_unsaved = False

    def log(self, trainer: Trainer, module: LightningModule, reports: Reports, scalars: Scalars) -> None:
        """Every process must call this, in `on_validation_epoch_end`."""
        self._unsent = log_scalars(trainer, module, reports, scalars)

    def send_scalars(self, trainer: Trainer, metrics: list[str]) -> None:
        """Rank 0 calls this in `on_validation_end`. The other methods do nothing without it."""
        step = compat.step_of_scalars(trainer)
        self._unsent.send(trainer, step)
        Trackers(trainer).lay_out_charts(metrics)
        self._undrawn_step = step
        self._is_unsaved = True

    def draw(self, trainer: Trainer, reports: Reports, history: History, copy_number: int) -> None:
        step = self._undrawn_step
        self._undrawn_step = None
        if step is None or not self.figures_every:
            return
        for prefix, report in reports.items():
            own_prefix = prefix if copy_number == 1 else f"{prefix}/{copy_number}"
            Trackers(trainer).show(own_prefix, report, history.get(prefix), step)

    def save(self, trainer: Trainer, reports: Reports, copy_number: int) -> None:
        if not self._is_unsaved:
            return
        self._is_unsaved = False
        for prefix, report in reports.items():
            folder = Trackers(trainer).save(prefix if copy_number == 1 else f"{prefix}-{copy_number}", report)
            if self.verbose and not trainer_state.is_fitting(trainer):
                with warn_on_error("print its table"):
                    trainer.print(f"\n{prefix}\n{report}" + (f"\nThe report is in {folder}" if folder else ""))
