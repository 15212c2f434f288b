"""Scores against the reference's file, on its own grid, with no Invertd."""

import toy
from monai import transforms
from monai.data import DataLoader, Dataset

from seg_lightning_metrics import SegmentationCallback

keys = ["image", "label"]
prepare = transforms.Compose(
    [
        transforms.LoadImaged(keys, ensure_channel_first=True),
        transforms.Orientationd(keys, "RAS", labels=None),
        transforms.Spacingd(keys, (3.0, 2.0, 2.0), mode=("bilinear", "nearest")),
        transforms.CenterSpatialCropd(keys, (14, 20, 26)),
    ]
)

callback = SegmentationCallback(classes=toy.CLASSES, space="original")
toy.validate(toy.Model(), DataLoader(Dataset(toy.files(), prepare), batch_size=2), callback)
