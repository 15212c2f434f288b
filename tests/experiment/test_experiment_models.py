"""Networks, transforms, masks and trackers that an experiment names in YAML."""

from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from experiment_files import AFFINE, NAMES, UNET, NearestLabel, callback, labels_of, run, scan_of, write_cases
from monai.losses import DiceCELoss
from monai.networks.nets import UNet
from monai.transforms import ShiftIntensityd
from PIL import Image
from pytorch_lightning import Trainer

from seg_lightning_metrics import InputError, Report, evaluate, evaluate_files
from seg_lightning_metrics.cli import main
from seg_lightning_metrics.experiment import FolderData, SegmentationModule
from seg_lightning_metrics.experiment.checkpoints import find_checkpoint

pytestmark = pytest.mark.slow
ALL_FOR_VALIDATION = {"val_fraction": 1.0, "test_fraction": 0.0}
DYNUNET = {
    "class_path": "monai.networks.nets.DynUNet",
    "init_args": {
        "spatial_dims": 3,
        "in_channels": 1,
        "out_channels": 3,
        "kernel_size": [3, 3, 3],
        "strides": [1, 2, 2],
        "upsample_kernel_size": [2, 2],
        "filters": [2, 2, 2],
        "deep_supervision": True,
    },
}
SEGRESNET = {
    "class_path": "monai.networks.nets.SegResNetDS",
    "init_args": {"init_filters": 2, "out_channels": 3, "blocks_down": [1, 1, 1], "dsdepth": 2},
}
UNET_2D = UNET | {"init_args": UNET["init_args"] | {"spatial_dims": 2}}
SLICES = {"class_path": "monai.inferers.SliceInferer", "init_args": {"spatial_dim": 1, "roi_size": [8, 8]}}
CSV = {"class_path": "CSVLogger", "init_args": {"save_dir": "."}}
DICE_LOSS = {"class_path": "monai.losses.DiceLoss", "init_args": {"to_onehot_y": True, "softmax": True}}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_cases(tmp_path / "data")


def expected_dice(transform=lambda scan: scan):
    scans = [transform(scan_of(number)) for number in range(len(NAMES))]
    references = [labels_of(number) for number in range(len(NAMES))]
    return evaluate(scans, references, classes=3, metrics=["dice"], spatial_dims=3).cases["dice"].tolist()


@pytest.mark.parametrize(
    ("model", "data"),
    [
        ({"network": DYNUNET}, {}),
        ({"network": SEGRESNET, "loss": DICE_LOSS}, {}),
        ({"network": UNET_2D, "inferer": SLICES}, {"patch_size": [8, 8]}),
        ({"network": UNET_2D, "inferer": SLICES}, {"patch_size": [8, 3, 8]}),
    ],
    ids=["stacked levels", "a list of levels", "2D patches", "slabs of slices"],
)
def test_a_network_trains_and_is_validated(model, data):
    assert run("fit", model=model, data=data, trainer={"logger": CSV}) == 0
    logged = pd.read_csv("lightning_logs/version_0/metrics.csv").max()
    assert logged["val/cases"] == 2
    assert logged["val/loss"] > 0


def test_the_default_inferer_pads_only_as_far_as_the_stride_needs():
    module = SegmentationModule(UNet(**UNET["init_args"])).eval()
    image = torch.randn(1, 1, 12, 20, 8)
    assert module(image).equal(module.network(image))
    image[:, :, 9:] = 0
    image[:, :, :, 18:] = 0
    assert module(image[:, :, :9, :18]).equal(module.network(image)[:, :, :9, :18])
    with pytest.raises(InputError, match="SliceInferer"):
        SegmentationModule(UNet(**UNET_2D["init_args"]))(image)


def test_a_2d_patch_on_3d_images_needs_a_slice_inferer(capsys):
    assert run("fit", model={"network": UNET_2D}, data={"patch_size": [8, 8]}) == 2
    assert "monai.inferers.SliceInferer" in capsys.readouterr().err


