"""Small but real trainings of MONAI's networks, each made from a seed. The module computes its own Dice as well."""

import itertools
from typing import NamedTuple

import lightning.pytorch as L
import numpy as np
import scenes
import torch
from monai.losses import DiceCELoss, DiceLoss
from monai.networks import nets
from torch.utils.data import DataLoader

from seg_lightning_metrics import SegmentationCallback

ONE_BLOCK = [
    {"name": "conv_0", "n_features": 4, "kernel_size": 3},
    {"name": "res_1", "n_features": 4, "kernels": (3, 3), "repeat": 1},
    {"name": "conv_1", "n_features": 8, "kernel_size": 1},
    {"name": "conv_2", "kernel_size": 1},
]
NETWORKS = {
    "UNet": lambda dims, out: nets.UNet(dims, 1, out, (4, 8, 8), (2, 2), num_res_units=out % 2),
    "AttentionUnet": lambda dims, out: nets.AttentionUnet(dims, 1, out, (4, 8), (2, 2)),
    "BasicUNet": lambda dims, out: nets.BasicUNet(dims, 1, out, (4,) * 6),
    "BasicUNetPlusPlus": lambda dims, out: nets.BasicUNetPlusPlus(dims, 1, out, (2,) * 6),
    "DynUNet": lambda dims, out: nets.DynUNet(dims, 1, out, [3] * 3, [1, 2, 2], [2, 2], filters=[4, 8, 8]),
    "SegResNet": lambda dims, out: nets.SegResNet(dims, 8, 1, out, blocks_down=(1, 1), blocks_up=(1,)),
    "SegResNetDS": lambda dims, out: nets.SegResNetDS(dims, 4, 1, out, blocks_down=(1, 1)),
    "HighResNet": lambda dims, out: nets.HighResNet(dims, 1, out, layer_params=ONE_BLOCK),
    "MedNeXt": lambda dims, out: nets.MedNeXt(
        dims, 4, 1, out, kernel_size=3, blocks_down=(1,), blocks_bottleneck=1, blocks_up=(1,)
    ),
    "LocalNet": lambda dims, out: nets.LocalNet(dims, 1, 4, (0, 1), out_channels=out),
}
CHANNELS = {"one channel": 1, "regions": 2, "softmax": 3}
SCANS = ("z-scored", "0 to 1", "skull-stripped", "padded")
SHAPES = {2: (32, 48), 3: (16, 32, 16)}
EPOCHS = 6


class Training(NamedTuple):
    seed: int
    network: str
    head: str
    scan: str
    dims: int
    batch_size: int
    precision: str
    sanity_steps: int

    @classmethod
    def of(cls, seed):
        """Any 120 seeds in a row have each network with each head and each kind of scan."""
        network, head, scan = list(itertools.product(NETWORKS, CHANNELS, SCANS))[seed * 17 % 120]
        choose = np.random.default_rng(seed).choice
        dims, batch_size, sanity_steps = (int(choose(among)) for among in ([2, 2, 3], [1, 1, 2, 3, 5], [0, 2, 2]))
        # A CPU is too slow to train in float16, or in bfloat16 in 3D, so there only the logits are cast.
        precision = str(choose(["float32", "float32", "float16", "bf16-mixed" if dims == 2 else "bfloat16"]))
        return cls(seed, network, head, scan, dims, batch_size, precision, sanity_steps)


def case_of(training, random, regions):
    """A lesion with `regions` nested parts, from 0 to 2."""
    shape = np.array(SHAPES[training.dims])
    places = np.moveaxis(np.indices(shape), 0, -1) / shape - 0.5
    distance = np.linalg.norm(places - random.uniform(-0.08, 0.08, training.dims), axis=-1)
    radius = random.uniform(0.1, 0.2)
    labels = (distance < radius) * (regions > 0) + (distance < radius / 2) * (regions > 1) * 1
    scan = 1.5 * labels + random.normal(0, 0.5, shape)
    if training.scan == "z-scored":
        scan = (scan - scan.mean()) / scan.std()
    elif training.scan == "0 to 1":
        scan = (scan - scan.min()) / np.ptp(scan)
    else:
        scan *= np.linalg.norm(places, ord=2 if training.scan == "skull-stripped" else np.inf, axis=-1) < 0.29
    label = {"one channel": [labels > 0], "regions": [labels > 0, labels > 1], "softmax": [labels]}[training.head]
    return {"image": torch.tensor(scan[None]).float(), "label": torch.tensor(np.stack(label)).to(torch.uint8)}


def mean_dice(pred, label):
    """Of masks `(cases, classes, ...)`: over the cases in which either has the class, and then over the classes."""
    sizes = (pred.flatten(2).sum(2) + label.flatten(2).sum(2)).double()
    return (2 * (pred & label).flatten(2).sum(2) / sizes).nanmean(0).nanmean().item()


class Module(L.LightningModule):
    def __init__(self, training):
        super().__init__()
        self.is_softmax = training.head == "softmax"
        self.logits_dtype = getattr(torch, training.precision, torch.bfloat16)
        self.net = NETWORKS[training.network](training.dims, CHANNELS[training.head])
        loss = DiceCELoss if training.seed % 2 else DiceLoss
        self.loss = loss(sigmoid=not self.is_softmax, softmax=self.is_softmax, to_onehot_y=self.is_softmax)
        self.rate = 1e-2 if training.seed % 3 == 0 else 1e-3
        self.outputs = []
        self.has_left_unit_range = False
        self.expected = []  # by epoch. None while every logit so far lay between 0 and 1

    def forward(self, image):
        logits = self.net(image)
        return logits[0] if isinstance(logits, list) else logits

    def training_step(self, batch, batch_idx):
        return self.loss(self(batch["image"]).float(), batch["label"].float())

    def validation_step(self, batch, batch_idx):
        logits = self(batch["image"]).to(self.logits_dtype)
        self.outputs.append((logits.float(), batch["label"]))
        return logits

    def on_validation_epoch_end(self):
        logits, label = map(torch.cat, zip(*self.outputs, strict=True))
        self.outputs = []
        self.has_left_unit_range |= bool(logits.min() < 0 or logits.max() > 1)
        classes = torch.tensor([1, 2]).reshape(-1, *[1] * (label.ndim - 2))
        masks = (logits.argmax(1, True) == classes, label == classes) if self.is_softmax else (logits > 0, label > 0)
        if not self.trainer.sanity_checking:
            self.expected.append(mean_dice(*masks) if self.has_left_unit_range else None)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.rate)


def dice_by_epoch(training, folder):
    """What the default callback logs, and what the module expects."""
    torch.manual_seed(training.seed)
    random = np.random.default_rng(training.seed)
    cases = [case_of(training, random, regions) for regions in (training.seed % 3, 1, 2, 0, 2)]
    module = Module(training)
    callback = SegmentationCallback()
    trainer = L.Trainer(
        callbacks=[callback],
        default_root_dir=folder,
        max_epochs=EPOCHS,
        num_sanity_val_steps=training.sanity_steps,
        precision="bf16-mixed" if training.precision == "bf16-mixed" else "32-true",
        **scenes.BARE,
    )
    trainer.fit(module, DataLoader(cases, training.batch_size, shuffle=True), DataLoader(cases, training.batch_size))
    return callback.history["val"]["scalars"]["dice/mean"], module.expected
