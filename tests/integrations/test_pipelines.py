"""Every pipeline gives the known score, or an error whose suggested option then gives it."""

import brute
import monai.transforms as mt
import nibabel
import numpy as np
import pipelines
import pytest
import scenes
import torch
import torchio as tio
from monai.data import DataLoader, Dataset, decollate_batch
from monai.inferers import sliding_window_inference
from monai.networks.nets import SegResNet, UNet
from pipelines import KEYS, validate

from seg_lightning_metrics import evaluate


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 16)) for seed in range(160)])
def test_random_pipelines(seed):
    assert pipelines.problem_of(seed) is None


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [2, 3])
def test_random_pipelines_on_several_processes(tmp_path, ranks):
    scenes.torchrun(ranks, scenes.PROGRAMS / "random_pipelines.py", 100 * ranks, 100 * ranks + 16, cwd=tmp_path)


def scans(shape, classes, empty=False):
    """Noisy images that show their labels."""
    generator = torch.Generator().manual_seed(0)
    labels = [torch.tensor(brute.blobs(seed, shape, classes)).long()[None] * (not empty) for seed in range(3)]
    return [{"image": label + 0.5 * torch.randn(label.shape, generator=generator), "label": label} for label in labels]


def nested_masks(label):
    return torch.cat([label > 0, label > 1, label > 2]).float()


def unet(dims, channels):
    return UNet(dims, 1, channels, (4, 8), (2,))


UNTRAINED = {  # the network, the items, and the options that say what its output is
    "2D softmax": (lambda: unet(2, 3), scans((16, 24), 3), {"activation": "softmax"}),
    "3D softmax": (lambda: SegResNet(3, 8, 1, 3, blocks_down=(1,), blocks_up=()), scans((8, 12, 16), 3), {}),
    "2D, two channels": (lambda: unet(2, 2), scans((16, 24), 2), {"activation": "softmax"}),
    "2D, one channel": (lambda: unet(2, 1), scans((16, 24), 2), {}),
    "3D, one channel": (lambda: unet(3, 1), scans((8, 12, 16), 2), {}),
    "empty references": (lambda: unet(2, 3), scans((16, 24), 3, empty=True), {}),
    "2D regions": (
        lambda: unet(2, 3),
        [item | {"label": nested_masks(item["label"])} for item in scans((16, 24), 4)],
        {"activation": "sigmoid", "spatial_dims": 2},
    ),
}


@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", UNTRAINED)
def test_untrained_networks_need_no_option(name, seed, batch_size):
    make, items, stated = UNTRAINED[name]
    torch.manual_seed(seed)
    network = make().eval()
    report = validate(DataLoader(items, batch_size=batch_size), lambda batch: network(batch["image"]))
    logits = torch.cat([network(item["image"][None]) for item in items])
    expected = evaluate(logits, torch.stack([item["label"] for item in items]), pred_type="logits", **stated)
    assert report.scalars == pytest.approx(expected.scalars, abs=2e-3, nan_ok=True)
    assert "logits" in report.sources["prediction"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    items = []
    for index, item in enumerate(scans((12, 20, 26), 3)):
        items.append({key: folder / f"{key}_{index}.nii.gz" for key in KEYS})
        for key, path in items[-1].items():
            nibabel.save(nibabel.Nifti1Image(item[key][0].float().numpy(), np.diag([2.5, -0.7, 0.9, 1])), path)
    return items


def logits_of(image):
    return torch.cat([-((image - label) ** 2) for label in range(3)], dim=1)


def decollated(batch):
    return {
        "pred": [mt.AsDiscrete(argmax=True, to_onehot=3)(case) for case in decollate_batch(logits_of(batch["image"]))],
        "label": [mt.AsDiscrete(to_onehot=3)(case) for case in decollate_batch(batch["label"])],
    }


MODES = ("bilinear", "nearest")
MONAI_TRANSFORMS = {
    "none": [],
    "resampled": [mt.Orientationd(KEYS, "SPL", labels=None), mt.Spacingd(KEYS, (1.0, 1.0, 2.0), mode=MODES)],
    "lazy": [mt.Compose([mt.Spacingd(KEYS, (1.0, 1.0, 2.0), mode=MODES), mt.Flipd(KEYS, 0)], lazy=True)],
    "resized": [mt.Resized(KEYS, (8, 16, 12), mode=("area", "nearest")), mt.ToTensord(KEYS)],
    "cropped and padded": [mt.CenterSpatialCropd(KEYS, (9, 15, 30)), mt.DivisiblePadd(KEYS, 4)],
    "cropped to a size": [mt.CropForegroundd(KEYS, "label", allow_smaller=True), mt.ResizeWithPadOrCropd(KEYS, 16)],
    "zoomed": [mt.Zoomd(KEYS, 1.3, mode=("area", "nearest")), mt.RandFlipd(KEYS, 1.0)],
}
MONAI_STEPS = {
    "sliding windows": lambda batch: sliding_window_inference(batch["image"], 8, 4, logits_of, overlap=0),
    "decollated": decollated,
}


@pytest.mark.parametrize("step", MONAI_STEPS)
@pytest.mark.parametrize("name", MONAI_TRANSFORMS)
def test_monai_pipelines_need_no_option(files, name, step):
    cases = Dataset(files, mt.Compose([mt.LoadImaged(KEYS, ensure_channel_first=True), *MONAI_TRANSFORMS[name]]))
    report = validate(DataLoader(cases, batch_size=2), MONAI_STEPS[step], metrics=["dice", "hd95"])
    loaded = list(cases)
    pred = [logits_of(case["image"][None]).argmax(1).as_tensor() for case in loaded]
    spacing = [case["label"].pixdim.tolist() for case in loaded]
    expected = evaluate(pred, [case["label"].as_tensor() for case in loaded], spacing=spacing, spatial_dims=3)
    assert report.scalars["hd95/mean"] == pytest.approx(expected.scalars["hd95/mean"])
    assert (report.protocol["unit"], report.results.cases[0]) == ("mm", "label_0")


def test_torchio_pipelines_need_no_option(files):
    subjects = [tio.Subject(image=tio.ScalarImage(item["image"]), label=tio.LabelMap(item["label"])) for item in files]
    cases = tio.SubjectsDataset(subjects, tio.Compose([tio.ToCanonical(), tio.Resample((2, 1, 1.5))]))
    report = validate(tio.SubjectsLoader(cases, batch_size=2), lambda batch: logits_of(batch["image"]["data"]))
    pred = torch.stack([logits_of(case.image.data[None])[0] for case in cases])
    expected = evaluate(pred, torch.stack([case.label.data for case in cases]), spacing=(2, 1, 1.5))
    assert report.scalars == pytest.approx(expected.scalars)
