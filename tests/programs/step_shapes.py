"""Each shape of step that public projects have, in one set of processes. Each scene's outcome is pickled."""

import os
import pickle
import sys
import warnings
from collections import OrderedDict
from pathlib import Path

import lightning.pytorch as L
import scenes
import torch
from monai.inferers import sliding_window_inference
from torch.nn.functional import avg_pool3d
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from seg_lightning_metrics import InputError, SegmentationCallback
from seg_lightning_metrics.engine.processes import close_group

RANK = int(os.environ.get("RANK", 0))
RANKS = int(os.environ.get("WORLD_SIZE", 1))
FOLDER = Path(sys.argv[1])
CASES = scenes.with_ids(scenes.cases())


class Network(torch.nn.Module):
    """The images are the logits, which it returns in the given form."""

    def __init__(self, form=lambda logits: logits):
        super().__init__()
        self.form = form
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def forward(self, image):
        return self.form(image + 0 * self.weight)


class Module(L.LightningModule):
    """As most are: its steps return a loss or nothing."""

    def __init__(self, step=lambda self, image: self.model["net"](image), network=None):
        super().__init__()
        self.step = step
        self.model = torch.nn.ModuleDict({"net": network or Network()})

    def training_step(self, batch, batch_idx):
        return checkpoint(self.model["net"], batch["image"].requires_grad_(), use_reentrant=True).mean()

    def validation_step(self, batch, batch_idx):
        self.step(self, batch["image"] if "image" in batch else batch["pixel_values"])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def run(module, items=CASES, training_items=None, **options):
    callback = SegmentationCallback(classes=scenes.CLASSES, verbose=False, worst_cases=0, **options)
    trainer = L.Trainer(callbacks=[callback], devices=RANKS, max_epochs=2, default_root_dir=FOLDER, **scenes.BARE)
    loader = DataLoader(items, batch_size=2)
    if training_items:
        trainer.fit(module, DataLoader(training_items, batch_size=2, shuffle=True), loader)
        return {key: value.item() for key, value in trainer.callback_metrics.items()}
    trainer.validate(module, loader, verbose=False)
    return callback.report


def windows(module, image):
    return sliding_window_inference(image, (4, 8, 8), 1, module.model["net"], overlap=0)


def flips(module, batch, output):
    network = module.model["net"]
    return (network(batch["image"]) + network(batch["image"].flip(2)).flip(2)) / 2


def smaller(logits):
    return avg_pool3d(logits, (1, 2, 3))


def hugging_face(**options):
    network = Network(lambda logits: OrderedDict(loss=logits.mean(), logits=smaller(logits)))
    items = [
        {
            "pixel_values": case["image"],
            "labels": case["label"][0],
            "spacing": case["spacing"],
            "case_id": case["case_id"],
        }
        for case in CASES
    ]
    return run(Module(network=network), items, pred_from="model.net", **options)


def saved(name, items, **options):
    report = run(Module(), items, pred_from="model.net", save_predictions=FOLDER / name, **options)
    return report, sorted(path.name for path in (FOLDER / name).glob("[!.]*"))


def slices():
    return [
        case | {"image": case["image"][:, z], "label": case["label"][:, z], "z": z} for case in CASES for z in range(6)
    ]


SCENES = {
    "submodule": lambda: run(Module(), pred_from="model.net"),
    "submodule with a dict": lambda: run(
        Module(network=Network(lambda logits: {"out": logits, "aux": -logits})), pred_from="model.net"
    ),
    "submodule with levels": lambda: run(
        Module(network=Network(lambda logits: [logits, smaller(logits)])), pred_from="model.net"
    ),
    "function with windows": lambda: run(
        Module(windows), predict=lambda module, batch, output: windows(module, batch["image"])
    ),
    "function with flips": lambda: run(Module(), predict="__main__.flips"),
    "upsampled": lambda: hugging_face(upsample=True),
    "not upsampled": hugging_face,
    "windows": lambda: run(Module(windows), pred_from="model.net"),
    "never called": lambda: run(Module(lambda self, image: None), pred_from="model.net"),
    "no prediction": lambda: run(Module()),
    "training": lambda: run(
        Module(windows), training_items=CASES[:4], train=True, pred_from="model.net", predict=flips
    ),
    "saved by id": lambda: saved("by id", CASES),
    "saved by number": lambda: saved("by number", scenes.cases()),
    "saved under one id": lambda: saved("under one id", [case | {"case_id": "../same"} for case in CASES]),
    "saved from slices": lambda: saved("from slices", slices(), slice_key="z"),
}

warnings.simplefilter("ignore")
outcomes = {}
for name, scene in SCENES.items():
    try:
        outcomes[name] = scene()
    except InputError as error:
        outcomes[name] = str(error)
(FOLDER / f"rank{RANK}.pickle").write_bytes(pickle.dumps(outcomes))
if torch.distributed.is_initialized():
    close_group()
