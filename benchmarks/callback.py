"""What the callback adds to a validation epoch, beside release 0.1.0."""

import logging
import tempfile
import time
import warnings
from functools import partial

import pytorch_lightning as pl
import torch

from .logits import tensors
from .release import both_packages, same_scalars
from .timing import against, best_of_each, heading, row

_CASES = 6
_FIGURES_EVERY = 25  # the default


class _Replay(pl.LightningModule):
    """Its steps return logits that were made before, since two runs of a network differ by more than the callback."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch, batch_idx):
        return 0 * self.weight

    def validation_step(self, batch, batch_idx):
        return {"logits": batch["replayed"]()}

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0)


class _Clock(pl.Callback):
    """It comes before the callback, and times each validation epoch up to the end of the training epoch."""

    def __init__(self):
        self.epochs = []

    def on_validation_start(self, *_):
        self.start = time.perf_counter()

    def on_train_epoch_end(self, *_):
        self.epochs.append(1000 * (time.perf_counter() - self.start))


def _epochs(package, batches):
    """The time of a usual epoch and of one with figures and pictures, and the scalars."""
    clock = _Clock()
    scoring = package.SegmentationCallback(spacing=(2.0, 1.0, 1.0), figures_every=4)
    with tempfile.TemporaryDirectory() as logs:
        trainer = pl.Trainer(
            callbacks=[clock, scoring],
            max_epochs=4,
            limit_train_batches=1,
            default_root_dir=logs,
            accelerator="cpu",
            enable_progress_bar=False,
            enable_model_summary=False,
            enable_checkpointing=False,
            num_sanity_val_steps=0,
        )
        loader = torch.utils.data.DataLoader(batches, batch_size=None)
        trainer.fit(_Replay(), loader, loader)
    return min(clock.epochs[:-1]), clock.epochs[-1], scoring.report.scalars


def _batches(image, scores, target):
    return [{"image": image, "label": target[:, None], "replayed": lambda: scores}] * _CASES


def callback():
    from monai.networks.nets import SegResNet

    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    title = "The callback with TensorBoard, beside a 16-filter SegResNet on six 64×96×96 cases, ms"
    heading(title, "Logits", "Network", "Callback", "With figures", "Mean cost", "0.1.0's mean cost")
    torch.manual_seed(0)
    image = torch.randn(1, 1, 64, 96, 96)
    for package in both_packages():  # the first figures also import their libraries
        _epochs(package, _batches(image, *tensors(image.shape[2:], 3)))
    for classes in (3, 14, 117):
        network = SegResNet(init_filters=16, out_channels=classes).eval()
        with torch.inference_mode():  # a slow pass would make the callback look cheap, so the best of several counts
            (one_pass,), (untrained,) = best_of_each([partial(network, image)], seconds=6)
        trained, target = tensors(image.shape[2:], classes)
        for name, scores in {"trained": trained, "untrained": untrained}.items():
            runs = [_epochs(package, _batches(image, scores, target)) for package in both_packages()]
            same_scalars(*(scalars for _, _, scalars in runs))
            own, old = (
                100 * (usual + (drawn - usual) / _FIGURES_EVERY) / (_CASES * one_pass) for usual, drawn, _ in runs
            )
            cost = against(own, at_most=5, unit="%")
            row(f"{classes} classes, {name}", _CASES * one_pass, *runs[0][:2], cost, f"{old:.3g}%")
