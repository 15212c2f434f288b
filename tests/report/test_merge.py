"""Merged folds must equal one run over all cases."""

import brute
import numpy as np
import pandas as pd
import pytest
import scenes
from sample_reports import released, reopened, with_dice, with_remarks

from seg_lightning_metrics import InputError, Report, compare, evaluate, evaluate_files, metric, ratio, statistic
from seg_lightning_metrics.engine.records import FAILURES
from seg_lightning_metrics.engine.tables import CaseTable
from seg_lightning_metrics.report.changes import with_classes

METRICS = "dice hd95 nsd tn auc ece auc_pooled dice_pooled pixel_accuracy generalized_dice lesion_f1 volume_error"


def assert_same(merged, whole):
    brute.assert_same_report(merged, whole)
    assert merged.protocol == whole.protocol
    assert merged.notes == whole.notes
    assert merged.results.methods == whole.results.methods
    pd.testing.assert_frame_equal(merged.agreement, whole.agreement)
    if whole.confusion is not None:
        pd.testing.assert_frame_equal(merged.confusion, whole.confusion)
    brute.assert_same_pictures(merged, whole)


@pytest.mark.parametrize("worst_cases", [1, 4])
def test_five_saved_folds_equal_one_run(tmp_path, worst_cases):
    items = scenes.with_ids(scenes.cases(12))
    items[3]["image"][2] = -9  # so a class is missed
    options = {"metrics": METRICS, "worst_cases": worst_cases, "postprocess": "fill_holes"}
    for fold in range(5):
        reopened(scenes.expected(items[fold::5], **options), tmp_path / str(fold))
    merged = Report.merge(tmp_path / str(fold) for fold in (3, 1, 0, 4, 2))
    whole = scenes.expected(items, **options)
    assert whole.curves
    assert_same(merged, whole)
    assert merged.sources == whole.sources
    assert_same(reopened(merged, tmp_path), whole)


@pytest.mark.parametrize("both_empty", ["skip", "perfect"])
def test_folds_may_hold_different_labels(tmp_path, both_empty):
    target = np.stack([brute.blobs(seed, (8, 9), classes=2) for seed in range(3)]) * np.array([5, 0, 2])[:, None, None]
    pred = np.roll(target, 1, axis=1)
    metrics = "dice hd95 nsd tn lesion_fn lesion_dice iou_pooled pixel_accuracy generalized_dice"
    options = {"metrics": metrics, "both_empty": both_empty, "tolerance": {"2": 1, "5": 2}, "class_weights": {"5": 3}}
    folds = [evaluate(pred[[case]], target[[case]], case_id=[case], **options) for case in range(3)]
    merged = Report.merge(reopened(fold, tmp_path) for fold in folds)
    assert_same(merged, evaluate(pred, target, case_id=[0, 1, 2], **options))


@statistic(uses_spacing=False, poolable=True)
def spill(pair):
    return {"voxels": (pair.pred & ~pair.reference).sum()}


@metric(spill, perfect=None)
def is_tight(spill):
    return (spill.voxels == 0).astype(float)


@metric(spill, perfect=None, unit="count", better=-1)
def spill_plus_one(spill):
    return spill.voxels + 1


@metric(spill, perfect=7, value_range=(0, 7))
def tightness(spill):
    return 7 / (1 + spill.voxels)


def folds_that_lack_a_class(**options):
    """Two folds, and one run over both. Only the second has the label 2, of which 3 voxels spill."""
    target = np.array([[[1, 0, 0, 0, 0]], [[1, 2, 0, 0, 0]]])
    pred = np.array([[[1, 0, 0, 0, 0]], [[1, 2, 2, 2, 2]]])
    return [evaluate(pred[rows], target[rows], case_id=rows, **options) for rows in ([0], [1], [0, 1])]


@pytest.mark.parametrize("rule", [{}, {"both_empty": "perfect"}, {"empty_reference": "skip"}])
def test_a_users_metric_has_its_own_value_where_a_fold_lacks_a_class(rule):
    *folds, whole = folds_that_lack_a_class(metrics="is_tight spill_plus_one tightness is_tight_pooled", **rule)
    merged = Report.merge(folds)
    assert_same(merged, whole)
    assert merged.scalars["is_tight/mean"] == 0.75
    assert merged.scalars["spill_plus_one/2"] == 2.5


def test_a_saved_users_metric_needs_no_formula_for_its_perfect_value(tmp_path):
    *folds, _ = folds_that_lack_a_class(metrics="tightness is_tight", both_empty="perfect")
    merged = Report.merge(reopened(fold, tmp_path) for fold in folds)
    assert merged.scalars["tightness/2"] == (7 + 7 / 4) / 2
    assert merged.notes == ["Undefined where a merged report lacks a class, as its formula was not saved: is_tight."]


