"""How often the 95% intervals hold the true mean. In a simulation, each class of a report is one study."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sample_reports import with_dice, with_values
from scipy import stats

from seg_lightning_metrics import compare, evaluate
from seg_lightning_metrics.report import differences
from seg_lightning_metrics.report.render.page import page_of

STUDIES = 2000
MISSING_DISTANCE = 300
SIZES = [2, 3, 4, 5, 7, 10, 20, 30, 100, 300]


def simulated(metric, miss_rate, shape, seed):
    """A report of a skewed score with rare misses, and the score's true mean."""
    random = np.random.default_rng(seed)
    missed = random.random(shape) < miss_rate
    if metric == "dice":
        values = np.where(missed, 0, random.beta(8, 2, shape))
        mean = 0.8 * (1 - miss_rate)
    else:
        values = np.where(missed, MISSING_DISTANCE, random.lognormal(1, 0.6, shape))
        mean = stats.lognorm(0.6, scale=np.e).mean() * (1 - miss_rate) + MISSING_DISTANCE * miss_rate
    return with_values({metric: values}, missed, missing_distance=MISSING_DISTANCE), mean


def coverage(table, truth):
    """Of the intervals that are shown, which must be nearly all."""
    shown = table.dropna(subset="ci_low")
    assert len(shown) > 0.9 * len(table)
    return ((shown["ci_low"] <= truth) & (truth <= shown["ci_high"])).mean()


@pytest.mark.slow
@pytest.mark.parametrize(("metric", "miss_rate"), [("dice", 0), ("dice", 0.05), ("hd95", 0.05), ("hd95", 0.2)])
def test_intervals_cover_the_true_mean_at_every_size(metric, miss_rate):
    for cases in SIZES:
        report, mean = simulated(metric, miss_rate, (cases, STUDIES), seed=cases)
        assert coverage(report.summary[:-1], mean) >= 0.93, cases


@pytest.mark.slow
def test_intervals_of_many_cases_are_no_wider_than_needed():
    report, mean = simulated("dice", 0, (300, STUDIES), seed=0)
    assert 0.935 < coverage(report.summary[:-1], mean) < 0.965


@pytest.mark.slow
@pytest.mark.parametrize(("metric", "first_rate"), [("dice", 0.05), ("dice", 0), ("hd95", 0.05), ("hd95", 0)])
def test_intervals_cover_the_true_difference(metric, first_rate, monkeypatch):
    monkeypatch.setattr(differences, "_wilcoxon", lambda values: np.ones(values.shape[1]))  # to save time
    for cases in (2, 3, 5, 10, 30, 100):
        first, first_mean = simulated(metric, first_rate, (cases, STUDIES), seed=cases)
        second, second_mean = simulated(metric, 0.05, (cases, STUDIES), seed=1000 + cases)
        assert coverage(compare(first, second)[:-1], second_mean - first_mean) >= 0.93, cases


@pytest.mark.slow
@pytest.mark.parametrize("miss_rate", [0.02, 0.05, 0.2])
def test_intervals_cover_a_small_gain_that_rare_misses_undo(miss_rate, monkeypatch):
    """The second model is nearly the first, so that the differences hardly vary unless it misses."""
    monkeypatch.setattr(differences, "_wilcoxon", lambda values: np.ones(values.shape[1]))  # to save time
    for cases in (2, 3, 5, 10, 30, 100):
        random = np.random.default_rng(cases)
        first = 0.9 * random.beta(8, 2, (cases, STUDIES))
        missed = random.random(first.shape) < miss_rate
        second = np.where(missed, 0, first + random.normal(0.01, 0.01, first.shape))
        table = compare(with_values({"dice": first}), with_values({"dice": second}, missed))
        assert coverage(table[:-1], 0.73 * (1 - miss_rate) - 0.72) >= 0.93, cases


