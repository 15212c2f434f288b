"""A plain 2D data set of (image, mask), where 255 marks pixels that nobody labelled."""

import toy
from torch.utils.data import DataLoader

from seg_lightning_metrics import SegmentationCallback


class Model(toy.Model):
    def validation_step(self, batch, batch_idx):
        image, _ = batch
        return toy.network(image)


pairs = [(case["image"][:, 12], case["label"][0, 12]) for case in toy.cases()]
for _, mask in pairs:
    mask[:, :10] = 255

callback = SegmentationCallback(classes=toy.CLASSES, ignore_index=255, metrics=["dice", "iou_pooled"])
toy.validate(Model(), DataLoader(pairs, batch_size=2), callback)
