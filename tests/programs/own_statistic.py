"""A user's file with a statistic, its option and a metric. Under torchrun it saves the reports of two runs."""

import os
import sys

import lightning.pytorch as L
import scenes
from scipy import ndimage
from torch.utils.data import DataLoader

from seg_lightning_metrics import SegmentationCallback, metric, ratio, statistic
from seg_lightning_metrics.engine.processes import close_group


@statistic(methods="The rim is {rim_width} {unit} wide.", poolable=True)
def rim(pair, *, rim_width=1.0):
    inside = ndimage.distance_transform_edt(pair.reference, sampling=pair.spacing)
    rim = pair.reference & (inside <= rim_width)
    return {"found": (rim & pair.pred).sum(), "size": rim.sum()}


@metric(rim)
def rim_recall(rim):
    """The share of the reference's rim that is predicted."""
    return ratio(rim.found, rim.size)


if __name__ == "__main__":
    for name, options in {"default": None, "wide": {"rim_width": 2.6}}.items():
        callback = SegmentationCallback(
            classes=scenes.CLASSES,
            metrics=["rim_recall", "rim_recall_pooled"],
            statistic_options=options,
            figures_every=0,
        )
        trainer = L.Trainer(callbacks=[callback], devices=int(os.environ["WORLD_SIZE"]), **scenes.BARE)
        trainer.validate(scenes.Module(), DataLoader(scenes.cases(), batch_size=2), verbose=False)
        if trainer.is_global_zero:
            callback.report.save(f"{sys.argv[1]}/{name}")
    close_group()