@pytest.mark.slow
@pytest.mark.parametrize("rare_cases", [1, 2, 4])
def test_the_mean_over_classes_is_covered_when_one_class_is_rare(rare_cases):
    """A volume error has no allowance for misses, which would hide a fault here."""
    rows = []
    for seed in range(300):
        values = np.random.default_rng(seed).normal(size=(30, 2))
        values[rare_cases:, 1] = np.nan
        rows.append(with_values({"relative_volume_error": values}).summary[-1:])
    assert coverage(pd.concat(rows), 0) >= 0.93


@pytest.mark.slow
@pytest.mark.parametrize("cases", [2, 3, 10, 30])
def test_a_pooled_score_is_covered(cases):
    hits = np.random.default_rng(cases).binomial(20, np.random.default_rng(0).beta(8, 2, (cases, 1000)))
    assert coverage(with_dice(hits, metrics="sensitivity_pooled").summary[:-1], 0.8) >= 0.93


def test_without_a_miss_an_interval_reaches_as_far_as_the_binomial_limit():
    row = with_dice([[20]] * 30).summary.iloc[0]
    highest_rate = stats.binomtest(0, 30, alternative="less").proportion_ci(0.96).high
    assert [row["ci_low"], row["ci_high"]] == approx([1 - highest_rate, 1])


def test_intervals_stay_within_what_a_metric_can_be():
    summary = with_dice([[2], [19]], metrics="dice fnr hd95 specificity").summary
    assert summary["ci_low"].min() == 0
    assert summary.query("metric != 'hd95'")["ci_high"].max() == 1


def test_a_score_that_a_miss_does_not_harm_keeps_a_narrow_interval():
    target = np.zeros((12, 1, 1000), int)
    target[..., :20] = 1
    pred = np.arange(1000) < np.arange(20, 32)[:, None, None]
    assert evaluate(pred, target, metrics="specificity").summary["ci_low"].min() > 0.99


def test_no_interval_is_shown_for_one_case_or_for_values_without_spread():
    assert with_dice([[5]]).summary["ci_low"].isna().all()
    assert with_dice([[0], [0], [0]]).summary["ci_low"].isna().all()
    assert with_dice([[5], [6]], metrics="reference_volume").summary["ci_low"].isna().all()


def test_the_report_says_which_classes_have_too_few_cases():
    target = np.ones((12, 1, 4), int)
    target[:3, 0, 0] = 2
    report = evaluate(target, target, classes=["background", "liver", "cyst"], metrics="dice")
    for text in (report.to_markdown(), report.to_latex(), page_of(report, {})):
        assert "Too few cases for a useful interval: cyst (3)." in text
    assert "Too few" not in report.select(classes="liver").to_markdown()


def test_intervals_depend_neither_on_the_order_of_cases_nor_on_the_other_metrics():
    hits = np.random.default_rng(0).integers(0, 21, (30, 2))
    report = with_dice(hits, metrics="dice tp iou_pooled")
    pd.testing.assert_frame_equal(report.summary, with_dice(hits[::-1], metrics="dice tp iou_pooled").summary)
    pd.testing.assert_frame_equal(report.select(metrics="dice").summary, with_dice(hits).summary)


@pytest.mark.parametrize("metric", ["dice", "dice_pooled"])
def test_slices_of_one_patient_do_not_narrow_an_interval(metric):
    hits = np.random.default_rng(0).integers(0, 21, (12, 2))
    slices = with_dice(hits.repeat(16, axis=0), metrics=metric)
    patients = pd.DataFrame({"case": range(12 * 16), "patient": np.arange(12).repeat(16)})
    limits = ["ci_low", "ci_high"]
    expected = with_dice(hits, metrics=metric).summary[limits]
    np.testing.assert_allclose(slices.with_metadata(patients).summary[limits], expected)
    assert (np.diff(slices.summary[limits]) < np.diff(expected) / 3).all()
    assert "Intervals are over 12 patients." in slices.with_metadata(patients).to_markdown()