def test_transforms_apply_to_their_sets_and_are_saved():
    window = {"keys": "image", "a_min": 0, "a_max": 1, "b_min": 0, "b_max": 1, "clip": True}
    shift = {"keys": ["image"], "offset": 100}
    data = ALL_FOR_VALIDATION | {
        "preprocessing": [{"class_path": "monai.transforms.ScaleIntensityRanged", "init_args": window}],
        "augmentation": [{"class_path": "monai.transforms.ShiftIntensityd", "init_args": shift}],
    }
    assert run("validate", "--model.pretrained=true", data=data) == 0
    assert main(["validate", "--config", "lightning_logs/version_0/config.yaml"]) == 0
    for version in range(2):
        report = Report.load(f"lightning_logs/version_{version}/reports/val")
        assert report.cases["dice"].tolist() == expected_dice(lambda scan: scan.clip(0, 1))


def test_augmentation_reaches_the_training_patches():
    data = FolderData("data", [8, 6, 4], preprocessing=[], augmentation=[ShiftIntensityd("image", 100)])
    batch = next(iter(data.train_dataloader()))
    assert batch["image"].shape == (4, 1, 8, 6, 4)
    assert batch["image"].min() == 100


def test_the_validation_loss_is_the_mean_over_the_cases():
    assert run("validate", "--model.pretrained=true", data=ALL_FOR_VALIDATION, trainer={"logger": CSV}) == 0
    loss = DiceCELoss(to_onehot_y=True, softmax=True)
    losses = []
    for number in range(len(NAMES)):
        logits = NearestLabel()(torch.tensor(scan_of(number))[None, None].float())
        losses.append(loss(logits, torch.tensor(labels_of(number))[None, None]).item())
    logged = pd.read_csv("lightning_logs/version_0/metrics.csv").max()
    assert logged["val/loss"] == pytest.approx(np.mean(losses))


def write_pictures(mode):
    for number, name in enumerate(NAMES):
        for part in ("imagesTr", "labelsTr"):
            Path("pictures", part).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(scan_of(number)[..., 2] > 0)).save(f"pictures/imagesTr/{name}.png")
        Image.fromarray(np.uint8(labels_of(number)[..., 2] > 0) * 255).convert(mode).save(
            f"pictures/labelsTr/{name}.png"
        )


@pytest.mark.parametrize(("mode", "space"), [("L", "current"), ("RGB", "current"), ("L", "original")])
def test_masks_of_0_and_255(mode, space):
    write_pictures(mode)
    model = {"network": {"class_path": "experiment_files.NearestLabel", "init_args": {"classes": 2}}}
    data = {"root": "pictures", "patch_size": [8, 8]}
    trainer = {"callbacks": [callback(space=space)]}
    assert run("fit", model=model, data=data, trainer=trainer) == 0
    assert run("validate", "--model.pretrained=true", model=model, data=data | ALL_FOR_VALIDATION, trainer=trainer) == 0
    expected = []
    for number in range(len(NAMES)):
        pred = scan_of(number)[..., 2] > 0
        reference = labels_of(number)[..., 2] > 0
        expected.append(2 * (pred & reference).sum() / (pred.sum() + reference.sum()))
    assert Report.load("lightning_logs/version_1/reports/val").cases["dice"].tolist() == pytest.approx(expected)


def test_255_is_not_foreground_if_another_case_has_other_labels(capsys):
    write_pictures("L")
    Image.fromarray(np.uint8(labels_of(9)[..., 2] > 0)).save(f"pictures/labelsTr/{NAMES[9]}.png")
    assert run("fit", data={"root": "pictures", "patch_size": [8, 8]}) == 2
    assert "The labels go up to 255" in capsys.readouterr().err


