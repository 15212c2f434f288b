"""No Lightning: a loop of your own, with the metric class. The sampler's padding is not counted."""

import atexit
import os

import torch
import torch.distributed as dist
import toy
from torch.utils.data import DataLoader, DistributedSampler

from seg_lightning_metrics import SegmentationMetrics

if "RANK" in os.environ and not dist.is_initialized():
    dist.init_process_group("gloo")
    atexit.register(dist.destroy_process_group)
cases = toy.cases()
sampler = DistributedSampler(cases, shuffle=False) if dist.is_initialized() else None

metrics = SegmentationMetrics(classes=toy.CLASSES)
with torch.inference_mode():
    for batch in DataLoader(cases, batch_size=2, sampler=sampler):
        metrics.update(toy.network(batch["image"]), batch["label"], batch["spacing"], batch["case_id"])
    report = metrics.report()  # on every rank
if os.environ.get("RANK", "0") == "0":
    print(report)
