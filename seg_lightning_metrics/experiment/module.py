"""Any network, loss and inferer as a LightningModule."""

from __future__ import annotations

from typing import Any

import torch
from monai.inferers import Inferer, SimpleInferer
from monai.losses import DiceCELoss
from pytorch_lightning import LightningModule


class SegmentationModule(LightningModule):
    """Trains on batches of `image` and `label`, and gives its logits to the callback.

    Args:
        network: From images to logits.
        loss: Of logits and a label map. By default Dice plus cross-entropy.
        inferer: How the network is applied to a whole validation image.
        learning_rate: Of AdamW, unless the configuration has an `optimizer` section.
    """

    def __init__(
        self,
        network: torch.nn.Module,
        loss: torch.nn.Module | None = None,
        inferer: Inferer | None = None,
        learning_rate: float = 1e-3,
    ) -> None:
        super().__init__()
        self.network, self.loss, self.inferer, self.learning_rate = (
            network,
            loss,
            inferer or SimpleInferer(),
            learning_rate,
        )

    def training_step(self, batch: dict[str, Any], batch_idx: int) -> torch.Tensor:
        logits = self.network(batch["image"].as_subclass(torch.Tensor))
        several = torch.is_tensor(logits) and logits.shape[1] > 1
        criterion = self.loss or DiceCELoss(to_onehot_y=several, softmax=several, sigmoid=not several)
        loss = criterion(logits, batch["label"].as_subclass(torch.Tensor))
        self.log("train/loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: dict[str, Any], batch_idx: int) -> dict[str, torch.Tensor]:
        return {"pred": self.inferer(batch["image"].as_subclass(torch.Tensor), self.network)}

    def test_step(self, batch: dict[str, Any], batch_idx: int) -> dict[str, torch.Tensor]:
        return self.validation_step(batch, batch_idx)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.learning_rate)
