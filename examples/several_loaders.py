"""Each loader has its own keys, such as val/external/dice/mean, and its own report."""

import toy
from torch.utils.data import DataLoader

from seg_lightning_metrics import SegmentationCallback

cases = toy.cases(7)
callback = SegmentationCallback(classes=toy.CLASSES)
toy.validate(toy.Model(), {"internal": DataLoader(cases[:5]), "external": DataLoader(cases[5:])}, callback)
assert list(callback.reports) == ["val/internal", "val/external"]
