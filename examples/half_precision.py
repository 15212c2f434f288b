"""Under bf16-true Lightning rounds the batch's spacing and labels. The callback scores with the originals."""

import toy
from torch.utils.data import DataLoader

from seg_lightning_metrics import SegmentationCallback

callback = SegmentationCallback(classes=toy.CLASSES)
toy.validate(toy.Model(), DataLoader(toy.cases(), batch_size=2), callback, precision="bf16-true")
