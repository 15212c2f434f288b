"""What a report says in words: the statuses, the highlights and the methods, and which rows a table keeps."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_reports import with_dice, with_remarks, with_values

from seg_lightning_metrics import evaluate
from seg_lightning_metrics.report.text.highlights import highlights
from seg_lightning_metrics.report.text.methods import methods
from seg_lightning_metrics.report.text.status import Status, outliers, statuses, worst_rows
from seg_lightning_metrics.report.text.words import percent

ORGANS = ["background", "left", "right", "liver"]


def status_of(report):
    return statuses(report.results, outliers(report.results))


def said(report):
    found = highlights(report, status_of(report), outliers(report.results))
    return {highlight.title: [item.text for item in highlight.items] for highlight in found}


def organs(cases):
    """Three structures side by side, which touch."""
    return np.tile(np.repeat([0, 1, 2, 3], [5, 20, 24, 30]), (cases, 3, 1))


def test_each_row_has_its_status():
    target = [[[1, 0, 3, 0, 5, 5]]]
    pred = [[[0, 2, 0, 3, 5, 0]]]
    words = [Status(status).word for status in status_of(evaluate(pred, target, classes=6))[0]]
    assert words == ["missed", "spurious", "no overlap", "absent", "found"]


def test_the_first_line_says_what_it_counts():
    assert repr(with_dice([[0, 5], [0, 0]])).endswith("2 cases, 2 classes. Missed: 3 of 4 structures. Spurious: 0.")
    assert repr(with_dice([[5]])).endswith("1 case, 1 class. Missed: 0 of 1 structure. Spurious: 0.")


def test_an_outlier_is_far_from_its_own_class_and_a_miss_does_not_hide_it():
    distances = np.array([[1, 1, 1, 1, 1, 1.4, 20, 500, 500, 500], np.arange(15, 25)]).T
    report = with_values({"hd95": distances}, missed=distances == 500, spacing=(1, 0.7))
    assert np.argwhere(status_of(report) == Status.OUTLIER).tolist() == [[6, 0]]
    assert said(report)["Outliers"] == ["class 1 in case 6 (hd95 20.00 mm)"]
    assert said(report)["Missed"] == ["class 1 in cases 7, 8, 9"]
    assert said(report)["Weakest class"] == ["class 1 (hd95 152.64 mm)"]


def test_a_class_that_is_far_off_in_every_case_is_named():
    distances = np.array([[1, 2, 150 + case] for case in range(8)])
    found = said(with_values({"dice": np.full((8, 3), 0.9), "hd95": distances}, spacing=(1, 2)))
    assert found == {"Large distances": ["class 3 in case 7 (hd95 157.00 mm)"]}


def test_the_classes_of_one_case_are_compared_with_each_other():
    assert said(with_dice([[19, 18, 19, 20, 4, 18, 19]]))["Outliers"] == ["class 5 (dice 0.3333)"]


def test_the_worst_cases_are_named_where_too_many_fail_to_be_outliers():
    found = said(with_dice([[2], [3], [1], [4]] + [[19]] * 8))
    assert [text.partition(" (")[0] for text in found["Worst scores"]] == [f"class 1 in case {n}" for n in (2, 0, 1)]


def test_a_perfect_prediction_has_no_highlights():
    assert said(evaluate(organs(6), organs(6))) == {}


@pytest.mark.parametrize("poor_cases", [0, 3, 9])
def test_poor_cases_neither_join_a_swap_nor_hide_it(poor_cases):
    target = np.tile(np.repeat([1, 0, 2, 0], 4), (30, 1, 1))
    pred = target.copy()
    pred[:3] = np.array([0, 2, 1])[target[:3]]
    pred[10 : 10 + poor_cases] = np.roll(target[0], 3)
    assert said(evaluate(pred, target, classes=ORGANS[:3]))["Swapped labels"] == ["left and right in cases 0, 1, 2"]


def test_labels_that_are_swapped_in_one_case_of_many_are_found():
    target = organs(60)
    pred = np.roll(target, 2, axis=-1)
    assert "Swapped labels" not in said(evaluate(pred, target, classes=ORGANS))
    pred[17] = np.array([0, 2, 1, 3])[pred[17]]
    assert said(evaluate(pred, target, classes=ORGANS))["Swapped labels"] == ["left and right in case 17"]


def test_a_class_that_takes_anothers_place_is_not_called_swapped():
    target = organs(2)
    found = said(evaluate(np.array([0, 2, 2, 3])[target], target, classes=ORGANS))
    assert "Swapped labels" not in found
    assert found["Taken for another class"] == ["100% of left is predicted as right"]
    assert found["Missed"] == ["left in every case"]


@given(st.integers(0, 1000), st.floats(0, 0.9))
def test_a_table_that_is_cut_keeps_the_worst_of_every_class_and_metric(seed, share_missed):
    random = np.random.default_rng(seed)
    shape = (150, 4)
    missed = random.random(shape) < share_missed
    missed[0] = False
    values = {
        "dice": np.where(missed, 0, random.random(shape) * [0.1, 0.5, 1, 1]),
        "hd95": np.where(missed, 900, random.lognormal(1, 1, shape)),
        "volume_error": random.normal(size=shape),
    }
    report = with_values(values, missed)
    rows = worst_rows(report.results, status_of(report), 60)
    assert len(set(rows)) == 60
    by_class = report.cases[~missed.ravel()].groupby("class")
    extremes = [by_class["dice"].idxmin(), by_class["hd95"].idxmax()]
    extremes += [by_class["volume_error"].idxmin(), by_class["volume_error"].idxmax()]
    assert set(pd.concat(extremes)) <= set(rows)
    assert set(rows[missed.ravel()[rows]] % 4) == set(np.flatnonzero(missed.any(axis=0)))


def test_the_methods_name_the_metrics_their_units_and_the_cases_that_were_left_out():
    report = evaluate(
        organs(1),
        organs(1),
        classes=ORGANS,
        metrics="dice hd95 hd92 volume_error iou_pooled",
        spacing=(1, 2),
        class_weights={"left": 2, "right": 2},
        ignore_index=[9, 255],
    )
    note = "These cases have no prediction file and were scored as empty: 0."
    report = with_remarks(report, {"c7": "The file is damaged."}, [note])
    text = " ".join(methods(report))
    for words in (
        "1 case was scored",
        "Not scored: 1 of 2 cases (c7).",
        "scored as empty: 0.",
        "the Dice coefficient (dice), the 95th percentile of the Hausdorff distance (hd95, in mm), the 92nd",
        "the signed volume error (volume_error, in mm²)",
        "the intersection over union (iou_pooled, pooled)",
        "a pooled score is computed from all cases together",
        "with a weight of 2 for left and right; 1 for any other class.",
        "the reference label 9 or 255 are",
    ):
        assert words in text
    assert not set("{}[]") & set(text)
    assert "interval" not in text


@pytest.mark.parametrize(("share", "text"), [(0, "0%"), (0.0002, "0.02%"), (0.5, "50.0%"), (0.9998, "99.98%")])
def test_a_share_is_not_rounded_to_nothing_or_to_all(share, text):
    assert percent(share) == text


def test_the_methods_name_smoothing_only_with_a_metric_that_has_it():
    report = with_dice([[5]], metrics="dice hd95", smooth=1)
    assert "is added to the numerator" in " ".join(methods(report))
    assert "is added to the numerator" not in " ".join(methods(report.select(metrics="hd95")))
