"""Small inputs whose right answer is known, and on which other tools have gone wrong."""

import numpy as np
import pytest
import torch
from pytest import approx

from seg_lightning_metrics import AUC, InputError, SegmentationMetrics, evaluate


@pytest.fixture
def score(backend):
    def of_one_case(pred, target, metrics, **options):
        options = {"spatial_dims": np.ndim(target), "backend": backend} | options
        scalars = evaluate(np.array(pred)[None], np.array(target)[None], metrics=metrics, **options).scalars
        return [scalars[f"{metric}/mean"] for metric in metrics.split()]

    return of_one_case


def line_with_a_stray_voxel():
    target = np.zeros((3, 3, 40), int)
    target[1, 1, :10] = 1
    pred = target.copy()
    pred[1, 1, 29] = 1
    return pred, target


@pytest.mark.parametrize(("convention", "hd95"), [("monai", 10), ("medpy", 0), ("deepmind", 19)])
def test_each_convention_has_its_own_hd95(score, convention, hd95):
    assert score(*line_with_a_stray_voxel(), "hd95", convention=convention) == approx([hd95])


def test_mean_distances(score):
    assert score(*line_with_a_stray_voxel(), "assd masd ahd") == approx([20 / 21, 10 / 11, 20 / 11])


@pytest.mark.parametrize("shape", [(10, 11), (11, 10)])
def test_opposite_corners(score, shape):
    pred, target = np.zeros((2, *shape), int)
    pred[0, 0] = target[-1, -1] = 1
    assert score(pred, target, "hd") == approx([13.4536], abs=1e-4)


@pytest.mark.parametrize("order", "CF")
def test_spacing_follows_the_array_axes(score, order):
    pred, target = (np.zeros((4, 5, 6), int, order) for _ in range(2))
    pred[0, 1, 1] = target[2, 1, 1] = 1
    assert score(pred, target, "hd", spacing=(5, 1, 1)) == [10]


def test_the_image_border_is_a_surface(score):
    left = np.zeros((9, 9), int)
    left[:, :5] = 1
    assert score(np.ones((9, 9), int), left, "hd") == [4]


@pytest.mark.parametrize("shape", [(9, 9), (1, 9, 9), (9, 1, 9), (9, 9, 1)])
def test_an_axis_of_length_one_is_dropped(score, shape):
    outline = np.pad(np.zeros((7, 7), int), 1, constant_values=1)
    assert score(np.ones(shape, int), outline.reshape(shape), "hd") == [0]


@pytest.mark.parametrize("convention", ["monai", "medpy", "deepmind", "simpleitk"])
def test_identical_masks(score, convention):
    mask = line_with_a_stray_voxel()[0]
    assert score(mask, mask, "nsd hd", convention=convention, tolerance=0) == [1, 0]


@pytest.mark.parametrize(
    ("step", "voxels", "tolerance"), [(0.1, 3, 0.3), (float(np.float32(0.98)), 1, 0.98), (1, 20, 20)]
)
def test_a_tie_is_within_the_tolerance(score, step, voxels, tolerance):
    pred, target = np.zeros((2, 4, 30), int)
    pred[1, 2] = target[1, 2 + voxels] = 1
    assert score(pred, target, "nsd", spacing=(7, step), tolerance=tolerance) == [1]
    assert score(pred, target, "nsd", spacing=(7, step), tolerance=tolerance * 0.9999) == [0]


def test_a_class_in_neither_mask_is_left_out(backend):
    labels = np.array([[[0, 1, 1]]])
    scalars = evaluate(labels, labels, classes=3, backend=backend).scalars
    assert np.isnan([scalars["dice/2"], scalars["hd95/2"]]).all()
    assert scalars["dice/mean"] == 1
    perfect = evaluate(labels, labels, classes=3, both_empty="perfect", backend=backend).scalars
    assert (perfect["dice/2"], perfect["hd95/2"]) == (1, 0)


def test_a_false_positive_on_an_empty_reference_counts(backend):
    report = evaluate([[[0, 1]], [[0, 1]]], [[[0, 1]], [[0, 0]]], backend=backend)
    assert report.scalars["dice/mean"] == 0.5
    assert report.summary.loc[0, ["missed", "spurious", "n"]].tolist() == [0, 1, 2]


def test_a_miss_scores_the_diagonal(fast_backend):
    target = np.zeros((1, 240, 240, 155), np.uint8)
    target[0, 100:110, 100:110, 70:80] = 1
    report = evaluate(np.zeros_like(target), target, spacing=(1, 1, 1), metrics="dice hd95 nsd", backend=fast_backend)
    assert [report.scalars[f"{name}/1"] for name in report.metrics] == approx([0, 373.129, 0], abs=1e-3)
    assert report.summary["missed"][0] == 1


@pytest.mark.parametrize("distance", [374, float("inf")])
def test_the_missing_distance_can_be_set(score, distance):
    assert score([[0, 0]], [[0, 1]], "hd95 assd", missing_distance=distance) == [distance] * 2


@pytest.mark.parametrize("batches", [[slice(2)], [slice(1), slice(1, 2)]])
def test_mean_and_pooled_dice_differ(backend, batches):
    pred, target = torch.zeros(2, 2, 10, 11, dtype=int)
    pred[0, :9] = target[0, :9] = target[1, 0, 0] = 1
    metrics = SegmentationMetrics(metrics=["dice", "dice_pooled"], backend=backend)
    for batch in batches:
        metrics.update(pred[batch], target[batch])
    assert (metrics.compute()["dice/mean"], metrics.compute()["dice_pooled/mean"]) == (0.5, 198 / 199)


