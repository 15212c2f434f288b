"""A saved prediction lies on the reference's grid, and scoring the file again gives the same report."""

from pathlib import Path

import lightning.pytorch as L
import monai.transforms as mt
import nibabel
import numpy as np
import pytest
import scenes
import SimpleITK as sitk
import torch
from experiment_files import AFFINE, labels_of, scan_of
from monai.data import DataLoader, Dataset
from PIL import Image
from torch.nn.functional import one_hot

from seg_lightning_metrics import InputError, SegmentationCallback, evaluate_files
from seg_lightning_metrics.integrations.saving import file_names

KEYS = ["image", "label"]
METRICS = ["tp", "fp", "fn", "hd95"]
REGIONS = {"both": [1, 2], "tumour": [2]}
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, values):
    if path.suffix == ".png":
        Image.fromarray(values[..., 2]).save(path)
    elif path.suffix == ".mha":
        image = sitk.GetImageFromArray(values.T)
        image.SetSpacing([1.5, 0.8, 2.5])
        image.SetOrigin([12, -7, 3])
        image.SetDirection([0, -1, 0, 1, 0, 0, 0, 0, 1])
        sitk.WriteImage(image, str(path))
    else:
        image = nibabel.Nifti1Image(values.astype(np.float32), AFFINE)
        image.header["descrip"] = b"the reference"
        nibabel.save(image, path)


def loader_of(ending, *transforms):
    items = []
    for number in range(3):
        item = {key: Path(key, f"case {number}{ending}") for key in KEYS}
        for key, values in zip(KEYS, (scan_of(number), labels_of(number)), strict=True):
            item[key].parent.mkdir(exist_ok=True)
            write(item[key], values)
        items.append(item)
    return DataLoader(Dataset(items, mt.Compose([mt.LoadImaged(KEYS, ensure_channel_first=True), *transforms])))


def softmax_logits(batch):
    return 4.0 * one_hot(batch["image"][:, 0].as_tensor().round().long(), 3).movedim(-1, 1) - 2


def sigmoid_logits(batch):
    """The tumour does not lie inside `both`, so no label map can hold this."""
    return softmax_logits(batch)[:, 1:]


def validate(loader, step=softmax_logits, **options):
    callback = SegmentationCallback(**{"metrics": METRICS, "save_predictions": "saved", "verbose": False} | options)
    L.Trainer(callbacks=[callback], **scenes.BARE).validate(scenes.Module(step), loader, verbose=False)
    return callback.report


def assert_files_score_the_same(report, **options):
    again = evaluate_files("saved", "label", metrics=METRICS, **options)
    assert again.results.cases == report.results.cases
    assert again.cases[METRICS].to_numpy() == pytest.approx(report.cases[METRICS].to_numpy())


@pytest.mark.parametrize("ending", [".nii", ".mha", ".png"])
def test_on_the_original_grid(ending):
    if ending == ".mha":
        pytest.importorskip("itk")
    moves = [mt.Flipd(KEYS, 0), mt.SpatialCropd(KEYS, roi_slices=[slice(1, None), slice(9)])]
    if ending != ".png":
        moves.append(mt.Spacingd(KEYS, (1.0, 1.1, 2.0), mode="nearest"))
    report = validate(loader_of(ending, *moves), space="original", postprocess="largest_component")
    assert_files_score_the_same(report)
    if ending == ".nii":
        saved = nibabel.load("saved/case 1.nii.gz")
        assert saved.shape == labels_of(1).shape
        assert np.array_equal(saved.affine, nibabel.load("label/case 1.nii").affine)
        assert saved.header["descrip"] == b"the reference"
        assert saved.get_data_dtype() == np.uint8
    else:
        saved = sitk.ReadImage(f"saved/case 1{ending}")
        assert saved.IsSameImageGeometryAs(sitk.ReadImage(f"label/case 1{ending}"))


@pytest.mark.parametrize(("ending", "moves"), [(".nii", [mt.Flipd(KEYS, 1), mt.Rotate90d(KEYS)]), (".png", [])])
def test_on_the_loaded_grid_the_file_keeps_its_place(ending, moves):
    assert_files_score_the_same(validate(loader_of(ending, *moves)))


@pytest.mark.parametrize("step", [softmax_logits, sigmoid_logits])
def test_regions(step):
    report = validate(loader_of(".nii"), step, classes=REGIONS, space="original")
    assert_files_score_the_same(report, classes=REGIONS)
    saved = np.asarray(nibabel.load("saved/case 0.nii.gz").dataobj)
    masks = np.stack([scan_of(0) == 1, scan_of(0) == 2], axis=-1)
    assert np.array_equal(saved, scan_of(0) if step is softmax_logits else masks)


def test_ignored_voxels_keep_their_prediction():
    items = [{"image": torch.tensor([[1, 1, 0], [0, 1, 1]]), "label": torch.tensor([[1, 9, 9], [0, 9, 1]])}]
    validate(DataLoader(items), scenes.image_of, ignore_index=9)
    assert np.array_equal(Image.open("saved/0.png"), items[0]["image"])


def test_no_file_is_lost():
    loader = loader_of(".nii")
    with pytest.raises(InputError, match="already holds other images"):
        validate(loader, save_predictions="label")
    validate(loader)
    first = Path("saved/case 0.nii.gz").read_bytes()
    assert_files_score_the_same(validate(loader, lambda batch: softmax_logits(batch).flip(2)))
    assert Path("saved/.earlier/1/case 0.nii.gz").read_bytes() == first


def test_fit_saves_its_last_run_and_makes_room_for_the_test():
    cases = scenes.with_ids(scenes.cases())
    callback = SegmentationCallback(save_predictions="saved", verbose=False)
    trainer = L.Trainer(callbacks=[callback], max_epochs=2, val_check_interval=0.5, **scenes.BARE)
    trainer.fit(scenes.Module(), DataLoader(cases[:2]), DataLoader(cases[:3]))
    assert sorted(path.name for path in Path("saved").rglob("*.gz")) == [f"case{number}.nii.gz" for number in range(3)]
    trainer.test(scenes.Module(), DataLoader(cases[3:]), verbose=False)
    assert sorted(path.name for path in Path("saved").glob("*.gz")) == ["case3.nii.gz", "case4.nii.gz"]
    assert len(list(Path("saved/.earlier/1").iterdir())) == 3


def test_each_loader_has_a_folder_in_the_logs():
    validate(
        {"site a": DataLoader(scenes.cases(1)), "b": DataLoader(scenes.cases(2))},
        scenes.image_of,
        save_predictions=True,
    )
    saved = {path.as_posix() for path in Path().rglob("*.gz")}
    assert saved == {f"seg_metrics/predictions/val/{name}.nii.gz" for name in ("site a/0", "b/0", "b/1")}


def test_ids_become_distinct_file_names():
    assert file_names(["a/b", "a_b", "A_B", "..", "肝 1", "C:\\x"]) == ["a_b#3", "a_b", "A_B#2", "_.", "肝 1", "C__x"]
    long_names = file_names(["肝" * 100 + "a", "肝" * 100 + "b"])
    assert len(set(long_names)) == 2
    assert len(long_names[0].encode()) < 230
