"""Small data sets and configurations for the tests of YAML experiments."""

import nibabel
import numpy as np
import torch
import yaml

from seg_lightning_metrics.cli import main

# Left-handed and with its axes in another order, so that turning it to RAS changes the array.
AFFINE = np.array([[0, -0.8, 0, 12], [1.5, 0, 0, -7], [0, 0, -2.5, 3], [0, 0, 0, 1]])
NAMES = [f"case_{number:02}" for number in range(10)]
UNET = {
    "class_path": "monai.networks.nets.UNet",
    "init_args": {"spatial_dims": 3, "in_channels": 1, "out_channels": 3, "channels": [2, 4, 4], "strides": [2, 2]},
}


class NearestLabel(torch.nn.Module):
    """It predicts the label that is closest to the intensity, so its results are known without training."""

    def __init__(self, classes: int = 3):
        super().__init__()
        self.classes = classes
        self.scale = torch.nn.Parameter(torch.ones(1))

    def forward(self, image):
        return torch.cat([-(image[:, :1] - label).square() * self.scale for label in range(self.classes)], dim=1)


def returned_prediction(module, batch, output):
    return output["pred"]


def labels_of(number):
    labels = np.zeros((13, 10 + number % 3, 7), np.uint8)
    labels[2:8, 1 : 5 + number % 4, 1:5] = 1
    labels[9:12, 3:7, 2 : 4 + number % 2] = 2
    return labels


def scan_of(number):
    """`NearestLabel` predicts exactly this."""
    return np.roll(labels_of(number), 1, axis=number % 3)


def write_cases(root, names=NAMES, part="Tr"):
    for number, name in enumerate(names):
        files = {
            f"images{part}/{name}_0000": scan_of(number).astype(np.float32),
            f"labels{part}/{name}": labels_of(number),
        }
        for file, values in files.items():
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(values, AFFINE), root / f"{file}.nii.gz")
    return root


def remove_case(root, name):
    for file in root.glob(f"*/{name}*"):
        file.unlink()


def callback(**arguments):
    arguments = {"metrics": ["dice", "hd95"], "figures_every": 0, "worst_cases": 0} | arguments
    return {"class_path": "seg_lightning_metrics.SegmentationCallback", "init_args": arguments}


def run(command, *flags, model=None, data=None, trainer=None):
    """Run a command in this process, on the folder `data` of the working directory. Returns its exit status."""
    own_data = {"root": "data", "patch_size": [8, 8, 8], "preprocessing": []}
    own_trainer = {
        "accelerator": "cpu",
        "max_epochs": 1,
        "num_sanity_val_steps": 0,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "callbacks": [callback()],
    }
    config = {
        "model": {"network": {"class_path": "experiment_files.NearestLabel"}} | (model or {}),
        "data": {"class_path": "seg_lightning_metrics.experiment.FolderData", "init_args": own_data | (data or {})},
        "trainer": own_trainer | (trainer or {}),
    }
    with open("experiment.yaml", "w") as file:
        yaml.safe_dump(config, file)
    return main([command, "--config", "experiment.yaml", *flags])
