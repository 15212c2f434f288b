"""Sends scalars, figures, tables and reports to a Trainer's loggers."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, cast

from ...report.report import Report
from ...report.safe_names import key_names
from ..lightning.history import LoaderHistory
from . import senders
from .class_charts import write_class_charts
from .log_folder import folder_of_logger, log_folder, save_report, shortened, writing_to

if TYPE_CHECKING:
    from pytorch_lightning import Trainer
    from pytorch_lightning.loggers import Logger, TensorBoardLogger

_LONGEST_MLFLOW_KEY = 250  # MLflow refuses all scalars of a call if one key is longer


@contextmanager
def warn_on_error(action: str) -> Iterator[None]:
    """A tracker or a disk that fails must not end a training run."""
    try:
        yield
    except Exception as error:
        warnings.warn(f"SegmentationCallback could not {action}: {error!r}", stacklevel=1)


def plain_path(prefix: str) -> str:
    """The prefix of keys, in the characters that MLflow and every file system accept."""
    return "/".join(key_names(tuple(prefix.split("/")), plain=True))


class Trackers:
    """The loggers of a Trainer. Under `fast_dev_run`, nothing is written."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.enabled = not vars(trainer)["fast_dev_run"]
        self.loggers = trainer.loggers if self.enabled else []

    def mlflow_keys(self, prefix: str, classes: Sequence[str], keys: Iterable[str]) -> dict[str, str]:
        """If MLflow is among the loggers, a replacement for each key that it would refuse."""
        if not any(_kind(logger) == "MLFlowLogger" for logger in self.loggers):
            return {}
        names = key_names(tuple(classes))
        plain_names = dict(zip(names, key_names(names, plain=True), strict=True))
        replacements = {}
        for key in keys:
            metric, slash, name = key.partition("/")
            plain_key = f"{plain_path(prefix)}/{metric}{slash}{plain_names.get(name, name)}"
            plain_key = shortened(plain_key, _LONGEST_MLFLOW_KEY)
            if plain_key != f"{prefix}/{key}":
                replacements[f"{prefix}/{key}"] = plain_key
        return replacements

    def log(self, scalars: Mapping[str, float], mlflow_keys: Mapping[str, str], step: int) -> None:
        if not scalars or not self.trainer.is_global_zero:
            return
        for logger in self.loggers:
            replacements = mlflow_keys if _kind(logger) == "MLFlowLogger" else {}
            entries = {replacements.get(key, key): value for key, value in scalars.items()}
            entries["epoch"] = self.trainer.current_epoch
            with warn_on_error(f"write to {type(logger).__name__}"):
                logger.log_metrics(entries, step)
                logger.save()
        if self.trainer.state.fn == "fit":
            self._log_by_class(scalars, step)

    def lay_out_charts(self, metrics: list[str]) -> None:
        for logger in self.loggers:
            if _kind(logger) == "TensorBoardLogger":
                with warn_on_error("lay out TensorBoard's charts"):
                    senders.lay_out_tensorboard(cast("TensorBoardLogger", logger), metrics)

    def show(self, prefix: str, report: Report, history: LoaderHistory | None, step: int) -> None:
        """Draw each figure once, and send it to every logger."""
        if not self.loggers:
            return
        if self.trainer.state.fn == "validate":  # Lightning itself has sent these scalars, so `log` has not seen them
            self._log_by_class({f"{prefix}/{key}": value for key, value in report.scalars.items()}, step)
        with warn_on_error("draw its figures"):
            media = senders.Media.of(report, history)
            for logger in self.loggers:
                with warn_on_error(f"write to {type(logger).__name__}"):
                    self._send(logger, prefix, media, step)

    def save(self, prefix: str, report: Report) -> str | None:
        """Save the report in the log folder. Returns its own folder, or None if it was not saved."""
        if self.enabled:
            with warn_on_error("save its report"):
                return save_report(log_folder(self.trainer), plain_path(prefix), report)
        return None

    def _log_by_class(self, scalars: Mapping[str, float], step: int) -> None:
        for logger in self.loggers:
            if _kind(logger) == "TensorBoardLogger":
                with warn_on_error("write TensorBoard's curves by class"):
                    write_class_charts(str(logger.log_dir), scalars, step)

    def _send(self, logger: Logger, prefix: str, media: senders.Media, step: int) -> None:
        kind = _kind(logger)
        if kind:
            own_prefix = plain_path(prefix) if kind == "MLFlowLogger" else prefix
            senders.BY_LOGGER[kind](logger, own_prefix, media, step)
            return
        folder = f"{folder_of_logger(self.trainer, logger)}/figures/{plain_path(prefix)}/step_{step}"
        with writing_to(folder) as draft:
            senders.to_folder(draft, media)


def _kind(logger: Logger) -> str:
    """The name of the known logger that this one derives from. Names are the same in both Lightning packages."""
    names = [base.__name__ for base in type(logger).__mro__]
    return next((name for name in names if name in senders.BY_LOGGER), "")
