"""Seeded random cases against the reference implementations, and the values that they gave on real data."""

import inspect

import brute
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import torch
from pytest import approx
from sklearn import metrics as sk

from seg_lightning_metrics import evaluate, evaluate_files

pytestmark = pytest.mark.filterwarnings("ignore:.*none of the chosen metrics reads")  # all metrics get the same options

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture(params=[(seed, shape) for seed in range(4) for shape in ((31, 70), (9, 14, 67))], ids=str)
def case(request):
    seed, shape = request.param
    spacing = np.random.default_rng(seed).uniform(0.4, 3, len(shape)).round(3).tolist()
    return brute.blobs(seed, shape, 4, 3) == 1, brute.blobs(seed + 10, shape, 4, 2) == 1, spacing


def ours(case, names, **options):
    pred, target, spacing = case
    return (
        evaluate(pred[None], target[None], spacing=spacing, metrics=list(names), **options).cases.iloc[0, 2:].to_dict()
    )


def test_monai(case):
    from monai import metrics

    pair = [torch.tensor(mask)[None, None] for mask in case[:2]]
    spacing = case[2]
    theirs = {
        "dice": metrics.compute_dice(*pair),
        "iou": metrics.compute_iou(*pair),
        "hd": metrics.compute_hausdorff_distance(*pair, spacing=spacing),
        "hd95": metrics.compute_hausdorff_distance(*pair, percentile=95, spacing=spacing),
        "hd99.5": metrics.compute_hausdorff_distance(*pair, percentile=99.5, spacing=spacing),
        "assd": metrics.compute_average_surface_distance(*pair, symmetric=True, spacing=spacing),
        "nsd": metrics.compute_surface_dice(*pair, [2.37], spacing=spacing),
    }
    assert ours(case, theirs, tolerance=2.37) == approx(
        {name: value.item() for name, value in theirs.items()}, rel=1e-5
    )


def test_medpy(case):
    from medpy.metric import binary

    theirs = {name: getattr(binary, name)(*case) for name in ("hd", "hd95", "assd")}
    theirs |= {"relative_volume_error": binary.ravd(*case[:2]), "specificity": binary.specificity(*case[:2])}
    assert ours(case, theirs, convention="medpy") == approx(theirs)


@pytest.mark.parametrize("order", "CF")
def test_surface_distance(case, order):
    import surface_distance as deepmind

    found = deepmind.compute_surface_distances(case[1], case[0], case[2])
    means = deepmind.compute_average_surface_distance(found)
    theirs = {f"hd{percent}": deepmind.compute_robust_hausdorff(found, percent) for percent in (50, 95, 100)}
    theirs["nsd"] = deepmind.compute_surface_dice_at_tolerance(found, 2.37)
    case = np.asarray(case[0], order=order), np.asarray(case[1], order=order), case[2]
    for expected in (theirs, theirs | {"masd": np.mean(means), "ahd": max(means)}):
        assert ours(case, expected, convention="deepmind", tolerance=2.37) == approx(expected, rel=1e-6)


def test_simpleitk(case):
    images = [sitk.GetImageFromArray(mask.astype(np.uint8)) for mask in case[:2]]
    for image in images:
        image.SetSpacing(case[2][::-1])
    hausdorff = sitk.HausdorffDistanceImageFilter()
    hausdorff.Execute(*images)
    theirs = {"hd": hausdorff.GetHausdorffDistance(), "masd": hausdorff.GetAverageHausdorffDistance()}
    assert ours(case, theirs, convention="simpleitk") == approx(theirs, rel=1e-5)


def test_scikit_learn(case):
    pair = case[1].ravel(), case[0].ravel()
    theirs = dict(zip(["tn", "fp", "fn", "tp"], sk.confusion_matrix(*pair).ravel(), strict=True))
    theirs |= {
        name: getattr(sk, f"{name}_score")(*pair)
        for name in ("precision", "recall", "f1", "accuracy", "balanced_accuracy")
    }
    theirs |= {
        "f0.5": sk.fbeta_score(*pair, beta=0.5),
        "mcc": sk.matthews_corrcoef(*pair),
        "kappa": sk.cohen_kappa_score(*pair),
    }
    theirs |= {"fnr": 1 - theirs["recall"], "fpr": 1 - sk.recall_score(*pair, pos_label=0)}
    assert ours(case, theirs) == approx(theirs)


