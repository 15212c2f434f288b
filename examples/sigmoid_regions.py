"""As in BraTS: a sigmoid channel for each of some nested regions, against a label map."""

import torch
import toy
from torch.utils.data import DataLoader

from seg_lightning_metrics import SegmentationCallback


class Model(toy.Model):
    def validation_step(self, batch, batch_idx):
        image = batch["image"]
        return 4 * torch.cat([image.abs() - 0.5, (image - 0.6).abs() - 1.1, image - 1.6], dim=1)


callback = SegmentationCallback(classes={"whole": [1, 2, 3], "core": [2, 3], "vessel": 3}, activation="sigmoid")
toy.validate(Model(), DataLoader(toy.cases(), batch_size=2), callback)
