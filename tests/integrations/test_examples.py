"""The examples give one result on 1 and 3 processes, and it is the right one."""

import pickle
import sys

import brute
import nibabel
import numpy as np
import pytest
import scenes
import torch

from seg_lightning_metrics import evaluate, evaluate_files

EXAMPLES = scenes.ROOT / "examples"
sys.path.append(str(EXAMPLES))
pytestmark = [pytest.mark.xdist_group("examples"), pytest.mark.slow]


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """From one process, then from each of three."""
    found = []
    for ranks in (1, 3):
        out = tmp_path_factory.mktemp("examples")
        scenes.torchrun(ranks, scenes.PROGRAMS / "run_examples.py", EXAMPLES, out, cwd=out)
        found += [pickle.loads((out / f"rank{rank}.pickle").read_bytes()) for rank in range(ranks)]
    return found


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.py") if path.stem != "toy"))
def test_one_and_three_processes_agree(reports, name):
    for ranked in reports[1:]:
        brute.assert_same_report(ranked[name], reports[0][name])
    assert 0.2 < reports[0][name].scalars["dice/mean"] < 1


@pytest.mark.parametrize(
    "name", ["slices_to_volumes", "deep_supervision", "torchio_batches", "case_ids", "plain_pytorch", "monai_bundle"]
)
def test_whole_volumes_score_as_in_one_call(reports, name):
    import toy

    batch = torch.utils.data.default_collate(toy.cases())
    options = {"classes": toy.CLASSES, "spacing": batch["spacing"], "case_id": batch["case_id"]}
    expected = evaluate(toy.network(batch["image"]), batch["label"], **options)
    brute.assert_same_report(reports[0][name], expected, rtol=1e-6)
    assert reports[0][name].confusion.equals(expected.confusion)


def test_monai_metadata_is_found(reports):
    report = reports[0]["monai_pipeline"]
    assert report.results.cases == [f"phantom_00{index}" for index in range(5)]
    assert report.results.counts.voxel_volume.ravel() == pytest.approx([2 * 1.5 * 1.5] * 5)
    assert report.protocol["unit"] == "mm"
    assert reports[0]["several_crops"].results.cases[:3] == ["phantom_000", "phantom_000#2", "phantom_001"]


def test_the_original_space_agrees_with_saved_predictions(reports, tmp_path):
    import toy
    from monai import transforms

    keys = ["image", "label"]
    files = toy.files()
    prepare = transforms.Compose(
        [
            transforms.LoadImaged(keys, ensure_channel_first=True),
            transforms.Orientationd(keys, "RAS", labels=None),
            transforms.Spacingd(keys, (3.0, 2.0, 2.0), mode=("bilinear", "nearest")),
            transforms.CenterSpatialCropd(keys, (14, 20, 26)),
        ]
    )
    for case in files:
        image = prepare(case)["image"]
        labels = toy.network(image[None])[0].argmax(0).numpy().astype(np.uint8)
        nibabel.save(nibabel.Nifti1Image(labels, image.affine.numpy()), tmp_path / case["label"].name)
    saved = evaluate_files(tmp_path, files[0]["label"].parent, classes=toy.CLASSES)
    assert reports[0]["original_space"].cases.drop(columns="auc").equals(saved.cases)
