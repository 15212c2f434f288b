"""Parts of a report, metadata and groups. A part must equal a run over only that part."""

import brute
import numpy as np
import pandas as pd
import pytest
import scenes
from sample_reports import dice_of, reopened, with_dice, with_remarks

from seg_lightning_metrics import InputError, evaluate

KEPT = "dice hd95 auc dice_pooled pixel_accuracy generalized_dice lesion_f1"


def test_some_cases_equal_a_run_over_them_and_nothing_comes_from_the_whole(tmp_path):
    items = scenes.with_ids(scenes.cases(7))
    whole = reopened(scenes.expected(items, metrics=f"{KEPT} auc_pooled", worst_cases="all"), tmp_path)
    part = whole.select(cases=["case4", "case0", "case2"])
    alone = scenes.expected(items[:5:2], metrics=KEPT, worst_cases="all")
    for copy in (part, reopened(part, tmp_path)):
        assert copy.scalars == alone.scalars
        pd.testing.assert_frame_equal(copy.summary, alone.summary)
        assert not copy.curves
        assert copy.confusion is None
        brute.assert_same_pictures(copy, alone)
    for words in ("3 of 7 cases", "the curves, the confusion matrix", "auc_pooled"):
        assert words in " ".join(part.notes)
    assert whole.notes == []


def test_all_cases_keep_everything():
    whole = scenes.expected(scenes.cases(), metrics="dice auc_pooled")
    brute.assert_same_report(whole.select(cases=range(5)), whole)


def test_some_classes_equal_a_run_in_which_the_others_are_background(tmp_path):
    target = np.stack([brute.blobs(seed, (9, 11), classes=4) for seed in range(5)])
    pred = np.roll(target, 1, axis=1)
    metrics = "dice nsd iou_pooled generalized_dice lesion_f1"
    options = {"tolerance": {"1": 1, "2": 2, "3": 3}, "class_weights": {"3": 2}, "worst_cases": 1}
    whole = evaluate(pred, target, metrics=f"{metrics} pixel_accuracy", **options)
    part = reopened(whole.select(classes=[1, 3]), tmp_path)
    alone = evaluate(pred * (pred != 2), target * (target != 2), metrics=f"{metrics} pixel_accuracy", **options)
    brute.assert_same_report(part, alone.select(metrics=metrics.split()))
    assert part.protocol == alone.protocol
    assert part.results.methods == alone.results.methods
    pd.testing.assert_frame_equal(part.confusion, alone.confusion)
    assert {picture.class_name for picture in part.results.pictures} == {"1", "3"}
    brute.assert_same_pictures(part, alone)
    assert "all classes together: pixel\\_accuracy" in part.to_markdown()
    assert "count as background" not in part.to_markdown()


def test_a_class_keeps_its_curves_and_pooled_scores():
    whole = scenes.expected(scenes.cases(), metrics="dice auc_pooled")
    part = whole.select(classes="tumour")
    assert part.scalars["auc_pooled/mean"] == whole.scalars["auc_pooled/tumour"]
    expected = whole.curves["roc"].query("`class` == 'tumour'").reset_index(drop=True)
    pd.testing.assert_frame_equal(part.curves["roc"], expected)


def test_classes_and_metrics_come_in_the_given_order():
    part = with_dice([[5, 20]], metrics="dice iou").select(classes=[2, 1], metrics=["iou", "dice"])
    assert list(part.scalars.items())[1:3] == [("iou/2", 1), ("iou/1", 0.25)]


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        ({"cases": ["a", "z"]}, "no case 'z'"),
        ({"cases": []}, "No case is chosen"),
        ({"classes": "liver"}, "no class 'liver'. Choose from: 1"),
        ({"metrics": ["dise"]}, "Did you mean 'dice'"),
    ],
)
def test_an_unknown_name_is_refused(choice, words):
    with pytest.raises(InputError, match=words):
        with_dice([[5], [6]], ["a", "b"]).select(**choice)


