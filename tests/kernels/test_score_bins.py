"""The CPU's pass over scores, voxel by voxel against float64 arithmetic."""

import numpy as np
import pytest
import torch
from scipy.special import expit, logit, logsumexp, softmax

from seg_lightning_metrics.kernels import cpu
from seg_lightning_metrics.kernels.cpu.scores import score_counts, slabs
from seg_lightning_metrics.kernels.types import BadValueError, DecisionRule, log_odds_of

SOFTMAX = DecisionRule(softmax=True, logits=True)
IGNORE = 999
HALF_A_BIN = 2.0**-13  # as a share of the log-odds


def scored(scores, target, members, rule=SOFTMAX):
    packed = cpu.pack_labels(target, IGNORE, background=True)
    ignored = cpu.ignored_voxels(packed)
    return cpu.apply_rule(scores, rule, members, cpu.select_masks(packed, members, ignored), ignored)


def assert_histogram_holds(histogram, log_odds, positive, error):
    """The bins, with each one repeated as often as it counts, are the sorted log-odds."""
    assert (np.diff(histogram[:, 0]) > 0).all() and (histogram[:, 1] > 0).all()
    for counts, expected in [(histogram[:, 1], log_odds), (histogram[:, 2], log_odds[positive])]:
        found = log_odds_of(histogram[:, 0].repeat(counts))
        np.testing.assert_allclose(found, np.sort(expected.clip(-1e6, 1e6)), rtol=1.04 * HALF_A_BIN, atol=error)


def assert_softmax_is_right(scores, exact, target, members, error=3e-6):
    labels, histograms = scored(scores, target, members)
    assert np.array_equal(labels[:, 0], exact.argmax(axis=1))
    for place, histogram in enumerate(histograms):
        case, index = divmod(place, len(members))
        inside = np.isin(range(exact.shape[1]), members[index])
        log_odds = logsumexp(exact[case, inside], axis=0) - logsumexp(exact[case, ~inside], axis=0)
        kept = target[case, 0] != IGNORE
        assert_histogram_holds(histogram, log_odds[kept], np.isin(target[case, 0][kept], members[index]), error)


def random_case(shape, scale=3.0):
    random = np.random.default_rng(shape)
    target = random.integers(0, shape[1], (shape[0], 1, *shape[2:]))
    target[random.random(target.shape) < 0.1] = IGNORE
    return scale * random.normal(size=shape), target


def each_channel(channels):
    return tuple((channel,) for channel in range(channels))


@pytest.mark.parametrize("channels", [2, 3, 8, 9, 27])
@pytest.mark.parametrize("size", [(1, 1, 1), (1, 3, 5), (3, 7, 131)])
@pytest.mark.parametrize("scale", [0.01, 3, 200])
def test_softmax_logits(channels, size, scale):
    exact, target = random_case((2, channels, *size), scale)
    scores = exact.astype(np.float32)
    error = 1e-6 * max(1, scale)  # a float32 holds the softmax's total no better
    assert_softmax_is_right(scores, scores.astype(float), target, each_channel(channels), error)


def test_regions_beside_single_channels():
    exact, target = random_case((2, 11, 2, 9, 70))
    scores = exact.astype(np.float32)
    assert_softmax_is_right(scores, scores.astype(float), target, ((1, 2, 10), (4,), tuple(range(1, 11))))


def test_float64_keeps_its_differences():
    exact, target = random_case((1, 10, 1, 9, 70))
    assert_softmax_is_right(exact + 1e9, exact + 1e9, target, ((1,), (2, 9)))


def test_ties_go_to_the_first_channel():
    exact, target = random_case((1, 20, 1, 30, 41), 0.5)
    assert_softmax_is_right(exact.round().astype(np.float32), exact.round(), target, each_channel(20))


def test_masked_channels():
    exact, target = random_case((1, 12, 1, 30, 41))
    exact[:, :9, :, ::2] = -np.inf
    scores = exact.astype(np.float32)
    assert_softmax_is_right(scores, scores.astype(float), target, each_channel(12))


