"""Groups of cases, against Welch's test in SciPy."""

import itertools

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sample_reports import LIMITS, dice_of, with_dice, with_values
from scipy import stats

from seg_lightning_metrics import InputError, evaluate

SITES = np.random.default_rng(0).permutation(["Oslo"] * 5 + ["Lima"] * 20 + ["Pune"] * 11)
HITS = np.random.default_rng(1).integers(2, 12, (36, 2)) + 8 * (SITES == "Pune")[:, None] * [1, 0]


def with_columns(report, **columns):
    return report.with_metadata(pd.DataFrame({"case": report.results.cases, **columns}))


def test_each_pair_of_groups_has_welchs_interval_and_test():
    multipletests = pytest.importorskip("statsmodels.stats.multitest").multipletests
    table = with_columns(with_dice(HITS, metrics="dice reference_volume"), site=SITES).compare_groups("site")
    assert list(table) == ["group_a", "group_b", "class", "metric", "difference", *LIMITS, "p_value", "n", "p_raw"]
    values = np.column_stack([dice_of(HITS), dice_of(HITS).mean(axis=1)])
    pairs = table.groupby(["group_a", "group_b"], sort=False)
    assert list(pairs.groups) == list(itertools.combinations(["Lima", "Oslo", "Pune"], 2))
    for (a, b), rows in pairs:
        first, second = values[a == SITES], values[b == SITES]
        test = stats.ttest_ind(second, first, equal_var=False)
        np.testing.assert_allclose(rows["difference"], second.mean(axis=0) - first.mean(axis=0), rtol=1e-10)
        np.testing.assert_allclose(rows[LIMITS].T, test.confidence_interval(), rtol=1e-10)
        np.testing.assert_allclose(rows["p_raw"], test.pvalue, rtol=1e-10)
        assert rows["n"].tolist() == [len(first) + len(second)] * 3
    for _, family in table.groupby(table["class"] == "mean"):
        assert family["p_value"].tolist() == approx(multipletests(family["p_raw"], method="holm")[1])


@pytest.mark.parametrize("name", ["dice", "dice_pooled"])
def test_the_slices_of_a_patient_count_once(name):
    slices = with_dice(HITS.repeat(3, axis=0), metrics=name)
    found = with_columns(slices, site=SITES.repeat(3), patient=np.arange(36).repeat(3)).compare_groups("site")
    expected = with_columns(with_dice(HITS, metrics=name), site=SITES).compare_groups("site")
    pd.testing.assert_frame_equal(found.drop(columns="n"), expected.drop(columns="n"))


def test_where_a_pooled_score_is_a_mean_it_is_near_welchs_test():
    report = with_columns(with_dice(HITS, metrics="sensitivity sensitivity_pooled"), site=SITES)
    by_case, pooled = (report.compare_groups("site", metrics=name, classes=2) for name in report.metrics)
    assert pooled["difference"].tolist() == approx(by_case["difference"].tolist())
    np.testing.assert_allclose(np.diff(pooled[LIMITS]), np.diff(by_case[LIMITS]), rtol=0.05)


def test_a_metric_that_keeps_no_cases_is_left_out_unless_it_is_named():
    scores = np.random.default_rng(0).random((4, 1, 5, 6))
    report = with_columns(evaluate(scores, scores > 0.3, metrics="auc_pooled pixel_accuracy"), sex=list("fmfm"))
    assert report.compare_groups("sex")[["class", "metric"]].values.tolist() == [["mean", "pixel_accuracy"]]
    with pytest.raises(InputError, match="auc_pooled"):
        report.compare_groups("sex", metrics="auc_pooled")


@pytest.mark.filterwarnings("error")
def test_a_group_of_one_case_has_no_test_and_equal_groups_do_not_differ():
    table = with_columns(with_dice([[5]] * 5), scanner=[1, 1, 2, 2, 10]).compare_groups("scanner")[::2]
    assert table[["group_a", "group_b"]].values.tolist() == [[1, 2], [1, 10], [2, 10]]
    np.testing.assert_array_equal(table[[*LIMITS, "p_value"]], [[0, 0, 1], [np.nan] * 3, [np.nan] * 3])


def test_cases_without_a_group_are_named_in_a_warning():
    report = with_columns(with_dice(HITS[:5]), sex=["f", "m", None, "f", "m"])
    with pytest.warns(UserWarning, match="they have no sex: 2."):
        assert report.compare_groups("sex")["n"].tolist() == [4, 4, 4]


def test_a_class_that_one_group_lacks_is_named_in_a_warning():
    values = np.array([[0.9, np.nan], [0.8, np.nan], [0.9, 0.2], [0.8, 0.4]])
    report = with_columns(with_values({"dice": values}), sex=list("ffmm"))
    with pytest.warns(UserWarning, match="the classes 2, so the groups' means are over different classes"):
        assert report.compare_groups("sex")["difference"].tolist() == approx([0, np.nan, -0.275], nan_ok=True)


@pytest.mark.parametrize(
    ("column", "words"),
    [("site", "needs two groups"), ("scanner", "patients p1 have cases in more than one"), ("sight", "mean 'site'")],
)
def test_groups_that_cannot_be_compared_are_refused(column, words):
    report = with_columns(with_dice(HITS[:4]), site="Oslo", scanner=list("aabb"), patient=["p0", "p1", "p1", "p2"])
    with pytest.raises(InputError, match=words):
        report.compare_groups(column)