def test_format_1_counts_no_lesion_in_a_class_that_is_added(data):
    results = Report.load(released(data, "lesions")).results
    classes = results.records.classes
    wider = classes._replace(names=(*classes.names, "new"), labels=(*classes.labels, (9,)))
    assert with_classes(results, wider).values["lesion_fp"][:, -1].tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"ids": ["b", "c"]}, "The cases b are in more than one report; b is in report 1, report 2"),
        ({"smooth": 1}, "differ in smooth"),
        ({"spacing": 2}, "differ in unit"),
        ({"classes": ["background", "liver"]}, "differ in classes"),
        ({"metrics": "iou"}, "share no metric"),
    ],
)
def test_reports_that_are_not_parts_of_one_run_are_refused(other, words):
    first = with_dice([[5], [6]], ["a", "b"], metrics="dice hd95")
    with pytest.raises(InputError, match=words):
        Report.merge([first, with_dice([[7], [8]], **{"ids": ["c", "d"], "metrics": "dice hd95"} | other)])


@pytest.mark.slow
def test_folds_may_not_differ_in_the_threshold_but_models_may():
    def scored(case, threshold):
        return evaluate([[[[0.2, 0.45, 0.9]]]], [[[0, 1, 1]]], case_id=[case], threshold=threshold, metrics="dice")

    with pytest.raises(InputError, match="differ in threshold"):
        Report.merge([scored("a", 0.4), scored("b", 0.5)])
    assert compare(scored("a", 0.5), scored("a", 0.4))["difference"][0] == pytest.approx(1 / 3)


@pytest.mark.parametrize("option", ["tolerance", "class_weights"])
def test_reports_may_not_differ_in_a_class_that_the_first_one_lacks(option):
    def scored(case, hits, value):
        return with_dice([hits], [case], metrics="nsd", **{option: {"1": 1, "2": value}})

    reports = [scored("a", [5], 2), scored("b", [5, 6], 2), scored("c", [6, 7], 2), scored("d", [7], 3)]
    assert Report.merge(reports).scalars["cases"] == 4
    with pytest.raises(InputError, match=f"report 2 and report 5 differ in {option}"):
        Report.merge([*reports, scored("e", [5, 6], 3)])


def test_a_class_that_was_selected_away_is_not_taken_as_absent():
    with pytest.raises(InputError, match="differ in classes"):
        Report.merge([with_dice([[5, 6]], ["a"]), with_dice([[5, 6]], ["b"]).select(classes=1)])


def test_what_only_some_reports_have_is_left_out_with_a_note():
    items = scenes.with_ids(scenes.cases(4))
    merged = Report.merge([scenes.expected(items[:2], worst_cases=2), scenes.expected(items[2:], metrics="dice")])
    assert merged.metrics == ["dice"]
    assert not merged.curves
    assert merged.confusion is None
    for words, note in zip(["iou, hd95, auc", "the confusion matrix", "the curves"], merged.notes, strict=True):
        assert words in note


def test_a_picture_is_dropped_if_a_worse_case_has_none():
    merged = Report.merge([with_dice([[2], [9]], ["a", "b"], worst_cases=2), with_dice([[5]], ["c"])])
    assert [picture.case for picture in merged.results.pictures] == ["a"]


def test_failures_stay_unless_another_report_scored_the_case():
    first = with_dice([[5]], ["a"])
    first = with_remarks(first, {"b": "Damaged.", "c": "Damaged."})
    assert Report.merge([first, with_dice([[6]], ["b"])]).failures == {"c": "Damaged."}


@pytest.mark.parametrize("saved", [False, True])
def test_a_failed_case_misses_a_class_that_its_fold_lacks_and_stays_a_failure(tmp_path, saved):
    failed, sound = (
        with_dice(hits, ids, metrics="dice tightness") for hits, ids in (([[0]], ["a"]), ([[20, 20]], ["b"]))
    )
    failed.results.records.tables[FAILURES] = CaseTable({"cause": np.array(["NaN."], object)}, by_class=False)
    failed = with_remarks(failed, {"a": "NaN."})
    merged = Report.merge([reopened(failed, tmp_path) if saved else failed, sound])
    assert [merged.scalars["dice/2"], merged.scalars["tightness/2"]] == [0.5, 3.5]
    assert "Not scored: 1 of 2 cases (a)." in merged.to_markdown()
    groups = merged.with_metadata(pd.DataFrame({"case": ["a", "b"], "site": ["x", "y"]})).by("site")
    assert [group.failures for group in groups.values()] == [{"a": "NaN."}, {}]


def test_a_note_of_one_fold_is_not_shown_as_true_of_all():
    folds = [
        with_remarks(with_dice([[5]], ["a"]), notes=["Resampled, in all cases.", "Shared."]),
        with_remarks(with_dice([[6]], ["b"]), notes=["Shared."]),
    ]
    assert Report.merge(folds).notes == ["Resampled, in all cases. (In 1 of 2 merged reports.)", "Shared."]


def test_metadata_is_kept_and_a_patient_in_two_folds_is_named():
    table = pd.DataFrame({"case": ["a", "b", "c"], "patient": ["p1", "p2", "p1"]})
    merged = Report.merge(
        fold.with_metadata(table) for fold in (with_dice([[5]], ["c"]), with_dice([[6], [7]], ["a", "b"]))
    )
    pd.testing.assert_frame_equal(merged.metadata, table)
    assert merged.notes == ["These patients have cases in more than one of the merged reports: p1."]


