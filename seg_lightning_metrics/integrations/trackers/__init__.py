"""Figures, tables and reports for a Trainer's loggers."""

from __future__ import annotations

import itertools
import tempfile
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...report.names import key_names
from ...report.report import Report
from ..lightning.history import LoaderHistory
from . import senders

_LONGEST_MLFLOW_KEY = 250


@contextmanager
def at_worst_a_warning(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # whatever a tracker raises, the training run is worth more
        warnings.warn(f"SegmentationCallback could not {what}: {error!r}", stacklevel=1)


def _kind(logger: Any) -> str:
    """The Lightning logger that this one is or derives from, in either package."""
    return next((base.__name__ for base in type(logger).__mro__ if base.__name__ in senders.BY_LOGGER), "")


def _as_path(prefix: str) -> str:
    return "/".join(key_names(tuple(prefix.split("/")), plain=True))


def _shortened(key: str) -> str:
    """MLflow refuses all scalars of a call if one key is too long. A checksum keeps shortened keys apart."""
    if len(key) <= _LONGEST_MLFLOW_KEY:
        return key
    checksum = f"_{zlib.crc32(key.encode()):08x}"
    return key[: _LONGEST_MLFLOW_KEY - len(checksum)] + checksum


class Trackers:
    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        self.loggers = [] if trainer.fast_dev_run else trainer.loggers

    def spellings(self, prefix: str, report: Report) -> dict[str, str]:
        """If MLflow is among the loggers, another spelling for each key that it would refuse."""
        if not any(_kind(logger) == "MLFlowLogger" for logger in self.loggers):
            return {}
        names = key_names(tuple(report.classes))
        plain, spelt = dict(zip(names, key_names(names, plain=True), strict=True)), {}
        for key in report.scalars:
            metric, slash, name = key.partition("/")
            spelt[f"{prefix}/{key}"] = _shortened(f"{_as_path(prefix)}/{metric}{slash}{plain.get(name, name)}")
        return {key: other for key, other in spelt.items() if key != other}

    def log(self, scalars: dict[str, float], spellings: dict[str, str], step: int) -> None:
        for logger in self.loggers if scalars and self.trainer.is_global_zero else ():
            with at_worst_a_warning(f"write to {type(logger).__name__}"):
                own = spellings if _kind(logger) == "MLFlowLogger" else {}
                named = {own.get(key, key): value for key, value in scalars.items()}
                logger.log_metrics(named | {"epoch": self.trainer.current_epoch}, step)
                logger.save()

    def lay_out(self, metrics: list[str]) -> None:
        for logger in self.loggers:
            if _kind(logger) == "TensorBoardLogger":
                with at_worst_a_warning("lay out TensorBoard's charts"):
                    senders.lay_out_tensorboard(logger.experiment, metrics)

    def _folder_of(self, logger: Any) -> str:
        """A folder of this run's own."""
        if getattr(logger, "log_dir", None):
            return str(logger.log_dir)
        run = key_names((str(logger.version),), plain=True) if logger is not None and logger.version is not None else ()
        return "/".join([str(self.trainer.default_root_dir), "seg_metrics", *run])

    @contextmanager
    def _writing(self, folder: str) -> Iterator[str]:
        """A local folder, whose files go to a log folder that may be remote."""
        from fsspec.core import url_to_fs

        with tempfile.TemporaryDirectory() as draft:
            yield draft
            system, path = url_to_fs(folder)
            system.makedirs(path, exist_ok=True)
            system.put(f"{draft}/", path, recursive=True)

    def show(self, prefix: str, report: Report, history: LoaderHistory | None, step: int) -> None:
        """Draw each figure once, and send it to every logger."""
        if not self.loggers:
            return
        with at_worst_a_warning("draw its figures"):
            media = senders.Media.of(report, history)
            for logger in self.loggers:
                with at_worst_a_warning(f"write to {type(logger).__name__}"):
                    if kind := _kind(logger):
                        senders.BY_LOGGER[kind](
                            logger, _as_path(prefix) if kind == "MLFlowLogger" else prefix, media, step
                        )
                        continue
                    with self._writing(f"{self._folder_of(logger)}/figures/{_as_path(prefix)}/step_{step}") as draft:
                        senders.to_folder(draft, media)

    def save(self, prefix: str, report: Report) -> str | None:
        """Save the report in the log folder, beside any earlier one."""
        from fsspec.core import url_to_fs

        if not self.trainer.fast_dev_run:
            with at_worst_a_warning("save its report"):
                loggers = sorted(self.loggers, key=lambda logger: not getattr(logger, "log_dir", None))
                base = f"{self._folder_of(loggers[0] if loggers else None)}/reports/{_as_path(prefix)}"
                folders = itertools.chain([base], (f"{base}-{copy}" for copy in itertools.count(2)))
                folder = next(one for one in folders if not url_to_fs(one)[0].exists(f"{one}/report.json"))
                with self._writing(folder) as draft:
                    report.save(draft)
                return folder
        return None
