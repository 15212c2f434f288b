"""What the numbers of a prediction mean, which axis holds the classes, and which classes are scored."""

import tracemalloc

import brute
import numpy as np
import pytest
import torch
from pytest import approx
from scipy import ndimage
from scipy.special import expit, softmax

from seg_lightning_metrics import Dice, InputError, SegmentationMetrics, evaluate

LABELS = np.stack([brute.blobs(seed, (24, 30)) for seed in (0, 1)])
LOGITS = brute.noisy_logits(0, LABELS, signal=3)
MASK = brute.blobs(0, (12, 20, 26), 2)[None]
SCORES = (8.0 * MASK - 4 + np.random.default_rng(0).normal(0, 2, MASK.shape))[:, None]


def dice_of(pred, target):
    return 2 * (pred & (target > 0)).sum() / (pred.sum() + (target > 0).sum())


@pytest.mark.parametrize("sharpness", [0.3, 1, 5])
def test_resampled_probabilities_are_never_cut_at_zero(sharpness):
    zoomed = ndimage.zoom(expit(sharpness * SCORES[:, :, ::2] - 1), (1, 1, 2, 1, 1))
    zoomed[..., 0, 0, :2] = -0.02, 1.02
    try:
        report = evaluate(zoomed, MASK)
    except InputError as error:
        assert "pred_type='probabilities'" in str(error)
        report = evaluate(zoomed, MASK, pred_type="probabilities")
    assert report.scalars["dice/1"] == approx(dice_of(zoomed[:, 0] > 0.5, MASK))
    assert report.scalars["auc/1"] == evaluate(zoomed.clip(0, 1), MASK).scalars["auc/1"]


def test_resampled_probabilities_of_an_empty_case_are_not_logits():
    faint = ndimage.zoom(expit(SCORES[:, :, ::2] * (MASK[:, None, ::2] == 0) - 6), (1, 1, 2, 1, 1))
    assert faint.min() < 0
    with pytest.raises(InputError, match="pred_type='probabilities'"):
        evaluate(faint, 0 * MASK)


@pytest.mark.parametrize("passes", [2, 5])
def test_a_sum_of_passes(backend, passes):
    with pytest.raises(InputError, match="divide it by the number of passes"):
        evaluate(passes * expit(SCORES), MASK)
    with pytest.raises(InputError, match="divide it by the number of passes"):
        evaluate(passes * expit(SCORES / 8), MASK)  # of a network that is never sure
    options = {"metrics": "dice auc brier", "backend": backend}
    report = evaluate(passes * softmax(LOGITS, 1), LABELS, **options)
    assert report.scalars == approx(evaluate(softmax(LOGITS, 1), LABELS, **options).scalars, abs=1e-5)
    assert f"summed over {passes} passes" in report.sources["prediction"]


def test_a_softmax_that_overshoots_is_still_a_softmax(backend):
    cubic = torch.nn.functional.interpolate(
        torch.tensor(softmax(LOGITS, 1))[..., ::2, ::2], scale_factor=2, mode="bicubic"
    )
    options = {"metrics": "dice ece", "backend": backend}
    clipped = evaluate(cubic.clamp(0, 1), LABELS, pred_type="probabilities", activation="softmax", **options)
    assert evaluate(cubic, LABELS, **options).scalars == approx(clipped.scalars, abs=2e-3)


@pytest.mark.parametrize(("mean", "spread"), [(0, 0.05), (-0.3, 0.1), (0.2, 0.1), (0.1, 0.4), (1.2, 0.1), (3, 1)])
def test_logits_of_an_untrained_network_are_logits(mean, spread):
    logits = np.random.default_rng(0).normal(mean, spread, SCORES.shape)
    assert evaluate(logits, MASK).scalars["dice/1"] == approx(dice_of(logits[:, 0] > 0, MASK))


def test_a_softmax_that_was_padded_with_zeros_keeps_its_background():
    padding = [(0, 0), (0, 0), (0, 0), (0, 8)]
    sides = softmax(LOGITS, 1), brute.one_hot(LABELS, 3)
    padded = [np.pad(side, padding) for side in sides]
    options = {"classes": ["background", "a", "b"], "metrics": "dice"}
    assert evaluate(*padded, **options).scalars == evaluate(*sides, **options).scalars
    with pytest.raises(InputError, match="activation='softmax'"):
        evaluate(*padded)


@pytest.mark.parametrize("options", [{"spatial_dims": 3}, {"classes": 2}, {"spacing": (1, 1, 1)}])
def test_squeezed_3d_logits(options):
    with pytest.raises(InputError, match="channels or depth.*spatial_dims=3"):
        Dice(activation="sigmoid")(SCORES[:, 0], MASK)
    assert Dice(**options)(SCORES[:, 0], MASK) == approx(dice_of(SCORES[:, 0] > 0, MASK))


def test_squeezed_2d_logits():
    assert Dice()(SCORES[0, 0], MASK[0]) == Dice()(SCORES[0, 0, :, None], MASK[0])