def test_a_users_pooled_metric_is_merged_only_while_its_formula_is_known(tmp_path):
    @statistic(rows="object", methods="Rows were counted.")
    def merged_rows(pair):
        return {"found": pair.pred.sum(axis=-1).ravel()}

    @metric(merged_rows)
    def found_by_row(rows):
        return ratio(rows.sum(rows.found), rows.count())

    options = {"metrics": "dice found_by_row found_by_row_pooled"}
    folds = [with_dice([[5, 1]], ["a"], **options), with_dice([[6, 2], [9, 7]], ["b", "c"], **options)]
    whole = with_dice([[5, 1], [6, 2], [9, 7]], ["a", "b", "c"], **options)
    assert_same(Report.merge(folds), whole)
    assert whole.select(classes=2, cases=["b", "c"]).scalars["found_by_row_pooled/2"] == 9 / 4

    loaded = Report.merge([folds[0], reopened(folds[1], tmp_path)])
    assert loaded.scalars == whole.select(metrics=["dice", "found_by_row"]).scalars
    assert "found_by_row_pooled" in loaded.notes[0]
    assert loaded.results.methods == ["Rows were counted."]


def test_parts_of_a_report_of_format_1_merge_into_it_again(data):
    whole = Report.load(released(data, "organs"))
    cases = whole.results.cases
    merged = Report.merge([whole.select(cases[:2]), whole.select(cases[2:])])
    brute.assert_same_report(merged, whole)


def test_format_1_merges_with_format_2_without_its_curves(data):
    old = Report.load(released(data, "callback"))
    new = scenes.expected(scenes.with_ids(scenes.cases(2)), classes=["background", *old.classes])
    merged = Report.merge([old, new])
    pd.testing.assert_frame_equal(merged.cases, pd.concat([old.cases, new.cases], ignore_index=True))
    pd.testing.assert_frame_equal(merged.confusion, old.confusion + new.confusion)
    assert not merged.curves
    (note,) = merged.notes
    assert "the curves are left out, because reports of release 0.1.0 hold no histograms" in note


@pytest.mark.slow
def test_a_structure_that_was_not_annotated_stays_left_out(tmp_path):
    """Case c0 has no reference for the cyst."""
    for case in range(4):
        for side, length in (("pred", 3 + case), ("ref", 5)):
            for name in ["liver"] if (side, case) == ("ref", 0) else ["liver", "cyst"]:
                for root in ("all", f"fold{case // 2}"):
                    (tmp_path / root / side / f"c{case}").mkdir(parents=True, exist_ok=True)
                    np.save(tmp_path / root / side / f"c{case}" / f"{name}.npy", np.arange(20).reshape(2, 10) < length)

    def scored(root):
        patterns = [tmp_path / root / side / "{case}/{class}.npy" for side in ("pred", "ref")]
        options = {"metrics": "dice hd95 tn dice_pooled", "both_empty": "perfect", "missing_structure": "skip"}
        return reopened(evaluate_files(*patterns, **options), tmp_path)

    whole = scored("all")
    merged = Report.merge([scored("fold0"), scored("fold1")])
    brute.assert_same_report(merged, whole)
    assert merged.agreement.set_index("class")["n"].to_dict() == {"cyst": 3, "liver": 4}
    assert merged.select(classes="cyst").summary.query("metric == 'dice'")["n"].tolist() == [3, 3]
    assert not compare(merged, whole)["difference"].any()


def test_a_released_report_of_lesions_has_no_table_of_them(data):
    report = Report.load(released(data, "lesions"))
    assert any(name.startswith("lesion_") for name in report.metrics)
    assert report.objects.empty


def test_a_label_that_a_fold_lacks_follows_both_rules_for_empty_masks():
    target = np.array([[[1, 1, 0, 0, 0]], [[1, 0, 0, 2, 2]]])
    pred = np.array([[[1, 0, 0, 0, 0]], [[1, 0, 2, 0, 0]]])
    options = {"metrics": "dice hd95 nsd pq pq_pooled", "both_empty": "perfect", "empty_reference": "skip"}
    folds = [evaluate(pred[[case]], target[[case]], case_id=case, **options) for case in range(2)]
    assert Report.merge(folds).scalars == evaluate(pred, target, **options).scalars


def test_merged_selections_do_not_claim_the_size_of_one_of_them():
    whole = with_dice([[5], [6], [7], [8]])
    merged = Report.merge([whole.select(cases=[0, 1]), whole.select(cases=[2, 3])])
    assert merged.notes == ["A selection: 2 of 4 cases. (In 2 of 2 merged reports.)"]


def test_a_patient_is_the_same_in_a_column_of_floats():
    first = with_dice([[5], [6]], ["a", "b"]).with_metadata(pd.DataFrame({"case": ["a", "b"], "patient": [1, 2]}))
    second = with_dice([[5], [6]], ["c", "d"]).with_metadata(pd.DataFrame({"case": ["c", "d"], "patient": [1, None]}))
    assert "Intervals are over 3 patients." in Report.merge([first, second]).to_markdown()
