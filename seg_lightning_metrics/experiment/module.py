"""Any network, loss and inferer as a LightningModule."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from monai.inferers import Inferer, SliceInferer
from monai.losses import DeepSupervisionLoss, DiceCELoss
from pytorch_lightning import LightningModule

from ..errors import InputError
from ..integrations.sampling import Shard

Batch = Mapping[str, torch.Tensor]
Output = torch.Tensor | list[torch.Tensor] | tuple[torch.Tensor, ...]  # several under deep supervision

_STRIDES = (1, 2, 4, 8, 16, 32, 64, 128)


class SegmentationModule(LightningModule):
    """Trains on batches of `image` and `label`, and gives its logits to the callback.

    Args:
        network: It maps images to logits. Under deep supervision, the first of its outputs is the prediction.
        loss: It takes logits and a label map. By default, Dice plus cross-entropy.
        inferer: How the network is applied to a whole image. By default all at once, padded if the network needs it.
        learning_rate: For AdamW, which is used unless the configuration has an `optimizer` section.
        validation_loss: Whether to log `val/loss`. It needs memory for the loss of a whole image.
        pretrained: Whether the network loads its own weights, so that it can be scored without a checkpoint.

    Example:
        >>> from monai.networks.nets import UNet
        >>> network = UNet(spatial_dims=3, in_channels=1, out_channels=3, channels=[16, 32], strides=[2])
        >>> module = SegmentationModule(network, learning_rate=0.003)
    """

    def __init__(
        self,
        network: torch.nn.Module,
        loss: torch.nn.Module | None = None,
        inferer: Inferer | None = None,
        learning_rate: float = 1e-3,
        validation_loss: bool = True,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        self.network = network
        self.loss = loss
        self.inferer = inferer
        self.learning_rate = learning_rate
        self.validation_loss = validation_loss
        self.pretrained = pretrained
        self._shard: Shard | None = None  # of the validation loader
        self._loss_sum = 0.0
        self._loss_cases = 0

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        """The logits of whole images."""
        image = _plain(image)
        if self.inferer is None:
            return self._logits_with_padding(image)
        return self.inferer(image, self._logits)

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, torch.Tensor]:
        image = _plain(batch["image"])
        label = _plain(batch["label"])
        slice_axis = self.inferer.spatial_dim + 2 if isinstance(self.inferer, SliceInferer) else None
        if slice_axis:
            image = image.movedim(slice_axis, 1).flatten(0, 1)
            label = label.movedim(slice_axis, 1).flatten(0, 1)
        output = self.network(image)
        loss = self._loss_of(output, image, label)
        self.log("train/loss", loss, prog_bar=True)
        logits = _levels(output, image)[0].detach()
        if slice_axis:
            logits = logits.unflatten(0, (len(batch["image"]), -1)).movedim(1, slice_axis)
        return {"loss": loss, "pred": logits}

    def on_validation_epoch_start(self) -> None:
        self._shard = Shard.of(self.trainer.val_dataloaders, self.trainer.world_size)
        self._loss_sum = 0.0
        self._loss_cases = 0

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, torch.Tensor]:
        logits = self(batch["image"])
        real = _rows_before_padding(self._shard, batch_idx, len(logits))
        if self.validation_loss and real:
            loss = self._loss_of(logits[:real], batch["image"], _plain(batch["label"])[:real])
            self._loss_sum += real * float(loss)
            self._loss_cases += real
        return {"pred": logits}

    def on_validation_epoch_end(self) -> None:
        """Log the mean loss. Lightning's own mean is wrong if the processes have different numbers of cases."""
        if not self.validation_loss:
            return
        own = torch.tensor([self._loss_sum, self._loss_cases], dtype=torch.float32, device=self.device)
        total, cases = self.trainer.strategy.reduce(own, reduce_op="sum")
        self.log("val/loss", total / cases, sync_dist=True, reduce_fx="max")  # equal in all processes

    def test_step(self, batch: Batch, batch_idx: int) -> dict[str, torch.Tensor]:
        return {"pred": self(batch["image"])}

    def predict_step(self, batch: Batch, batch_idx: int) -> torch.Tensor:
        return self(batch["image"])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.learning_rate)

    def _logits(self, image: torch.Tensor) -> torch.Tensor:
        output = self.network(image)
        return output[0] if isinstance(output, list | tuple) else output

    def _logits_with_padding(self, image: torch.Tensor) -> torch.Tensor:
        """A network does not tell its stride, so this finds the least padding with which it works."""
        size = tuple(image.shape[2:])
        padded_sizes = [tuple(length + -length % stride for length in size) for stride in _STRIDES]
        problems = []
        for padded_size in dict.fromkeys(padded_sizes):
            widths: list[int] = []
            for length, padded_length in zip(size, padded_size, strict=True):
                widths = [0, padded_length - length, *widths]  # `pad` starts at the last axis
            try:
                logits = self._logits(torch.nn.functional.pad(image, widths))
            except torch.cuda.OutOfMemoryError:
                raise
            except (RuntimeError, ValueError) as error:
                problems.append(str(error))
                continue
            if logits.shape[2:] == padded_size:
                return torch.nn.functional.pad(logits, [-width for width in widths])
            problems.append(f"Its output has the size {tuple(logits.shape[2:])}.")
        raise InputError(
            f"The network fails on an image of the shape {tuple(image.shape)}, also with padding: {problems[0]} "
            "Check its channels and spatial_dims. If it needs one size, set model.inferer to "
            "monai.inferers.SlidingWindowInferer. For a 2D network on 3D images, use monai.inferers.SliceInferer."
        )

    def _loss_of(self, output: Output, image: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        if self.loss is not None and not type(self.loss).__module__.startswith(("monai.", "torch.")):
            return self.loss(output, label)  # a user's own loss knows the network's output
        levels = _levels(output, image)
        loss = self.loss or _default_loss(levels[0].shape[1], label)
        if len(levels) == 1:
            return loss(levels[0], label)
        if not isinstance(loss, DeepSupervisionLoss):
            loss = DeepSupervisionLoss(loss)
        return loss(levels, label)


def _rows_before_padding(shard: Shard | None, batch_idx: int, rows: int) -> int:
    """The rows of a batch that are not repeats. A sampler repeats items to give all processes equally many."""
    if shard is None or not shard.padded:
        return rows
    first = batch_idx * shard.batch_size
    items = min(shard.batch_size, len(shard.indices) - first)
    real_items = min(items, shard.real - first)
    return rows * real_items // items


def _default_loss(channels: int, label: torch.Tensor) -> torch.nn.Module:
    largest = int(label.max())
    if largest >= max(channels, 2):
        raise InputError(
            f"The labels go up to {largest}, but the network has {channels} output channels. Give it a channel for "
            "each label, or change the labels in data.preprocessing, as with monai.transforms.MapLabelValued."
        )
    is_multiclass = channels > 1
    return DiceCELoss(to_onehot_y=is_multiclass, softmax=is_multiclass, sigmoid=not is_multiclass)


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor without MONAI's metadata, which slows every operation."""
    return tensor.as_subclass(torch.Tensor)


def _levels(output: Output, image: torch.Tensor) -> list[torch.Tensor]:
    """The logits of each level of deep supervision, with the prediction first."""
    if not isinstance(output, torch.Tensor):
        return list(output.values() if isinstance(output, Mapping) else output)
    is_stacked = output.ndim > image.ndim  # as by DynUNet
    return list(output.unbind(1)) if is_stacked else [output]