def last(array):
    return np.moveaxis(array, 1, -1)


HOT = brute.one_hot(LABELS, 3)
CHANNELS_LAST = {
    "logits and labels": (last(LOGITS), LABELS),
    "logits and labels with an axis": (last(LOGITS), LABELS[..., None]),
    "probabilities and masks": (last(softmax(LOGITS, 1)), last(HOT)),
    "masks": (last(brute.one_hot(LOGITS.argmax(1), 3)), last(HOT)),
    "labels and masks": (LOGITS.argmax(1), last(HOT)),
    "labels with an axis": (LOGITS.argmax(1)[..., None], LABELS[..., None]),
    "3D": (last(LOGITS[:, :, None].repeat(2, 2)), last(HOT[:, :, None].repeat(2, 2))),
}


@pytest.mark.parametrize("options", [{}, {"classes": 3}, {"spacing": 2}])
@pytest.mark.parametrize("form", CHANNELS_LAST)
def test_channels_last(form, options):
    found = evaluate(*CHANNELS_LAST[form], metrics="dice", **options)
    assert found.scalars == approx(evaluate(LOGITS, LABELS, metrics="dice").scalars)


def test_the_classes_show_that_overlapping_channels_are_last():
    nested = np.stack([LABELS > 0, LABELS == 1, LABELS == 2], axis=1)
    options = {"classes": ["whole", "a", "b"], "metrics": "dice"}
    assert evaluate(last(LOGITS), last(nested), **options).scalars == evaluate(LOGITS, nested, **options).scalars


def test_one_channel_last():
    assert Dice()(SCORES[0, 0, ..., None], MASK[0, ..., None]) == Dice()(SCORES[0, 0, :, None], MASK[0])
    with pytest.raises(InputError, match="classes=12.*classes=1 "):
        Dice()(last(SCORES), MASK[..., None])
    assert Dice(classes=1)(last(SCORES), MASK[..., None]) == Dice()(SCORES, MASK)
    as_2d_channels = Dice(spatial_dims=2)(SCORES[:, 0], MASK)
    assert Dice(classes=12)(last(SCORES), MASK[..., None]) == as_2d_channels


@pytest.mark.parametrize("options", [{}, {"spacing": (1, 2)}, {"activation": "sigmoid"}, {"spatial_dims": 2}])
def test_overlapping_masks_with_channels_last_are_refused(options):
    nested = np.stack([LABELS > 0, LABELS > 1], axis=-1)
    with pytest.raises(InputError, match=r"movedim\(-1, 1\)"):
        evaluate(last(LOGITS[:, 1:]), nested, **options)


@pytest.mark.parametrize("form", ["logits", "probabilities", "half precision"])
def test_a_threshold_applies_to_a_softmax_of_two(backend, form):
    logits = torch.tensor(np.concatenate([-SCORES / 2, SCORES / 2], axis=1)[:, :, :3]).bfloat16()
    chances = logits.double().softmax(1)
    pred = {"logits": logits.double(), "probabilities": chances, "half precision": logits}[form]
    found = evaluate(pred, MASK[:, :3], threshold=0.8, metrics="dice", backend=backend)
    assert found.scalars["dice/1"] == approx(dice_of(chances[:, 1].numpy() > 0.8, MASK[:, :3]))


@pytest.mark.parametrize(("pred", "words"), [(LOGITS, "softmax of 3 channels"), (LABELS, "the prediction is labels")])
def test_a_threshold_that_cannot_apply_is_refused(pred, words):
    with pytest.raises(InputError, match=f"threshold=0.3 cannot apply.*{words}"):
        evaluate(pred, LABELS, threshold=0.3)


@pytest.mark.parametrize("classes", [["sky", "road", "car"], {"sky": 0, "road": [1, 2]}])
def test_label_0_is_dropped_only_if_it_is_plainly_a_background(classes):
    with pytest.raises(InputError, match="include_background=True to score 'sky'"):
        evaluate(LOGITS, LABELS, classes=classes)
    assert evaluate(LOGITS, LABELS, classes=classes, include_background=True).classes == list(classes)
    assert evaluate(LOGITS, LABELS, classes=classes, include_background=False).classes == list(classes)[1:]
    assert evaluate(LOGITS, LABELS, classes=classes, ignore_index=0).classes == list(classes)[1:]


@pytest.mark.parametrize("name", ["Background", "bg", "__background__", "unlabeled", "no tumour", "背景", "0"])
def test_names_that_are_plainly_a_background(name):
    assert evaluate(LOGITS, LABELS, classes=[name, "a", "b"]).classes == ["a", "b"]


def test_a_named_background_need_not_be_label_0(backend):
    greys = np.array([255, 128, 0], np.uint8)
    options = {"metrics": "dice hd pixel_accuracy", "backend": backend}
    found = evaluate(greys[LOGITS.argmax(1)], greys[LABELS], classes={"background": 255, "a": 128, "b": 0}, **options)
    expected = evaluate(LOGITS.argmax(1), LABELS, classes=["background", "a", "b"], **options)
    assert found.scalars == expected.scalars
    assert found.confusion.equals(expected.confusion)


