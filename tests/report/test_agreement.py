"""The agreement of volumes."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from seg_lightning_metrics import evaluate


def with_volumes(predicted, reference, **options):
    """One class, with the given numbers of voxels."""
    voxels = np.arange(240).reshape(4, 6, 10)
    pred, target = (voxels < np.reshape(sizes, (-1, 1, 1, 1, 1)) for sizes in (predicted, reference))
    return evaluate(pred, target, **{"metrics": "dice"} | options)


@pytest.mark.slow
def test_the_icc_and_the_limits_equal_pingouins():
    pingouin = pytest.importorskip("pingouin")
    random = np.random.default_rng(0)
    reference = random.integers(20, 180, 25)
    predicted = reference + random.integers(-10, 40, 25)
    spacings = random.uniform(1, 3, (25, 3))
    (row,) = with_volumes(predicted, reference, spacing=spacings).agreement.to_dict("records")

    millilitres = np.array([predicted, reference]) * spacings.prod(axis=1) / 1000
    ratings = pd.DataFrame({"case": [*range(25)] * 2, "rater": np.repeat([0, 1], 25), "volume": millilitres.ravel()})
    iccs = pingouin.intraclass_corr(ratings, "case", "rater", "volume")
    (expected,) = iccs.loc[iccs["Type"].isin(["ICC2", "ICC(A,1)"]), "ICC"]  # its name depends on the version
    assert row["icc"] == approx(expected, rel=1e-10)
    lines = pingouin.plot_blandaltman(*millilitres, confidence=None).lines
    heights = sorted(line.get_ydata()[0] for line in lines if line.get_ydata()[0])
    assert [row["lower_limit"], row["bias"], row["upper_limit"]] == approx(heights)
    assert row["unit"] == "mL"


@pytest.mark.parametrize(("both_empty", "cases", "bias"), [("skip", 3, -1), ("perfect", 4, -0.75)])
def test_a_miss_counts_and_an_absent_class_follows_the_rule_for_empty_masks(both_empty, cases, bias):
    (row,) = with_volumes([0, 9, 3, 0], [8, 7, 0, 0], both_empty=both_empty).agreement.to_dict("records")
    assert [row["n"], row["bias"], row["unit"]] == [cases, bias, "voxels"]


def test_the_limits_take_the_cases_of_one_patient_as_repeats():
    """The cases of a patient share most of their error, so the plain standard deviation would be too small."""
    anova = pytest.importorskip("statsmodels.stats.oneway").anova_oneway
    random = np.random.default_rng(0)
    patients = np.arange(4).repeat(5)
    errors = np.array([-20, 0, 5, 30])[patients] + random.integers(-3, 4, 20)
    report = with_volumes(100 + errors, [100] * 20)
    (row,) = report.with_metadata(pd.DataFrame({"case": range(20), "patient": patients})).agreement.to_dict("records")

    test = anova(errors, patients, use_var="equal")
    within = test.vars_.mean()
    between = (test.statistic - 1) * within / 5
    assert row["upper_limit"] == approx(errors.mean() + 1.96 * np.sqrt(between + within))
    assert row["upper_limit"] > report.agreement["upper_limit"][0]


def test_one_case_has_only_a_bias():
    (row,) = with_volumes([9], [7]).agreement.to_dict("records")
    assert row["bias"] == 2
    assert np.isnan([row["lower_limit"], row["icc"]]).all()


@pytest.mark.slow
def test_a_report_with_a_volume_metric_shows_the_bland_altman_figure(tmp_path):
    report = with_volumes([5, 9, 3], [8, 7, 4], metrics="volume_error")
    assert "agreement" in report.figures
    assert "ICC(2,1)" in (report.save(tmp_path) / "report.html").read_text()


@pytest.mark.parametrize("empty_reference", ["score", "skip"])
def test_the_bias_is_the_mean_volume_error(empty_reference):
    pred = [[[1, 0, 0, 0]], [[1, 1, 1, 0]], [[1, 1, 1, 1]]]
    target = [[[1, 1, 0, 0]], [[1, 1, 1, 1]], [[0, 0, 0, 0]]]
    report = evaluate(pred, target, metrics="volume_error", empty_reference=empty_reference)
    assert report.agreement["bias"][0] == approx(report.scalars["volume_error/1"])