def test_ids_and_cells_of_a_csv_file_stay_text(tmp_path):
    rows = ["case,site,patient", "7,wrong,x", "NA,NA,02", "007,01,2", "1e3,,2"]
    (tmp_path / "sites.csv").write_text("\n".join(rows), "utf-8-sig")  # as Excel writes it
    report = with_dice([[5], [6], [7]], ["007", "1e3", "NA"]).with_metadata(tmp_path / "sites.csv")
    groups = reopened(report, tmp_path).by("site")
    assert {site: group.results.cases for site, group in groups.items()} == {"01": ["007"], "NA": ["NA"], None: ["1e3"]}
    assert "over 2 patients" in report.to_markdown()


def test_a_table_of_any_types_is_joined_and_saved(tmp_path):
    table = pd.DataFrame(
        {"age": [np.nan, 61.5], "day": pd.to_datetime(["2020-01-02", None]), "contrast": [True, False]}
    )
    table.index = pd.Index([1, 0], name="case")
    report = reopened(with_dice([[5], [6]]).with_metadata(table), tmp_path)
    assert report.metadata["age"].tolist() == pytest.approx([61.5, np.nan], nan_ok=True)
    assert report.by("contrast")[True].results.cases == ["1"]
    assert list(report.by("day")) == ["2020-01-02 00:00:00", None]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"id": ["007", "008"]}, "no column 'case'"),
        ({"case": [7, 8]}, "no row for the cases '007', '008'.*leading zeros"),
        ({"case": ["007", "007", "008"], "site": [1, 2, 3]}, "rows that differ for the cases 007"),
    ],
)
def test_metadata_that_does_not_fit_is_refused(table, words):
    with pytest.raises(InputError, match=words):
        with_dice([[5], [6]], ["007", "008"]).with_metadata(pd.DataFrame(table))


def test_groups_have_their_own_means_and_say_what_they_are():
    hits = np.random.default_rng(0).integers(0, 21, (9, 1))
    report = with_dice(hits).with_metadata(pd.DataFrame({"case": range(9), "site": ["b", "a", "a"] * 3}))
    report = with_remarks(report, {"9": "Damaged."})
    groups = report.by("site")
    assert list(groups) == ["a", "b"]
    assert groups["b"].scalars["dice/mean"] == pytest.approx(dice_of(hits[::3]).mean())
    assert "The group site = b: 3 of 9 cases." in groups["b"].to_markdown()
    assert "may belong to this group: 9" in groups["b"].to_markdown()
    with pytest.raises(InputError, match="Did you mean 'site'"):
        report.by("sites")


@pytest.mark.parametrize(
    "text",
    [
        "Case;Patient;site\r\n007;p1;Oslo\r\n8;p1;\r\n",
        "case, patient, site\n007, p1, Oslo\n8, p1,\n",
        "\ufeffcase\tpatient\tsite\t\n007\tp1\tOslo\t\n\n8\tp1\n",
    ],
)
def test_metadata_is_read_as_people_save_it(tmp_path, text):
    (tmp_path / "cases.csv").write_bytes(text.encode())
    metadata = with_dice([[5], [6]], ["007", "8"]).with_metadata(tmp_path / "cases.csv").metadata
    assert metadata.fillna("").to_dict("list") == {"case": ["007", "8"], "patient": ["p1", "p1"], "site": ["Oslo", ""]}


def test_a_column_that_only_looks_like_patients_is_named_under_the_table():
    table = pd.DataFrame({"case": [0, 1], "patient_id": ["p1", "p1"], "patient_age": [60, 60]})
    report = with_dice([[5], [6]]).with_metadata(table)
    assert report.to_markdown().count("To resample patients, rename the column") == 1
    with pytest.raises(InputError, match="one column's name"):
        report.by(["patient_id", "patient_age"])
