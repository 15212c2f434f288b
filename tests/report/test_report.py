"""Summaries, comparisons and tables."""


import numpy as np
import pandas as pd
import pytest
import scenes
from pytest import approx
from sample_reports import rich_report, with_dice
from scipy import stats

from seg_lightning_metrics import InputError, compare, evaluate
from seg_lightning_metrics.report.intervals import bounds, resample, resampled_means
from seg_lightning_metrics.report.names import key_names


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
