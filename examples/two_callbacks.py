"""Two protocols in one Trainer. A name keeps the keys apart: val/dice/mean and val/regions/dice/mean."""

import toy
from torch.utils.data import DataLoader

from seg_lightning_metrics import SegmentationCallback

by_label = SegmentationCallback(classes=toy.CLASSES)
callback = SegmentationCallback(
    name="regions", classes={"organ and tumour": [1, 2], "vessel": 3}, metrics=["dice", "nsd"], convention="deepmind"
)
toy.validate(toy.Model(), DataLoader(toy.cases()), by_label, callback)
