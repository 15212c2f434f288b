"""Stand-ins for your data and your network, so that each example runs in seconds.

Run an example with `python examples/NAME.py`, or on three processes with
`torchrun --nproc-per-node 3 examples/NAME.py`. The result is the same.
"""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

import nibabel
import numpy as np
import pytorch_lightning as pl
import torch

from seg_lightning_metrics.experiment.phantoms import phantom

CLASSES = ["background", "organ", "tumour", "vessel"]
FOLDER = Path(tempfile.mkdtemp())
atexit.register(shutil.rmtree, FOLDER)


def cases(count=5):
    """Dicts of `image` and `label`, both (1, 24, 40, 48), `spacing` and `case_id`."""
    return [phantom(seed) for seed in range(count)]


def files(count=5):
    """The same cases as NIfTI files, with their axes flipped as a scanner might."""
    made = []
    for case in cases(count):
        affine = np.diag([*case["spacing"].numpy() * [1, -1, -1], 1])
        made.append({key: FOLDER / key / f"{case['case_id']}.nii.gz" for key in ("image", "label")})
        for key, path in made[-1].items():
            path.parent.mkdir(exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(case[key][0].float().numpy(), affine), path)
    return made


def network(image):
    """Logits for the four classes, from how near a voxel's brightness is to each one's."""
    return torch.cat([-4 * (image - brightness) ** 2 for brightness in (0.0, 1.0, -0.9, 2.2)], dim=1)


class Model(pl.LightningModule):
    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        return network(batch["image"])


def validate(model, loaders, *callbacks, **settings):
    devices = int(os.environ.get("WORLD_SIZE", 1))
    trainer = pl.Trainer(
        accelerator="cpu",
        devices=devices,
        callbacks=list(callbacks),
        enable_progress_bar=False,
        default_root_dir=FOLDER,
        **settings,
    )
    trainer.validate(model, loaders, verbose=False)
