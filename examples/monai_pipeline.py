"""The usual MONAI pipeline. The spacing and the case id come from the MetaTensors."""

import toy
from monai import transforms
from monai.data import DataLoader, Dataset, decollate_batch
from monai.inferers import sliding_window_inference

from seg_lightning_metrics import SegmentationCallback

keys = ["image", "label"]
prepare = transforms.Compose(
    [
        transforms.LoadImaged(keys, ensure_channel_first=True),
        transforms.Orientationd(keys, "RAS", labels=None),
        transforms.Spacingd(keys, (2.0, 1.5, 1.5), mode=("bilinear", "nearest")),
        transforms.CropForegroundd(keys, "label", margin=2, allow_smaller=True),
    ]
)
to_prediction = transforms.AsDiscrete(argmax=True, to_onehot=4)
to_reference = transforms.AsDiscrete(to_onehot=4)


class Model(toy.Model):
    def validation_step(self, batch, batch_idx):
        logits = sliding_window_inference(batch["image"], (16, 24, 24), 2, toy.network)
        return {
            "pred": [to_prediction(one) for one in decollate_batch(logits)],
            "label": [to_reference(one) for one in decollate_batch(batch["label"])],
        }


callback = SegmentationCallback(classes=toy.CLASSES)
toy.validate(Model(), DataLoader(Dataset(toy.files(), prepare)), callback)