def test_the_ignore_label(score):
    assert score([[0, 1, 1]], [[0, 1, 255]], "dice tn", ignore_index=255) == [1, 1]
    with pytest.raises(InputError, match=r"Case 0: The reference holds unknown labels: 255.*ignore_index"):
        score([[0, 1, 1]], [[0, 1, 255]], "dice", classes=2)


def test_a_later_batch_of_small_logits_stays_logits(backend):
    metrics = SegmentationMetrics(metrics=["auc_pooled"], backend=backend)
    metrics.update(torch.tensor([[[[2.0]]]]), torch.tensor([[[[1]]]]))
    metrics.update(torch.tensor([[[[0.9]]]]), torch.tensor([[[[0]]]]))
    assert metrics.compute()["auc_pooled/mean"] == 1


@pytest.mark.parametrize("logits", [[[30.0, 40.0]], [[0.0, 0.0], [30.0, 40.0]], [[0.0, 0.0], [300.0, 400.0]]])
def test_saturated_logits_keep_their_order(backend, logits):
    assert AUC(backend=backend)(torch.tensor(logits)[None, :, None], torch.tensor([[[0, 1]]])) == 1


def test_half_precision_masks_count_exactly(fast_backend):
    ones = torch.ones(1, 1, 300, 300, dtype=torch.float16)
    assert evaluate(ones, ones, metrics="tp", backend=fast_backend).scalars["tp/1"] == 90_000


def test_counts_past_float32(fast_backend):
    ones = np.ones((1, 4097, 4099), np.uint8)
    assert evaluate(ones, ones, metrics="tp", backend=fast_backend).scalars["tp/1"] == 4097 * 4099


@pytest.mark.parametrize(("dtype", "label"), [(np.uint8, 16), (np.uint8, 255), (np.uint16, 65535), (np.float32, 1001)])
def test_the_highest_label(backend, dtype, label):
    pred, target = np.array([[[[0, label, label]]], [[[0, 1, label]]]], dtype)
    assert evaluate(pred, target, metrics="dice", backend=backend).scalars == {
        "dice/mean": approx(1 / 3),
        "dice/1": 0,
        f"dice/{label}": approx(2 / 3),
        "cases": 1,
    }


def test_all_65535_labels(fast_backend):
    target = np.arange(65536, dtype=np.uint16).reshape(1, 128, 512)
    report = evaluate(np.roll(target, 1, axis=1), target, spacing=(2, 1), metrics="dice hd", backend=fast_backend)
    assert len(report.classes) == 65535
    assert (report.scalars["hd/1"], report.scalars["hd/65535"], report.scalars["dice/mean"]) == (2, 254, 0)


def test_overlapping_sigmoid_channels_are_all_scored(backend):
    target = np.array([[[[1, 1, 1, 0]], [[0, 1, 1, 0]], [[0, 0, 1, 0]]]])
    logits = np.array([[[[3, 3, -3, -3]], [[-3, 3, 3, -3]], [[-3, 3, 3, -3]]]]) * 1.1
    report = evaluate(logits, target, backend=backend)
    assert report.cases["dice"].tolist() == approx([0.8, 1, 2 / 3])


def test_published_pooled_counts(fast_backend):
    sizes = [65974, 65375, 65306, 65489]
    pred, target = (np.repeat(labels, sizes).reshape(4, 256, 256) for labels in ([1, 1, 0, 0], [1, 0, 1, 0]))
    expected = {"iou": 0.3355, "dice": 0.5024, "f1": 0.5024, "accuracy": 0.5015, "pixel_accuracy": 0.5015}
    expected |= {"sensitivity": 0.5025, "specificity": 0.5004, "fpr": 0.4996}
    metrics = [f"{name}_pooled" for name in expected]
    scalars = evaluate(pred, target, metrics=metrics, backend=fast_backend).scalars
    assert [scalars[f"{name}/mean"] for name in metrics] == approx(list(expected.values()), abs=5e-5)
    with_background = evaluate(pred, target, metrics="iou_pooled", include_background=True, backend=fast_backend)
    assert with_background.scalars["iou_pooled/mean"] == approx(0.3347, abs=5e-5)


def test_volumes(score):
    pred, target = np.zeros((2, 4, 5, 6), int)
    pred[:3] = 1
    target[:4] = 1
    metrics = "reference_volume predicted_volume volume_error absolute_volume_error relative_volume_error"
    assert score(pred, target, metrics, spacing=(2, 5, 1)) == approx([1.2, 0.9, -0.3, 0.3, -0.25])


def test_smoothing_and_weights(score):
    pred = [[1, 1, 2, 0]]
    target = [[1, 0, 2, 0]]
    assert score(pred, target, "dice iou", smooth=1) == approx([(3 / 4 + 1) / 2, (2 / 3 + 1) / 2])
    for weights in ({"a": 3}, [3, 1], [9, 3, 1]):
        assert score(pred, target, "dice", classes=["background", "a", "b"], class_weights=weights) == approx([0.75])


def test_a_tolerance_for_each_class(backend):
    pred = [[[1, 0, 0, 2, 0, 0]]]
    target = [[[0, 0, 1, 0, 0, 2]]]
    options = {"classes": ["background", "a", "b"], "tolerance": {"b": 2, "a": 1}, "backend": backend}
    report = evaluate(pred, target, metrics="nsd", **options)
    assert report.cases["nsd"].tolist() == [0, 1]
    assert report.protocol["tolerance"] == {"a": 1, "b": 2}
