"""The callback in a Trainer on a GPU: on a card if there is one, and otherwise on a strict stand-in."""

import pickle

import brute
import devices
import nibabel
import numpy as np
import pytest
import scenes
import torch
from lightning.pytorch.plugins.precision import DeepSpeedPrecision, HalfPrecision
from monai import transforms
from monai.data import DataLoader as MonaiLoader
from monai.data import Dataset
from torch.nn.functional import one_hot
from torch.utils.data import DataLoader

from seg_lightning_metrics import SegmentationCallback

SHAPE = (3, 6, 9)
SPACING = (2.5, 0.7, 1.1)
TARGET = np.stack([brute.blobs(seed, SHAPE, smoothness=0.7) for seed in range(3)])
LOGITS = torch.tensor(brute.noisy_logits(0, TARGET)).bfloat16().float()  # the same in every precision
PLAIN = {"metrics": "dice hd95", "verbose": False, "figures_every": 0}


def items(label_dtype=torch.int64, spacing_dtype=torch.float32):
    return [
        {
            "image": LOGITS[case],
            "label": torch.tensor(TARGET[case : case + 1]).to(label_dtype),
            "spacing": torch.tensor(SPACING, dtype=spacing_dtype),
            "case_id": f"case{case}",
        }
        for case in range(3)
    ]


def assert_right(report):
    for label in (1, 2):
        pairs = zip(LOGITS.cpu().numpy().argmax(1) == label, label == TARGET, strict=True)
        expected = [brute.scores(pred, target, SPACING) for pred, target in pairs]
        found = report.cases[report.cases["class"] == str(label)]
        for metric in ("dice", "hd95"):
            assert found[metric].tolist() == pytest.approx([one[metric] for one in expected], rel=1e-6)


def validated(device, folder, loader, step=scenes.image_of, plugins=None, **options):
    def checked_step(batch):
        assert batch["image"].device == device
        return step(batch)

    callback = SegmentationCallback(**PLAIN | options)
    trainer = devices.trainer_on(device, callbacks=[callback], default_root_dir=folder, plugins=plugins)
    trainer.validate(scenes.Module(checked_step), loader, verbose=False)
    return callback.report


def with_the_label(batch):
    return {"pred": batch["image"], "target": batch["label"][:, 0].long()}


def with_one_hot_labels(batch):
    return {"pred": batch["image"].softmax(1), "target": one_hot(batch["label"][:, 0].long(), 3).movedim(-1, 1)}


def with_a_copy_on_the_host(batch):
    return {"pred": list(batch["image"]), "target": list(batch["label"].cpu())}


STEPS = [scenes.image_of, with_the_label, with_one_hot_labels, with_a_copy_on_the_host]


@pytest.mark.slow
@pytest.mark.parametrize("step", STEPS)
def test_uint16_labels_on_a_gpu(gpu, launches, caplog, tmp_path, step):
    loader = DataLoader(items(torch.uint16), batch_size=3)
    assert_right(validated(gpu, tmp_path, loader, step, image_key="image"))
    assert launches.count and "CPU kernels" not in caplog.text


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64])
def test_unsigned_labels_on_the_host(tmp_path, step, dtype):
    assert_right(validated(devices.HOST, tmp_path, DataLoader(items(dtype), batch_size=2), step))


@pytest.mark.parametrize("step", STEPS)
def test_float64_stays_off_apples_gpu(mps, tmp_path, step):
    loader = DataLoader(items(torch.float64, torch.float64), batch_size=2)
    assert_right(validated(mps, tmp_path, loader, step, HalfPrecision("bf16-true")))


@pytest.mark.slow
def test_half_precision_on_a_gpu(gpu, launches, caplog, tmp_path):
    loader = DataLoader(items(torch.float32), batch_size=3)
    assert_right(validated(gpu, tmp_path, loader, with_the_label, HalfPrecision("bf16-true")))
    assert launches.count and "CPU kernels" not in caplog.text


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed", "32-true"])
def test_deepspeed_casts_the_batch_whatever_its_precision_is_called(tmp_path, precision):
    loader = DataLoader(items(torch.float32), batch_size=2)
    assert_right(validated(devices.HOST, tmp_path, loader, plugins=DeepSpeedPrecision(precision)))


