"""Distances are in mm only where there is evidence for it, and then in the right order of axes."""

import brute
import monai.transforms as mt
import nibabel
import numpy as np
import pytest
import scenes
import torch
import torchio as tio
from monai.data import DataLoader, Dataset, MetaTensor, pad_list_data_collate
from PIL import Image
from pipelines import KEYS, validate
from pytest import approx
from torch.nn.functional import interpolate

from seg_lightning_metrics import HD95, InputError, evaluate

SPACING = (0.5, 0.75, 3.0)
TARGET = brute.blobs(0, (14, 18, 8), 2)
PRED = np.roll(TARGET, (3, 1), (0, 2))
HD = brute.scores(PRED > 0, TARGET > 0, SPACING)["hd"]
FLAT = scenes.cases(4, (10, 13))
LOAD = mt.LoadImaged(KEYS, ensure_channel_first=True)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(spacing=SPACING, unit="mm", crop=np.s_[:]):
    for key, values in zip(KEYS, (PRED, TARGET), strict=True):
        image = nibabel.Nifti1Image(values[crop].astype(np.uint8), np.diag([*spacing, 1]))
        image.header.set_xyzt_units(unit)
        nibabel.save(image, f"{key}.nii")
    return {key: f"{key}.nii" for key in KEYS}


def pictures():
    for key, values in zip(KEYS, (PRED, TARGET), strict=True):
        Image.fromarray(values[..., 4].astype(np.uint8)).save(f"{key}.png")
    return {key: f"{key}.png" for key in KEYS}


def run(item, *transforms, step=scenes.image_of, **options):
    loader = DataLoader(Dataset([item], mt.Compose(transforms)))
    return validate(loader, step, **{"metrics": ["dice", "hd"]} | options)


def test_floats_in_a_tuple_are_no_evidence():
    loader = DataLoader([(case["image"], case["label"], case["spacing"]) for case in FLAT], batch_size=2)
    with pytest.raises(InputError, match="spacing_key='batch.2'.*spacing_key=False"):
        validate(loader, lambda batch: batch[0])
    assert (
        validate(loader, lambda batch: batch[0], spacing_key="batch.2").scalars
        == scenes.expected(FLAT, classes=3).scalars
    )
    assert validate(loader, lambda batch: batch[0], spacing_key=False).protocol["unit"] == "voxels"
    assert validate(loader, lambda batch: batch[0], metrics="dice").protocol["unit"] == "voxels"


@pytest.mark.parametrize("batch_size", [1, 2, 3, 4])
@pytest.mark.parametrize("shape", [(10, 13), (6, 10, 13)])
def test_one_number_for_each_case(shape, batch_size):
    sizes = [0.1, 0.4, 0.2, 0.8]
    items = [case | {"spacing": size} for case, size in zip(scenes.cases(4, shape), sizes, strict=True)]
    expected = evaluate(*([case[key] for case in items] for key in KEYS), spacing=[[size] for size in sizes])
    assert validate(DataLoader(items, batch_size=batch_size), scenes.image_of).scalars == expected.scalars


def test_a_spacing_of_whole_numbers_in_a_batch_of_two():
    report = validate(DataLoader([case | {"spacing": [1, 2]} for case in FLAT], batch_size=2), scenes.image_of)
    assert report.scalars == scenes.expected(FLAT, classes=3, spacing=(1, 2)).scalars


def test_a_metric_class_refuses_a_tensor_that_could_run_over_cases_or_axes():
    pred, target = (torch.stack([case[key] for case in FLAT[:2]]) for key in KEYS)
    sizes = torch.tensor([0.25, 0.5])
    with pytest.raises(InputError, match=r"spacing\[:, None\]"):
        HD95()(pred, target, sizes)
    assert HD95()(pred, target, sizes[:, None]) == HD95()(pred, target, [(0.25, 0.25), (0.5, 0.5)])
    assert HD95()(pred, target, sizes[None]) == HD95()(pred, target, (0.25, 0.5))


def test_an_entry_must_agree_with_the_affine():
    item = saved() | {"spacing": torch.tensor(SPACING)}
    assert run(item, LOAD).scalars["hd/1"] == approx(HD)
    turn = mt.Orientationd(KEYS, "SAR", labels=None)
    with pytest.raises(InputError, match="spacing_key='batch.label.affine'.*spacing_key='batch.spacing'"):
        run(item, LOAD, turn)
    assert run(item, LOAD, turn, spacing_key="batch.label.affine").scalars["hd/1"] == approx(HD)


def test_an_entry_does_not_outlive_a_resize():
    item = {"image": torch.tensor(PRED[None]), "label": torch.tensor(TARGET[None]), "spacing": torch.tensor(SPACING)}
    with pytest.raises(InputError, match="may be out of date"):
        run(item, mt.Resized(KEYS, (7, 9, 4), mode="nearest"))
    with pytest.raises(InputError, match="spacing no longer holds"):
        run(item, step=lambda batch: tuple(interpolate(batch[key].float(), scale_factor=2) for key in KEYS))
    assert run(item, mt.DivisiblePadd(KEYS, 16)).scalars["hd/1"] == approx(HD)


