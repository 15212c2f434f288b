"""Summaries, comparisons, tables, storage and pictures."""

import json
import pickle
from pathlib import Path

import brute
import numpy as np
import pandas as pd
import pytest
import scenes
from pytest import approx
from scipy import stats

from seg_lightning_metrics import InputError, Report, compare, evaluate
from seg_lightning_metrics.report.intervals import bounds, resample, resampled_means
from seg_lightning_metrics.report.names import key_names

NASTY = ["background", "<b>x</b> | $_&%", "=肝\x1b"]


def with_dice(hits, ids=None, **options):
    """A report whose Dice for class c of case i is 2h / (20 + h), where h is hits[i][c]."""
    hits = np.array(hits)
    target = np.repeat(np.arange(1, hits.shape[1] + 1), 20).reshape(-1, 20) + np.zeros((len(hits), 1, 1), int)
    return evaluate(target * (np.arange(20) < hits[..., None]), target, case_id=ids, **{"metrics": "dice"} | options)


def test_the_tables_have_their_fixed_shape():
    report = scenes.expected(scenes.cases(), classes=scenes.CLASSES, metrics="dice hd95 iou_pooled")
    assert list(report.cases) == ["case", "class", "dice", "hd95"]
    assert report.cases[["case", "class"]].values[:3].tolist() == [["0", "liver"], ["0", "tumour"], ["1", "liver"]]
    summary = report.summary.set_index(["class", "metric"])
    assert list(summary) == ["mean", "std", "median", "ci_low", "ci_high", "n", "missed", "spurious"]
    expected = report.cases.groupby("class")["hd95"].agg(["mean", "std", "median"])
    np.testing.assert_allclose(summary.xs("hd95", level="metric").loc[expected.index, list(expected)], expected)
    assert summary["mean"].to_dict() == {
        tuple(key.split("/")[::-1]): value for key, value in report.scalars.items() if "/" in key
    }
    assert ((summary["ci_low"] < summary["mean"]) & (summary["mean"] < summary["ci_high"])).all()


def test_intervals_do_not_depend_on_the_order_of_cases():
    hits = np.random.default_rng(0).integers(0, 21, (30, 2))
    pd.testing.assert_frame_equal(with_dice(hits).summary, with_dice(hits[::-1]).summary)
    assert with_dice(hits[:1]).summary["ci_low"].isna().all()


@pytest.mark.parametrize(("cases", "least"), [(10, 0.92), (30, 0.93), (100, 0.935)])
def test_intervals_cover_the_true_mean(cases, least):
    """2,000 simulated studies of a skewed score, whose true mean is 0.8."""
    studies = np.random.default_rng(cases).beta(8, 2, (cases, 2000))
    low, high = bounds(resample(cases, resampled_means(studies)), np.ones(2000), np.full(2001, cases))[:, :-1]
    assert least < ((low < 0.8) & (high > 0.8)).mean() < 0.965


def test_compare_pairs_by_id_and_corrects_as_holm_does():
    random, ids = np.random.default_rng(1), [f"p{index}" for index in range(14)]
    hits = random.integers(4, 14, (14, 2))
    better = hits + random.integers([0, -3], [6, 4], (14, 2))
    a, b = with_dice(hits, ids), with_dice(better[::-1], ids[::-1])
    table = compare(a, b)
    assert list(table) == ["class", "metric", "difference", "ci_low", "ci_high", "p_value", "n"]
    differences = 2 * better / (20 + better) - 2 * hits / (20 + hits)
    differences = np.column_stack([differences, differences.mean(axis=1)])
    assert table["difference"].tolist() == approx(differences.mean(axis=0))
    raw = (
        stats.wilcoxon(differences[:, 0]).pvalue,
        stats.wilcoxon(differences[:, 1]).pvalue,
        stats.wilcoxon(differences[:, 2]).pvalue,
    )
    assert raw[0] < raw[2] < raw[1]
    assert table["p_value"].tolist() == approx([3 * raw[0], max(raw[1], 2 * raw[2]), max(3 * raw[0], 2 * raw[2])])
    np.testing.assert_allclose(
        table[["ci_low", "ci_high"]].T, stats.ttest_1samp(differences, 0).confidence_interval(), atol=0.01
    )
    assert compare(a, a)[["difference", "p_value", "n"]].values.tolist() == [[0, 1, 14]] * 3


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (lambda: with_dice([[5], [6]], ["a", "c"]), "Only in a: b. Only in b: c"),
        (lambda: with_dice([[5], [6]], ["a", "b"], convention="medpy"), "convention: monai against medpy"),
        (lambda: with_dice([[5], [6]], ["a", "b"], spacing=1), "unit: voxels against mm"),
        (lambda: with_dice([[5], [6]], ["a", "b"], metrics="iou"), "share no score"),
        (lambda: evaluate([[[1]], [[1]]], [[[1]], [[1]]], case_id=["a", "b"]), "different references"),
    ],
)
def test_unlike_reports_are_refused(other, words):
    with pytest.raises(InputError, match=words):
        compare(with_dice([[5], [6]], ["a", "b"]), other())


