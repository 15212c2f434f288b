"""Saves the configuration and the split of an experiment."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator

import yaml
from jsonargparse import Namespace
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.cli import LightningArgumentParser, SaveConfigCallback

from ..integrations.lightning.callback import SegmentationCallback
from ..integrations.trackers import warn_on_error
from ..integrations.trackers.log_folder import log_folder, save_text
from .data import FolderData, SetName


class ExperimentRecord(SaveConfigCallback):
    """Writes `config.yaml` and `split.json` to the log folder, and gives the configuration to the trackers."""

    def __init__(self, parser: LightningArgumentParser, config: Namespace) -> None:
        # Lightning's own choice of a folder fails for MLflow, and is the working directory for W&B.
        super().__init__(parser, config, save_to_log_dir=False)

    def save_config(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        text = self.parser.dump(self.config, skip_none=False)
        save_text(log_folder(trainer), "config.yaml", text)
        config = yaml.safe_load(text)
        del config["trainer"]["logger"]  # a logger's arguments may hold a key or a password
        for logger in trainer.loggers:
            with warn_on_error(f"give the configuration to {type(logger).__name__}"):
                logger.log_hyperparams(dict(_parameters(config, "")))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save_split(trainer)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            self._save_split(trainer)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        data = _folder_data(trainer)
        name: SetName = "test" if trainer.testing else "val"
        note = data.missing_note(name) if data else ""
        for callback in vars(trainer)["callbacks"]:
            if note and isinstance(callback, SegmentationCallback):
                callback._add_note(note)

    on_test_start = on_validation_start
    on_test_epoch_end = on_validation_epoch_end

    def _save_split(self, trainer: Trainer) -> None:
        data = _folder_data(trainer)
        if data is None or not trainer.is_global_zero:
            return
        save_text(log_folder(trainer), "split.json", json.dumps(data.split, indent=1, ensure_ascii=False))
        if trainer.ckpt_path and not data.trained_earlier:
            warnings.warn(
                "The checkpoint does not record its split, so the split is made again. It is the same as in training "
                "only if no case was added or removed.",
                stacklevel=1,
            )


def _folder_data(trainer: Trainer) -> FolderData | None:
    data = vars(trainer).get("datamodule")
    return data if isinstance(data, FolderData) else None


def _parameters(value: object, key: str) -> Iterator[tuple[str, object]]:
    """Each setting that has a value, under a key such as `model.network.channels`."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict) and ("class_path" in value or key.count(".") == 0 or 0 in value):
        entries = value | value.get("init_args", {})
        for name, item in entries.items():
            if name != "init_args":
                yield from _parameters(item, f"{key}.{name}" if key else name)
    elif value is not None:
        yield key, value if isinstance(value, bool | int | float) else str(value)
