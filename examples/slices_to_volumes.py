"""A 2D network, scored by patient. The slices may come in any order, on any rank."""

import toy
from torch.utils.data import DataLoader

from seg_lightning_metrics import SegmentationCallback

slices = [
    {
        "image": case["image"][:, index],
        "label": case["label"][:, index],
        "spacing": case["spacing"],  # between slices, then height and width
        "patient": case["case_id"],
        "index": index,
    }
    for case in toy.cases()
    for index in range(24)
]

callback = SegmentationCallback(classes=toy.CLASSES, case_id_key="patient", slice_key="index")
toy.validate(toy.Model(), DataLoader(slices, batch_size=16, shuffle=True), callback)
