"""The tables of a report, and how they are written as text."""

import csv
import io
import os

import numpy as np
import pandas as pd
import pytest
import scenes
from sample_reports import compile_latex, reopened, rich_report, with_dice, with_remarks

from seg_lightning_metrics import Report, Study, evaluate
from seg_lightning_metrics.report.safe_names import key_names
from seg_lightning_metrics.report.writing import to_csv


def test_the_tables_have_their_documented_columns_and_values():
    report = scenes.expected(scenes.cases(), classes=scenes.CLASSES, metrics="dice hd95 iou_pooled")
    assert list(report.cases) == ["case", "class", "dice", "hd95"]
    assert report.cases[["case", "class"]].values[:3].tolist() == [["0", "liver"], ["0", "tumour"], ["1", "liver"]]
    summary = report.summary.set_index(["class", "metric"])
    assert list(summary) == ["mean", "std", "median", "q1", "q3", "ci_low", "ci_high", "n", "missed", "spurious"]
    expected = report.cases.groupby("class")["hd95"].agg(["mean", "std", "median"])
    np.testing.assert_allclose(summary.xs("hd95", level="metric").loc[expected.index, list(expected)], expected)
    means = {f"{metric}/{name}": mean for (name, metric), mean in summary["mean"].items()}
    assert means | {"cases": 5} == report.scalars
    assert (summary["ci_low"] < summary["mean"]).all()
    assert (summary["mean"] < summary["ci_high"]).all()


@pytest.mark.parametrize("name", ["instance_fn", "lesion_tp", "fp", "fp_volume", "reference_volume", "fn_pooled"])
def test_a_class_that_is_in_no_mask_changes_no_mean(tmp_path, name):
    target = [[[1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1]], [[1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]]]
    pred = [[[1, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0]], [[1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]]]
    alone, wider = (evaluate(pred, target, classes=classes, metrics=name) for classes in (2, 3))
    assert alone.scalars[f"{name}/mean"] > 0
    for report in (wider, reopened(wider, tmp_path)):
        assert report.scalars[f"{name}/2"] == 0
        pd.testing.assert_series_equal(report.summary.iloc[-1], alone.summary.iloc[-1], check_names=False)
    perfect = evaluate(pred, target, classes=3, metrics=name, both_empty="perfect")
    assert perfect.scalars[f"{name}/mean"] == alone.scalars[f"{name}/mean"] / 2


def test_without_any_structure_the_mean_of_a_count_is_0():
    assert evaluate([[[0, 0]]], [[[0, 0]]], classes=3, metrics="fp").scalars["fp/mean"] == 0


def test_names_stay_text_in_every_table():
    report = rich_report()
    assert "\x1b" not in repr(report)
    assert r"| &lt;b&gt;x&lt;/b&gt; \| &#36;\_&amp;% |" in report.to_markdown()
    assert r"\textless{}b\textgreater{}x\textless{}/b\textgreater{} \textbar{} \$\_\&\% &" in report.to_latex()
    assert "<td>&lt;b&gt;x&lt;/b&gt;" in report._repr_html_()


@pytest.mark.parametrize("plain", [False, True])
def test_different_names_get_different_keys(plain):
    keys = key_names(("a/b", "a_b", "a_b_2", "a:b", "肝", "u809d", "..", "a"), plain)
    assert len(set(keys)) == 8
    assert keys[1:3] == ("a_b", "a_b_2")
    assert not any("/" in key for key in keys)


@pytest.mark.parametrize("intervals", [False, True])
def test_markdown_and_latex_say_that_cases_were_not_scored(intervals):
    report = with_dice([[5], [6]])
    report = with_remarks(report, {"c7": "The file is damaged."}, ["A note."])
    for text in (report.to_markdown(intervals), report.to_latex(intervals)):
        assert "Not scored: 1 of 3 cases (c7)." in text
        assert "A note." in text


@pytest.mark.slow
def test_the_latex_compiles(tmp_path):
    report = with_dice(
        [[5, 6], [6, 9]], classes=["background", r"[a]_1 & 5% #\{", "*b~^$"], metrics="dice volume_error"
    )
    report = with_remarks(report, {"c_7\n\n": "The file is damaged."})
    compile_latex(report.to_latex(), tmp_path)


def test_a_long_table_is_written_as_pandas_writes_it():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"case": [f"c{row // 3}" for row in range(4321)], "tp": random.integers(9, size=4321)})
    table["dice"] = np.where(table["tp"] > 0, random.random(4321), np.nan)
    for part in (table, table[:0]):
        assert to_csv(part) == part.to_csv(index=False, lineterminator="\n")


def test_any_id_stays_in_one_csv_row():
    ids = ["a\r", "b\nc", 'd,"e"', "007", "f\r\n"]
    report = with_dice([[5], [6], [7], [0], [20]], ids, metrics="dice tp hd95", missing_distance="inf")
    text = to_csv(report.cases)
    assert [row[0] for row in csv.reader(io.StringIO(text, newline=""))] == ["case", *ids]
    read = pd.read_csv(io.StringIO(text), dtype={"case": str, "class": str}, float_precision="round_trip")
    pd.testing.assert_frame_equal(read, report.cases, check_exact=True)


@pytest.mark.slow
def test_an_id_from_a_latin_1_file_name_is_saved(tmp_path):
    name = os.fsdecode(b"M\xfcller")
    report = with_dice([[5], [6]], [name, "b"], worst_cases=1)
    loaded = Report.load(report.save(tmp_path))
    assert loaded.results.cases == [name, "b"]
    assert pd.read_csv(tmp_path / "cases.csv")["case"].tolist() == [r"M\udcfcller", "b"]
    assert loaded.select(cases=loaded.cases["case"][:1]).results.cases == [name]


@pytest.mark.parametrize(
    ("spacing", "distance", "area"),
    [(1, "1.00", "1.0000"), (np.float32(0.1), "0.10", "0.0100"), (0.00025, "0.00025", "0.00000006")],
)
def test_an_error_of_one_voxel_is_never_shown_as_0(spacing, distance, area):
    report = evaluate([[[1, 1], [0, 0]]], [[[1, 0], [0, 0]]], metrics="hd volume_error", spacing=float(spacing))
    assert f"| 1 | {distance} | {area} |" in report.to_markdown()
    assert f"| a | **{distance}** |" in Study({"a": report}).to_markdown()
