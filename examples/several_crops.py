"""Several crops of each image. Each crop is a case, and the crops of the sampler's padding are left out."""

import toy
from monai import transforms
from monai.data import DataLoader, Dataset

from seg_lightning_metrics import SegmentationCallback

keys = ["image", "label"]
load = transforms.LoadImaged(keys, ensure_channel_first=True)


def halves(item):
    return [
        {key: transforms.SpatialCrop(roi_slices=[half])(item[key]) for key in keys}
        for half in (slice(12), slice(12, 24))
    ]


callback = SegmentationCallback(classes=toy.CLASSES)
toy.validate(toy.Model(), DataLoader(Dataset(toy.files(), transforms.Compose([load, halves])), batch_size=2), callback)