def test_a_void_255_does_not_become_a_class():
    voided = LABELS.copy()
    voided[1, :3] = 255
    metrics = SegmentationMetrics()
    for case in range(2):
        metrics.update(LOGITS.argmax(1)[case : case + 1], voided[case : case + 1])
    with pytest.raises(InputError, match="ignore_index=255"):
        metrics.compute()
    with pytest.raises(InputError, match="ignore_index=255"):
        evaluate(np.where(voided == 255, 255, LOGITS.argmax(1)), voided)
    assert evaluate(0 * LABELS, 255 * (LABELS > 0)).classes == ["255"]


@pytest.mark.parametrize("form", ["logits", "labels", "bytes in a tensor", "masks"])
def test_several_ignore_labels(backend, form):
    target = (HOT if form == "masks" else LABELS).astype(np.uint8)
    target[..., 20:25] = 254
    target[..., 25:] = 255
    pred = LOGITS.argmax(1) if form == "labels" else LOGITS
    options = {"metrics": "dice tn", "backend": backend}
    given = torch.tensor(target) if form == "bytes in a tensor" else target
    found = evaluate(pred, given, ignore_index=[254, 255, -255], **options)  # as a byte, -255 would be the label 1
    assert found.scalars == evaluate(pred[..., :20], LABELS[..., :20], **options).scalars
    assert (np.asarray(given)[..., 25:] == 255).all()


@pytest.mark.parametrize("place", [(0, 0, 0, 0), (0, 2, 3, 1), (1, 4, 5, 6)])
@pytest.mark.parametrize("as_array", [np.asarray, torch.as_tensor])
def test_a_label_above_1_shows_depth_wherever_it_lies_beside_an_ignored_one(place, as_array):
    reference = np.zeros((2, 5, 6, 7), np.uint8)
    reference[:, 1:3, 1:4, 2:5] = 1
    reference[:, 4, 0] = 255
    pred = as_array((reference == 1).astype(np.uint8))
    with pytest.raises(InputError, match="channels or depth"):
        evaluate(pred, as_array(reference), ignore_index=255)
    reference[place] = 2
    report = evaluate(pred, as_array(reference), ignore_index=255, metrics="dice")
    assert report.scalars == {"dice/mean": 0.5, "dice/1": 1, "dice/2": 0, "cases": 2}


def test_labels_that_were_divided_by_255_are_named_as_such():
    with pytest.raises(InputError, match="1 / 255.*ToTensor"):
        evaluate(LABELS > 0, (LABELS > 0) / 255)


@pytest.mark.parametrize("tolerance", [{"2": 1}, [1]])
def test_a_tolerance_by_class_with_a_case_that_is_empty(tolerance):
    full = np.array([[0, 2, 2, 0]])
    assert evaluate([full, 0 * full], [full, 0 * full], metrics="nsd", tolerance=tolerance).scalars["nsd/2"] == 1


@pytest.mark.parametrize("labels", [2, 4, 5, 64, 65, 200])
@pytest.mark.parametrize("include_background", [False, True])
def test_the_confusion_of_noise_in_which_many_classes_share_a_word(labels, include_background):
    pred, target = np.random.default_rng(labels).integers(0, labels, (2, 3, 5, 7, 131))
    pred[0, :2] = 0  # words without any predicted class
    expected = np.bincount((target * labels + pred).ravel(), minlength=labels**2).reshape(labels, labels)
    report = evaluate(pred, target, classes=labels, metrics="pixel_accuracy", include_background=include_background)
    np.testing.assert_array_equal(report.confusion, expected)


def test_the_confusion_matrix_takes_memory_only_for_its_cells():
    labels = np.random.default_rng(0).integers(0, 1000, (40, 16, 18))
    evaluate(labels[:1], labels[:1])
    tracemalloc.start()
    report = evaluate(np.roll(labels, 1), labels, classes=1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6  # a dense table for each case would take 320 MB
    expected = np.zeros((1000, 1000), int)
    np.add.at(expected, (labels, np.roll(labels, 1)), 1)
    assert np.array_equal(report.confusion, expected)


@pytest.mark.parametrize("pred", [LOGITS, LOGITS.argmax(1)], ids=["logits", "labels"])
def test_different_cases_under_one_id_are_never_dropped(backend, pred):
    def cases_of(preds, targets):
        return evaluate(
            np.stack(preds), np.stack(targets), case_id=["a", "a"], metrics="dice", backend=backend
        ).scalars["cases"]

    assert cases_of([pred[0], pred[0]], [LABELS[0], LABELS[0]]) == 1
    with pytest.raises(InputError, match="different predictions have the id 'a'"):
        cases_of(pred, [0 * LABELS[0]] * 2)
    with pytest.raises(InputError, match="different references have the id 'a'"):  # though all their counts are equal
        cases_of([pred[0], np.roll(pred[0], 3, -1)], [LABELS[0], np.roll(LABELS[0], 3, -1)])
