"""An iterable data set that pads its shards. No sampler tells which cases repeat, so the case ids do."""

import torch.distributed as dist
import toy
from torch.utils.data import DataLoader, IterableDataset

from seg_lightning_metrics import SegmentationCallback


class Stream(IterableDataset):
    def __iter__(self):
        rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        cases = toy.cases()  # each has a "case_id"
        return iter((cases + cases[: -len(cases) % ranks])[rank::ranks])


callback = SegmentationCallback(classes=toy.CLASSES)
toy.validate(toy.Model(), DataLoader(Stream(), batch_size=2), callback)
