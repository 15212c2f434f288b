"""What the values are is a fact about the model, so neither the order of the cases nor the batch size matters."""

import pickle
import warnings

import brute
import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.special import expit, softmax

from seg_lightning_metrics import Dice, InputError, SegmentationMetrics, evaluate
from seg_lightning_metrics.engine import stream

RANDOM = np.random.default_rng(0)
LABELS = np.stack([brute.blobs(seed, (14, 19)) for seed in range(5)])
LESIONS = (LABELS > 0)[:, None]
NESTED = np.stack([LABELS > 0, LABELS > 1], axis=1)
VOLUMES = np.stack([brute.blobs(seed, (6, 7, 9)) for seed in range(5)])
SIGMOID = {"pred_type": "logits", "activation": "sigmoid"}
SOFTMAX = {"pred_type": "logits", "activation": "softmax"}


def logits_of(masks):
    return 6.0 * masks - 3 + RANDOM.normal(size=masks.shape)


def dice_by_case(masks):
    pairs = zip(masks, LESIONS, strict=True)
    return [2 * (mask & lesion).sum() / (mask.sum() + lesion.sum()) for mask, lesion in pairs]


def with_first(array, first):
    array = array.copy()
    array[0] = first
    return array


def uniform(array):
    return RANDOM.random(array.shape[1:])


HOT = brute.one_hot(LABELS, 3)
ONLY_THE_OUTER_REGION = np.stack([np.arange(19) > 2, np.zeros(19)])[:, None]
MODELS = {  # a prediction, its reference, and the options that say what they are
    "logits, first from 0 to 1": (with_first(logits_of(LESIONS), uniform(LESIONS)), LESIONS, SIGMOID),
    "logits, first zero": (with_first(logits_of(LESIONS), 0), LESIONS, SIGMOID),
    "logits, first a whole number": (with_first(logits_of(LESIONS), -2), LESIONS, SIGMOID),
    "ReLU, first under 1": (with_first(logits_of(LESIONS).clip(0), 0.4 * LESIONS[0]), LESIONS, SIGMOID),
    "softmax, first from 0 to 1": (with_first(logits_of(HOT), uniform(HOT)), LABELS, SOFTMAX),
    "softmax, first summing to 1": (with_first(logits_of(HOT), 1 / 3), LABELS, SOFTMAX),
    "softmax, first padded": (logits_of(HOT), with_first(HOT, HOT[0] * (np.arange(19) > 3)), SOFTMAX),
    "regions, first empty": (logits_of(NESTED), with_first(NESTED, 0), SIGMOID),
    "regions, first without a core": (logits_of(NESTED), with_first(NESTED, ONLY_THE_OUTER_REGION), SIGMOID),
    "regions, first inside the outer one": (logits_of(NESTED), with_first(NESTED, [[[1]], [[0]]]), SIGMOID),
    "probabilities, first zero": (with_first(expit(logits_of(LESIONS)), 0), LESIONS, {"pred_type": "probabilities"}),
    "volumes, first empty": (with_first(np.roll(VOLUMES, 1, 1), 0), with_first(VOLUMES, 0), {"spatial_dims": 3}),
}


def streamed(pred, target, order=range(5), batch_size=1, **options):
    """All batches are written into the same memory, as a loader with a buffer does."""
    metrics = SegmentationMetrics(**options)
    buffers = pred.copy(), target.copy()
    for start in range(0, len(order), batch_size):
        rows = list(order[start : start + batch_size])
        for buffer, array in zip(buffers, (pred, target), strict=True):
            buffer[: len(rows)] = array[rows]
        metrics.update(*(buffer[: len(rows)] for buffer in buffers), case_id=rows)
    return metrics


@pytest.mark.parametrize("model", MODELS)
@given(order=st.permutations(range(5)), batch_size=st.integers(1, 5))
@settings(max_examples=12, deadline=None, derandomize=True, phases=[Phase.generate])
def test_any_order_and_batch_size_give_the_report_of_the_stated_format(model, order, batch_size):
    pred, target, stated = MODELS[model]
    report = streamed(pred, target, order, batch_size).report()
    brute.assert_same_report(report, evaluate(pred[order], target[order], case_id=order, **stated))
    assert not report.notes


@pytest.mark.parametrize("model", MODELS)
def test_a_list_of_cases_is_read_as_a_whole(model):
    pred, target, stated = MODELS[model]
    brute.assert_same_report(evaluate(list(pred), list(target)), evaluate(pred, target, **stated))


@pytest.mark.parametrize("model", ["logits, first from 0 to 1", "regions, first empty"])
def test_held_batches_survive_pickling_and_merging(model):
    pred, target, stated = MODELS[model]
    first = pickle.loads(pickle.dumps(streamed(pred, target, [0])))
    rest = streamed(pred, target, range(1, 5))
    rest.merge_state(first)
    first.merge_state(streamed(pred, target, range(1, 5)))
    for merged in (first, rest):
        assert merged.report().scalars == pytest.approx(
            evaluate(pred, target, **stated).scalars, abs=1e-12, nan_ok=True
        )