def reversed_axes(image):
    return image.permute(0, 3, 2, 1)


@pytest.mark.parametrize(
    "transforms",
    [
        [mt.Transposed(KEYS, (0, 3, 1, 2))],
        [mt.Lambdad(KEYS, reversed_axes)],
        [mt.Lambdad(KEYS, reversed_axes), mt.DivisiblePadd(KEYS, 16)],
        [mt.DivisiblePadd(KEYS, 4), mt.Lambdad(KEYS, reversed_axes)],
        [mt.Orientationd(KEYS, "ALS", labels=None), mt.Lambdad(KEYS, reversed_axes)],
        [mt.Spacingd(KEYS, SPACING, mode="nearest"), mt.Lambdad(KEYS, reversed_axes)],
    ],
)
def test_reordered_axes_take_their_sizes_along(transforms):
    assert run(saved(), LOAD, *transforms).scalars["hd/1"] == approx(HD)


def test_transposed_axes_of_one_length():
    item = saved(crop=np.s_[:, :14])
    assert run(item, LOAD, mt.Transposed(KEYS, (0, 2, 1, 3))).scalars == approx(run(item, LOAD).scalars)
    with pytest.raises(InputError, match="do not show in which way"):
        run(item, LOAD, mt.Lambdad(KEYS, reversed_axes))


def test_a_permuted_metatensor_in_evaluate():
    loaded = LOAD(saved())
    assert evaluate(*(reversed_axes(loaded[key])[None] for key in KEYS), metrics="hd").scalars["hd/1"] == approx(HD)


def test_itks_reverse_indexing():
    pytest.importorskip("itk")
    load = mt.LoadImaged(KEYS, ensure_channel_first=True, reader="ITKReader", reverse_indexing=True)
    assert run(saved(), load).scalars["hd/1"] == approx(HD)
    assert run(saved(np.multiply(SPACING, 1000), "micron"), load).scalars["hd/1"] == approx(HD)


@pytest.mark.parametrize(
    "transforms",
    [
        [mt.Lambdad(KEYS, lambda image: image[:, ::2])],
        [mt.Transposed(KEYS, (0, 3, 2, 1)), mt.Spacingd(KEYS, 1.0, mode="nearest")],
    ],
)
def test_an_affine_that_no_longer_fits_is_refused(transforms):
    with pytest.raises(InputError, match="affine no longer holds"):
        run(saved(), LOAD, *transforms)
    assert run(saved(), LOAD, *transforms, metrics="dice").protocol["unit"] == "voxels"


def test_an_old_meta_dict():
    load = mt.LoadImaged(KEYS, ensure_channel_first=True, image_only=False)

    def without_metadata(item):
        return item | {key: item[key].as_tensor() for key in KEYS}

    assert run(saved(), load, without_metadata).scalars["hd/1"] == approx(HD)
    assert run(saved(), load, mt.Orientationd(KEYS, "SAR", labels=None), without_metadata).scalars["hd/1"] == approx(HD)
    with pytest.raises(InputError, match="affine no longer holds"):
        run(saved(), load, mt.Resized(KEYS, (7, 9, 4), mode="nearest"), without_metadata)


@pytest.mark.parametrize(("unit", "per_mm"), [("micron", 1000), ("meter", 0.001)])
def test_a_headers_unit_becomes_mm(unit, per_mm):
    assert run(saved(np.multiply(SPACING, per_mm), unit), LOAD).scalars["hd/1"] == approx(HD)


CHANGES = [
    mt.Flipd(KEYS, 0),
    mt.DivisiblePadd(KEYS, 16),
    mt.Rotate90d(KEYS),
    mt.Resized(KEYS, (24, 20), mode="nearest"),
    mt.Zoomd(KEYS, 1.5, mode="nearest"),
    mt.Spacingd(KEYS, (0.5, 2), mode="nearest"),
    mt.Affined(KEYS, scale_params=(0.8, 0.9), mode="nearest"),
    mt.RandAffined(KEYS, prob=1.0, scale_range=0.2, mode="nearest"),
    mt.Compose(
        [mt.Resized(KEYS, (24, 20), mode="nearest"), mt.CenterSpatialCropd(KEYS, 18), mt.Zoomd(KEYS, 1.2, "nearest")]
    ),
]


@pytest.mark.parametrize("change", CHANGES, ids=lambda change: type(change).__name__)
def test_pixels_stay_pixels_under_monais_transforms(change):
    flat = {"image": torch.tensor(PRED[None, ..., 4]), "label": torch.tensor(TARGET[None, ..., 4])}
    for item, transforms in ((flat, [change]), (pictures(), [LOAD, change])):
        changed = mt.Compose(transforms)(item)
        report = run(changed)
        assert report.protocol["unit"] == "voxels"
        assert report.scalars == evaluate(*(changed[key].as_tensor()[None] for key in KEYS), metrics="dice hd").scalars

    changed = change(
        {key: MetaTensor(values, torch.diag(torch.tensor([0.5, 0.75, 1, 1]))) for key, values in flat.items()}
    )
    expected = evaluate(
        *(changed[key].as_tensor()[None] for key in KEYS), spacing=changed["label"].pixdim[:2].tolist(), metrics="hd"
    )
    assert (run(changed).protocol["unit"], run(changed).scalars["hd/1"]) == ("mm", approx(expected.scalars["hd/1"]))


