"""`postprocess` must give the report of predictions that SciPy has cleaned in the same way."""

import brute
import lightning.pytorch as L
import nibabel
import numpy as np
import pytest
import scenes
import torch
from scipy import ndimage
from torch.utils.data import DataLoader

from seg_lightning_metrics import Dice, InputError, Report, SegmentationCallback, compare, evaluate, evaluate_files

SPACING = (2.5, 0.7, 0.9)
METRICS = ["tp", "fp", "dice", "hd95"]


def components_of(mask):
    labels, _ = ndimage.label(mask, np.ones((3,) * mask.ndim))
    return labels, np.bincount(labels.ravel())[1:]


def largest(mask):
    labels, sizes = components_of(mask)
    return np.isin(labels, 1 + np.flatnonzero(sizes == sizes.max(initial=0)))


def without_small(mask):
    labels, sizes = components_of(mask)
    return np.isin(labels, 1 + np.flatnonzero(sizes * np.prod(SPACING[-mask.ndim :]) >= 4))


def speckled(seed, shape):
    """Two classes in separate parts of the image, with many holes and many small components."""
    random = np.random.default_rng(seed)
    share = np.linspace(0, 1, shape[-1]) % 0.5 * 2
    labels = (random.random(shape) < share).astype(np.uint8)
    labels[..., shape[-1] // 2 :] *= 2
    labels[..., shape[-1] // 2] = 0
    return labels


def cleaned(labels, by_label):
    result = np.zeros_like(labels)
    for label in (1, 2):
        mask = labels == label
        for step in by_label[label]:
            mask = step(mask)
        result[mask] = label
    return result


def assert_same_cases(actual, expected):
    assert actual.cases[METRICS].equals(expected.cases[METRICS])


@pytest.mark.parametrize("shape", [(7, 9, 150), (11, 150)])
@pytest.mark.parametrize(
    ("option", "first", "second"),
    [
        ("largest_component", [largest], [largest]),
        ("fill_holes", [ndimage.binary_fill_holes], [ndimage.binary_fill_holes]),
        ({"remove_small": 4}, [without_small], [without_small]),
        ("remove_small=4,largest_component", [without_small, largest], [without_small, largest]),
        ({"liver": ["fill_holes", {"remove_small": 4}]}, [ndimage.binary_fill_holes, without_small], []),
    ],
)
def test_each_step_agrees_with_scipy(shape, option, first, second):
    pred = np.stack([speckled(seed, shape) for seed in range(2)])[:, None]
    reference = np.stack([speckled(seed, shape) for seed in range(2, 4)])[:, None]
    reference[..., 60:62] = 9  # an ignored band cuts through the largest component
    expected = np.stack([cleaned(case[0], {1: first, 2: second}) for case in pred])[:, None]
    assert (expected != pred).any()
    options = {
        "classes": scenes.CLASSES,
        "metrics": METRICS,
        "spacing": SPACING[-len(shape) :],
        "ignore_index": 9,
        "include_background": True,
    }
    for layout in (pred, np.asfortranarray(pred)):
        assert_same_cases(
            evaluate(layout, reference, postprocess=option, **options), evaluate(expected, reference, **options)
        )


def test_both_back_ends(backend):
    pred = speckled(0, (3, 4, 20))[None]
    reference = speckled(1, (3, 4, 20))[None]
    reference[..., 7] = 9
    options = {"metrics": METRICS, "ignore_index": 9, "spatial_dims": 3}
    actual = evaluate(pred, reference, postprocess="largest_component", backend=backend, **options)
    assert_same_cases(actual, evaluate(cleaned(pred[0], {1: [largest], 2: [largest]})[None], reference, **options))


def test_a_hole_that_holds_another_class_is_filled_only_for_regions():
    labels = np.zeros((1, 7, 12), int)
    labels[0, 1:6, 1:11] = 1
    labels[0, 3, 3] = 2
    labels[0, 3, 8] = 0
    options = {"postprocess": "fill_holes", "metrics": ["tp", "fp"]}
    assert evaluate(labels, labels, **options).cases["fp"].tolist() == [1, 0]
    regions = {"liver": [1], "both": [1, 2]}
    assert evaluate(labels, labels, classes=regions, **options).cases["fp"].tolist() == [2, 1]


def filled_by_scipy(labels):
    """Each hole of each label is filled, unless it holds another label."""
    result = labels.copy()
    for label in np.unique(labels[labels > 0]):
        holes, count = ndimage.label(ndimage.binary_fill_holes(labels == label) & (labels != label))
        result[np.isin(holes, np.setdiff1d(np.arange(1, count + 1), holes[labels > 0]))] = label
    return result


@pytest.mark.parametrize("shape", [(7, 9, 11), (5, 6, 64), (6, 5, 131), (1, 20, 70), (20, 1, 9), (9, 20, 1)], ids=str)
def test_holes_among_rival_classes_agree_with_scipy(shape):
    random = np.random.default_rng(0)
    pred = np.stack([random.choice(3, shape, p=[share, 0.95 - share, 0.05]) for share in np.linspace(0.1, 0.4, 12)])
    expected = np.stack([filled_by_scipy(case.squeeze()).reshape(shape) for case in pred])
    assert (expected != pred).any()
    report = evaluate(pred[:, None], expected[:, None], postprocess="fill_holes", metrics=["fp", "fn"])
    assert not report.cases[["fp", "fn"]].to_numpy().any()


def test_it_applies_to_volumes_at_every_entry_point(tmp_path):
    pred = speckled(0, (7, 9, 40))
    reference = speckled(1, (7, 9, 40))
    steps = ["fill_holes", "largest_component"]
    by_label = dict.fromkeys((1, 2), (ndimage.binary_fill_holes, largest))
    options = {"metrics": METRICS, "classes": scenes.CLASSES, "spacing": (2.5, 0.75, 1.0)}
    expected = evaluate(cleaned(pred, by_label)[None], reference[None], **options)

    dice = Dice(postprocess=steps, spatial_dims=3)(torch.tensor(pred[None]), torch.tensor(reference[None]))
    assert dice == expected.scalars["dice/mean"]

    affine = np.diag([*options["spacing"], 1])
    for side, labels in (("pred", pred), ("reference", reference)):
        (tmp_path / side / "case").mkdir(parents=True)
        nibabel.save(nibabel.Nifti1Image(labels, affine), tmp_path / f"{side}.nii")
        for label in (1, 2):
            mask = nibabel.Nifti1Image(np.uint8(labels == label), affine)
            nibabel.save(mask, tmp_path / side / "case" / f"{scenes.CLASSES[label]}.nii")
    for ending in (".nii", ""):  # label maps, then named structures
        report = evaluate_files(
            tmp_path / f"pred{ending}", tmp_path / f"reference{ending}", metrics=METRICS, postprocess=steps
        )
        assert report.cases[METRICS].to_numpy() == pytest.approx(expected.cases[METRICS].to_numpy())

    reference[2:5, :, 15] = 9
    options["ignore_index"] = 9
    slices = [{"image": pred[z], "label": reference[z], "case_id": "case", "z": z} for z in range(len(pred))]
    callback = SegmentationCallback(slice_key="z", postprocess=steps, **options)
    L.Trainer(callbacks=[callback], default_root_dir=tmp_path, **scenes.BARE).validate(
        scenes.Module(), DataLoader(slices, 2)
    )
    assert_same_cases(callback.report, evaluate(cleaned(pred, by_label)[None], reference[None], **options))


def test_it_is_part_of_the_protocol(tmp_path):
    labels = np.stack([brute.blobs(seed, (6, 10, 13)) for seed in range(3)])[:, None]
    report = evaluate(labels, labels, postprocess={"remove_small": 3}, spacing=SPACING)
    assert "less than 3 mm³" in report.results.methods[0]
    saved = Report.load(report.save(tmp_path))
    assert saved.protocol["postprocess"] == [{"remove_small": 3}]
    other_ids = ["a", "b", "c"]
    Report.merge([saved, evaluate(labels, labels, case_id=other_ids, postprocess={"remove_small": 3}, spacing=SPACING)])
    with pytest.raises(InputError, match="postprocess"):
        Report.merge([saved, evaluate(labels, labels, case_id=other_ids, spacing=SPACING)])
    with pytest.raises(InputError, match="differ in postprocess"):
        compare(saved, evaluate(labels, labels, spacing=SPACING))
    assert Report.load(scenes.ROOT / "tests/report/format_1.json").protocol["postprocess"] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"postprocess": "largest"}, "'largest' is not a step"),
        ({"postprocess": ["remove_small"]}, "is not a step"),
        ({"postprocess": {"remove_small": -1}}, "at least 0"),
        ({"postprocess": {"livre": "fill_holes"}}, "names 'livre', which is not a class"),
        ({"postprocess": {"background": "fill_holes"}, "classes": scenes.CLASSES}, "names 'background'"),
    ],
)
def test_steps_that_cannot_apply_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        evaluate([[[0, 1]]], [[[0, 1]]], **options)