LAYOUTS = {
    "channels first": lambda scores: scores,
    "channels last": lambda scores: scores.contiguous(memory_format=torch.channels_last_3d),
    "part of a larger batch": lambda scores: torch.cat([scores, scores], dim=1)[:, : scores.shape[1]],
    "cropped": lambda scores: torch.cat([scores, scores], dim=4)[..., : scores.shape[4]],
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(1, 10, 5, 6, 67), (1, 10, 1, 8, 67), (7, 3, 1, 4, 67), (2, 10, 1, 4, 67)])
def test_any_layout_and_any_cut_into_slabs(monkeypatch, shape, layout, dtype):
    monkeypatch.setenv("SEG_METRICS_THREADS", "3")
    monkeypatch.setattr(slabs, "_SLAB_VOXELS", 600)
    monkeypatch.setattr(slabs, "_COPIED_SLAB_VALUES", 3000)
    monkeypatch.setattr(slabs, "_VALUES_WORTH_A_THREAD", 0)
    monkeypatch.setattr(score_counts, "_ROWS_AT_ONCE", 900)
    exact, target = random_case(shape)
    tensor = LAYOUTS[layout](torch.tensor(exact).to(dtype))
    scores = tensor.numpy() if dtype == torch.float32 else tensor
    assert_softmax_is_right(scores, tensor.double().numpy(), target, each_channel(shape[1]))


def test_float16_on_a_cpu_that_cannot_convert_it(monkeypatch):
    monkeypatch.setattr(slabs, "reads_float16", lambda: False)
    exact, target = random_case((2, 3, 2, 5, 19))
    scores = exact.astype(np.float16)
    assert_softmax_is_right(scores, scores.astype(float), target, each_channel(3))


def test_whole_numbers_of_16_bits_are_not_read_as_half_precision():
    exact, target = random_case((1, 3, 2, 5, 19))
    scores = exact.astype(np.int16)
    assert_softmax_is_right(scores, scores.astype(float), target, each_channel(3))


def test_a_slab_too_large_for_flags():
    exact, target = random_case((1, 3, 3, 210, 211))
    scores = exact.astype(np.float32)
    assert_softmax_is_right(scores, scores.astype(float), target, ((1,),))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_probabilities_and_sigmoid_logits(dtype):
    exact, target = random_case((1, 3, 1, 9, 70), 8)
    exact[..., :2] = -np.inf, np.inf
    kept = target[0, 0] != IGNORE
    logits = exact.astype(dtype)
    probabilities = expit(logits)
    for scores, rule, log_odds in [
        (logits, DecisionRule(False, True, 0.3), logits.astype(float)),
        (probabilities, DecisionRule(False, False, 0.3), logit(probabilities.astype(float))),
    ]:
        masks, histograms = scored(scores, target, each_channel(3), rule)
        assert np.array_equal(masks, scores > 0.3)
        for channel, histogram in enumerate(histograms):
            assert_histogram_holds(histogram, log_odds[0, channel][kept], target[0, 0][kept] == channel, 1e-6)


def test_a_case_that_is_all_ignored_has_empty_histograms():
    exact, target = random_case((1, 3, 1, 4, 5))
    _, histograms = scored(exact.astype(np.float32), np.full_like(target, IGNORE), each_channel(3))
    assert [histogram.shape for histogram in histograms] == [(0, 3)] * 3


@pytest.mark.parametrize("place", [(1, 0, 0, 0, 0), (2, 10, 1, 2, 6), (0, 8, 1, 2, 6)])
def test_a_nan_is_found_in_its_own_case(place):
    scores = random_case((3, 11, 2, 3, 7))[0].astype(np.float32)
    scores[place] = np.nan
    for read in (
        cpu.summarize_values,
        lambda scores: cpu.apply_rule(scores, SOFTMAX),
        lambda scores: cpu.apply_rule(scores, DecisionRule(False, True)),
    ):
        with pytest.raises(BadValueError) as caught:
            read(scores)
        assert caught.value.case == place[0]


@pytest.mark.parametrize("size", [(1, 1, 3), (2, 9, 131)])
def test_the_summary_of_values(size):
    scores = (1 + softmax(random_case((2, 3, *size))[0], axis=1)).astype(np.float32)
    sums = scores.sum(axis=1)
    assert cpu.summarize_values(scores) == (scores.min(), scores.max(), True, sums.min(), sums.max())
    assert not cpu.summarize_values(scores.round()).fractional


def test_infinite_logits():
    scores = np.zeros((1, 3, 1, 1, 3), np.float32)
    scores[0, :, 0, 0, 0] = 0, np.inf, 0
    scores[0, :, 0, 0, 1] = np.inf, 0, 0
    scores[0, :, 0, 0, 2] = -np.inf  # no channel is above the others, so the odds are 1 to 2
    labels, (histogram,) = scored(scores, np.array([[[[[1, 0, 0]]]]]), ((1,),))
    assert labels.ravel().tolist() == [1, 0, 0]
    assert log_odds_of(histogram[:, 0]).tolist() == pytest.approx([-1e6, np.log(1 / 2), 1e6], rel=1e-3)
    assert histogram[:, 2].tolist() == [0, 0, 1]