def test_an_affine_whose_history_was_erased():
    resize = mt.Resized(KEYS, (36, 7), mode="nearest")
    assert run(pictures(), LOAD, resize, mt.ToTensord(KEYS)).protocol["unit"] == "voxels"
    transforms = LOAD, resize, mt.DivisiblePadd(KEYS, 16), mt.ToTensord(KEYS)
    with pytest.raises(InputError, match="spacing_key='batch.label.affine'.*spacing_key=False"):
        run(pictures(), *transforms)
    assert run(pictures(), *transforms, spacing_key=False).protocol["unit"] == "voxels"


def run_torchio(subject, transform=None, **options):
    loader = tio.SubjectsLoader(tio.SubjectsDataset([subject], transform))
    return validate(loader, lambda batch: batch["image"]["data"], metrics=["dice", "hd"], **options)


@pytest.mark.parametrize("change", [tio.CropOrPad((20, 20, 1)), tio.Resample((0.5, 2, 1))], ids=["pad", "resample"])
def test_pixels_stay_pixels_under_torchios_transforms(change):
    tensors = {"image": PRED[None, ..., 4:5], "label": TARGET[None, ..., 4:5]}
    from_tensors = tio.Subject({key: tio.LabelMap(tensor=values) for key, values in tensors.items()})
    from_pictures = tio.Subject({key: tio.LabelMap(path) for key, path in pictures().items()})
    assert run_torchio(from_tensors, change).protocol["unit"] == "voxels"
    assert run_torchio(from_pictures, change).protocol["unit"] == "voxels"
    affine = np.diag([*SPACING, 1])
    with_affine = tio.Subject({key: tio.LabelMap(tensor=values, affine=affine) for key, values in tensors.items()})
    assert run_torchio(with_affine, change).protocol["unit"] == "mm"


def test_a_png_in_the_original_space():
    expected = brute.scores(PRED[..., 4] > 0, TARGET[..., 4] > 0, (1, 1))
    changes = mt.Flipd(KEYS, 0), mt.Resized(KEYS, (36, 28), mode="nearest")
    subject = tio.Subject({key: tio.LabelMap(path) for key, path in pictures().items()})
    for report in (
        run(pictures(), LOAD, *changes, space="original"),
        run_torchio(subject, tio.CropOrPad((30, 20, 1)), space="original"),
    ):
        assert (report.scalars["dice/1"], report.scalars["hd/1"]) == approx((expected["dice"], expected["hd"]))
        assert report.protocol["unit"] == "voxels"


def test_the_original_space_where_sform_and_qform_differ():
    image = nibabel.Nifti1Image(TARGET.astype(np.uint8), None)
    image.set_qform(np.diag([*SPACING, 1]), 1)
    moved = np.diag([*SPACING, 1])
    moved[:3, 3] = 2, -3, 6
    image.set_sform(moved, 2)
    nibabel.save(image, "both.nii")
    subject = tio.Subject({key: tio.LabelMap("both.nii") for key in KEYS})
    assert run_torchio(subject, tio.Pad(2), space="original").scalars["dice/1"] == 1


def test_the_original_space_refuses_a_transposed_reference():
    with pytest.raises(InputError, match="way back to its file is unknown"):
        run(saved(), LOAD, mt.Transposed(KEYS, (0, 3, 2, 1)), space="original")


@pytest.mark.parametrize("form", [dict, lambda item: tuple(item.values())], ids=["dict", "tuple"])
@pytest.mark.parametrize("batch_size", [2, 4])
def test_padding_by_the_collate_function_is_not_scored(form, batch_size):
    items = [scenes.cases(1, shape)[0] for shape in [(12, 20), (30, 11), (17, 17), (9, 10)]]
    items[0]["image"][2] = -50  # a miss, which costs the diagonal
    metrics = ["hd95", "auc", "specificity"]
    expected = evaluate(*([item[key] for item in items] for key in KEYS), metrics=metrics, spacing=(2, 0.5)).scalars
    affine = torch.diag(torch.tensor([2, 0.5, 1, 1]))
    items = [form({key: MetaTensor(item[key], affine) for key in KEYS}) for item in items]
    loader = DataLoader(items, batch_size=batch_size, collate_fn=pad_list_data_collate)
    assert validate(loader, lambda batch: batch["image" if form is dict else 0], metrics=metrics).scalars == approx(
        expected
    )
    if form is dict:
        batch = pad_list_data_collate(items)
        assert evaluate(batch["image"], batch["label"], metrics=metrics).scalars == approx(expected)
