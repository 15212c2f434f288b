"""Means with their intervals, quartiles and misses, against SciPy and against leaving out each patient by hand."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sample_reports import LIMITS, jackknife, reopened, with_dice, with_patients, with_values
from scipy import stats

from seg_lightning_metrics import Study, evaluate, metric, ratio
from seg_lightning_metrics.report.html.page import page_of
from seg_lightning_metrics.report.study.study_page import page_of as study_page_of
from seg_lightning_metrics.report.text.methods import methods

FEW = "With fewer than 30 cases, an interval is approximate, and a rare failure may not have shown."


def t_interval(values):
    return np.array(stats.ttest_1samp(values, 0, nan_policy="omit").confidence_interval()).T


@pytest.mark.parametrize("cases", [2, 3, 10, 31, 5000])
def test_intervals_and_quartiles_are_those_of_scipy_and_numpy(cases):
    values = np.random.default_rng(cases).normal(5, 3, (cases, 3))
    summary = with_values({"volume_error": values}, spacing=1).summary
    with_mean = np.column_stack([values, values.mean(axis=1)])
    np.testing.assert_allclose(summary[LIMITS], t_interval(with_mean), rtol=1e-10)
    np.testing.assert_allclose(summary[["q1", "q3"]].T, np.percentile(with_mean, [25, 75], axis=0), rtol=1e-12)


def test_a_class_has_the_interval_of_the_cases_in_which_it_is_defined():
    values = np.random.default_rng(0).beta(8, 8, (40, 2))
    values[7:, 1] = np.nan
    row = with_values({"dice": values}).summary.iloc[1]
    assert row[LIMITS].tolist() == approx(t_interval(values[:7, 1]), rel=1e-10)
    assert [row["q1"], row["q3"]] == approx(np.percentile(values[:7, 1], [25, 75]))


def test_five_close_scores_have_a_close_interval():
    summary = with_values({"dice": np.array([[0.987], [0.989], [0.990], [0.991], [0.993]])}).summary
    assert summary.loc[0, LIMITS].tolist() == approx([0.98722, 0.99278], abs=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_uneven_patients_and_classes_have_the_jackknifes_standard_error(seed):
    random = np.random.default_rng(seed)
    values = np.where(random.random((40, 3)) < [0, 0.3, 0.7], np.nan, random.normal(size=(40, 3)))
    patients = random.integers(12, size=40)
    report = with_patients(with_values({"volume_error": values}, spacing=1, class_weights=[1, 2, 5]), patients)
    for row, weights in enumerate([*np.eye(3), [1, 2, 5]]):
        mean, error, freedom = jackknife(values, patients, weights)
        assert report.summary["mean"][row] == approx(mean)
        assert report.summary.loc[row, LIMITS].tolist() == approx(stats.t.interval(0.95, freedom, mean, error))


def test_with_equally_many_cases_the_interval_is_that_of_the_patients_means():
    values = np.random.default_rng(0).beta(8, 8, (36, 1))
    report = with_patients(with_values({"dice": values}), np.arange(36) % 12)
    assert report.summary.loc[0, LIMITS].tolist() == approx(t_interval(values.reshape(3, 12).mean(axis=0)), rel=1e-10)


@pytest.mark.parametrize("name", ["dice", "dice_pooled"])
def test_slices_of_one_patient_do_not_narrow_an_interval(name):
    hits = np.random.default_rng(0).integers(0, 21, (12, 2))
    slices = with_dice(hits.repeat(16, axis=0), metrics=name)
    patients = with_patients(slices, np.arange(12).repeat(16))
    expected = with_dice(hits, metrics=name).summary[LIMITS]
    np.testing.assert_allclose(patients.summary[LIMITS], expected)
    assert (np.diff(slices.summary[LIMITS]) < np.diff(expected) / 3).all()
    assert "Intervals are over 12 patients." in patients.to_markdown()


def test_where_a_pooled_score_is_a_mean_its_interval_is_near_the_t_interval():
    hits = np.random.default_rng(0).integers(5, 15, (12, 1))
    found = with_dice(hits, metrics="sensitivity_pooled").summary.loc[0, LIMITS].to_numpy(float)
    expected = t_interval(hits[:, 0] / 20)
    assert found.mean() == approx(expected.mean())
    assert np.diff(found) == approx(np.diff(expected), rel=0.04)


def test_intervals_are_cut_to_the_declared_range():
    summary = with_dice([[2], [19]], metrics="dice hd95 relative_volume_error").summary[:3].set_index("metric")
    assert summary["ci_low"].tolist() == [0, 0, -1]
    assert summary["ci_high"]["dice"] == 1
    assert summary["ci_high"]["relative_volume_error"] == approx(t_interval([-0.9, -0.05])[1])


@metric("counts", value_range=(0, 1), long_name="the overlap of our lab")
def lab_dice(counts):
    return ratio(2 * counts.tp, counts.predicted + counts.reference)


def test_a_users_metric_has_the_interval_of_the_same_built_in_formula(tmp_path):
    report = with_dice([[20], [20], [19], [12]], metrics="dice lab_dice dice_pooled lab_dice_pooled")
    for one in (report, reopened(report, tmp_path)):
        limits = one.summary[LIMITS].to_numpy()
        np.testing.assert_array_equal(limits[::2], limits[1::2])
        assert (limits[:, 1] == 1).all()
        assert "the overlap of our lab (lab_dice)" in " ".join(methods(one))


def test_a_saved_interval_over_cases_is_not_shown_as_one_over_patients(tmp_path):
    report = with_dice([[20], [20], [19], [12]], metrics="lab_dice_pooled")
    study = Study({"patients": with_patients(report, "aabb"), "saved": reopened(report, tmp_path)})
    assert study.summary["ci_low"].notna().tolist() == [True, False] * 2


def test_one_case_has_no_interval_and_equal_values_have_one_of_no_width():
    assert with_dice([[5]], metrics="dice dice_pooled").summary[LIMITS].isna().all(axis=None)
    summary = with_dice([[3]] * 7).summary
    assert summary["ci_low"].equals(summary["mean"])
    assert summary["ci_high"].equals(summary["mean"])


@pytest.mark.filterwarnings("error")
def test_an_infinite_mean_has_quartiles_but_no_interval():
    values = np.array([[1, 2, 3, 4, np.inf], [1, 2, 3, np.inf, np.inf], [1, 2, 3, 4, 5]]).T
    summary = with_values({"hd95": values}).summary
    assert summary["q3"].tolist() == [4, np.inf, 4, np.inf]
    assert summary["ci_low"].notna().tolist() == [False, False, True, False]


def test_intervals_depend_neither_on_the_order_of_cases_nor_on_the_other_metrics():
    hits = np.random.default_rng(0).integers(0, 21, (30, 2))
    report = with_dice(hits, metrics="dice tp iou_pooled")
    assert report.summary.equals(with_dice(hits[::-1], metrics="dice tp iou_pooled").summary)
    assert report.select(metrics="dice").summary.equals(with_dice(hits).summary)


@pytest.mark.parametrize("cases", [2, 29, 30])
def test_one_sentence_says_that_there_are_few_cases(cases):
    report = with_dice(np.arange(cases)[:, None] % 9 + 1)
    study = Study({"a": report, "b": report})
    for text in (report.to_markdown(), page_of(report, {}), study.to_markdown()):
        assert (FEW in text) == (cases < 30)


def test_the_sentence_names_a_class_that_is_in_few_cases():
    target = np.ones((40, 1, 4), int)
    target[:3, 0, 0] = 2
    report = evaluate(target, target, classes=["background", "liver", "cyst"], metrics="dice")
    assert "With fewer than 30 cases (cyst: 3), an interval is approximate" in report.to_markdown()
    assert "fewer" not in report.select(classes="liver").to_markdown()
    assert "fewer than 30 patients," in with_patients(report.select(classes="liver"), np.arange(40) // 2).to_markdown()


def with_misses():
    """The liver is missed in 2 of 4 cases. The cyst is found in its one case, and is spurious in another."""
    target = [[[1, 2]], [[1, 0]], [[1, 0]], [[1, 0]]]
    pred = [[[1, 2]], [[1, 2]], [[0, 0]], [[0, 0]]]
    return [evaluate(own, target, classes=["background", "liver", "cyst"], metrics="dice") for own in (pred, target)]


def test_every_table_of_a_report_has_the_misses_beside_the_means():
    report, flawless = with_misses()
    assert report.to_markdown(intervals=False).splitlines() == [
        "| class | dice | missed | spurious |",
        "| :-- | --: | --: | --: |",
        "| liver | 0.5000 | 2 of 4 | 0 |",
        "| cyst | 0.5000 | 0 of 1 | 1 |",
        "| mean | 0.5000 | 2 of 5 | 1 |",
    ]
    for text in (repr(report), report._repr_html_(), report.to_latex(), page_of(report, {})):
        assert "2 of 4" in text
    assert "missed" not in flawless.to_markdown()


def test_every_table_of_a_study_has_the_misses_under_the_means():
    report, flawless = with_misses()
    study = Study({"a": report, "b": flawless})
    for text in (repr(study), study._repr_html_(), study.to_markdown(), study.to_latex()):
        assert "Missed, of 5 structures: a 2 (liver: 2); b 0." in text
        assert "Spurious: a 1 (cyst: 1); b 0." in text
    assert "(2 missed)" in study_page_of(study, {}, None)
    assert study.summary.query("model == 'a'")["missed"].tolist() == [2, 0, 2]
    assert "Spurious per seed: seeds 0.5." in Study({"seeds": [report, flawless]}).to_markdown(classes="mean")


def test_the_methods_name_the_interval_and_where_its_standard_error_comes_from():
    hits = [[3, 4], [5, 9], [7, 7]]
    plain = "The 95% intervals are Student's t intervals over cases, and are cut to each metric's range."
    assert methods(with_dice(hits))[-1] == plain
    assert "the bootstrap for a pooled score" in methods(with_dice(hits, metrics="dice_pooled"))[-1]
    assert (
        "over patients, with standard errors from the jackknife" in methods(with_patients(with_dice(hits), "aab"))[-1]
    )
    assert "the jackknife for a mean over classes" in methods(with_misses()[0])[-1]


@pytest.mark.slow
@pytest.mark.parametrize(("cases", "least"), [(10, 0.8), (30, 0.88), (100, 0.92)])
def test_intervals_hold_the_mean_of_real_dice_scores_as_often_as_the_docs_say(data, cases, least):
    """Each class of the report is one study."""
    scores = pd.read_csv(data / "expected/real_scores.csv")
    random = np.random.default_rng(cases)
    held = []
    for _, dice in scores.groupby(["model", "class"])["dice"]:
        summary = with_values({"dice": random.choice(dice, (cases, 500))}).summary[:-1]
        held.append((summary["ci_low"] <= dice.mean()) & (dice.mean() <= summary["ci_high"]))
    assert least < np.mean(held) < 0.95
