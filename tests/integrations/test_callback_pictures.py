"""The callback's pictures have letters and a position only while the affine still holds."""

import lightning.pytorch as L
import monai.transforms as mt
import nibabel
import numpy as np
import pytest
import scenes
import torch
import torchio as tio
import viewer
from monai.data import DataLoader, Dataset, MetaTensor
from PIL import Image
from pipelines import KEYS

from seg_lightning_metrics import InputError, SegmentationCallback, evaluate
from seg_lightning_metrics.engine import evaluator
from seg_lightning_metrics.integrations.lightning.history import count_runs

LOAD = mt.LoadImaged(KEYS, ensure_channel_first=True)
OPTIONS = {"metrics": "hd", "worst_cases": 1}


@pytest.fixture
def files(tmp_path):
    paths = {key: str(tmp_path / f"{key}.nii") for key in KEYS}
    for path, values in zip(paths.values(), (viewer.PRED, viewer.TARGET), strict=True):
        nibabel.save(viewer.stored_as(values, "PIR"), path)
    return paths


def validate(loader, step=scenes.image_of, **options):
    callback = SegmentationCallback(figures_every=0, **OPTIONS | options)
    callback.on_validation_end = lambda *arguments: None  # saving the report would take most of the time
    L.Trainer(callbacks=[callback], **scenes.BARE).validate(scenes.Module(step), loader, verbose=False)
    return callback.report


def loader_of(item, *transforms):
    return DataLoader(Dataset([item], mt.Compose(transforms)))


@pytest.mark.parametrize("space", ["current", "original"])
@pytest.mark.parametrize(
    "transforms",
    [[], [mt.Orientationd(KEYS, "LAS", labels=None), mt.Flipd(KEYS, 1), mt.SpatialPadd(KEYS, (25, 24, 13))]],
    ids=["as loaded", "turned and padded"],
)
def test_monais_transforms_change_neither_the_planes_nor_the_files_index(files, transforms, space):
    picture = viewer.assert_shown_as_in_a_viewer(validate(loader_of(files, LOAD, *transforms), space=space))
    assert picture.in_file
    assert picture.voxel == viewer.stray_voxel_in("PIR")


def test_an_entry_that_agrees_with_the_affine_keeps_the_letters(files):
    viewer.assert_shown_as_in_a_viewer(validate(loader_of(files | {"spacing": torch.tensor([1.25, 2.5, 0.75])}, LOAD)))


def test_torchio_gives_letters_and_the_index_of_its_tensor(files):
    subject = tio.Subject({key: tio.LabelMap(path) for key, path in files.items()})
    loader = tio.SubjectsLoader(tio.SubjectsDataset([subject], tio.ToCanonical()))
    picture = viewer.assert_shown_as_in_a_viewer(validate(loader, lambda batch: batch["image"]["data"]))
    assert not picture.in_file
    assert picture.voxel == list(viewer.STRAY)


@pytest.mark.parametrize(("space", "signs"), [("RAS", [1, 1, 1, 1]), ("LPS", [-1, -1, 1, 1])])
def test_a_meta_tensor_without_a_file(space, signs):
    affine = torch.tensor(np.diag(signs) @ viewer.AFFINE)
    target = MetaTensor(viewer.TARGET[None, None], affine, meta={"space": space})
    picture = viewer.assert_shown_as_in_a_viewer(evaluate(viewer.PRED[None, None], target, **OPTIONS))
    assert picture.voxel == list(viewer.STRAY)


def plain(batch):
    return [batch[key].as_tensor() for key in KEYS]


@pytest.mark.parametrize(
    ("transforms", "step"),
    [
        ([LOAD], lambda batch: tuple(side.flip(2) for side in plain(batch))),
        ([LOAD], lambda batch: tuple(side.transpose(2, 3) for side in plain(batch))),
        ([LOAD, mt.Transposed(KEYS, (0, 3, 1, 2))], scenes.image_of),
        ([LOAD, mt.Lambdad(KEYS, lambda image: image[:, 2])], scenes.image_of),
        ([LOAD, mt.Lambdad(KEYS, lambda image: image[..., 19:20])], scenes.image_of),
        ([LOAD, mt.FromMetaTensord(KEYS), mt.Lambdad(KEYS, lambda image: image.flip(1))], scenes.image_of),
    ],
    ids=["flipped in the step", "turned in the step", "transposed", "a slice", "a thick slice", "a meta_dict"],
)
def test_an_affine_that_may_be_stale_gives_no_letters_and_no_position(files, transforms, step):
    (picture,) = validate(loader_of(files, *transforms), step, worst_cases="all").results.pictures
    assert picture.world is None
    assert not picture.in_file
    assert not any(plane.letters for plane in picture.planes)


def test_a_png_that_monai_loads_transposed_is_shown_upright(tmp_path):
    target = viewer.TARGET[..., 5]
    pred = target.copy()
    pred[20, 16] = 1
    paths = {key: str(tmp_path / f"{key}.png") for key in KEYS}
    for path, values in zip(paths.values(), (pred, target), strict=True):
        Image.fromarray(values).save(path)
    (picture,) = validate(loader_of(paths, LOAD, mt.Flipd(KEYS, 0))).results.pictures
    assert (picture.voxel, picture.world) == ([16, 20], None)
    shown = picture.planes[0].pred
    np.testing.assert_array_equal(viewer.trimmed(shown, shown), viewer.trimmed(pred, pred))


def fit(callback, items, epochs):
    loader = torch.utils.data.DataLoader(items, batch_size=len(items))
    callback.on_train_end = callback.on_validation_end = lambda *arguments: None
    L.Trainer(callbacks=[callback], max_epochs=epochs, **scenes.BARE).fit(scenes.Module(), loader, loader)


def test_pictures_are_taken_only_in_runs_that_are_shown(monkeypatch):
    callback = SegmentationCallback(figures_every=3)
    runs = []
    take = evaluator.take_pictures
    monkeypatch.setattr(
        evaluator, "take_pictures", lambda *given: runs.append(count_runs(callback.history) + 1) or take(*given)
    )
    fit(callback, scenes.cases(2), epochs=5)
    assert runs == [3, 5]


def test_the_sanity_check_refuses_scans_that_do_not_fit():
    items = [item | {"scan": torch.zeros(1, 3, 4, 5)} for item in scenes.cases(2)]
    callback = SegmentationCallback(image_key="scan")
    with pytest.raises(InputError, match="not the reference's size"):
        fit(callback, items, epochs=5)
    assert not callback.history