def test_scikit_images_skeleton(case):
    from skimage.morphology import skeletonize

    precision = case[1][skeletonize(case[0])].mean()
    recall = case[0][skeletonize(case[1])].mean()
    assert ours(case, ["cldice"]) == approx({"cldice": 2 * precision * recall / (precision + recall)})


def test_metrics_of_all_classes_together(backend):
    from monai.metrics import compute_generalized_dice

    pred, target = (np.stack([brute.blobs(seed + case, (11, 70), 4) for case in (0, 1)]) for seed in (0, 5))
    target[1][target[1] == 2] = 0
    report = evaluate(pred, target, metrics="generalized_dice pixel_accuracy confusion_matrix", backend=backend)
    hot = (torch.tensor(brute.one_hot(labels, 4)).float() for labels in (pred, target))
    has_choice = "sum_over_classes" in inspect.signature(compute_generalized_dice).parameters  # MONAI 1.3 always sums
    summing = {"sum_over_classes": True} if has_choice else {}
    assert report.scalars == approx(
        {
            "generalized_dice/mean": compute_generalized_dice(*hot, include_background=False, **summing).mean().item(),
            "pixel_accuracy/mean": (pred == target).mean(),
            "confusion_matrix/mean": (pred != target).sum() / 2,
            "cases": 2,
        }
    )
    np.testing.assert_array_equal(report.confusion, sk.confusion_matrix(target.ravel(), pred.ravel()))


def assert_reproduces(report, expected, columns):
    found = expected[["case", "class"]].merge(report.cases, how="left")
    np.testing.assert_allclose(found[report.metrics], expected[columns], rtol=1e-5)


@pytest.mark.parametrize("convention", ["monai", "medpy", "deepmind", "simpleitk"])
def test_head_and_neck(data, fast_backend, convention):
    expected = pd.read_csv(data / "expected/head_neck.csv")
    folder = data / "head_neck"
    columns = ["dice", "iou", *(name for name in expected if name.startswith(convention))]
    options = {"metrics": [name.split("_")[-1] for name in columns], "convention": convention, "tolerance": 1.7}
    report = evaluate_files(
        folder / "prediction", folder / "reference", classes=folder / "dataset.json", backend=fast_backend, **options
    )
    assert_reproduces(report, expected, columns)
    assert report.summary.query("`class` == 'mean'")["missed"].iloc[0] == 1


@pytest.mark.parametrize("preset", ["brats2023-met", "brats2023-gli"])
@pytest.mark.slow
def test_brain_metastases(data, fast_backend, preset):
    expected = pd.read_csv(data / "expected/brain_mets.csv").query("preset == @preset")
    report = evaluate_files(
        data / "brain_mets/prediction", data / "brain_mets/reference", preset=preset, backend=fast_backend
    )
    assert_reproduces(report, expected, list(expected.columns[3:]))


def test_the_published_brats_values(data):
    options = {"preset": "brats2023-met", "convention": "medpy", "metrics": "hd95"}
    report = evaluate_files(data / "brain_mets/prediction", data / "brain_mets/reference", **options)
    assert report.cases.query("`class` == 'ET'")["hd95"].tolist()[:2] == approx([33.526109, 2.828427], rel=1e-6)


def test_the_other_presets():
    labels = np.array([[[0, 1, 1, 0]]])
    kits = evaluate(labels, labels, preset="kits23")
    assert (kits.metrics, kits.scalars["nsd/tumor"], kits.protocol["convention"]) == (["dice", "nsd"], 1, "deepmind")
    assert kits.protocol["tolerance"] == {"kidney_and_mass": 1.0330772532, "mass": 1.1328796489, "tumor": 1.1498198361}
    meningioma = evaluate(0 * labels, labels, preset="brats2023-men")
    assert (
        meningioma.scalars["hd95/WT"],
        meningioma.scalars["lesion_fn/WT"],
        meningioma.protocol["lesion_dilation"],
    ) == (374, 0, 1)