class Pickling(scenes.Module):
    """A loader's workers get the Trainer by pickle, if the data set refers to its data module."""

    def on_train_start(self):
        self.copy_of_trainer = pickle.loads(pickle.dumps(self.trainer))


def test_a_watched_trainer_can_be_pickled(tmp_path):
    module = Pickling()
    options = {"max_steps": 1, "default_root_dir": tmp_path}
    devices.trainer_on(devices.HOST, callbacks=[SegmentationCallback()], **options).fit(module, DataLoader(items()))
    assert module.copy_of_trainer.max_steps == 1


@pytest.mark.slow
@pytest.mark.parametrize("error", [torch.cuda.OutOfMemoryError(), RuntimeError("no such kernel")])
def test_training_goes_on_after_a_later_batch_fails_on_a_gpu(gpu, launches, caplog, tmp_path, error):
    def step(batch):
        if trainer.current_epoch == 0 and batch["case_id"] == ["case1"]:
            launches.fail(error, after=4)
        return batch["image"]

    callback = SegmentationCallback(**PLAIN)
    options = {"max_epochs": 2, "num_sanity_val_steps": 0, "default_root_dir": tmp_path}
    trainer = devices.trainer_on(gpu, callbacks=[callback], **options)
    loader = DataLoader(items())
    trainer.fit(scenes.Module(step), loader, loader)
    assert trainer.global_step == 6 and caplog.text.count("CPU kernels") == 1
    assert_right(callback.report)
    assert callback.history["val"]["scalars"]["dice/mean"] == pytest.approx([callback.report.scalars["dice/mean"]] * 2)


@pytest.mark.slow
def test_slices_from_before_and_after_a_failure_on_a_gpu_make_one_volume(gpu, launches, caplog, tmp_path):
    def step(batch):
        if batch["slice"][0] == 1:
            launches.fail(RuntimeError("no such kernel"), after=3)
        return batch["image"]

    slices = [
        item | {"image": item["image"][:, depth], "label": item["label"][:, depth], "slice": depth}
        for depth in range(SHAPE[0])
        for item in items(torch.uint16)
    ]
    assert_right(validated(gpu, tmp_path, DataLoader(slices, batch_size=3), step, slice_key="slice"))
    assert caplog.text.count("CPU kernels") == 1


@pytest.mark.slow
def test_predictions_are_saved_in_their_place_after_a_late_failure_on_a_gpu(gpu, launches, caplog, tmp_path):
    """The draft of a prediction is written before the distances are measured, and so is written twice."""
    affine = np.diag([*SPACING, 1])
    affine[:3, 3] = 10, -20, 30
    files = []
    for case, labels in enumerate(TARGET):
        files.append({"label": tmp_path / f"case{case}.nii.gz", "image": LOGITS[case]})
        nibabel.save(nibabel.Nifti1Image(labels, affine), files[-1]["label"])
    load = transforms.Compose(
        [transforms.LoadImaged("label", ensure_channel_first=True), transforms.BorderPadd(["image", "label"], 1)]
    )

    def step(batch):
        if len(counts) == 1:
            launches.fail(RuntimeError("no such kernel"), after=launches.count - counts[0] - 3)
        counts.append(launches.count)
        return batch["image"]

    counts = []
    options = {"space": "original", "save_predictions": tmp_path / "saved"}
    assert_right(validated(gpu, tmp_path, MonaiLoader(Dataset(files, load)), step, **options))
    assert caplog.text.count("CPU kernels") == 1
    for case in range(3):
        saved = nibabel.load(tmp_path / "saved" / f"case{case}.nii.gz")
        np.testing.assert_allclose(saved.affine, affine, atol=1e-6)
        np.testing.assert_array_equal(saved.get_fdata(), LOGITS[case].argmax(0))
