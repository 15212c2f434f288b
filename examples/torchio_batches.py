"""TorchIO's subjects. The spacing comes from the affine, and the case id from the path."""

import torchio as tio
import toy

from seg_lightning_metrics import SegmentationCallback


class Model(toy.Model):
    def validation_step(self, batch, batch_idx):
        return toy.network(batch["image"][tio.DATA])


subjects = [
    tio.Subject(image=tio.ScalarImage(case["image"]), label=tio.LabelMap(case["label"])) for case in toy.files()
]
callback = SegmentationCallback(classes=toy.CLASSES)
toy.validate(Model(), tio.SubjectsLoader(tio.SubjectsDataset(subjects), batch_size=2), callback)
