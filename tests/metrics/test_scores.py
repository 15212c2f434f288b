"""Metrics of probabilities against scikit-learn."""

import pickle

import brute
import numpy as np
import pytest
import torch
from pytest import approx
from scipy.integrate import trapezoid
from scipy.special import expit, logsumexp, softmax
from sklearn import metrics as sk

from seg_lightning_metrics import SegmentationMetrics, evaluate

KINDS = {  # share of positives, logits from the truth and unit noise, and the error allowed
    "typical": (0.1, lambda truth, noise: 4 * truth - 3 + 2 * noise, 1e-5),
    "rare, all under 0.005": (0.001, lambda truth, noise: np.minimum(1.3 * truth - 9 + 0.5 * noise, -5.4), 1e-5),
    "saturated": (0.1, lambda truth, noise: 60 * truth - 35 + 20 * noise, 1e-5),
    "nearly constant": (0.1, lambda truth, noise: -1.1 + 0.002 * truth + 0.005 * noise, 2e-4),
}


@pytest.mark.parametrize("form", ["sigmoid", "softmax", "probabilities"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_auc_on_a_million_voxels(fast_backend, kind, form):
    share, logits_of, error = KINDS[kind]
    random = np.random.default_rng(0)
    truth = random.random((1, 50, 100, 200)) < share
    scores = logits_of(truth, random.normal(size=truth.shape)).astype(np.float32)[:, None]
    scores = expit(scores) if form == "probabilities" else scores
    pred = np.concatenate([np.zeros_like(scores), scores], axis=1) if form == "softmax" else scores
    found = evaluate(pred, truth, metrics="auc auc_pooled", backend=fast_backend).scalars
    assert found["auc/1"] == found["auc_pooled/1"] == approx(sk.roc_auc_score(truth.ravel(), scores.ravel()), abs=error)


@pytest.mark.parametrize(("spread", "error"), [(0.1, 1e-5), (0.01, 1e-4), (0.001, 1e-2), (0.0001, 0.2)])
@pytest.mark.parametrize("background_lead", [0, 5])
def test_auc_of_nearly_constant_logits_errs_only_by_the_pairs_that_may_share_a_bin(
    fast_backend, spread, error, background_lead
):
    """With five classes the log-odds lie near -1.4 or -5, where the bins are far wider than near 0."""
    random = np.random.default_rng(0)
    labels = random.integers(5, size=(1, 20, 100, 110))
    hot = brute.one_hot(labels, 5)
    logits = (spread * (hot + random.normal(size=hot.shape))).astype(np.float32)
    logits[:, 0] += background_lead
    log_odds = (logits[:, 1] - logsumexp(np.delete(logits, 1, axis=1).astype(float), axis=1)).ravel()
    truth = (labels == 1).ravel()

    negatives = np.sort(log_odds[~truth])
    positives = log_odds[truth]
    width = (np.abs(positives) + 2**-12) / 4096
    close = np.searchsorted(negatives, positives + width) - np.searchsorted(negatives, positives - width)
    bound = close.mean() / len(negatives) / 2

    found = evaluate(logits, labels, metrics="auc", pred_type="logits", backend=fast_backend).scalars["auc/1"]
    assert found == approx(sk.roc_auc_score(truth, log_odds), abs=min(bound, error))


def expected_calibration_error(truth, chance):
    steps = np.minimum((chance * 15).astype(int), 14)
    return sum(abs((truth - chance)[steps == step].sum()) for step in range(15)) / len(truth)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", ["logits", "probabilities"])
@pytest.mark.parametrize("classes", [4, {"whole": [1, 2, 3], "core": [1, 3]}], ids=["labels", "regions"])
def test_each_class_against_the_rest(backend, classes, form, dtype):
    target = np.stack([brute.blobs(seed, (30, 47), 4) for seed in (0, 1)])
    logits = brute.noisy_logits(2, target, 4).astype(dtype)
    chances = softmax(logits, axis=1)
    pred = logits if form == "logits" else chances
    metrics = "auc ap brier nll ece auc_pooled ap_pooled nll_pooled"
    report = evaluate(pred, target, classes=classes, metrics=metrics, backend=backend)
    for name, labels in report.protocol["classes"].items():
        truth = np.isin(target, labels).reshape(2, -1)
        chance = chances[:, labels].sum(axis=1).reshape(2, -1).clip(0, 1)
        rows = report.cases[report.cases["class"] == name]
        for metric, reference, error in [
            ("auc", sk.roc_auc_score, 1e-5),
            ("ap", sk.average_precision_score, 1e-4),
            ("brier", sk.brier_score_loss, 1e-5),
            ("nll", sk.log_loss, 1e-5),
            ("ece", expected_calibration_error, 2e-4),
        ]:
            assert rows[metric].tolist() == approx(list(map(reference, truth, chance)), abs=error)
            if f"{metric}_pooled" in report.metrics:
                assert report.scalars[f"{metric}_pooled/{name}"] == approx(
                    reference(truth.ravel(), chance.ravel()), abs=error
                )


def test_saturated_softmax_is_ranked_by_its_log_odds(backend):
    target = brute.blobs(0, (20, 31))[None]
    logits = 40 * brute.noisy_logits(1, target, signal=1).astype(np.float32)
    odds = logits[0, 1] - logsumexp(logits[0, [0, 2]].astype(float), axis=0)
    expected = sk.roc_auc_score(target.ravel() == 1, odds.ravel())
    assert evaluate(logits, target, metrics="auc", backend=backend).scalars["auc/1"] == approx(expected, abs=3e-5)


def test_infinite_logits_and_ties(backend):
    logits = np.array([[[[0, 0, 0, 0, -np.inf]], [[-np.inf, 1, 1, np.inf, 0]]]], np.float32)
    found = evaluate(logits, [[[0, 0, 1, 1, 1]]], metrics="auc tp fp", backend=backend).scalars
    assert (found["auc/1"], found["tp/1"], found["fp/1"]) == (approx(5.5 / 6), 3, 1)


@pytest.mark.parametrize("form", ["probabilities", "logits"])
def test_nll_of_certain_scores_is_finite(backend, form):
    logits = np.array([-np.inf, -np.inf, np.inf, np.inf, np.inf, 0, -50, -20, 1.5])
    truth = np.array([0, 1, 0, 1, 1, 1, 1, 1, 0])
    pred = logits if form == "logits" else expit(logits)
    found = evaluate(pred.reshape(1, 1, 1, -1), truth.reshape(1, 1, -1), metrics="nll", backend=backend).scalars
    assert found["nll/1"] == approx(sk.log_loss(truth, expit(logits)), rel=1e-5)


def test_auc_is_nan_with_one_outcome(backend):
    logits = np.random.default_rng(0).normal(size=(2, 1, 3, 4))
    report = evaluate(logits, np.arange(2).repeat(12).reshape(2, 3, 4), both_empty="perfect", backend=backend)
    assert report.cases["auc"].isna().all()


def test_one_channel_also_ranks_the_background(backend):
    target = brute.blobs(0, (20, 31), 2)[None]
    chance = expit(brute.noisy_logits(1, target, 2)[:, 1:] - 1)
    found = evaluate(
        chance, target, metrics="auc ap dice", include_background=True, threshold=0.7, backend=backend
    ).scalars
    assert found["auc/0"] == approx(found["auc/1"])
    assert found["ap/0"] == approx(sk.average_precision_score(target.ravel() == 0, -chance.ravel()), abs=1e-4)
    assert found["dice/0"] == approx(sk.f1_score(target.ravel() == 0, chance.ravel() <= 0.7))


@pytest.mark.parametrize("later", ["probabilities", "logits"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_batch_of_zeros_and_ones_does_not_decide_the_format(later, channels):
    target = np.stack([brute.blobs(seed, (12, 15), max(channels, 2)) for seed in (0, 1)])
    scores = brute.noisy_logits(1, target, max(channels, 2))[:, -channels:]
    if later == "probabilities":
        scores = softmax(scores, axis=1) if channels > 1 else expit(scores)
    scores[0] = brute.one_hot(np.roll(target[:1], 1, axis=1), max(channels, 2))[0, -channels:]
    brute.assert_same_report(evaluate(list(scores), list(target)), evaluate(scores, target, pred_type=later))


def test_curves(fast_backend):
    target = brute.blobs(0, (150, 190), 2, 3)[None]
    chance = expit(1.5 * brute.noisy_logits(1, target, 2)[:, 1:] - 2.5)
    report = evaluate(chance, target, backend=fast_backend)
    truth = target.ravel() == 1
    flat = chance.ravel()
    curves = report.curves
    assert trapezoid(curves["roc"]["tpr"], curves["roc"]["fpr"]) == approx(sk.roc_auc_score(truth, flat), abs=1e-3)
    for point in curves["pr"][1::20].itertuples():
        found = sk.precision_score(truth, flat > point.threshold), sk.recall_score(truth, flat > point.threshold)
        assert (point.precision, point.recall) == approx(found, abs=2e-4)
    assert curves["dice_threshold"].set_index("threshold")["dice"][0.5] == approx(report.scalars["dice/1"])
    precision, recall, _ = sk.precision_recall_curve(truth, flat)
    best = curves["best_threshold"].iloc[0]
    assert best["dice"] == approx((2 * precision * recall / (precision + recall)).max(), abs=1e-4)
    assert evaluate(chance, target, threshold=best["threshold"]).scalars["dice/1"] == approx(best["dice"], abs=1e-4)
    from sklearn.calibration import calibration_curve

    frequency, probability = calibration_curve(truth, flat, n_bins=15)
    np.testing.assert_allclose(
        curves["reliability"][["frequency", "probability"]].T, [frequency, probability], atol=2e-3
    )


@pytest.mark.slow
def test_a_large_case_is_scored_in_parts_that_add_up(fast_backend):
    target = brute.blobs(0, (40, 300, 310), 3, 2)[None]
    logits = torch.tensor(brute.noisy_logits(1, target)).half()
    target[:, 17:23, 100:] = 9
    keep = target.ravel() != 9
    expected = sk.roc_auc_score(target.ravel()[keep] == 2, logits.double().softmax(1)[0, 2].ravel()[keep])
    assert evaluate(logits, target, ignore_index=9, backend=fast_backend).scalars["auc/2"] == approx(expected, abs=1e-6)


def test_what_is_kept_does_not_grow_with_the_voxels():
    target = brute.blobs(0, (40, 100, 100), 2)[None]
    logits = brute.noisy_logits(1, target, 2)
    metrics = SegmentationMetrics()
    metrics.evaluator.collector.separate_limit = 1 << 20
    sizes = []
    for _ in range(40):
        metrics.update(logits, target)
        sizes.append(len(pickle.dumps(metrics)))
    assert max(sizes[20:]) < 1.05 * max(sizes[:20])
    assert metrics.report().curves["roc"].equals(evaluate(logits, target).curves["roc"])


def in_both_orders(logits, target, metrics, classes=3):
    for order in ([0, 1, 2], [2, 1, 0]):
        scored = SegmentationMetrics(metrics=metrics, classes=classes)
        for case in order:
            scored.update(logits[[case]], target[[case]], case_id=[case])
        yield scored


def logits_of_three_cases(channels=3):
    target = np.stack([brute.blobs(seed, (9, 21)) for seed in range(3)])
    return brute.noisy_logits(0, target, channels), target


def test_a_first_batch_of_zeros_has_the_probabilities_of_logits():
    logits, target = logits_of_three_cases()
    logits[0] = 0
    expected = sk.brier_score_loss((target == 1).ravel(), softmax(logits, axis=1)[:, 1].ravel())
    for scored in in_both_orders(logits, target, "brier_pooled"):
        assert scored.compute()["brier_pooled/1"].item() == approx(expected, abs=1e-5)


def test_a_first_batch_of_zeros_does_not_turn_a_softmax_into_sigmoids():
    logits, target = logits_of_three_cases()
    logits[0] = 0
    for scored in in_both_orders(logits, target, "dice", classes=None):
        assert scored.report().scalars == evaluate(logits.argmax(1), target, metrics="dice").scalars


@pytest.mark.parametrize(("metric", "gap"), [("lesion_ap", False), ("brier", True)])
def test_a_first_batch_of_0_and_1_is_scored_again_as_logits(metric, gap):
    logits, target = logits_of_three_cases()
    logits[0] = target[0] == np.arange(3)[:, None, None]
    if gap:
        logits[0, :, 0] = 0
    expected = evaluate(logits, target, metrics=metric, classes=3, pred_type="logits")
    for scored in in_both_orders(logits, target, metric):
        assert scored.report().scalars == expected.scalars


@pytest.mark.parametrize("fill", [-1e9, np.finfo(np.float32).min, -np.inf])
def test_channels_that_are_all_masked_out_are_equally_likely(backend, fill):
    logits, target = logits_of_three_cases(channels=11)
    probabilities = softmax(logits, axis=1)
    logits[:, :, :3] = fill
    probabilities[:, :, :3] = 1 / 11
    expected = sk.brier_score_loss((target == 1).ravel(), probabilities[:, 1].ravel())
    report = evaluate(logits, target, metrics="brier_pooled", backend=backend)
    assert report.scalars["brier_pooled/1"] == approx(expected, abs=1e-5)


def test_logits_with_a_large_offset_are_no_sum_of_probabilities():
    logits, target = logits_of_three_cases()
    assert "logits" in evaluate(torch.tensor(logits + 200).bfloat16(), target).sources["prediction"]
    summed = torch.tensor(32 * softmax(logits, axis=1)).bfloat16()
    assert "summed over 32 passes" in evaluate(summed, target).sources["prediction"]


@pytest.mark.parametrize("votes", [15, 255])
def test_a_probability_on_an_edge_of_calibration_is_in_the_upper_step(votes):
    random = np.random.default_rng(votes)
    counts = random.integers(votes + 1, size=(1, 1, 90, 110))
    probabilities = counts / votes
    target = random.random(counts.shape) < probabilities + 0.1 * np.sin(40 * probabilities)
    steps = np.minimum(counts * 15 // votes, 14)
    expected = np.abs(np.bincount(steps.ravel(), (probabilities - target).ravel())).sum() / counts.size
    assert evaluate(probabilities, target, metrics="ece").scalars["ece/1"] == approx(expected, abs=1e-5)
