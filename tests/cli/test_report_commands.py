"""The commands `compare` and `merge`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sample_reports import reopened, with_dice

from seg_lightning_metrics import Report, compare
from seg_lightning_metrics.cli import main

HITS = np.random.default_rng(0).integers(4, 15, (12, 2))
IDS = [f"{index:03}" for index in range(12)]


@pytest.fixture(autouse=True)
def saved_reports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for gain, model in enumerate(["a", "b", "lr=0.1"]):
        reopened(with_dice(HITS + gain, IDS, metrics="dice iou"), Path("runs", model, "test"))
    for fold in range(2):
        reopened(with_dice(HITS[fold::2], IDS[fold::2], metrics="dice iou"), Path(f"fold{fold}"))
    pd.DataFrame({"case": IDS, "patient": np.arange(12) // 2}).to_csv("patients.csv", index=False)


def test_two_models_give_the_table_of_differences(capsys):
    assert main(["compare", "runs/a/test", "runs/b/test", "--out", "table.csv", "--metrics", "dice"]) == 0
    expected = compare(Report.load("runs/a/test"), Report.load("runs/b/test"), metrics="dice")
    pd.testing.assert_frame_equal(pd.read_csv("table.csv"), expected)
    printed = capsys.readouterr().out
    for words in ("95% interval (raw)", "p (raw)", "p (Holm)", "A is a, and B is b."):
        assert words in printed


def test_wilcoxons_test_is_explained_and_misses_are_counted(capsys):
    hits = np.random.default_rng(0).integers(10, 18, (40, 1))
    with_misses = hits + 1
    with_misses[:3] = 0
    reopened(with_dice(hits), Path("steady"))
    reopened(with_dice(with_misses), Path("missing"))
    assert main(["compare", "steady", "missing", "--test", "wilcoxon", "--out", "table.csv"]) == 0
    expected = compare(with_dice(hits), with_dice(with_misses), test="wilcoxon")
    pd.testing.assert_frame_equal(pd.read_csv("table.csv"), expected)
    printed = capsys.readouterr().out
    assert "So the two can disagree" in printed
    assert "Missed, of 40 structures: steady 0; missing 3 (class 1: 3)." in printed


@pytest.mark.slow
def test_three_models_give_a_page_with_figures_and_tables():
    assert main(["compare", "runs/a/test", "runs/b/test", "runs/lr=0.1/test", "--out", "study"]) == 0
    assert pd.read_csv("study/table.csv")["model"].tolist() == ["a", "b", "lr=0.1"]
    assert len(pd.read_csv("study/rankings.csv")) == 2 * 4 * 3
    assert {path.stem for path in Path("study").glob("*.png")} == {"scores", "differences", "stability", "significance"}
    assert Path("study/study.html").read_text().count("<img") == 4


def test_a_name_takes_the_folds_that_follow_it(capsys):
    assert (
        main(
            [
                "compare",
                "whole=runs/a/test",
                "folds=",
                "fold0",
                "fold1",
                "--metadata",
                "patients.csv",
                "--out",
                "table.csv",
            ]
        )
        == 0
    )
    assert not pd.read_csv("table.csv")["difference"].any()
    assert "over 6 patients" in capsys.readouterr().out


@pytest.mark.slow
def test_merge_saves_one_report():
    assert main(["merge", "fold0", "fold1", "--out", "merged", "--metadata", "patients.csv"]) == 0
    merged = Report.load("merged")
    assert merged.scalars == Report.load("runs/a/test").scalars
    assert merged.metadata["patient"][11] == "5"


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("compare fold0", "only one model"),
        ("compare fold0 fold1", "Only in fold0: 000"),
        ("compare runs/a/test runs/b/test --metrics dise", "Did you mean 'dice'"),
        ("compare runs/a/test runs/b/test --out fold0/report.json", "is a file"),
        ("merge fold0 runs/a/test", "000 is in fold0, runs/a/test"),
        ("merge fold0 fold1 --out fold0", "would be lost"),
        ("merge fold0 nowhere", "There is no nowhere"),
        ("merge fold0 --metadata nowhere.csv", "nowhere.csv"),
    ],
)
def test_a_mistake_is_one_message(capsys, command, words):
    assert main(command.split()) == 2
    assert words in capsys.readouterr().err
