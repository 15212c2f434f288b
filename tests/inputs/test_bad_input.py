"""Each error names its cause and a remedy. Input that can be read in only one way needs no option."""

import brute
import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

from seg_lightning_metrics import InputError, SegmentationMetrics, evaluate

LABELS = np.stack([brute.blobs(seed, (5, 7)) for seed in (0, 1)])
HOT = brute.one_hot(LABELS, 3)
LOGITS = brute.noisy_logits(0, LABELS)
NESTED = np.stack([LABELS >= 0, LABELS > 0, LABELS > 1], axis=1)


def with_value(array, value):
    array = array.astype(float)
    array[1, ..., 2, 3] = value
    return array


@pytest.mark.parametrize(
    ("pred", "target", "words"),
    [
        (with_value(LOGITS, np.nan), LABELS, "Case b: The prediction holds NaN"),
        (with_value(softmax(LOGITS, 1), np.nan), LABELS, "Case b: The prediction holds NaN"),
        (LABELS, with_value(LABELS, np.nan), "Case b: The reference holds NaN"),
        (LABELS, with_value(LABELS, 0.5), "Case b: The reference holds 0.5.*nearest neighbours"),
        (with_value(LABELS, 1.5), LABELS, "fractional by interpolation.*nearest neighbours"),
        (with_value(LABELS, 1.5)[:, None], LABELS, "fractional by interpolation"),
        (LABELS, with_value(LABELS, -1), "Case b: The reference holds -1.*ignore_index"),
        (LABELS, with_value(LABELS, 65536), "holds 65536, but labels run from 0 to 65535"),
        (LABELS, with_value(LABELS, np.inf), "holds inf"),
        (LOGITS, with_value(LABELS, 3), "Case b: The reference holds unknown labels: 3"),
        (LOGITS, with_value(HOT, 0.5), "masks hold only 0 and 1"),
        (LABELS, torch.tensor(with_value(LABELS, 1001)).bfloat16(), "bfloat16, which rounds them"),
        (expit(LOGITS), LABELS, "do not sum to 1.*activation='softmax'"),
        (LOGITS, HOT * (np.arange(7) > 0), "in no channel.*activation='sigmoid'"),
        (NESTED, NESTED, "channels or depth.*spatial_dims"),
    ],
)
def test_bad_values(backend, pred, target, words):
    with pytest.raises(InputError, match=words):
        evaluate(pred, target, case_id=["a", "b"], backend=backend)