def rich_report():
    items = [
        item | {"case_id": name}
        for item, name in zip(scenes.cases(3), ["=cmd|' /C calc'!A0", "007", "NA"], strict=True)
    ]
    items[1]["image"][2] = -9
    metrics = "dice hd95 tp auc_pooled pixel_accuracy volume_error lesion_f1"
    image = [item["image"] for item in items]
    return scenes.expected(items, classes=NASTY, metrics=metrics, missing_distance="inf", worst_cases=2, image=image)


def test_a_saved_report_comes_back_whole(tmp_path):
    report = rich_report()
    report.notes.append("A note.")
    report.save(tmp_path / "new")
    assert sorted(path.name for path in (tmp_path / "new").iterdir()) == [
        "cases.csv",
        "report.html",
        "report.json",
        "summary.csv",
    ]
    json.loads((tmp_path / "new/report.json").read_text(), parse_constant=pytest.fail)
    for copy in (Report.load(tmp_path / "new"), pickle.loads(pickle.dumps(report))):
        brute.assert_same_report(copy, report)
        assert (copy.protocol, repr(copy), copy.scalars["hd95/mean"]) == (report.protocol, repr(report), np.inf)
        assert all(np.array_equal(copy.figures[name], figure) for name, figure in report.figures.items())
    cells = pd.read_csv(tmp_path / "new/cases.csv", dtype=str, keep_default_na=False)
    assert cells.loc[1, ["case", "class"]].tolist() == ["'=cmd|' /C calc'!A0", "'=肝\x1b"]
    assert cells["volume_error"].astype(float).min() < 0  # a negative number is no formula


def test_a_report_of_format_1_opens():
    report = Report.load(Path(__file__).with_name("format_1.json"))
    assert report.scalars == approx(
        {"dice/mean": 0.4, "dice/liver": 0.4, "auc/mean": 0.75, "auc/liver": 0.75, "cases": 2}
    )
    assert {"roc", "worst_cases"} < report.figures.keys()


@pytest.mark.parametrize(
    ("text", "words"), [('{"format_version": 99}', "Upgrade"), ('{"format_ver', "damaged"), ("[]", "damaged")]
)
def test_a_report_that_cannot_be_read(tmp_path, text, words):
    (tmp_path / "report.json").write_text(text)
    with pytest.raises(InputError, match=words):
        Report.load(tmp_path)


def test_names_stay_text_in_every_table():
    report = rich_report()
    assert "\x1b" not in repr(report)
    assert r"| &lt;b&gt;x&lt;/b&gt; \| &#36;\_&amp;% |" in report.to_markdown()
    assert r"\textless{}b\textgreater{}x\textless{}/b\textgreater{} \textbar{} \$\_\&\% &" in report.to_latex()
    assert "<td>&lt;b&gt;x&lt;/b&gt;" in report._repr_html_()


@pytest.mark.parametrize("plain", [False, True])
def test_keys_never_collide(plain):
    keys = key_names(("a/b", "a_b", "a_b_2", "a:b", "肝", "u809d", "..", "a"), plain)
    assert len(set(keys)) == 8
    assert keys[1:3] == ("a_b", "a_b_2")
    assert not any("/" in key for key in keys)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axis", range(3))
def test_a_picture_is_the_slice_with_most_error(backend, axis, order):
    target = np.zeros((2, 9, 10, 70), np.uint8)
    target[:, 3:6, 3:7, 4:8] = 1
    pred, spacing = target.copy(), [1.0, 0.8, 0.9]
    pred[1].swapaxes(0, axis)[5] = 0
    pred[1, 8, 9, 66] = 1
    spacing[axis] = 3.0
    report = evaluate(
        np.asarray(pred, order=order),
        np.asarray(target, order=order),
        spacing=spacing,
        worst_cases=2,
        metrics="hd",
        backend=backend,
    )
    (picture,) = report.results.pictures
    assert (picture.case, picture.where, picture.pixel) == (
        "1",
        f"slice 5 of axis {axis}",
        tuple(np.delete(spacing, axis)),
    )
    assert picture.masks.sum(axis=(1, 2, 3)).tolist() == [0, target[1].take(5, axis).sum()]
    assert (*picture.mark, picture.mark_offset + 5) == (*np.delete([8, 9, 66], axis), [8, 9, 66][axis])
    assert picture.mark_distance == approx(report.cases["hd"][1])


def test_a_hundred_and_seventeen_classes_are_drawn():
    target = np.arange(118).repeat(6).reshape(1, 12, 59)
    report = evaluate(brute.noisy_logits(0, target, 118, 4), target, worst_cases=1)
    assert len(report.figures) == 7
    assert max(max(image.size) for image in report.figures.values()) < 2500
