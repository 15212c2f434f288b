"""Lets Lightning start the processes, by the given strategy, and saves the report that this process ends up with."""

import sys

import lightning.pytorch as L
import scenes
from torch.utils.data import DataLoader

from seg_lightning_metrics import SegmentationCallback

if __name__ == "__main__":
    strategy, devices, out = sys.argv[1:]
    callback = SegmentationCallback(classes=scenes.CLASSES)
    trainer = L.Trainer(
        strategy=strategy, devices=int(devices), callbacks=[callback], default_root_dir=out, **scenes.QUIET
    )
    trainer.validate(scenes.Module(), DataLoader(scenes.cases(), batch_size=2), verbose=False)
    if trainer.is_global_zero:
        callback.report.save(f"{out}/kept")
