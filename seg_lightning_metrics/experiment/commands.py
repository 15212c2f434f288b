"""The commands `fit`, `validate`, `test`, `predict` and `demo`, on LightningCLI."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Hashable
from importlib import resources

from jsonargparse.typing import register_type
from pytorch_lightning import LightningDataModule, Trainer
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI

from ..errors import InputError
from ..integrations.lightning.callback import SegmentationCallback
from ..integrations.trackers.log_folder import log_folder
from .checkpoints import find_checkpoint
from .module import SegmentationModule
from .predicting import PredictionWriter
from .provenance import ExperimentRecord

# Lightning's advice that does not apply here: the callback leaves padding out, and small data needs no workers.
_IGNORED_WARNINGS = (
    "Using `DistributedSampler`",
    ".*does not have many workers",
    ".*LeafSpec",
    "LightningCLI's args parameter",
)

# The `keys` of MONAI's transforms have this type. jsonargparse must know the type to write config.yaml.
register_type(Hashable, serializer=lambda key: key, deserializer=lambda key: key)


class _Experiment(LightningCLI):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--out", type=str | None, help="For `predict`, the folder of the label files. By default in the log folder."
        )

    def before_instantiate_classes(self) -> None:
        if self.subcommand != "predict" and self.config[self.subcommand]["out"]:
            raise InputError("--out is only for `predict`. Here, give the callback `save_predictions` in its place.")

    def instantiate_trainer(self, **kwargs: object) -> Trainer:
        trainer = super().instantiate_trainer(**kwargs)
        callbacks = vars(trainer)["callbacks"]
        if not any(isinstance(callback, SegmentationCallback) for callback in callbacks):
            callbacks.insert(0, SegmentationCallback())
        return trainer

    @property
    def metrics(self) -> SegmentationCallback:
        return next(one for one in vars(self.trainer)["callbacks"] if isinstance(one, SegmentationCallback))

    def before_fit(self) -> None:
        arguments = self.config_init["fit"]
        if arguments["ckpt_path"] == "best":  # for `last`, Lightning starts afresh if there is no checkpoint yet
            arguments["ckpt_path"] = find_checkpoint("best", self.trainer)

    def before_validate(self) -> None:
        arguments = self.config_init[self.subcommand]
        if arguments["ckpt_path"] in ("best", "last"):
            arguments["ckpt_path"] = find_checkpoint(arguments["ckpt_path"], self.trainer)
        if not arguments["ckpt_path"] and not self.model.pretrained:
            raise InputError(
                f"`{self.subcommand}` has no checkpoint, so the network would have random weights. Give --ckpt_path "
                "FILE, or --ckpt_path best. If the network loads its own weights, set --model.pretrained true."
            )

    before_test = before_validate

    def before_predict(self) -> None:
        self.before_validate()
        arguments = self.config_init["predict"]
        arguments["return_predictions"] = False  # the logits of all scans would fill the memory
        vars(self.trainer)["callbacks"].append(PredictionWriter(self.metrics.settings, arguments["out"]))


def run(arguments: list[str]) -> _Experiment:
    for message in _IGNORED_WARNINGS:
        warnings.filterwarnings("ignore", message)
    try:
        return _Experiment(
            SegmentationModule,
            LightningDataModule,
            subclass_mode_data=True,
            args=arguments,
            seed_everything_default=0,
            save_config_callback=ExperimentRecord,
            parser_kwargs={"prog": "seg-lightning-metrics"},
        )
    except ValueError as error:
        # jsonargparse wraps an InputError in a long error of its own. The command shows the InputError, as one line.
        cause: BaseException | None = error
        while cause and not isinstance(cause, InputError):
            cause = cause.__cause__
        if cause is None:
            raise
        raise cause from None


def demo(arguments: list[str]) -> None:
    """Train on phantoms, test the result, and say where to look."""
    with resources.as_file(resources.files(__package__) / "demo.yaml") as config:
        experiment = run(["fit", "--config", str(config), *arguments])
    trainer = experiment.trainer
    dice = experiment.metrics.history["val"]["scalars"]["dice/mean"]
    trainer.test(experiment.model, experiment.datamodule, verbose=False)
    trainer.print(
        f"\nValidation Dice went from {dice[0]:.2f} to {dice[-1]:.2f} in {len(dice)} epochs. To see the curves, run\n\n"
        f"    {sys.executable} -m tensorboard.main --logdir {log_folder(trainer)}\n"
    )