def test_forward_gives_each_batch_a_value_and_the_epoch_the_right_one():
    pred, target, _ = MODELS["logits, first from 0 to 1"]
    dice = Dice()
    values = [dice(pred[[case]], target[[case]]).item() for case in range(5)]
    expected = dice_by_case(pred > 0)
    assert values[1:] == pytest.approx(expected[1:])
    assert dice.compute().item() == pytest.approx(np.mean(expected))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("ending", [torch.nn.Identity(), torch.nn.ReLU(), torch.nn.Softplus(), torch.nn.ReLU6()])
def test_young_and_collapsed_networks_are_never_refused(dtype, ending):
    random = np.random.default_rng(1)
    for _ in range(60):
        offset = random.choice([0, 0.1, 1, 10, 300]) * random.normal()
        gain = random.choice([0, 0.1, 0.5, 3])
        logits = offset + gain * LESIONS * random.normal(1, 0.6, LESIONS.shape)
        logits = ending(torch.tensor(logits)).to(dtype)
        dice = Dice(classes=1, spatial_dims=2)
        is_ambiguous = logits.min() >= 0 and (logits.max() <= 1.04 or (logits == logits.round()).all())
        if is_ambiguous:
            continue
        with warnings.catch_warnings(action="ignore"):
            for case in range(5):
                dice.update(logits[[case]], LESIONS[[case]])
            assert dice.compute().item() == pytest.approx(np.mean(dice_by_case((logits > 0).numpy())))


def test_sharp_probabilities_that_were_resampled_are_probabilities_in_any_order():
    masks = ndimage.zoom(LESIONS, (1, 1, 4, 4), order=0)
    resampled = ndimage.zoom(expit(16.0 * ndimage.zoom(masks, (1, 1, 0.5, 0.5), order=0) - 8), (1, 1, 2, 2))
    resampled[0] = 0.001 + 0.002 * (uniform(resampled) - 0.6)  # an empty case, which alone could be logits
    expected = evaluate(resampled, masks, pred_type="probabilities").scalars
    for order in (range(5), range(4, -1, -1)):
        assert streamed(resampled, masks, order).report().scalars == expected


def test_in_half_precision_only_probabilities_are_rounded_past_1():
    blended = torch.tensor(1.01 * expit(3 * logits_of(LESIONS))).bfloat16()
    assert "probabilities" in evaluate(blended, LESIONS).sources["prediction"]
    young = torch.tensor(np.random.default_rng(0).normal(0, 0.25, LESIONS.shape)).relu().bfloat16()
    young[0, 0, 0, 0] = 1.01
    assert "logits" in evaluate(young, LESIONS).sources["prediction"]


def test_a_sum_of_sigmoids_is_refused_and_a_doubt_is_a_warning():
    with pytest.raises(InputError, match="divide it by the number of passes"):
        streamed(4 * expit(4 * logits_of(LESIONS)), LESIONS).compute()
    with pytest.warns(UserWarning, match="read as sigmoid logits.*divide it by the number of passes"):
        streamed(4 * expit(logits_of(LESIONS) / 4), LESIONS).compute()


def test_forward_does_not_choose_between_two_readings_in_silence():
    with pytest.warns(UserWarning, match="read as sigmoid logits.*divide it by the number of passes"):
        Dice()(4 * expit(logits_of(LESIONS) / 4), LESIONS)


def test_a_set_up_that_no_batch_has_settled_is_refused_at_the_end():
    masks = brute.one_hot(LABELS * (np.arange(19) > 12), 3) * (np.arange(19) > 0)  # the first column is padding
    padded = streamed(logits_of(masks), masks)
    with pytest.raises(InputError, match="in no channel.*activation='softmax'"):
        padded.compute()
    with pytest.raises(InputError, match="channels or depth"):
        streamed(VOLUMES > 0, VOLUMES > 1).compute()


def test_past_the_cap_a_misreading_is_named(monkeypatch):
    pred, target, _ = MODELS["logits, first from 0 to 1"]
    monkeypatch.setattr(stream, "HELD_BYTES", pred[0].nbytes)
    with pytest.warns(UserWarning, match="first cases were scored as sigmoid probabilities.*`pred_type`"):
        streamed(pred, target).compute()


@pytest.mark.parametrize(
    ("pred", "target"),
    [
        (logits_of(LESIONS), LESIONS),
        (expit(2 * logits_of(LESIONS)), LESIONS),
        (softmax(logits_of(HOT), axis=1), LABELS),
        (logits_of(NESTED), NESTED),
        (LABELS, LABELS),
    ],
)
def test_a_trained_networks_batches_are_not_copied(pred, target):
    assert streamed(pred, target, [0]).evaluator.state.held_bytes == 0
