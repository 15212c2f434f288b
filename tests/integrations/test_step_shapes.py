"""Steps that return no prediction, and saved predictions, on one and on two processes."""

import pickle

import nibabel
import numpy as np
import pytest
import scenes
from scipy import ndimage
from torch.nn.functional import avg_pool3d

from seg_lightning_metrics import evaluate

CASES = scenes.with_ids(scenes.cases())
EXPECTED = scenes.expected(CASES)
pytestmark = [pytest.mark.xdist_group("step shapes"), pytest.mark.slow]


@pytest.fixture(scope="module", params=[1, 2], ids=["one process", "two processes"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("steps")
    scenes.torchrun(request.param, scenes.PROGRAMS / "step_shapes.py", folder, cwd=folder)
    return folder


def outcomes(folder, name):
    """That of each process."""
    return [pickle.loads(path.read_bytes())[name] for path in sorted(folder.glob("rank*.pickle"))]


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("submodule", "model.net's output"),
        ("submodule with a dict", "model.net's output['out']"),
        ("submodule with levels", "model.net's output[0]"),
        ("function with windows", "predict's result"),
        ("function with flips", "predict's result"),
    ],
)
def test_the_prediction_is_found(folder, name, source):
    for report in outcomes(folder, name):
        assert report.scalars == EXPECTED.scalars
        assert report.sources["prediction"] == f"{source} (softmax logits)"


def test_smaller_logits_are_resized_linearly(folder):
    resized = []
    for case in CASES:
        small = avg_pool3d(case["image"], (1, 2, 3)).numpy()
        zoom = np.divide(case["image"].shape, small.shape)
        resized.append(ndimage.zoom(small, zoom, order=1, grid_mode=True, mode="nearest"))
    references = [case["label"] for case in CASES]
    spacing = [case["spacing"].tolist() for case in CASES]
    expected = evaluate(resized, references, spacing=spacing, classes=scenes.CLASSES)
    for report in outcomes(folder, "upsampled"):
        assert report.scalars == pytest.approx(expected.scalars, abs=1e-4)
        assert report.sources["prediction"] == "model.net's output['logits'], upsampled (softmax logits)"


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("not upsampled", ["upsample=True"]),
        ("windows", ["calls 'model.net' 16 times", "predict=lambda"]),
        ("never called", ["does not call 'model.net'", "predict=lambda"]),
        ("no prediction", ["return logits", "pred_from='model.net'", "module.get_submodule('model.net')("]),
    ],
)
def test_the_error_gives_the_remedy(folder, name, parts):
    for message in outcomes(folder, name):
        assert [part for part in parts if part not in message] == []


def test_training_batches_get_the_metrics_of_counts(folder):
    expected = {f"val/{key}": value for key, value in EXPECTED.scalars.items()} | {"val/failures": 0}
    expected |= {
        f"train/{key}": value for key, value in scenes.expected(CASES[:4], metrics=["dice", "iou"]).scalars.items()
    }
    for logged in outcomes(folder, "training"):
        assert logged == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("name", "stems"),
    [
        ("by id", [f"case{number}" for number in range(5)]),
        ("by number", list("01234")),
        ("under one id", ["_._same", *(f"_._same#{number}" for number in range(2, 6))]),
        ("from slices", [f"case{number}" for number in range(5)]),
    ],
)
def test_each_case_is_saved_once(folder, name, stems):
    for report, files in outcomes(folder, f"saved {name}"):
        assert files == sorted(f"{stem}.nii.gz" for stem in stems)
        assert report.cases["dice"].tolist() == EXPECTED.cases["dice"].tolist()
        assert list(report.metadata.columns) == list(EXPECTED.metadata.columns)
    assert not (folder / name / ".earlier").exists()
    for stem, case in zip(stems, CASES, strict=True):
        image = nibabel.load(folder / name / f"{stem}.nii.gz")
        assert np.array_equal(image.dataobj, case["image"].argmax(0))
        assert image.header.get_zooms() == pytest.approx(case["spacing"].tolist())
