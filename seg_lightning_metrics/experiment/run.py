"""`fit`, `validate`, `test` and `demo`, on LightningCLI."""

from __future__ import annotations

import sys
import warnings
from importlib import resources
from typing import Any

from pytorch_lightning import LightningDataModule
from pytorch_lightning.cli import LightningCLI

from ..errors import InputError
from ..integrations.lightning.callback import SegmentationCallback
from .module import SegmentationModule

# Advice that does not apply here: the callback leaves padding out, and small data needs no workers.
_NOISE = ("Using `DistributedSampler`", ".*does not have many workers", ".*LeafSpec", "LightningCLI's args parameter")


class _Experiment(LightningCLI):
    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except ValueError as error:  # jsonargparse buries our message in a page of its own
            cause: BaseException | None = error
            while cause and not isinstance(cause, InputError):
                cause = cause.__cause__
            raise cause or error from None

    def instantiate_trainer(self, **kwargs: Any) -> Any:
        trainer: Any = super().instantiate_trainer(**kwargs)
        if not any(isinstance(callback, SegmentationCallback) for callback in trainer.callbacks):
            trainer.callbacks.insert(0, SegmentationCallback())
        return trainer


def run(arguments: list[str]) -> Any:
    for message in _NOISE:
        warnings.filterwarnings("ignore", message)
    return _Experiment(
        SegmentationModule,
        LightningDataModule,
        subclass_mode_data=True,
        args=arguments,
        seed_everything_default=0,
        save_config_kwargs={"overwrite": True},
        parser_kwargs={"prog": "seg-lightning-metrics"},
    )


def demo(arguments: list[str]) -> None:
    """Train on phantoms, test the result, and say where to look."""
    with resources.as_file(resources.files(__package__) / "demo.yaml") as config:
        experiment = run(["fit", "--config", str(config), *arguments])
    trainer = experiment.trainer
    dice = next(one for one in trainer.callbacks if isinstance(one, SegmentationCallback)).history["val"]["scalars"][
        "dice/mean"
    ]
    trainer.test(experiment.model, experiment.datamodule, verbose=False)
    trainer.print(
        f"\nValidation Dice went from {dice[0]:.2f} to {dice[-1]:.2f} in {len(dice)} epochs. To see the curves, run\n\n"
        f"    {sys.executable} -m tensorboard.main --logdir {trainer.log_dir}\n"
    )