@pytest.mark.parametrize(
    ("pred", "target", "options", "words"),
    [
        (LABELS[0], LABELS[0], {}, "batch axis first"),
        (LABELS[:1], LABELS, {}, "1 predictions for 2 references"),
        (LABELS[:, 1:], LABELS, {}, r"\(2, 4, 7\) and the reference \(2, 5, 7\)"),
        (LOGITS, HOT[:, :2], {}, "differ along axis 1"),
        ({"pred": LABELS}, LABELS, {}, "not a dict"),
        (LABELS.astype(str), LABELS, {}, "no array of real numbers"),
        (np.broadcast_to(0, (1, 70_000, 70_000)), np.broadcast_to(0, (1, 70_000, 70_000)), {}, "past the limit"),
        (LABELS, LABELS, {"spacing": (1, 1, 1)}, "3 values, but the images have the 2 axes"),
        (LABELS, LABELS, {"spacing": (1, 0)}, "positive size"),
        (LABELS, LABELS, {"spacing": (1, np.nan)}, "positive size"),
        (LABELS, LABELS, {"spacing": [(1, 1)] * 3}, "3 spacings for 2 cases"),
        (LABELS, LABELS, {"case_id": "a"}, "1 case ids for 2 cases"),
        (LABELS, LABELS, {"spacings": 1}, "Did you mean 'spacing'"),
        (LABELS, LABELS, {"metrics": ["dise"]}, "Did you mean 'dice'"),
        (LABELS, LABELS, {"metrics": ["hd101"]}, "at most 100"),
        (LABELS, LABELS, {"metrics": ["hd95_pooled"]}, "no pooled form"),
        (LABELS, LABELS, {"metrics": ["auc"]}, "auc needs logits or probabilities"),
        (LABELS, LABELS, {"convention": "medpi"}, "Did you mean 'medpy'"),
        (LABELS, LABELS, {"threshold": 50}, "from 0 to 1"),
        (LABELS, LABELS, {"classes": ["liver", "tumour"]}, "unknown labels: 2"),
        (LABELS, LABELS, {"classes": [1, 2]}, "positions are the labels"),
        (LABELS, LABELS, {"classes": ["background", "a", "a"]}, "used twice"),
        (LABELS, LABELS, {"classes": ["background", "a", "mean"]}, "cannot be named 'mean'"),
        (LABELS, LABELS, {"classes": {False: 1}}, "in quotes"),
        (LABELS, LABELS, {"classes": 3, "metrics": "nsd", "tolerance": {1: 2}}, "no value for 2"),
        (LABELS, LABELS, {"class_weights": {"liver": 2}}, "'liver', which is not a class"),
        (LABELS, LABELS, {"classes": {"a": [1, 2], "b": 2}, "metrics": "pixel_accuracy"}, "exclude each other"),
        (LOGITS, LABELS, {"classes": 4}, "3 channels, but the classes .* need 4"),
        (LOGITS, NESTED, {"activation": "softmax"}, "channels overlap.*activation='sigmoid'"),
        (LOGITS, LABELS, {"pred_type": "probabilities"}, "pred_type='logits'"),
        (LOGITS, LABELS, {"classes": {"a": [1, 2], "b": 2, "c": 1}}, "each label or one for each region"),
    ],
)
def test_bad_shapes_and_options(pred, target, options, words):
    with pytest.raises(InputError, match=words):
        evaluate(pred, target, **options)


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ((softmax(LOGITS, 1), LABELS), (LOGITS, LABELS), "pred_type='logits'"),
        ((LOGITS, HOT), (LOGITS, NESTED), "activation='sigmoid'"),
        ((LOGITS, LABELS), (LABELS, LABELS), "pred_type"),
        ((LOGITS, LABELS), (LOGITS[:, :2], LABELS // 2), "3 channels and others 2"),
        ((LABELS, LABELS, (1, 2)), (LABELS, LABELS), "mix voxels and mm"),
        ((LABELS, LABELS), (LABELS, LABELS, torch.ones(2).bfloat16()), "half precision"),
        ((LABELS, LABELS), (LABELS, LABELS, [torch.tensor([1.0, 2]), torch.tensor([3.0, 4])]), "one per axis"),
    ],
)
def test_a_later_batch_must_have_the_format_of_the_first(first, second, words):
    metrics = SegmentationMetrics()
    metrics.update(*first)
    with pytest.raises(InputError, match=words):
        metrics.update(*second)
        metrics.compute()


@pytest.mark.parametrize(
    ("pred", "target", "options", "classes"),
    [
        (NESTED, NESTED, {"spacing": (1, 1)}, ["0", "1", "2"]),
        (NESTED, NESTED, {"spacing": (1, 1, 1)}, ["1"]),
        (NESTED, NESTED, {"classes": 2}, ["1"]),
        (NESTED * 2, NESTED * 2, {}, ["2"]),
        (HOT, HOT, {}, ["1", "2"]),
        (LOGITS, NESTED, {}, ["0", "1", "2"]),
        (LOGITS[:, :1], LABELS > 0, {"classes": ["spleen"]}, ["spleen"]),
        (LOGITS, LABELS, {"classes": {"background": [0, 1], "tumour": 2, "ignore": 3}}, ["tumour"]),
        (LABELS, LABELS, {"classes": {"0": "background", "1": "a", "2": "b"}}, ["a", "b"]),
        (LABELS, LABELS, {"ignore_index": 0, "include_background": True}, ["1", "2"]),
    ],
)
def test_unambiguous_input_needs_no_options(pred, target, options, classes):
    assert evaluate(pred, target, **options).classes == classes


def test_probabilities_that_rounding_puts_above_one_are_not_logits():
    chances = np.array([[[[0.3, 1 + 1e-6]]]], np.float32)
    assert evaluate(chances, [[[0, 1]]]).scalars["dice/1"] == 1


def test_options_are_checked_again_when_they_change():
    classes = {"liver": [1], "tumour": [2]}
    assert evaluate(LABELS, LABELS, classes=classes).protocol["classes"]["tumour"] == [2]
    classes["tumour"].append(1)
    assert evaluate(LABELS, LABELS, classes=classes).protocol["classes"]["tumour"] == [1, 2]
    assert evaluate(LABELS > 0, LABELS > 0, classes=1).classes == ["1"]
    with pytest.raises(InputError, match="classes=True"):  # although True == 1
        evaluate(LABELS > 0, LABELS > 0, classes=True)
