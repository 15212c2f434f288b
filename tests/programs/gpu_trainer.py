"""Under torchrun: fit and validate with every rank on card 0, and save the reports."""

import os
import sys
from pathlib import Path

import lightning.pytorch as L
import scenes
import torch
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DataLoader

from seg_lightning_metrics import SegmentationCallback, SegmentationMetrics
from seg_lightning_metrics.engine.processes import Processes

backend = sys.argv[1]
out = Path(sys.argv[2])
ranks = int(os.environ["WORLD_SIZE"])
callback = SegmentationCallback(classes=scenes.CLASSES, image_key="image")
metrics = SegmentationMetrics(classes=scenes.CLASSES)


def step(batch):
    assert batch["image"].is_cuda
    metrics.update(batch["image"], batch["label"], batch["spacing"], batch["case_id"])
    return batch["image"]


trainer = L.Trainer(
    accelerator="cuda",
    devices=1,
    strategy=DDPStrategy(parallel_devices=[torch.device("cuda", 0)] * ranks, process_group_backend=backend),
    callbacks=[callback, L.callbacks.EarlyStopping("val/dice/mean")],
    max_epochs=2,
    deterministic=True,
    precision="16-mixed",
    default_root_dir=out,
    enable_progress_bar=False,
)
loader = DataLoader(scenes.with_ids(scenes.cases()), batch_size=2)
module = scenes.Module(step)
trainer.fit(module, loader, loader)
logged = trainer.validate(module, loader, verbose=False)[0]
assert logged["val/dice/mean"] == callback.report.scalars["dice/mean"]
assert Processes.current().gather(trainer.global_rank) == list(range(ranks))  # a lone rank's callback skips the gather
assert "seg_lightning_metrics.kernels.cuda" in sys.modules
report = metrics.report()
if trainer.is_global_zero:
    callback.report.save(out / "callback")
    report.save(out / "metrics")
if torch.distributed.is_initialized():  # gloo's threads can abort a process that exits with its group open
    torch.distributed.destroy_process_group()
