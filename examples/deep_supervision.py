"""Of a list of outputs at several scales, the one of the reference's size is scored."""

import toy
from torch.nn.functional import avg_pool3d
from torch.utils.data import DataLoader

from seg_lightning_metrics import SegmentationCallback


class Model(toy.Model):
    def validation_step(self, batch, batch_idx):
        return [toy.network(avg_pool3d(batch["image"], scale)) for scale in (1, 2, 4)]


callback = SegmentationCallback(classes=toy.CLASSES)
toy.validate(Model(), DataLoader(toy.cases(), batch_size=3), callback)