def test_mlflow_as_the_only_logger_gets_the_configuration(tmp_path):
    from mlflow import MlflowClient

    uri = f"sqlite:///{tmp_path}/mlflow.db"
    trainer = {"logger": {"class_path": "MLFlowLogger", "init_args": {"tracking_uri": uri}}}
    data = {"folds": 5, "fold": 3}
    assert run("fit", model={"network": UNET}, data=data, trainer=trainer) == 0
    client = MlflowClient(uri)
    (logged,) = client.search_runs([client.get_experiment_by_name("lightning_logs").experiment_id])
    assert logged.data.params["data.fold"] == "3"
    assert logged.data.params["model.network.channels"] == "[2, 4, 4]"
    assert logged.data.params["trainer.callbacks.0.metrics"] == "['dice', 'hd95']"
    assert "sqlite" not in str(logged.data.params)
    assert logged.data.metrics["val/cases"] == 2
    config = yaml.safe_load(Path("seg_metrics", logged.info.run_id, "config.yaml").read_text())
    assert config["data"]["init_args"]["fold"] == 3
    assert run("validate", "--ckpt_path=best", model={"network": UNET}, data=data, trainer=trainer) == 0


def test_best_is_the_monitored_checkpoint_and_no_configuration_is_lost():
    first_epoch = {"monitor": "epoch", "mode": "min", "save_top_k": -1}
    trainer = {
        "max_epochs": 3,
        "logger": {"class_path": "TensorBoardLogger", "init_args": {"save_dir": ".", "version": "fixed"}},
        "callbacks": [callback(), {"class_path": "ModelCheckpoint", "init_args": first_epoch}],
    }
    assert run("fit", trainer=trainer) == 0
    assert Path(find_checkpoint("best", Trainer())).name.startswith("epoch=0")
    assert Path(find_checkpoint("last", Trainer())).name.startswith("epoch=2")
    of_fit = Path("lightning_logs/fixed/config.yaml").read_text()
    assert run("test", "--ckpt_path=best", trainer=trainer) == 0
    assert Path("lightning_logs/fixed/config-1.yaml").read_text() == of_fit


def test_predict_writes_what_test_scores(folder):
    write_cases(folder, ["first", "second"], "Ts")
    crop = {
        "class_path": "monai.transforms.CropForegroundd",
        "init_args": {"keys": ["image", "label"], "source_key": "image"},
    }
    data = {"spacing": [1.1, 1.0, 2.0], "preprocessing": [crop]}
    trainer = {"callbacks": [callback(space="original", postprocess={"2": {"remove_small": 90}})]}
    for command in ("test", "predict"):
        assert run(command, "--model.pretrained=true", data=data, trainer=trainer) == 0
    scored = Report.load("lightning_logs/version_0/reports/test")
    again = evaluate_files("lightning_logs/version_1/predictions", "data/labelsTs", metrics=["dice", "hd95"])
    assert again.scalars == pytest.approx(scored.scalars)
    assert 0 in scored.cases["dice"].tolist()  # the post-processing has removed a class


def test_predict_needs_only_the_scans(folder):
    data = {"root": "no such folder", "predict_folder": "data/imagesTr"}
    assert run("predict", "--model.pretrained=true", "--out=labels", data=data) == 0
    for number, name in enumerate(NAMES):
        image = nibabel.load(f"labels/{name}.nii.gz")
        assert np.array_equal(image.dataobj, scan_of(number))
        assert np.allclose(image.affine, AFFINE)


def test_the_callbacks_own_arguments_in_yaml():
    own = callback(
        predict="experiment_files.returned_prediction", train=True, save_predictions="saved", prog_bar=["hd95/mean"]
    )
    trainer = {"callbacks": [own], "logger": CSV}
    assert (
        run("fit", model={"network": UNET_2D, "inferer": SLICES}, data={"patch_size": [8, 3, 8]}, trainer=trainer) == 0
    )
    assert pd.read_csv("lightning_logs/version_0/metrics.csv")["train/cases"].max() == 7
    assert len(list(Path("saved").glob("*.nii.gz"))) == 2
